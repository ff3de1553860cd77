# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Rectangles of events by addresses that don't overlap, filed so that painting costs what the pixels do.

Halve the addresses again and again. A rectangle is filed at the smallest such range (a node) that holds
it, so all rectangles of one node cross its middle. They can't overlap, so they follow one another in time:

    node 0..8   4 ─ ███──████████───█─
    node 0..4   2 ─ ─█─██────███──────

A row of pixels meets one node of each level, and a column finds its rectangle there by bisection.
"""

from libc.math cimport ceil, floor
from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memset
from libcpp.algorithm cimport lower_bound
from libcpp.vector cimport vector

import numpy as np

cdef enum:
    LEVELS = 62  # addresses are below 2**62
    BUCKETS = 4096  # of the table that leads from an event to its column
    EDGED = 3  # pixels that a rectangle needs each way to be given an edge

cdef struct Rectangle:
    uint64_t low, high
    int32_t born, died, id

cdef struct Extent:
    uint64_t low, high

cdef struct Pixels:
    int top, bottom, left, right


cdef inline uint64_t node_key(int level, uint64_t address) noexcept nogil:
    """Nodes are numbered as in a binary heap: wide ones first, and each level in order of address."""
    return (<uint64_t>1 << (LEVELS - level)) + (address >> level)


cdef inline int bit_length(uint64_t value) noexcept nogil:
    cdef int length = 0, step = 32
    while step:
        if value >> step:
            value, length = value >> step, length + step
        step >>= 1
    return length + <int>value


cdef class Canvas:
    cdef readonly object pixels
    cdef uint8_t[:, ::1] ink
    cdef const int32_t[::1] events
    cdef vector[int] columns
    cdef int width, height, shift
    cdef double low, high, scale

    def __init__(self, const int32_t[::1] events, double low, double high, int height):
        cdef int bucket, column = 0
        self.events, self.low, self.high = events, low, high
        self.width, self.height, self.scale = events.shape[0], height, height / (high - low)
        self.ink = self.pixels = np.zeros((height, self.width), np.uint8)
        self.shift = bit_length((events[self.width - 1] - events[0]) // BUCKETS)
        for bucket in range(BUCKETS):
            while column < self.width and events[column] - events[0] < <int64_t>bucket << self.shift:
                column += 1
            self.columns.push_back(column)

    cdef inline int column_from(self, int32_t event, int column) noexcept nogil:
        """The first column, not before `column`, that shows this event or a later one."""
        if event > self.events[self.width - 1]:
            return self.width
        if event > self.events[0]:
            column = max(column, self.columns[(event - self.events[0]) >> self.shift])
        while column < self.width and self.events[column] < event:
            column += 1
        return column

    cdef inline int rows_above(self, double address) noexcept nogil:
        return <int>min(max((self.high - address) * self.scale + 0.5, 0.0), <double>self.height)

    cdef inline void fill(self, int top, int bottom, int left, int right, uint8_t ink) noexcept nogil:
        cdef int row
        if right - left == 1:
            for row in range(top, bottom):
                self.ink[row, left] = ink
        else:
            for row in range(top, bottom):
                memset(&self.ink[row, left], ink, right - left)


cdef class Brush:
    cdef const uint8_t[::1] inks
    cdef const uint64_t[::1] tips
    cdef uint8_t ink, edge, tip_ink
    cdef bint each, tipped, hairlines

    def __init__(self, ink, uint8_t edge=0, tips=None, uint8_t tip_ink=0, bint hairlines=False):
        self.each, self.tipped = not isinstance(ink, int), tips is not None
        self.edge, self.tips, self.tip_ink, self.hairlines = edge, tips, tip_ink, hairlines
        if self.each:
            self.inks = ink
        else:
            self.ink = ink

    cdef inline void paint(self, Canvas canvas, const Rectangle* shape, Pixels at) noexcept nogil:
        cdef uint8_t ink = self.inks[shape.id] if self.each else self.ink
        cdef bint tall = (shape.high - shape.low) * canvas.scale >= EDGED
        if ink:
            canvas.fill(at.top, at.bottom, at.left, at.right, ink)
        if tall and self.tipped:
            canvas.fill(
                at.top, canvas.rows_above(shape.high - self.tips[shape.id]), at.left, at.right, self.tip_ink
            )
        if not (tall and self.edge and at.right - at.left >= EDGED):
            return
        ink += self.edge
        if shape.high <= canvas.high:
            canvas.fill(at.top, at.top + 1, at.left, at.right, ink)
        if at.left:
            canvas.fill(at.top, at.bottom, at.left, at.left + 1, ink)


cdef class Rectangles:
    cdef vector[Rectangle] shapes  # by node, then by birth
    cdef vector[uint64_t] keys  # of the nodes that hold any
    cdef vector[Extent] extents  # how far each node's rectangles reach
    cdef vector[int64_t] starts  # where each node's rectangles begin, and where the last ones end

    def __init__(
        self, const uint64_t[::1] low, const uint64_t[::1] high, const int32_t[::1] born,
        const int32_t[::1] died, const int32_t[::1] ids,
    ):
        cdef int64_t at, row
        cdef Extent* extent
        cdef uint64_t[::1] keys = np.zeros(low.shape[0], np.uint64)
        for row in range(low.shape[0]):
            if low[row] < high[row] and born[row] < died[row]:
                keys[row] = node_key(bit_length(low[row] ^ (high[row] - 1)), low[row])
        cdef const int64_t[::1] order = np.argsort(keys, kind="stable").astype(np.int64, copy=False)
        self.shapes.reserve(low.shape[0])
        for at in range(order.shape[0]):
            row = order[at]
            if not keys[row]:
                continue
            if self.keys.empty() or self.keys.back() != keys[row]:
                self.keys.push_back(keys[row])
                self.starts.push_back(self.shapes.size())
                self.extents.push_back(Extent(low[row], high[row]))
            extent = &self.extents.back()
            extent.low, extent.high = min(extent.low, low[row]), max(extent.high, high[row])
            self.shapes.push_back(Rectangle(low[row], high[row], born[row], died[row], ids[row]))
        self.starts.push_back(self.shapes.size())

    cdef inline int64_t node_from(self, int level, double address) noexcept nogil:
        """The first node of this level that ends above the address, or else of a later level."""
        cdef uint64_t clipped = <uint64_t>min(max(address, 0.0), 2.0 ** LEVELS)
        return lower_bound(self.keys.begin(), self.keys.end(), node_key(level, clipped)) - self.keys.begin()

    cdef inline int64_t outliving(self, int64_t at, int64_t stop, int32_t event) noexcept nogil:
        """The first rectangle from `at` that dies after the event. It is usually near, so gallop."""
        cdef int64_t middle, step = 1
        while at + step <= stop and self.shapes[at + step - 1].died <= event:
            at, step = at + step, step * 2
        stop = min(at + step - 1, stop)
        while at < stop:
            middle = (at + stop) // 2
            if self.shapes[middle].died <= event:
                at = middle + 1
            else:
                stop = middle
        return at

    cdef void paint_node(self, Canvas canvas, Brush brush, int64_t node, bint hairlines) noexcept nogil:
        cdef int64_t at = self.starts[node], stop = self.starts[node + 1]
        cdef const Rectangle* shape
        cdef Pixels box
        cdef Extent extent = self.extents[node]
        if not hairlines and canvas.rows_above(extent.high) == canvas.rows_above(extent.low):
            return
        box.right = 0
        while box.right < canvas.width:
            at = self.outliving(at, stop, canvas.events[box.right])
            if at == stop:
                return
            shape = &self.shapes[at]
            box.left = canvas.column_from(shape.born, box.right)
            box.right = canvas.column_from(shape.died, box.left)
            box.top, box.bottom = canvas.rows_above(shape.high), canvas.rows_above(shape.low)
            if hairlines and box.top == box.bottom and shape.high > canvas.low and shape.low < canvas.high:
                box.top = min(box.top, canvas.height - 1)
                box.bottom = box.top + 1
            if box.left < box.right and box.top < box.bottom:
                brush.paint(canvas, shape, box)
            at += 1

    def paint(self, Canvas canvas, Brush brush):
        cdef vector[int64_t] nodes
        cdef int64_t node
        cdef bint sparse = self.find_nodes(canvas.low, canvas.high, 0, canvas.height, nodes)
        if not sparse:
            nodes.clear()
            self.find_nodes(canvas.low, canvas.high, 1 / canvas.scale, LEVELS * 4 * canvas.height, nodes)
        with nogil:
            for node in nodes:
                self.paint_node(canvas, brush, node, sparse and brush.hairlines)
        return sparse

    cdef bint find_nodes(self, double low, double high, double pitch, size_t most, vector[int64_t]& nodes):
        """Nodes between two addresses, wide ones first; false if there are over `most`.

        With a pitch, only those that hold the middle of a row of pixels of that height.
        """
        cdef int level
        cdef int64_t node, stop
        cdef double size, start, middle
        for level in range(LEVELS, -1, -1):
            size = 2.0 ** level
            node, stop = self.node_from(level, low), self.node_from(level, ceil(high / size) * size)
            while node < stop:
                start = (self.keys[node] - node_key(level, 0)) * size
                middle = low + (ceil((start - low) / pitch - 0.5) + 0.5) * pitch if pitch else start
                if middle <= start + size:
                    nodes.push_back(node)
                    if nodes.size() > most:
                        return False
                    node += 1
                else:
                    node = max(node + 1, self.node_from(level, middle - 1))
        return True

    def find(self, int32_t event, double address, double reach):
        cdef vector[int64_t] nodes
        cdef int64_t node, at, found = -1
        cdef double distance, nearest = reach
        cdef const Rectangle* shape
        self.find_nodes(floor(address), floor(address) + max(1.0, address / 2 ** 50), 0, LEVELS + 1, nodes)
        self.find_nodes(address - reach, address + reach, 0, 1024, nodes)
        for node in nodes:
            at = self.outliving(self.starts[node], self.starts[node + 1], event)
            if at == self.starts[node + 1] or self.shapes[at].born > event:
                continue
            shape = &self.shapes[at]
            if shape.low <= address < shape.high:
                return shape.id
            distance = max(shape.low - address, address - shape.high)
            if distance < nearest:
                found, nearest = shape.id, distance
        return None if found < 0 else found
