# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
# distutils: extra_compile_args = -fno-tree-vectorize
"""The one pass over an event log that every figure comes from. See sweep.pyi for what it gives."""

cimport cython
from cython.operator cimport dereference as deref
from cython.operator cimport predecrement, preincrement
from libc.stdint cimport INT32_MAX, UINT64_MAX, int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.stdlib cimport free as free_room
from libc.string cimport memcpy, memset
from libcpp.map cimport map
from libcpp.utility cimport pair
from libcpp.vector cimport vector

from memviz_collectors.base.vocabulary cimport ALLOC, FREE, INITIAL, RELEASE, RESERVE

import numpy as np

cdef enum:
    NONE = -1
    UNUSED = -2
    LOOK_AHEAD = 4  # events; from further off, more guesses are out of date when their turn comes
    RING = 16  # more than the three steps of looking ahead
    STREAM_AHEAD = 256  # events, for the columns themselves
    FEW_PIECES = 4096  # these stay in the processor's cache

cdef extern from *:
    """
    #ifdef __GNUC__
    // Without the asm, GCC drops the calls of a function that only prefetches.
    #define prefetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    #else
    #define prefetch(address)
    #endif
    """
    void prefetch(const void* address) noexcept nogil

include "containers.pxi"
include "pieces.pxi"
include "watch.pxi"

cdef enum:  # in the order of GROWTH_CAUSES
    POLICY, OTHER_STREAM, STALE_CACHE, FRAGMENTATION, DEMAND

cdef enum:  # in the order of PROBLEMS
    STRAY_FREE, OVERLAPPING_BLOCK, OVERLAPPING_SEGMENT, STRAY_RELEASE, OVERFLOW, OUTSIDE, OVERSTATED
    PROBLEM_COUNT

cdef struct Segment:
    uint64_t address, size
    int32_t born, died, reserve, padding

cdef struct Extent:  # a mapped range, or a block that is outside every segment
    uint64_t end
    int32_t row  # in `segments`, or NONE

cdef struct Growth:
    int32_t event, user, cause

cdef struct Unused:  # new memory that no block has used yet, and its pool as it was before
    uint64_t end, largest_on_stream, largest, cached, free
    size_t row

cdef struct Tally:  # a pool that shows no segments, but says by its reserves and releases how much it holds
    bint kept
    uint64_t held, used, idle

SEGMENT = np.dtype(
    [("address", "u8"), ("size", "u8"), ("born", "i4"), ("died", "i4"), ("reserve", "i4")], align=True
)
GROWTH = np.dtype([("event", "i4"), ("user", "i4"), ("cause", "i4")])


cdef inline int32_t growth_cause(Unused* before, uint64_t size) noexcept nogil:
    if before.largest_on_stream >= size:
        return POLICY
    if before.largest >= size:
        return OTHER_STREAM
    if before.cached >= size:
        return STALE_CACHE
    return FRAGMENTATION if before.free >= size else DEMAND


cdef object as_array(const void* rows, size_t count, dtype):
    cdef uint8_t[::1] raw = np.empty(count * dtype.itemsize, np.uint8)
    if count:
        memcpy(&raw[0], rows, raw.shape[0])
    return raw.base.view(dtype)


@cython.final
cdef class Sweep:
    cdef const uint8_t[::1] action, flags
    cdef const uint16_t[::1] pool
    cdef const uint32_t[::1] stream
    cdef const uint64_t[::1] address, size, requested
    cdef int32_t[::1] partners, born
    cdef readonly Py_ssize_t blocks
    cdef vector[int64_t] made  # by pool
    cdef bint addressed
    cdef uint32_t homes[<int>RING]  # the buckets of the events to come
    cdef int32_t guesses[<int>RING]  # and the pieces that they are likely to touch
    cdef PieceTable table
    cdef Py_ssize_t done, count
    cdef Pieces pieces
    cdef Watch watch
    cdef map[Place, Extent] extents
    cdef map[Place, Extent].iterator above  # where a new one is likely to go
    cdef map[Place, Unused] unused
    cdef map[Place, vector[int32_t]] empty_blocks
    cdef vector[Segment] segment_rows
    cdef vector[Growth] growth_rows
    cdef vector[Tally] tallies
    cdef int64_t problem_counts[<int>PROBLEM_COUNT]
    cdef int64_t problem_firsts[<int>PROBLEM_COUNT]

    def __init__(self, log, devices):
        self.addressed = log.meta.addressed
        self.pieces, self.above = Pieces(), self.extents.end()
        self.table = self.pieces.table
        self.pieces.devices.resize(len(devices))
        self.made.resize(len(log.pools))
        position = {device: at for at, device in enumerate(devices)}
        for pool in log.pools:
            self.pieces.pools.push_back(
                PoolState(position[pool.device], pool.has_segments, pool.page_size, 0, 0, 0, 0, 0)
            )
        self.tallies.resize(len(log.pools))
        for pool in log.tallied:
            self.tallies[pool].kept = True
        self.watch = Watch(self.pieces)

    def follow(self, log, partner, born, cuts, named, samples, timeline):
        self.action, self.flags, self.pool, self.stream = log.action, log.flags, log.pool, log.stream
        self.address, self.size, self.requested = log.address, log.size, log.requested
        self.count, self.partners, self.born = len(log), partner, born
        self.watch.follow(cuts, named.view(np.uint8), samples, timeline)

    def advance(self, Py_ssize_t stop):
        cdef Py_ssize_t event = self.done, seen = self.count - STREAM_AHEAD
        with nogil:
            while event < stop:
                if self.table.rows > FEW_PIECES and event < seen:
                    self.look_ahead(event)
                self.take(event)
                event += 1
        self.done = stop

    cdef inline int take(self, int32_t event) except -1 nogil:
        cdef uint8_t action = self.action[event]
        cdef int32_t pool = self.pool[event], device = self.pieces.pools[pool].device
        cdef Figures* figures = &self.pieces.devices[device]
        cdef DeviceState* state = &self.watch.devices[device]
        cdef bint may_peak = True
        if self.tallies[pool].kept or action != ALLOC and action != FREE:
            self.take_rare(event, pool, figures)
            has_fallen(state, figures)
            has_risen(state, figures)
        elif action == ALLOC:
            self.alloc(event, pool, figures)
            may_peak = has_risen(state, figures)
        else:
            self.free(event, pool, figures)
            may_peak = has_fallen(state, figures)
        if (may_peak or self.flags[event]) and not self.is_half_built(event, device):
            self.watch.raise_peaks(event, device, action)
        if event >= self.watch.next_look:
            self.watch.look(event, device)
        return 0

    cdef int take_rare(self, int32_t event, int32_t pool, Figures* figures) except -1 nogil:
        if self.tallies[pool].kept:
            return self.tally(event, pool, figures)
        if self.action[event] == RESERVE:
            return self.reserve(event, pool, figures)
        return self.release(event, pool, figures) if self.action[event] == RELEASE else 0

    cdef int tally(self, int32_t event, int32_t pool, Figures* figures) except -1 nogil:
        """Such a pool holds what it says, and never less than its blocks."""
        cdef Tally* tally = &self.tallies[pool]
        cdef uint64_t size = self.size[event], allocated = figures.allocated
        figures.reserved -= tally.idle
        if self.action[event] == ALLOC:
            self.alloc(event, pool, figures)
        elif self.action[event] == FREE:
            self.free(event, pool, figures)
        elif self.action[event] == RESERVE:
            tally.held += min(size, UINT64_MAX - tally.held)
        elif self.action[event] == RELEASE:
            tally.held -= min(size, tally.held)
        tally.used += figures.allocated - allocated
        tally.idle = min(max(tally.held, tally.used) - tally.used, UINT64_MAX - figures.reserved)
        figures.reserved += tally.idle
        return 0

    cdef inline void look_ahead(self, size_t event) noexcept nogil:
        """With many live blocks the pass waits on memory, so it asks early: for a bucket, then its piece,
        then that one's neighbours. A wrong guess does no harm.
        """
        cdef size_t far = event + 3 * LOOK_AHEAD, near = event + 2 * LOOK_AHEAD, soon = event + LOOK_AHEAD
        cdef Piece* at = self.table.at
        if not event & 7:
            prefetch(&self.address[event + STREAM_AHEAD])
            prefetch(&self.size[event + STREAM_AHEAD])
            prefetch(&self.requested[event + STREAM_AHEAD])
            prefetch(&self.partners[event + STREAM_AHEAD])
        cdef int32_t guess = self.guesses[soon % RING]
        prefetch(&at[at[guess].previous])
        prefetch(&at[at[guess].next])
        prefetch(&self.partners[at[guess].born])
        # Where the bucket begins with another piece, its second is the guess. A branch would be mispredicted.
        guess += (at[guess].start != self.address[soon]) * (at[guess].chained - guess)
        self.guesses[soon % RING] = guess
        prefetch(&at[guess])
        self.guesses[near % RING] = guess = self.table.buckets[self.homes[near % RING]]
        prefetch(&at[guess])
        self.homes[far % RING] = self.table.home(self.pool[far], self.address[far])
        prefetch(&self.table.buckets[self.homes[far % RING]])
        prefetch(self.table.bucket(self.pool[far], self.address[far] + self.size[far]))

    cdef inline int32_t piece_at(self, int32_t event, int32_t pool, uint64_t address) noexcept nogil:
        cdef int32_t guess = self.guesses[<size_t>event % RING]
        cdef Piece* piece = &self.table.at[guess]
        if (piece.start == address) & (piece.pool == pool) & (piece.born != UNUSED):
            return guess
        return self.table.find(pool, address)

    cdef inline bint is_half_built(self, Py_ssize_t event, int32_t device) noexcept nogil:
        """Half a starting state never existed, so it sets no peak."""
        return (
            self.flags[event] & INITIAL
            and event + 1 < self.count
            and self.flags[event + 1] & INITIAL
            and self.pieces.pools[self.pool[event + 1]].device == device
        )

    cdef int note(self, int32_t event, int problem) noexcept nogil:
        if not self.problem_counts[problem]:
            self.problem_firsts[problem] = event
        self.problem_counts[problem] += 1
        return 0

    cdef int skip(self, int32_t event, int problem) noexcept nogil:
        self.partners[event] = NONE
        return self.note(event, problem)

    cdef bint is_taken(self, int32_t pool, uint64_t address, uint64_t size) noexcept nogil:
        cdef map[Place, Extent].iterator found = self.extents.lower_bound(Place(pool, address + size))
        self.above = found
        if found == self.extents.begin():
            return False
        return deref(predecrement(found)).first.first == pool and deref(found).second.end > address

    cdef int add_extent(
        self, int32_t event, int32_t reserve, int32_t pool, uint64_t address, uint64_t size
    ) except -1 nogil:
        cdef int32_t row = NONE
        if self.pieces.pools[pool].has_segments:
            row = self.segment_rows.size()
            self.segment_rows.push_back(Segment(address, size, event, NONE, reserve, 0))
        entry = pair[Place, Extent](Place(pool, address), Extent(address + size, row))
        self.extents.insert(<map[Place, Extent].const_iterator>self.above, entry)
        return 0

    cdef int cut_extents(self, int32_t event, int32_t pool, uint64_t address, uint64_t end) except -1 nogil:
        """Ends every extent in a range that is wholly mapped. What sticks out goes on as a new one."""
        cdef map[Place, Extent].iterator found
        cdef uint64_t start, cursor = address
        cdef Extent extent
        cdef int32_t reserve
        while cursor < end:
            found = self.extents.upper_bound(Place(pool, cursor))
            start, extent = deref(predecrement(found)).first.second, deref(found).second
            self.above = self.extents.erase(found)
            if extent.row != NONE:
                self.segment_rows[extent.row].died = event
                reserve = self.segment_rows[extent.row].reserve
                if start < address:
                    self.add_extent(event, reserve, pool, start, address - start)
                if extent.end > end:
                    self.add_extent(event, reserve, pool, end, extent.end - end)
            cursor = extent.end
        return 0

    cdef int use_new_memory(
        self, int32_t user, int32_t pool, uint64_t address, uint64_t size
    ) except -1 nogil:
        """Settles the cause of each reserve in a range, now that a block uses it or it is gone."""
        cdef map[Place, Unused].iterator found = self.unused.lower_bound(Place(pool, address))
        cdef Unused* before
        if found != self.unused.begin():
            if deref(predecrement(found)).first.first != pool or deref(found).second.end <= address:
                preincrement(found)
        while found != self.unused.end() and deref(found).first < Place(pool, address + size):
            before = &deref(found).second
            if user != NONE:
                self.growth_rows[before.row].user = user
                self.growth_rows[before.row].cause = growth_cause(before, size)
            found = self.unused.erase(found)
        return 0

    cdef int reserve(self, int32_t event, int32_t pool, Figures* figures) except -1 nogil:
        cdef uint64_t address = self.address[event], size = self.size[event]
        cdef PoolState* state = &self.pieces.pools[pool]
        if size > UINT64_MAX - max(address, figures.reserved):
            return self.skip(event, OVERFLOW)
        if not (self.addressed and state.has_segments) or size and self.is_taken(pool, address, size):
            return self.skip(event, OVERLAPPING_SEGMENT)
        cdef int32_t lane = self.pieces.lane(pool, self.stream[event])
        self.pieces.rank_holes()
        cdef Unused before = Unused(
            address + size,
            self.pieces.lanes[lane].largest,
            self.pieces.lanes_of_pool.top(pool),
            state.cached,
            state.free,
            self.growth_rows.size(),
        )
        if not self.flags[event] & INITIAL:
            self.growth_rows.push_back(Growth(event, NONE, growth_cause(&before, size)))
            if size:
                self.unused[Place(pool, address)] = before
        if size:
            self.add_extent(event, event, pool, address, size)
            self.pieces.add_segment(pool, lane, address, size)
            figures.reserved += size
        return 0

    cdef int release(self, int32_t event, int32_t pool, Figures* figures) except -1 nogil:
        cdef uint64_t address = self.address[event], size = self.size[event]
        if not size:
            return 0
        cdef int32_t index = self.table.find(pool, address)
        if index == NONE:
            index = self.pieces.covering(pool, address)
        if not self.pieces.has_room(index, address, size):
            return self.skip(event, STRAY_RELEASE)
        self.pieces.carve(index, address, size, True)
        self.cut_extents(event, pool, address, address + size)
        self.use_new_memory(NONE, pool, address, size)
        figures.reserved -= size
        return 0

    cdef inline int alloc(self, int32_t event, int32_t pool, Figures* figures) except -1 nogil:
        cdef uint64_t address = self.address[event], size = self.size[event]
        if not size:  # takes no room, and may share its address with any other block
            self.empty_blocks[Place(pool, address)].push_back(event)
            self.count_block(event)
            return 0
        cdef int32_t index = self.piece_at(event, pool, address)
        if index == NONE:
            if size > UINT64_MAX - (address if self.addressed else 0):
                return self.skip(event, OVERFLOW)
            if not self.addressed or not self.is_taken(pool, address, size):
                return self.alloc_outside(event, pool, figures)
            index = self.pieces.covering(pool, address)
        if not self.pieces.has_room(index, address, size):
            return self.skip(event, OVERLAPPING_BLOCK)
        if not self.unused.empty():
            self.use_new_memory(event, pool, address, size)
        return self.occupy(event, self.pieces.carve(index, address, size, False), figures)

    cdef int alloc_outside(self, int32_t event, int32_t pool, Figures* figures) except -1 nogil:
        """A block in no known segment counts as a segment of its own, for as long as it lives."""
        cdef uint64_t address = self.address[event], size = self.size[event]
        if size > UINT64_MAX - figures.reserved:
            return self.skip(event, OVERFLOW)
        if self.addressed:
            self.add_extent(event, event, pool, address, size)
        if self.pieces.pools[pool].has_segments:
            self.note(event, OUTSIDE)
        figures.reserved += size
        cdef int32_t index = self.pieces.add(pool, NONE, address, size, 0)
        return self.occupy(event, index, figures)

    cdef inline void count_block(self, int32_t event) noexcept nogil:
        self.partners[event], self.born[self.blocks] = INT32_MAX, event
        self.blocks += 1
        self.made[self.pool[event]] += 1

    cdef inline int occupy(self, int32_t event, int32_t index, Figures* figures) noexcept nogil:
        cdef Piece* block = &self.table.at[index]
        if self.requested[event] > block.size:
            self.note(event, OVERSTATED)
        self.count_block(event)
        block.born, block.requested = event, min(self.requested[event], block.size)
        figures.requested += block.requested
        figures.allocated += block.size
        return 0

    cdef inline int free(self, int32_t event, int32_t pool, Figures* figures) except -1 nogil:
        cdef int32_t index = self.piece_at(event, pool, self.address[event])
        cdef Piece* block = &self.table.at[index]
        cdef bint found = block.born >= 0
        if not (found and self.size[event]) and self.free_empty(event, pool):
            return 0
        if not found:
            return self.skip(event, STRAY_FREE)
        self.partners[event], self.partners[block.born] = block.born, event
        figures.requested -= block.requested
        figures.allocated -= block.size
        if block.lane != NONE:
            self.pieces.join(block.previous, index, block.next)
            return 0
        if self.addressed:
            self.cut_extents(event, pool, block.start, block.start + block.size)
        figures.reserved -= block.size
        self.pieces.drop(index)
        return 0

    cdef bint free_empty(self, int32_t event, int32_t pool) noexcept nogil:
        cdef Place place = Place(pool, self.address[event])
        cdef map[Place, vector[int32_t]].iterator found = self.empty_blocks.find(place)
        if found == self.empty_blocks.end():
            return False
        cdef int32_t born = deref(found).second.back()
        self.partners[event], self.partners[born] = born, event
        deref(found).second.pop_back()
        if deref(found).second.empty():
            self.empty_blocks.erase(found)
        return True

    def peaks(self, size_t device):
        return [(peak.event, peak.figures) for peak in self.watch.devices[device].peaks]

    def allocations(self, size_t pool):
        return self.made[pool]

    def segments(self):
        rows = as_array(self.segment_rows.data(), self.segment_rows.size(), SEGMENT)
        rows["died"][rows["died"] == NONE] = self.count
        return rows

    def growth(self):
        return as_array(self.growth_rows.data(), self.growth_rows.size(), GROWTH)

    def problems(self):
        return list(zip(self.problem_counts, self.problem_firsts))
