# cython: language_level=3, cdivision=True
"""Holes in order of size, as a list of short sorted arrays.

A best-fit pool changes this order several times for each request. With `std::set`, making and
balancing nodes took most of a replay's time.
"""

cimport cython
from libc.stdlib cimport free, malloc
from libc.string cimport memcpy, memmove


cdef inline int _count_before(Hole* holes, int count, uint64_t size, uint64_t order) noexcept:
    """A binary search whose steps the processor needn't guess."""
    cdef Hole* first = holes
    cdef int half
    if count == 0:
        return 0
    while count > 1:
        half = count >> 1
        first += half * _is_before(&first[half - 1], size, order)
        count -= half
    return <int>(first - holes) + _is_before(first, size, order)


cdef inline int _is_before(Hole* hole, uint64_t size, uint64_t order) noexcept:
    return hole.size < size + (hole.order < order)


cdef Leaf* _new_leaf() except NULL:
    cdef Leaf* leaf = <Leaf*>malloc(sizeof(Leaf))
    if leaf == NULL:
        raise MemoryError
    leaf.count = 0
    return leaf


@cython.final
cdef class Holes:
    def __cinit__(self):
        self.leaves.push_back(_new_leaf())

    def __dealloc__(self):
        for leaf in self.leaves:
            free(leaf)

    cdef int add(self, Hole hole) except -1:
        cdef int number = _count_before(self.lasts.data(), self.lasts.size(), hole.size, hole.order)
        cdef Leaf* leaf = self.leaves[number]
        cdef Leaf* upper
        cdef int place = _count_before(leaf.holes, leaf.count, hole.size, hole.order)
        memmove(&leaf.holes[place + 1], &leaf.holes[place], (leaf.count - place) * sizeof(Hole))
        leaf.holes[place] = hole
        leaf.count += 1
        if leaf.count == LEAF:
            upper = _new_leaf()
            leaf.count = upper.count = LEAF // 2
            memcpy(upper.holes, &leaf.holes[leaf.count], upper.count * sizeof(Hole))
            self.leaves.insert(self.leaves.begin() + number + 1, upper)
            self.lasts.insert(self.lasts.begin() + number, leaf.holes[leaf.count - 1])
        return 0

    cdef void remove(self, Hole hole) noexcept:
        cdef int number = _count_before(self.lasts.data(), self.lasts.size(), hole.size, hole.order)
        cdef Leaf* leaf = self.leaves[number]
        self.drop(number, _count_before(leaf.holes, leaf.count, hole.size, hole.order))

    cdef Hole* first_from(self, uint64_t size, uint64_t order) noexcept:
        cdef size_t number = _count_before(self.lasts.data(), self.lasts.size(), size, order)
        cdef Leaf* leaf = self.leaves[number]
        cdef int place = _count_before(leaf.holes, leaf.count, size, order)
        if place < leaf.count:
            return &leaf.holes[place]
        return &self.leaves[number + 1].holes[0] if number < self.lasts.size() else <Hole*>NULL

    cdef bint take(self, uint64_t size, Hole* hole, bint* tied) noexcept:
        cdef size_t number = _count_before(self.lasts.data(), self.lasts.size(), size, 0)
        cdef Leaf* leaf = self.leaves[number]
        cdef int place = _count_before(leaf.holes, leaf.count, size, 0)
        if place == leaf.count:
            if number == self.lasts.size():
                return False
            number, place = number + 1, 0
            leaf = self.leaves[number]
        hole[0] = leaf.holes[place]
        if place + 1 < leaf.count:
            tied[0] = leaf.holes[place + 1].size == hole.size
        else:
            tied[0] = number < self.lasts.size() and self.leaves[number + 1].holes[0].size == hole.size
        self.drop(number, place)
        return True

    cdef void drop(self, size_t number, int place) noexcept:
        """No leaf stays empty, unless it is the only one."""
        cdef Leaf* leaf = self.leaves[number]
        leaf.count -= 1
        memmove(&leaf.holes[place], &leaf.holes[place + 1], (leaf.count - place) * sizeof(Hole))
        if leaf.count == 0 and not self.lasts.empty():
            free(leaf)
            self.leaves.erase(self.leaves.begin() + number)
            self.lasts.erase(self.lasts.begin() + min(number, self.lasts.size() - 1))
