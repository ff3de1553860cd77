# cython: language_level=3
"""Holes in order of size: bins of like sizes, each a small search tree (a treap). See holes.pxd.

Most bins hold one hole or none, so a change usually takes a few steps, and O(log n) at worst.
"""

cimport cython


@cython.final
cdef class Holes:
    def __cinit__(self):
        self.nodes.resize(1)
