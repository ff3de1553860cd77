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

cdef struct Box:  # a rectangle, and its pixels
    const Rectangle* shape  # only if it is tall enough for an edge
    int top, bottom, left, right
    int32_t id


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
    cdef const double[::1] middles, seams
    cdef vector[int] columns
    cdef int width, height, shift
    cdef double low, high, scale

    def __init__(self, const int32_t[::1] events, heights, lacking, double scale):
        cdef int bucket, column = 0
        self.events, self.low, self.high, self.scale = events, heights[0], heights[len(heights) - 1], scale
        # A row in a seam is above what ends there, and below what starts there.
        self.middles, self.seams = heights[1:len(heights) - 1], (heights - 0.5 * lacking)[1:len(heights) - 1]
        self.width, self.height = events.shape[0], self.middles.shape[0]
        self.ink = self.pixels = np.zeros((self.height, self.width), np.uint8)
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

    cdef inline int rows_above(
        self, const double* heights, double address, int least, int most
    ) noexcept nogil:
        """It is known to be from `least` to `most`."""
        heights += self.height
        return heights - lower_bound(heights - most, heights - least, address)

    cdef inline Box rows_of(self, Extent extent, Box within) noexcept nogil:
        cdef Box box = within
        box.top = self.rows_above(&self.middles[0], extent.high, within.top, within.bottom)
        box.bottom = self.rows_above(&self.seams[0], extent.low, box.top, within.bottom)
        return box

    cdef inline void fill(self, int top, int bottom, int left, int right, uint8_t ink) noexcept nogil:
        cdef int row
        if right - left == 1:
            for row in range(top, bottom):
                self.ink[row, left] = ink
        else:
            for row in range(top, bottom):
                memset(&self.ink[row, left], ink, right - left)


cdef class Shown:
    cdef Canvas canvas
    cdef Rectangles owner  # of the shapes
    cdef vector[Box] boxes

    def ids(self, bint only_tall=False):
        cdef Py_ssize_t[::1] ids = np.empty(self.boxes.size(), np.intp)
        cdef Py_ssize_t count = 0
        for box in self.boxes:
            ids[count] = box.id
            count += not only_tall or box.shape != NULL
        return ids.base[:count]

    def paint(self, inks, uint8_t edge=0, const double[::1] tips=None, uint8_t tip_ink=0):
        cdef const uint8_t[:] each = np.broadcast_to(np.asarray(inks, np.uint8), self.boxes.size())
        cdef Canvas canvas = self.canvas
        cdef size_t at, tall = 0
        cdef int tip
        cdef Box box
        for at in range(self.boxes.size()):
            box = self.boxes[at]
            if each[at]:
                canvas.fill(box.top, box.bottom, box.left, box.right, each[at])
            if box.shape == NULL:
                continue
            if tips is not None:
                tip = canvas.rows_above(&canvas.middles[0], box.shape.high - tips[tall], box.top, box.bottom)
                canvas.fill(box.top, tip, box.left, box.right, tip_ink)
            tall += 1
            if edge and (box.right - box.left >= EDGED or box.right - box.left == canvas.width):
                if box.shape.high <= canvas.high:
                    canvas.fill(box.top, box.top + 1, box.left, box.right, each[at] + edge)
                if box.left:
                    canvas.fill(box.top, box.bottom, box.left, box.left + 1, each[at] + edge)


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

    cdef int show_node(self, Canvas canvas, int64_t node, bint hairlines, vector[Box]& boxes) except -1 nogil:
        cdef int64_t at = self.starts[node], stop = self.starts[node + 1]
        cdef const Rectangle* shape
        cdef Box box, whole = canvas.rows_of(self.extents[node], Box(NULL, 0, canvas.height, 0, 0, 0))
        cdef int right = 0
        while right < canvas.width and (hairlines or whole.top < whole.bottom):
            at = self.outliving(at, stop, canvas.events[right])
            if at == stop:
                break
            shape = &self.shapes[at]
            box = canvas.rows_of(Extent(shape.low, shape.high), whole)
            box.shape = shape if (shape.high - shape.low) * canvas.scale >= EDGED else NULL
            box.id, box.left = shape.id, canvas.column_from(shape.born, right)
            box.right = right = canvas.column_from(shape.died, box.left)
            if hairlines and box.top == box.bottom and shape.high > canvas.low and shape.low < canvas.high:
                box.top = min(box.top, canvas.height - 1)
                box.bottom = box.top + 1
            if box.left < box.right and box.top < box.bottom:
                boxes.push_back(box)
            at += 1
        return 0

    def are_few(self, Canvas canvas):
        cdef vector[int64_t] nodes
        return self.find_nodes(canvas.low, canvas.high, None, canvas.height, nodes)

    def show(self, Canvas canvas, bint hairlines=False):
        cdef vector[int64_t] nodes
        cdef int64_t node
        cdef Shown shown = Shown()
        shown.canvas, shown.owner = canvas, self
        self.find_nodes(canvas.low, canvas.high, None if hairlines else canvas, self.keys.size(), nodes)
        shown.boxes.reserve(canvas.width * canvas.height)  # untouched, it costs nothing
        with nogil:
            for node in nodes:
                self.show_node(canvas, node, hairlines, shown.boxes)
        return shown

    cdef bint find_nodes(self, double low, double high, Canvas canvas, size_t most, vector[int64_t]& nodes):
        """Nodes between two addresses, wide ones first; false if there are over `most`.

        With a canvas, only those that hold the middle of one of its rows.
        """
        cdef int level, row
        cdef int64_t node, stop
        cdef double size, start, middle
        for level in range(LEVELS, -1, -1):
            size, row = 2.0 ** level, 0
            node, stop = self.node_from(level, low), self.node_from(level, ceil(high / size) * size)
            while node < stop:
                middle = start = (self.keys[node] - node_key(level, 0)) * size
                if canvas is not None:
                    while row < canvas.height and canvas.middles[row] < start:
                        row += 1
                    if row == canvas.height:
                        break
                    middle = canvas.middles[row]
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
        self.find_nodes(floor(address), floor(address) + max(1.0, address / 2 ** 50), None, LEVELS + 1, nodes)
        self.find_nodes(address - reach, address + reach, None, 1024, nodes)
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
