# What lies where in the pools. A segment is a chain of pieces, each a block or a hole:
#
#     [ block ]<->[   hole   ]<->[ block ]      [       hole       ]
#                   stranded                      alone, so cached

ctypedef pair[int32_t, uint64_t] Place  # pool, address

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
    uint64_t floor  # smaller holes go unranked, for as long as a larger one is there
    int64_t lanes, rankings  # the latter since the floor last fell


@cython.final
cdef class Pieces:
    cdef PieceTable table
    cdef vector[Lane] lanes
    cdef vector[int32_t] sunk  # pools that may have a lane with no hole up to their floor
    cdef map[Place, int32_t] lane_of_stream
    cdef vector[PoolState] pools
    cdef vector[Figures] devices
    cdef Heaps holes_of_lane, lanes_of_pool, pools_of_device
    # Most allocators only ever cut a hole at its start, so this slower index is built on first need.
    cdef map[Place, int32_t] in_order
    cdef bint ordered

    def __cinit__(self):
        self.table = PieceTable()
        self.holes_of_lane, self.lanes_of_pool, self.pools_of_device = Heaps(), Heaps(), Heaps()

    cdef int32_t lane(self, int32_t pool, uint64_t stream) except -1 nogil:
        cdef map[Place, int32_t].iterator found = self.lane_of_stream.find(Place(pool, stream))
        if found != self.lane_of_stream.end():
            return deref(found).second
        self.lane_of_stream[Place(pool, stream)] = self.lanes.size()
        self.lanes.push_back(Lane(pool, 0))
        self.pools[pool].lanes += 1
        self.sunk.push_back(pool)
        return self.lanes.size() - 1

    cdef inline int32_t add(
        self, int32_t pool, int32_t lane, uint64_t start, uint64_t size, uint64_t page_origin
    ) except -1 nogil:
        """A hole with no neighbours, which is not counted yet."""
        cdef int32_t index = self.table.add(pool, start, size)
        cdef Piece* piece = &self.table.at[index]
        piece.lane, piece.page_origin, piece.previous, piece.next = lane, page_origin, NONE, NONE
        if self.ordered:
            self.in_order[Place(pool, start)] = index
        return index

    cdef inline void drop(self, int32_t index) noexcept nogil:
        if self.ordered:
            self.in_order.erase(Place(self.table.at[index].pool, self.table.at[index].start))
        self.table.remove(index)

    cdef inline void link(self, int32_t left, int32_t right) noexcept nogil:
        self.table.at[left].next, self.table.at[right].previous = right, left

    cdef int32_t covering(self, int32_t pool, uint64_t address) except -2 nogil:
        cdef Piece* at = self.table.at
        cdef int32_t index
        if not self.ordered:
            self.ordered = True
            for index in range(self.table.rows):
                if at[index].born != UNUSED:
                    self.in_order[Place(at[index].pool, at[index].start)] = index
        cdef map[Place, int32_t].iterator found = self.in_order.upper_bound(Place(pool, address))
        if found == self.in_order.begin() or deref(predecrement(found)).first.first != pool:
            return NONE
        index = deref(found).second
        return index if address - at[index].start < at[index].size else NONE

    cdef inline bint has_room(self, int32_t index, uint64_t address, uint64_t size) noexcept nogil:
        cdef Piece* hole = &self.table.at[index]
        return hole.born == NONE and size <= hole.size - (address - hole.start)

    cdef inline void count_hole(self, int32_t index, int64_t sign) noexcept nogil:
        """Adds a hole to the totals. With -1 it takes it out, which must precede any change to it."""
        cdef Piece* hole = &self.table.at[index]
        cdef PoolState* pool = &self.pools[hole.pool]
        cdef uint64_t is_alone = (hole.previous & hole.next) == NONE
        cdef uint64_t cached = hole.size * is_alone, page = pool.page_size, lead
        if page and not is_alone:
            lead = (hole.page_origin % page + page - hole.start % page) % page
            cached = (hole.size - lead) // page * page if hole.size > lead else 0
        pool.free += sign * hole.size
        pool.cached += sign * cached
        self.devices[pool.device].cached += sign * cached
        if hole.size >= pool.floor or hole.ranked != NONE:
            self.table.touch(index)

    cdef int rank_holes(self) except -1 nogil:
        """Brings the heaps up to date. Largest holes are seldom asked for, so that waits until they are."""
        cdef PoolState* pool
        cdef int32_t index
        self.rank_touched()
        while not self.sunk.empty():
            pool = &self.pools[self.sunk.back()]
            if pool.floor and (pool.lanes > 1 or self.lanes_of_pool.top(self.sunk.back()) < pool.floor):
                pool.floor = pool.rankings = 0
                for index in range(self.table.rows):
                    if self.table.at[index].born == NONE:
                        self.table.touch(index)
            self.sunk.pop_back()
            self.rank_touched()
        return 0

    cdef inline int rank_touched(self) except -1 nogil:
        cdef Piece* piece
        cdef int32_t row, index, due
        for row in range(self.table.touched_count):
            index = self.table.touched[min(row + LOOK_AHEAD, self.table.touched_count - 1)]
            prefetch(&self.table.at[index])
            index = self.table.touched[row]
            piece = &self.table.at[index]
            due = piece.lane if piece.born == NONE and piece.size >= self.pools[piece.pool].floor else NONE
            if piece.ranked != NONE and piece.ranked != due:
                self.holes_of_lane.remove(piece.ranked, index)
                self.rank_lane(piece.ranked)
            if due != NONE:
                self.holes_of_lane.set(due, index, piece.size)
                self.rank_lane(due)
            piece.ranked, piece.touched = due, False
        self.table.touched_count = 0
        return 0

    cdef inline int rank_lane(self, int32_t index) except -1 nogil:
        cdef Lane* lane = &self.lanes[index]
        cdef PoolState* pool = &self.pools[lane.pool]
        pool.rankings += 1
        # When a floor falls, every row is searched. So it rises only after as many rankings.
        if not pool.floor and pool.lanes == 1 and pool.rankings >= self.table.rows:
            pool.floor = self.holes_of_lane.top(index) // 4 * 3
        if lane.largest != self.holes_of_lane.top(index):
            lane.largest = self.holes_of_lane.top(index)
            if lane.largest < pool.floor:
                self.sunk.push_back(lane.pool)
            self.lanes_of_pool.set(lane.pool, index, lane.largest)
            self.pools_of_device.set(pool.device, lane.pool, self.lanes_of_pool.top(lane.pool))
        return 0

    cdef inline int32_t split(self, int32_t index, uint64_t size) except -1 nogil:
        """Shortens a hole to `size`, and returns a new one for the rest."""
        cdef Piece* hole = &self.table.at[index]
        cdef int32_t following = hole.next
        cdef uint64_t rest = hole.size - size
        hole.size = size
        cdef int32_t new = self.add(hole.pool, hole.lane, hole.start + size, rest, hole.page_origin)
        self.link(index, new)
        self.link(new, following)
        return new

    cdef inline int32_t carve(
        self, int32_t index, uint64_t address, uint64_t size, bint give_back
    ) except -1 nogil:
        """Cuts a range out of a hole. The range stays as a piece unless it is given back."""
        cdef int32_t before = NONE, after = NONE
        self.count_hole(index, -1)
        if address > self.table.at[index].start:
            before = index
            index = self.split(before, address - self.table.at[before].start)
        if size < self.table.at[index].size:
            after = self.split(index, size)
        if give_back:
            self.link(self.table.at[index].previous, NONE)
            self.link(NONE, self.table.at[index].next)
            self.drop(index)
        if after != NONE:
            self.count_hole(after, 1)
        if before != NONE:
            self.count_hole(before, 1)
        return index

    cdef inline void absorb(self, int32_t left, int32_t right) noexcept nogil:
        cdef Piece* at = self.table.at
        at[left].size += at[right].size
        self.link(left, at[right].next)
        self.drop(right)

    cdef inline void join(self, int32_t left, int32_t index, int32_t right) noexcept nogil:
        """Makes a piece a hole between these neighbours, and merges it with those that are holes."""
        cdef Piece* at = self.table.at
        at[index].born = NONE
        if at[right].born == NONE:
            self.count_hole(right, -1)
            self.absorb(index, right)
        if at[left].born == NONE:
            self.count_hole(left, -1)
            self.absorb(left, index)
            index = left
        self.count_hole(index, 1)

    cdef int add_segment(self, int32_t pool, int32_t lane, uint64_t address, uint64_t size) except -1 nogil:
        cdef int32_t left = NONE, right = NONE
        if self.pools[pool].page_size:
            left = self.covering(pool, address - 1) if address else NONE
            right = self.table.find(pool, address + size)
        cdef int32_t index = self.add(pool, lane, address, size, address)
        cdef Piece* at = self.table.at
        left = left if at[left].lane == lane else NONE
        right = right if at[right].lane == lane else NONE
        if at[left].born != NONE:  # a hole is linked as it is merged
            self.link(left, index)
        if at[right].born != NONE:
            self.link(index, right)
        self.join(left, index, right)
        return 0
