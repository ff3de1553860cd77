# What lies where in the pools. A segment is a chain of pieces, each a block or a hole:
#
#     [ block ]<->[   hole   ]<->[ block ]      [       hole       ]
#                   stranded                      alone, so cached

ctypedef pair[int32_t, uint64_t] Place  # pool, address

cdef struct Piece:
    uint64_t start, size
    uint64_t requested
    uint64_t page_origin  # the address of some page boundary, where segments are expandable
    int32_t previous, next
    int32_t born  # the block's alloc event; NONE for a hole
    int32_t lane  # NONE for a block outside every segment

cdef struct Ranking:  # the lane in whose heap a piece is, and in whose it should be; NONE for none
    int32_t ranked, due
    bint touched

cdef struct Lane:  # one stream's share of one pool
    int32_t pool
    uint64_t largest

cdef struct Figures:
    uint64_t requested, allocated, reserved, cached

cdef struct PoolState:
    int32_t device
    bint has_segments
    uint64_t page_size
    uint64_t free, cached


@cython.final
cdef class Pieces:
    cdef vector[Piece] all
    cdef vector[Ranking] rankings
    cdef vector[int32_t] spare, touched
    cdef vector[Lane] lanes
    cdef map[Place, int32_t] lane_of_stream
    cdef vector[PoolState] pools
    cdef vector[Figures] devices
    cdef AddressMap by_start
    cdef Heaps holes_of_lane, lanes_of_pool, pools_of_device
    # Most allocators only ever cut a hole at its start, so this slower index is built on first need.
    cdef map[Place, int32_t] in_order
    cdef bint ordered

    def __cinit__(self):
        self.by_start = AddressMap()
        self.holes_of_lane, self.lanes_of_pool, self.pools_of_device = Heaps(), Heaps(), Heaps()

    cdef int32_t lane(self, int32_t pool, uint64_t stream) except -1:
        if not self.lane_of_stream.count(Place(pool, stream)):
            self.lane_of_stream[Place(pool, stream)] = self.lanes.size()
            self.lanes.push_back(Lane(pool, 0))
        return self.lane_of_stream[Place(pool, stream)]

    cdef inline int32_t add(self, int32_t pool, Piece piece) except -1:
        cdef int32_t index = self.all.size()
        if self.spare.empty():
            self.all.push_back(piece)
            self.rankings.push_back(Ranking(NONE, NONE, False))
        else:
            index = self.spare.back()
            self.spare.pop_back()
            self.all[index] = piece
        self.by_start.add(pool, piece.start, index)
        if self.ordered:
            self.in_order[Place(pool, piece.start)] = index
        return index

    cdef inline int drop(self, int32_t pool, int32_t index) except -1:
        self.link(self.all[index].previous, NONE)
        self.link(NONE, self.all[index].next)
        self.by_start.remove(pool, self.all[index].start)
        if self.ordered:
            self.in_order.erase(Place(pool, self.all[index].start))
        self.spare.push_back(index)
        return 0

    cdef inline void link(self, int32_t left, int32_t right) noexcept:
        if left != NONE:
            self.all[left].next = right
        if right != NONE:
            self.all[right].previous = left

    cdef int32_t covering(self, int32_t pool, uint64_t address) except -2:
        cdef Slot slot
        if not self.ordered:
            self.ordered = True
            for slot in self.by_start.slots:
                if slot.piece != NONE:
                    self.in_order[Place(slot.pool, slot.address)] = slot.piece
        cdef map[Place, int32_t].iterator found = self.in_order.upper_bound(Place(pool, address))
        if found == self.in_order.begin() or deref(predecrement(found)).first.first != pool:
            return NONE
        cdef int32_t index = deref(found).second
        return index if address - self.all[index].start < self.all[index].size else NONE

    cdef inline bint has_room(self, int32_t index, uint64_t address, uint64_t size) noexcept:
        return (
            index != NONE
            and self.all[index].born == NONE
            and size <= self.all[index].size - (address - self.all[index].start)
        )

    cdef inline void count_hole(self, int32_t index, int64_t sign) noexcept:
        """Adds a hole to its pool's and its device's totals, or with -1 takes it out."""
        cdef Piece* hole = &self.all[index]
        cdef PoolState* pool = &self.pools[self.lanes[hole.lane].pool]
        cdef uint64_t cached = 0, page = pool.page_size, lead
        if hole.previous == NONE and hole.next == NONE:
            cached = hole.size
        elif page:
            lead = (hole.page_origin % page + page - hole.start % page) % page
            cached = (hole.size - lead) // page * page if hole.size > lead else 0
        pool.free += sign * hole.size
        pool.cached += sign * cached
        self.devices[pool.device].cached += sign * cached

    cdef inline int open_hole(self, int32_t index) except -1:
        self.count_hole(index, 1)
        return self.touch(index, self.all[index].lane)

    cdef inline int close_hole(self, int32_t index) except -1:
        """Call this before changing a hole or its links."""
        self.count_hole(index, -1)
        return self.touch(index, NONE)

    cdef inline int touch(self, int32_t index, int32_t lane) except -1:
        cdef Ranking* ranking = &self.rankings[index]
        ranking.due = lane
        if not ranking.touched:
            ranking.touched = True
            self.touched.push_back(index)
        return 0

    cdef int rank_holes(self) except -1:
        """Brings the heaps up to date. Largest holes are seldom asked for, so that waits until they are."""
        cdef Ranking* ranking
        for index in self.touched:
            ranking = &self.rankings[index]
            if ranking.ranked != NONE and ranking.ranked != ranking.due:
                self.holes_of_lane.remove(ranking.ranked, index)
                self.rank_lane(ranking.ranked)
            if ranking.due != NONE:
                self.holes_of_lane.set(ranking.due, index, self.all[index].size)
                self.rank_lane(ranking.due)
            ranking.ranked, ranking.touched = ranking.due, False
        self.touched.clear()
        return 0

    cdef inline int rank_lane(self, int32_t index) except -1:
        cdef Lane* lane = &self.lanes[index]
        if lane.largest != self.holes_of_lane.top(index):
            lane.largest = self.holes_of_lane.top(index)
            self.lanes_of_pool.set(lane.pool, index, lane.largest)
            largest = self.lanes_of_pool.top(lane.pool)
            self.pools_of_device.set(self.pools[lane.pool].device, lane.pool, largest)
        return 0

    cdef inline int32_t split(self, int32_t pool, int32_t index, uint64_t size) except -1:
        """Shortens a piece to `size`, and returns a new piece for the rest."""
        cdef Piece rest = self.all[index]
        rest.start += size
        rest.size -= size
        self.all[index].size = size
        cdef int32_t new = self.add(pool, rest)
        self.link(index, new)
        self.link(new, rest.next)
        return new

    cdef inline int32_t carve(
        self, int32_t pool, int32_t index, uint64_t address, uint64_t size, bint give_back
    ) except -1:
        """Cuts a range out of a hole. The range stays as a piece unless it is given back."""
        cdef int32_t before = NONE, after = NONE
        self.close_hole(index)
        if address > self.all[index].start:
            before = index
            index = self.split(pool, before, address - self.all[before].start)
        if size < self.all[index].size:
            after = self.split(pool, index, size)
        if give_back:
            self.drop(pool, index)
        if before != NONE:
            self.open_hole(before)
        if after != NONE:
            self.open_hole(after)
        return index

    cdef inline int32_t merge(self, int32_t pool, int32_t left, int32_t right) except -1:
        cdef int32_t following = self.all[right].next
        self.all[left].size += self.all[right].size
        self.drop(pool, right)
        self.link(left, following)
        return left

    cdef inline int join(self, int32_t pool, int32_t left, int32_t index, int32_t right) except -1:
        """Makes a piece a hole between these neighbours, and merges it with those that are holes."""
        self.all[index].born = NONE
        if left != NONE and self.all[left].born == NONE:
            self.close_hole(left)
        if right != NONE and self.all[right].born == NONE:
            self.close_hole(right)
        self.link(left, index)
        self.link(index, right)
        if right != NONE and self.all[right].born == NONE:
            self.merge(pool, index, right)
        if left != NONE and self.all[left].born == NONE:
            index = self.merge(pool, left, index)
        return self.open_hole(index)

    cdef int add_segment(self, int32_t pool, int32_t lane, uint64_t address, uint64_t size) except -1:
        cdef int32_t left = NONE, right = NONE
        if self.pools[pool].page_size:
            left = self.covering(pool, address - 1) if address else NONE
            right = self.by_start.get(pool, address + size)
        return self.join(
            pool,
            left if left != NONE and self.all[left].lane == lane else NONE,
            self.add(pool, Piece(address, size, 0, address, NONE, NONE, NONE, lane)),
            right if right != NONE and self.all[right].lane == lane else NONE,
        )
