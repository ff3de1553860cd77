# The two containers that the sweep spends its time in. They are included, so that calls inline.

cdef struct Slot:
    uint64_t address
    int32_t pool
    int32_t piece  # NONE where the slot is empty


@cython.final
cdef class AddressMap:
    """(pool, address) -> piece, by open addressing."""

    cdef vector[Slot] slots
    cdef size_t count, mask
    cdef int shift

    def __cinit__(self):
        self.slots.assign(64, Slot(0, 0, NONE))
        self.mask, self.shift = 63, 58

    cdef inline size_t home(self, int32_t pool, uint64_t address) noexcept:
        cdef uint64_t mixed = (address + <uint64_t>pool) * 0x9E3779B97F4A7C15ULL
        return ((mixed ^ (mixed >> 32)) * 0x9E3779B97F4A7C15ULL) >> self.shift

    cdef inline size_t seek(self, int32_t pool, uint64_t address) noexcept:
        cdef size_t at = self.home(pool, address)
        while self.slots[at].piece != NONE and (
            self.slots[at].address != address or self.slots[at].pool != pool
        ):
            at = (at + 1) & self.mask
        return at

    cdef inline int32_t get(self, int32_t pool, uint64_t address) noexcept:
        return self.slots[self.seek(pool, address)].piece

    cdef inline int add(self, int32_t pool, uint64_t address, int32_t piece) except -1:
        self.slots[self.seek(pool, address)] = Slot(address, pool, piece)
        self.count += 1
        return self.grow() if 2 * self.count > self.mask else 0

    cdef int grow(self) except -1:
        cdef vector[Slot] old
        cdef Slot slot
        old.resize(2 * self.slots.size(), Slot(0, 0, NONE))
        old.swap(self.slots)
        self.mask, self.shift = self.slots.size() - 1, self.shift - 1
        for slot in old:
            if slot.piece != NONE:
                self.slots[self.seek(slot.pool, slot.address)] = slot
        return 0

    cdef inline void remove(self, int32_t pool, uint64_t address) noexcept:
        """Moves later slots back into the gap, so that look-ups never meet a tombstone."""
        cdef size_t gap = self.seek(pool, address), at = (gap + 1) & self.mask, home
        while self.slots[at].piece != NONE:
            home = self.home(self.slots[at].pool, self.slots[at].address)
            if (at - home) & self.mask >= (at - gap) & self.mask:
                self.slots[gap] = self.slots[at]
                gap = at
            at = (at + 1) & self.mask
        self.slots[gap].piece = NONE
        self.count -= 1


cdef struct Ranked:
    uint64_t key
    int32_t item


@cython.final
cdef class Heaps:
    """Numbered max-heaps of numbered items. An item is in one heap at most."""

    cdef vector[vector[Ranked]] heaps
    cdef vector[int32_t] place

    cdef inline uint64_t top(self, size_t heap) noexcept:
        return self.heaps[heap][0].key if heap < self.heaps.size() and self.heaps[heap].size() else 0

    cdef inline int set(self, size_t heap, size_t item, uint64_t key) except -1:
        if heap >= self.heaps.size():
            self.heaps.resize(heap + 1)
        if item >= self.place.size():
            self.place.resize(item + 1, NONE)
        if self.place[item] == NONE:
            self.place[item] = self.heaps[heap].size()
            self.heaps[heap].push_back(Ranked(key, item))
        self.settle(heap, self.place[item], Ranked(key, item))
        return 0

    cdef inline void remove(self, size_t heap, size_t item) noexcept:
        cdef Ranked last = self.heaps[heap].back()
        self.heaps[heap].pop_back()
        if <size_t>last.item != item:
            self.settle(heap, self.place[item], last)
        self.place[item] = NONE

    cdef inline void settle(self, size_t heap, size_t at, Ranked entry) noexcept:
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
