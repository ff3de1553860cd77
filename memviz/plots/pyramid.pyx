# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Where a column is highest within a range, in time that grows with the logarithm of the range."""

from libc.stdint cimport int64_t, uint64_t
from libcpp.vector cimport vector

import numpy as np

cdef enum:
    FAN = 8

cdef struct Best:
    uint64_t value
    int64_t row


cdef class Pyramid:
    cdef const uint64_t[::1] values
    cdef uint64_t flip  # inverting every bit turns the lowest value into the highest
    cdef vector[vector[Best]] levels  # each holds the best of every FAN entries of the one below

    def __init__(self, const uint64_t[::1] values, bint lowest=False):
        self.values, self.flip = values[:0], ~<uint64_t>0 if lowest else 0
        self.extend(values)

    def extend(self, const uint64_t[::1] values):
        cdef int64_t at, count = values.shape[0]
        cdef size_t level = 0
        if count < self.values.shape[0]:
            return
        self.values = values
        while count >= FAN:
            count //= FAN
            self.levels.resize(max(self.levels.size(), level + 1))
            if self.levels[level].empty():
                self.levels[level].reserve(count)
            for at in range(self.levels[level].size(), count):
                self.levels[level].push_back(self.scan(level, at * FAN, (at + 1) * FAN, Best(0, -1)))
            level += 1

    cdef inline Best scan(self, int level, int64_t start, int64_t stop, Best best) noexcept nogil:
        cdef int64_t at
        cdef Best entry
        for at in range(start, stop):
            if level:
                entry = self.levels[level - 1][at]
            else:
                entry.value, entry.row = self.values[at] ^ self.flip, at
            if entry.value > best.value or best.row < 0:
                best = entry
        return best

    cdef int64_t best_row(self, int64_t start, int64_t stop) noexcept nogil:
        cdef Best best
        cdef int level = 0
        best.value, best.row = 0, -1
        while stop - start >= 2 * FAN:
            best = self.scan(level, start, (start + FAN - 1) // FAN * FAN, best)
            best = self.scan(level, stop // FAN * FAN, stop, best)
            start, stop, level = (start + FAN - 1) // FAN, stop // FAN, level + 1
        return self.scan(level, start, stop, best).row

    def pick(self, const int64_t[::1] edges):
        cdef int64_t at, start, count = self.values.shape[0]
        rows = np.empty(max(edges.shape[0] - 1, 0), np.int64)
        cdef int64_t[::1] found = rows
        for at in range(found.shape[0]):
            start = edges[at]
            if not 0 <= start < count:
                raise IndexError(start)
            found[at] = self.best_row(start, min(max(edges[at + 1], start + 1), count))
        return rows
