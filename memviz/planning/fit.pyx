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


cdef inline uint64_t aligned(uint64_t offset, uint64_t alignment) noexcept:
    return offset if alignment == 1 else (offset + (alignment - 1)) // alignment * alignment


cdef inline bint is_in_the_way(Span span, uint64_t offset, uint64_t size) noexcept:
    """Whether the span starts below the end of a buffer at `offset`, worked out without overflow."""
    return span.first <= offset or span.first - offset < size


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

    cdef int take(self, int32_t buffer, Span span) except -1:
        raise NotImplementedError

    cdef uint64_t lowest(self, int32_t buffer, uint64_t size, uint64_t alignment) except? 1:
        raise NotImplementedError


cdef class GraphSpace(Space):
    """For listed conflicts: those of buffer i are `others[starts[i]:starts[i + 1]]`."""

    cdef const int64_t[::1] starts
    cdef const int32_t[::1] others
    cdef vector[Span] taken, nearby
    cdef bint fill_gaps

    def __init__(self, starts, others, fill_gaps):
        self.starts, self.others, self.fill_gaps = starts, others, fill_gaps
        self.taken.resize(len(starts) - 1)

    cdef int take(self, int32_t buffer, Span span) except -1:
        self.taken[buffer] = Span(span.first if self.fill_gaps else 0, span.second)

    cdef uint64_t lowest(self, int32_t buffer, uint64_t size, uint64_t alignment) except? 1:
        cdef int64_t i
        cdef uint64_t offset = 0
        cdef Span span
        self.nearby.clear()
        for i in range(self.starts[buffer], self.starts[buffer + 1]):
            if self.taken[self.others[i]].second:
                self.nearby.push_back(self.taken[self.others[i]])
        sort(self.nearby.begin(), self.nearby.end())
        for span in self.nearby:
            if is_in_the_way(span, offset, size):
                offset = max(offset, aligned(span.second, alignment))
        return offset


cdef class TimeTree(Space):
    """For lifetimes: a segment tree over time, so a buffer meets O(log n) nodes and not each conflict.

    A node holds what is taken `throughout` its time, and what is taken `sometime` within it.
    """

    cdef const int32_t[::1] lower, upper
    cdef Py_ssize_t leaves
    cdef vector[Py_ssize_t] inside, around

    def __init__(self, lower, upper):
        self.lower, self.upper = lower, upper
        self.leaves = 1 << int(upper.max(initial=0)).bit_length()

    cdef int visit(self, int32_t buffer) except -1:
        """Lists the nodes that make up the buffer's lifetime, and those that hold one of its ends."""
        cdef Py_ssize_t low = self.leaves + self.lower[buffer], high = self.leaves + self.upper[buffer]
        cdef Py_ssize_t first = low // 2, last = (high - 1) // 2
        self.inside.clear()
        self.around.clear()
        while low < high:
            if low & 1:
                self.inside.push_back(low)
            if high & 1:
                self.inside.push_back(high - 1)
            low, high = (low + 1) // 2, high // 2
        while first:
            self.around.push_back(first)
            if last != first:
                self.around.push_back(last)
            first, last = first // 2, last // 2


cdef class TimeTops(TimeTree):
    """Knows only the highest offset taken, so it fills no gaps."""

    cdef vector[uint64_t] throughout, sometime

    def __init__(self, lower, upper):
        super().__init__(lower, upper)
        self.throughout.resize(2 * self.leaves)
        self.sometime.resize(2 * self.leaves)

    cdef int take(self, int32_t buffer, Span span) except -1:
        self.visit(buffer)
        for node in self.inside:
            self.throughout[node] = max(self.throughout[node], span.second)
            while node and self.sometime[node] < span.second:
                self.sometime[node] = span.second
                node //= 2

    cdef uint64_t lowest(self, int32_t buffer, uint64_t size, uint64_t alignment) except? 1:
        cdef uint64_t top = 0
        self.visit(buffer)
        for node in self.inside:
            top = max(top, self.sometime[node])
        for node in self.around:
            top = max(top, self.throughout[node])
        return aligned(top, alignment)


cdef class TimeGaps(TimeTree):
    """Knows every span taken, merged where they touch."""

    cdef vector[Spans] throughout, sometime
    cdef vector[pair[SpansPointer, Py_ssize_t]] obstacles  # each list, and how far it has been passed

    def __init__(self, lower, upper):
        super().__init__(lower, upper)
        self.throughout.resize(self.leaves)
        self.sometime.resize(2 * self.leaves)

    cdef int take(self, int32_t buffer, Span span) except -1:
        self.visit(buffer)
        for node in self.inside:
            if node < self.leaves:
                merge(&self.throughout[node], span)
            while node and merge(&self.sometime[node], span):
                node //= 2

    cdef uint64_t lowest(self, int32_t buffer, uint64_t size, uint64_t alignment) except? 1:
        cdef uint64_t offset = 0
        cdef size_t turn = 0, clear = 0
        cdef Py_ssize_t at
        cdef Spans* spans
        self.visit(buffer)
        self.obstacles.clear()
        for node in self.around:
            self.meet(&self.throughout[node])
        for node in self.inside:
            self.meet(&self.sometime[node])
        while clear < self.obstacles.size():  # each list in turn lifts the offset, until none does
            spans, at = self.obstacles[turn].first, self.obstacles[turn].second
            if at < <Py_ssize_t>spans.size() and spans[0][at].second <= offset:
                at = first_past(spans, at + 1, offset)
            while at < <Py_ssize_t>spans.size() and is_in_the_way(spans[0][at], offset, size):
                offset = aligned(spans[0][at].second, alignment)
                at += 1
                clear = 0
            self.obstacles[turn].second = at
            clear += 1
            turn = turn + 1 if turn + 1 < self.obstacles.size() else 0
        return offset

    cdef inline int meet(self, Spans* spans) except -1:
        if not spans.empty():
            self.obstacles.push_back(pair[SpansPointer, Py_ssize_t](spans, 0))


def fit(
    Space space, const int64_t[::1] order, const uint64_t[::1] alignments, placement, int32_t pool,
    uint64_t limit, give_up,
):
    """Gives offsets in `pool`, in this order, to the buffers that have no pool yet and fit under `limit`.

    Returns whether it got to the end before `give_up()` said True.
    """
    cdef const uint64_t[::1] sizes = placement.sizes
    cdef uint64_t[::1] offsets = placement.offsets
    cdef int32_t[::1] pools = placement.pools
    cdef Py_ssize_t i, buffer
    cdef uint64_t offset
    for buffer in range(sizes.shape[0]):
        if buffer % PULSE == PULSE - 1 and give_up():
            return False
        if pools[buffer] == pool and sizes[buffer]:
            space.take(buffer, Span(offsets[buffer], offsets[buffer] + sizes[buffer]))
    for i in range(order.shape[0]):
        buffer = order[i]
        if i % PULSE == PULSE - 1 and give_up():
            return False
        if pools[buffer] < 0:
            offset = space.lowest(buffer, sizes[buffer], alignments[buffer])
            if offset <= limit and sizes[buffer] <= limit - offset:
                offsets[buffer], pools[buffer] = offset, pool
                space.take(buffer, Span(offset, offset + sizes[buffer]))
    return True
