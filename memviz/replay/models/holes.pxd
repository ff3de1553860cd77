cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libcpp.vector cimport vector


cdef struct Hole:
    uint64_t size
    uint64_t order  # breaks ties; no two holes have the same size and order
    uint32_t chunk

cdef enum:
    LEAF = 64

cdef struct Leaf:
    int count
    Hole holes[LEAF]


@cython.final
cdef class Holes:
    cdef vector[Leaf*] leaves
    cdef vector[Hole] lasts  # for each leaf but the last, a key that none of its holes exceeds

    cdef int add(self, Hole hole) except -1
    cdef void remove(self, Hole hole) noexcept
    # The first hole at or after this key, or NULL. It is valid until the next change.
    cdef Hole* first_from(self, uint64_t size, uint64_t order) noexcept
    # Removes the first hole of this size or more, and says whether the next one is as large.
    cdef bint take(self, uint64_t size, Hole* hole, bint* tied) noexcept
    cdef void drop(self, size_t number, int place) noexcept
