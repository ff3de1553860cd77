# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Packs lifetimes from the floor up, without ever listing which of them conflict.

    offset
      |AAAA          BBBB       The skyline is the top of all that is placed. A valley, here between
      |AAAA ~valley~ BBBB       A and B, takes the most urgent block whose life lies inside it. If there
      |CCCCCCCCCCCCCCCCCC       is none, it is flooded to its lower side. So no gap is left that a later
      +------------------ time  block could have used.
"""

cimport cython
from libc.stdint cimport int32_t, uint64_t, INT32_MAX, UINT64_MAX
from libcpp.algorithm cimport nth_element
from libcpp.vector cimport vector

cdef enum:
    LEAF = 16
    PULSE = 16384

cdef struct Block:
    int32_t lower, upper, number
    double urgency  # below 0 once placed

cdef struct Node:  # of the blocks beneath it that are still waiting
    int32_t last_lower, first_upper
    int32_t best, best_lower, best_upper
    double urgency

cdef struct Step:  # a level stretch of the skyline
    int32_t lower, upper
    uint64_t height

cdef extern from *:
    """
    struct ByLower { template <class T> bool operator()(T& a, T& b) const { return a.lower < b.lower; } };
    struct ByUpper { template <class T> bool operator()(T& a, T& b) const { return a.upper < b.upper; } };
    """
    cppclass ByLower:
        pass
    cppclass ByUpper:
        pass

cdef Node EMPTY = Node(-1, INT32_MAX, -1, 0, 0, -1.0)


cdef inline void absorb(Node* node, const Node* other) noexcept:
    node.last_lower = max(node.last_lower, other.last_lower)
    node.first_upper = min(node.first_upper, other.first_upper)
    if other.urgency > node.urgency:
        node.best, node.urgency = other.best, other.urgency
        node.best_lower, node.best_upper = other.best_lower, other.best_upper


@cython.final
cdef class Skyline:
    """A k-d tree over the points (lower, upper) finds each valley's block. It serves many packings."""

    cdef vector[Block] blocks
    cdef vector[Node] nodes  # a heap; leaf k is node `leaves + k`, and holds LEAF blocks
    cdef Py_ssize_t leaves
    cdef int32_t end
    cdef int32_t found
    cdef double found_urgency

    def __init__(self, const int32_t[::1] lower, const int32_t[::1] upper):
        cdef int32_t number
        self.blocks.reserve(lower.shape[0])
        for number in range(lower.shape[0]):
            self.blocks.push_back(Block(lower[number], upper[number], number, -1.0))
            self.end = max(self.end, upper[number])
        self.leaves = 1
        while self.leaves * LEAF < lower.shape[0]:
            self.leaves *= 2
        self.nodes.resize(2 * self.leaves)
        self.split(0, self.leaves * LEAF)

    cdef void split(self, Py_ssize_t start, Py_ssize_t width) noexcept:
        cdef Py_ssize_t i, middle = start + width // 2
        cdef Py_ssize_t stop = min(start + width, <Py_ssize_t>self.blocks.size())
        cdef Block* at = self.blocks.data()
        cdef ByLower by_lower
        cdef ByUpper by_upper
        cdef int32_t min_lower = INT32_MAX, max_lower = 0, min_upper = INT32_MAX, max_upper = 0
        if width <= LEAF or start >= stop:
            return
        if middle < stop:
            for i in range(start, stop):
                min_lower, max_lower = min(min_lower, at[i].lower), max(max_lower, at[i].lower)
                min_upper, max_upper = min(min_upper, at[i].upper), max(max_upper, at[i].upper)
            if max_lower - min_lower >= max_upper - min_upper:
                nth_element(at + start, at + middle, at + stop, by_lower)
            else:
                nth_element(at + start, at + middle, at + stop, by_upper)
        self.split(start, width // 2)
        self.split(middle, width // 2)

    cdef inline void refresh(self, Py_ssize_t index) noexcept:
        cdef Node node = EMPTY, single
        cdef Py_ssize_t i, start = (index - self.leaves) * LEAF
        cdef Block* block
        if start < 0:
            node = self.nodes[2 * index]
            absorb(&node, &self.nodes[2 * index + 1])
        else:
            for i in range(start, min(start + LEAF, <Py_ssize_t>self.blocks.size())):
                block = &self.blocks[i]
                if block.urgency >= 0:
                    single = Node(block.lower, block.upper, i, block.lower, block.upper, block.urgency)
                    absorb(&node, &single)
        self.nodes[index] = node

    cdef void remove(self, int32_t position) noexcept:
        cdef Py_ssize_t index = self.leaves + position // LEAF
        cdef Node* node
        cdef Block* block = &self.blocks[position]
        block.urgency = -1.0
        while index:
            node = &self.nodes[index]
            if node.best != position and node.last_lower != block.lower and node.first_upper != block.upper:
                break  # it set nothing here, so it set nothing further up
            self.refresh(index)
            index //= 2

    cdef void search(self, Py_ssize_t index, int32_t lower, int32_t upper) noexcept:
        cdef Node* node = &self.nodes[index]
        cdef Py_ssize_t i, start = (index - self.leaves) * LEAF
        cdef Block* block
        if node.urgency <= self.found_urgency or node.last_lower < lower or node.first_upper > upper:
            return
        if node.best_lower >= lower and node.best_upper <= upper:
            self.found, self.found_urgency = node.best, node.urgency
        elif start >= 0:
            for i in range(start, min(start + LEAF, <Py_ssize_t>self.blocks.size())):
                block = &self.blocks[i]
                if (block.lower >= lower) & (block.upper <= upper) & (block.urgency > self.found_urgency):
                    self.found, self.found_urgency = i, block.urgency
        else:
            i = 2 * index + (self.nodes[2 * index + 1].urgency > self.nodes[2 * index].urgency)
            self.search(i, lower, upper)
            self.search(i ^ 1, lower, upper)

    def pack(
        self, const double[::1] urgency, const uint64_t[::1] alignments, placement, int32_t pool,
        uint64_t limit, pulse,
    ):
        """Gives offsets in `pool` to as many of the blocks that have no pool yet as fit under `limit`."""
        cdef const uint64_t[::1] sizes = placement.sizes
        cdef uint64_t[::1] offsets = placement.offsets
        cdef int32_t[::1] pools = placement.pools
        cdef Py_ssize_t i, waiting = 0
        cdef Block block
        cdef uint64_t offset, size, alignment
        for i in range(<Py_ssize_t>self.blocks.size()):
            block = self.blocks[i]
            self.blocks[i].urgency = urgency[block.number] if pools[block.number] < 0 else -1.0
            waiting += self.blocks[i].urgency >= 0
        for i in range(2 * self.leaves - 1, 0, -1):
            self.refresh(i)

        # Valleys don't affect each other, so the leftmost is taken and the work stays in the cache.
        # `left` steps down to it, between two walls; `right` is the rest, nearest last.
        cdef vector[Step] left, right
        cdef Step step
        left.push_back(Step(0, 0, UINT64_MAX))
        right.push_back(Step(self.end, self.end, UINT64_MAX))
        right.push_back(Step(0, self.end, 0))
        while waiting:
            step = right.back()
            if step.height > left.back().height:
                step = left.back()
                left.pop_back()
            else:
                right.pop_back()
            if step.height == left.back().height:
                step.lower = left.back().lower
                left.pop_back()
            if step.height >= right.back().height:
                left.push_back(step)
                continue
            self.found_urgency = -1.0
            self.search(1, step.lower, step.upper)
            if self.found_urgency < 0:
                step.height = min(left.back().height, right.back().height)
                right.push_back(step)
                continue
            block = self.blocks[self.found]
            size, alignment = sizes[block.number], alignments[block.number]  # early: these miss the cache
            self.remove(self.found)
            waiting -= 1
            if waiting % PULSE == PULSE - 1:
                pulse()
            offset = (step.height + (alignment - 1)) // alignment * alignment
            if offset > limit or size > limit - offset:
                right.push_back(step)
                continue
            offsets[block.number], pools[block.number] = offset, pool
            if block.upper < step.upper:
                right.push_back(Step(block.upper, step.upper, step.height))
            right.push_back(Step(block.lower, block.upper, offset + size))
            if step.lower < block.lower:
                right.push_back(Step(step.lower, block.lower, step.height))
