# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Places buffers one at a time, each at the lowest offset that its placed conflicts leave."""

from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.algorithm cimport sort
from libcpp.utility cimport pair
from libcpp.vector cimport vector

ctypedef pair[uint64_t, uint64_t] Span  # offsets [first, second)
ctypedef vector[Span] Spans  # sorted, and none touches the next
ctypedef Spans* SpansPointer

cdef enum:
    PULSE = 256


cdef inline Py_ssize_t first_past(Spans* spans, Py_ssize_t low, uint64_t offset) noexcept:
    """The first span from `low` on that ends above `offset`."""
    cdef Py_ssize_t middle, high = spans.size()
    while low < high:
        middle = (low + high) // 2
        if spans[0][middle].second > offset:
            high = middle
        else:
            low = middle + 1
    return low


cdef bint merge(Spans* spans, Span span) except -1:
    """Adds a span, and says whether any of it was new."""
    cdef Py_ssize_t start = first_past(spans, 0, span.first - 1) if span.first else 0, stop = start
    while stop < <Py_ssize_t>spans.size() and spans[0][stop].first <= span.second:
        stop += 1
    if stop == start:
        spans.insert(spans.begin() + start, span)
        return True
    if spans[0][start].first <= span.first and span.second <= spans[0][start].second:
        return False
    spans[0][start].first = min(span.first, spans[0][start].first)
    spans[0][start].second = max(span.second, spans[0][stop - 1].second)
    spans.erase(spans.begin() + start + 1, spans.begin() + stop)
    return True


cdef class Space:
    """The offsets that are taken in one pool."""

    cdef vector[SpansPointer] obstacles
    cdef vector[Py_ssize_t] cursors

    cdef int take(self, int32_t buffer, Span span) except -1:
        raise NotImplementedError

    cdef int gather(self, int32_t buffer) except -1:
        """Adds to `obstacles` all that the conflicts of this buffer have taken."""
        raise NotImplementedError

    cdef uint64_t lowest(self, int32_t buffer, uint64_t size, uint64_t alignment, bint on_top) except? 1:
        cdef uint64_t offset = 0
        cdef size_t turn = 0, clear = 0
        cdef Spans* spans
        self.obstacles.clear()
        self.gather(buffer)
        if on_top:
            for spans in self.obstacles:
                offset = max(offset, aligned(spans.back().second, alignment))
            return offset
        self.cursors.assign(self.obstacles.size(), 0)
        cdef Py_ssize_t at
        while clear < self.obstacles.size():  # each list in turn lifts the offset, until none does
            spans, at = self.obstacles[turn], self.cursors[turn]
            if at < <Py_ssize_t>spans.size() and spans[0][at].second <= offset:
                at = first_past(spans, at + 1, offset)
            while at < <Py_ssize_t>spans.size() and (
                spans[0][at].first <= offset or spans[0][at].first - offset < size
            ):
                offset = aligned(spans[0][at].second, alignment)
                at += 1
                clear = 0
            self.cursors[turn] = at
            clear += 1
            turn = turn + 1 if turn + 1 < self.obstacles.size() else 0
        return offset


cdef inline uint64_t aligned(uint64_t offset, uint64_t alignment) noexcept:
    return offset if alignment == 1 else (offset + (alignment - 1)) // alignment * alignment


cdef class GraphSpace(Space):
    """For listed conflicts: those of buffer i are `others[starts[i]:starts[i + 1]]`."""

    cdef const int64_t[::1] starts
    cdef const int32_t[::1] others
    cdef vector[Span] taken, nearby
    cdef Spans merged

    def __init__(self, starts, others):
        self.starts, self.others = starts, others
        self.taken.resize(len(starts) - 1)

    cdef int take(self, int32_t buffer, Span span) except -1:
        self.taken[buffer] = span

    cdef int gather(self, int32_t buffer) except -1:
        cdef int64_t i
        cdef Span span
        self.nearby.clear()
        self.merged.clear()
        for i in range(self.starts[buffer], self.starts[buffer + 1]):
            if self.taken[self.others[i]].second:
                self.nearby.push_back(self.taken[self.others[i]])
        sort(self.nearby.begin(), self.nearby.end())
        for span in self.nearby:
            merge(&self.merged, span)
        if not self.merged.empty():
            self.obstacles.push_back(&self.merged)


cdef class TimeSpace(Space):
    """For lifetimes: a segment tree over time, so a buffer meets O(log n) merged lists, not each conflict."""

    cdef const int32_t[::1] lower, upper
    cdef Py_ssize_t leaves
    cdef vector[Spans] throughout  # taken for all of a node's time, by buffers that don't fill its parent's
    cdef vector[Spans] sometime  # taken at the node or beneath it

    def __init__(self, lower, upper):
        self.lower, self.upper = lower, upper
        self.leaves = 1 << int(upper.max(initial=0)).bit_length()
        self.throughout.resize(self.leaves)
        self.sometime.resize(2 * self.leaves)

    cdef int take(self, int32_t buffer, Span span) except -1:
        cdef Py_ssize_t low = self.leaves + self.lower[buffer], high = self.leaves + self.upper[buffer]
        while low < high:
            if low & 1:
                self.fill(low, span)
            if high & 1:
                self.fill(high - 1, span)
            low, high = (low + 1) // 2, high // 2

    cdef int fill(self, Py_ssize_t node, Span span) except -1:
        if node < self.leaves:
            merge(&self.throughout[node], span)
        while node and merge(&self.sometime[node], span):
            node //= 2

    cdef int gather(self, int32_t buffer) except -1:
        cdef Py_ssize_t low = self.leaves + self.lower[buffer], high = self.leaves + self.upper[buffer]
        cdef Py_ssize_t first = low // 2, last = (high - 1) // 2
        while first:
            self.meet(&self.throughout[first])
            if last != first:
                self.meet(&self.throughout[last])
            first, last = first // 2, last // 2
        while low < high:
            if low & 1:
                self.meet(&self.sometime[low])
            if high & 1:
                self.meet(&self.sometime[high - 1])
            low, high = (low + 1) // 2, high // 2

    cdef inline int meet(self, Spans* spans) except -1:
        if not spans.empty():
            self.obstacles.push_back(spans)


def fit(
    Space space, const int64_t[::1] order, const uint64_t[::1] alignments, placement, int32_t pool,
    uint64_t limit, bint fill_gaps, pulse,
):
    """Gives offsets in `pool`, in this order, to the buffers that have no pool yet and fit under `limit`.

    Once `pulse` returns True, the rest go on top of their conflicts, which needs no search.
    """
    cdef const uint64_t[::1] sizes = placement.sizes
    cdef uint64_t[::1] offsets = placement.offsets
    cdef int32_t[::1] pools = placement.pools
    cdef Py_ssize_t i, buffer
    cdef uint64_t offset
    cdef bint hurried = False
    for buffer in range(sizes.shape[0]):
        if pools[buffer] == pool and sizes[buffer]:
            space.take(buffer, Span(offsets[buffer], offsets[buffer] + sizes[buffer]))
    for i in range(order.shape[0]):
        buffer = order[i]
        if i % PULSE == PULSE - 1:
            hurried = pulse()
        if pools[buffer] < 0:
            offset = space.lowest(buffer, sizes[buffer], alignments[buffer], hurried or not fill_gaps)
            if offset <= limit and sizes[buffer] <= limit - offset:
                offsets[buffer], pools[buffer] = offset, pool
                # Claiming all that lies below too lets the spans merge into one.
                space.take(buffer, Span(offset if fill_gaps else 0, offset + sizes[buffer]))
