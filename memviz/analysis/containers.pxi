# The two containers that the sweep spends its time in. They are included, so that calls inline.

cdef extern from *:
    """
    #include <cstdlib>
    #include <new>
    #include <sys/mman.h>

    // Random access to megabytes waits on page tables, unless the pages are huge.
    static void* aligned_room(size_t bytes) {
        const size_t huge = 1 << 21, unit = bytes < huge / 4 ? 64 : huge;
        void* room;
        bytes = (bytes + unit - 1) / unit * unit;
        if (posix_memalign(&room, unit, bytes)) throw std::bad_alloc();
    #ifdef MADV_HUGEPAGE
        if (unit == huge) madvise(room, bytes, MADV_HUGEPAGE);
    #endif
        return room;
    }

    static inline uint64_t scrambled(uint64_t key) {
        const __uint128_t product = (__uint128_t)key * 0x9E3779B97F4A7C15ULL;
        return (uint64_t)(product >> 64) ^ ((uint64_t)product >> 32);
    }
    """
    uint64_t scrambled(uint64_t key) noexcept nogil
    void* aligned_room(size_t bytes) except + nogil

cdef struct Piece:  # a block or a hole. It fills one line of the processor's cache
    uint64_t start, size
    uint64_t requested
    uint64_t page_origin  # the address of some page boundary, where segments are expandable
    int32_t previous, next
    int32_t born  # the block's alloc event; NONE for a hole, and UNUSED for a row that holds no piece
    int32_t lane  # NONE for a block outside every segment
    int32_t pool
    int32_t chained  # the next piece of its bucket, or the next unused row
    int32_t ranked  # the lane in whose heap this row is, or NONE
    int32_t touched  # whether it is listed as one whose rank may be out of date


@cython.final
cdef class PieceTable:
    """Numbered pieces, which a hash table finds by pool and start.

    Row NONE exists, and looks like a block, so a neighbour can be read or linked without a test.
    """

    cdef Piece* at
    cdef int32_t* buckets
    cdef vector[int32_t] touched
    cdef int32_t unused, rows, touched_count
    cdef uint32_t mask

    def __cinit__(self):
        self.unused = NONE
        self.grow()
        self.at[<int>NONE].born = UNUSED

    def __dealloc__(self):
        if self.at:
            free_room(self.at - 1)

    cdef inline uint32_t home(self, int32_t pool, uint64_t address) noexcept nogil:
        return scrambled(address + <uint64_t>pool) & self.mask

    cdef inline int32_t* bucket(self, int32_t pool, uint64_t address) noexcept nogil:
        return &self.buckets[self.home(pool, address)]

    cdef inline int32_t find(self, int32_t pool, uint64_t address) noexcept nogil:
        cdef int32_t index = self.bucket(pool, address)[0]
        while index != NONE and (self.at[index].start != address or self.at[index].pool != pool):
            index = self.at[index].chained
        return index

    cdef inline int32_t add(self, int32_t pool, uint64_t start, uint64_t size) except -1 nogil:
        if self.unused == NONE:
            self.grow()
        cdef int32_t index = self.unused
        cdef Piece* piece = &self.at[index]
        self.unused = piece.chained
        piece.pool, piece.start, piece.size, piece.born = pool, start, size, NONE
        self.file(index)
        return index

    cdef inline void file(self, int32_t index) noexcept nogil:
        cdef int32_t* bucket = self.bucket(self.at[index].pool, self.at[index].start)
        self.at[index].chained, bucket[0] = bucket[0], index

    cdef inline void remove(self, int32_t index) noexcept nogil:
        cdef Piece* piece = &self.at[index]
        cdef int32_t* link = self.bucket(piece.pool, piece.start)
        while link[0] != index:
            link = &self.at[link[0]].chained
        link[0] = piece.chained
        piece.born, piece.chained, self.unused = UNUSED, self.unused, index

    cdef inline void touch(self, int32_t index) noexcept nogil:
        if not self.at[index].touched:
            self.at[index].touched, self.touched[self.touched_count] = True, index
            self.touched_count += 1

    cdef int grow(self) except -1 nogil:
        """Every row is in use. With four buckets a row, a look-up seldom meets another piece."""
        cdef int32_t index, used = self.rows
        cdef size_t rows = max(2 * used, 16), buckets = 4 * rows
        self.touched.resize(rows + 1)
        cdef Piece* room = <Piece*>aligned_room((rows + 1) * sizeof(Piece) + buckets * sizeof(int32_t))
        memset(room, 0, (rows + 1) * sizeof(Piece))
        if used:
            memcpy(room, self.at - 1, (used + 1) * sizeof(Piece))
            free_room(self.at - 1)
        self.at, self.buckets = room + 1, <int32_t*>(room + 1 + rows)
        self.rows, self.mask = rows, buckets - 1
        memset(self.buckets, 0xFF, buckets * sizeof(int32_t))  # NONE
        for index in range(used):
            self.file(index)
        for index in range(self.rows - 1, used - 1, -1):
            self.at[index].born, self.at[index].ranked = UNUSED, NONE
            self.at[index].chained, self.unused = self.unused, index
        return 0


cdef struct Ranked:
    uint64_t key
    int32_t item


@cython.final
cdef class Heaps:
    """Numbered max-heaps of numbered items. An item is in one heap at most."""

    cdef vector[vector[Ranked]] heaps
    cdef vector[int32_t] place

    cdef inline uint64_t top(self, size_t heap) noexcept nogil:
        return self.heaps[heap][0].key if heap < self.heaps.size() and self.heaps[heap].size() else 0

    cdef int set(self, size_t heap, size_t item, uint64_t key) except -1 nogil:
        if heap >= self.heaps.size():
            self.heaps.resize(heap + 1)
        if item >= self.place.size():
            self.place.resize(item + 1, NONE)
        if self.place[item] == NONE:
            self.place[item] = self.heaps[heap].size()
            self.heaps[heap].push_back(Ranked(key, item))
        self.settle(heap, self.place[item], Ranked(key, item))
        return 0

    cdef void remove(self, size_t heap, size_t item) noexcept nogil:
        cdef Ranked last = self.heaps[heap].back()
        self.heaps[heap].pop_back()
        if <size_t>last.item != item:
            self.settle(heap, self.place[item], last)
        self.place[item] = NONE

    cdef void settle(self, size_t heap, size_t at, Ranked entry) noexcept nogil:
        cdef Ranked* entries = self.heaps[heap].data()
        cdef size_t count = self.heaps[heap].size(), other
        while True:
            other = (at - 1) // 2
            if at == 0 or entries[other].key >= entry.key:
                other = 2 * at + 1
                if other + 1 < count and entries[other + 1].key > entries[other].key:
                    other += 1
                if other >= count or entries[other].key <= entry.key:
                    break
            entries[at] = entries[other]
            self.place[entries[at].item] = at
            at = other
        entries[at] = entry
        self.place[entry.item] = at
