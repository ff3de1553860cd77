# cython: language_level=3, boundscheck=False, wraparound=False
"""The checker's walk through time."""

from cpython.exc cimport PyErr_CheckSignals
from cython.operator cimport dereference, predecrement
from libc.stdint cimport int64_t, uint64_t
from libcpp.map cimport map


def find_overlap(const int64_t[::1] changes, const uint64_t[::1] starts, const uint64_t[::1] ends):
    """Two buffers that hold one byte at one time, or None. A change is i at i's birth, ~i at its death."""
    cdef map[uint64_t, int64_t] live  # by start
    cdef map[uint64_t, int64_t].iterator above, below
    cdef int64_t i, buffer
    for i in range(changes.shape[0]):
        buffer = changes[i]
        if i % 65536 == 0:
            PyErr_CheckSignals()
        if buffer < 0:
            live.erase(starts[~buffer])
            continue
        above = below = live.lower_bound(starts[buffer])
        if above != live.end() and dereference(above).first < ends[buffer]:
            return buffer, dereference(above).second
        if below != live.begin() and ends[dereference(predecrement(below)).second] > starts[buffer]:
            return buffer, dereference(below).second
        live[starts[buffer]] = buffer
    return None
