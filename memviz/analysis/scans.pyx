# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""Counts that take every block or mark of a log. See scans.pyi for what they give."""

cimport cython
from cython.operator cimport dereference as deref
from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from memviz_collectors.base.vocabulary cimport ALLOC, FREE

import numpy as np

from memviz.base.marks import BEGIN, END


def longest_life(const uint8_t[::1] action, const int32_t[::1] partner, rows):
    cdef int32_t event, start = rows.start, stop = rows.stop, longest = 0
    for event in range(start, stop):
        longest = max(longest, (event - partner[event]) * ((action[event] == FREE) & (partner[event] >= 0)))
    return longest


ctypedef fused Number:
    uint8_t
    uint16_t
    int32_t
    uint32_t
    uint64_t


def gather(const Number[::1] column, const int32_t[::1] rows, Number[::1] found):
    cdef Py_ssize_t at
    for at in range(rows.shape[0]):
        found[at] = column[rows[at]]


def count_keys(const int32_t[::1] events, const uint32_t[::1] keys, int64_t[:, ::1] seen):
    cdef Py_ssize_t row
    for row in range(events.shape[0]):
        if not seen[keys[row], 0]:
            seen[keys[row], 1] = events[row]
        seen[keys[row], 0] += 1
        seen[keys[row], 2] = events[row]


def pair_marks(const int32_t[::1] label, const int32_t[::1] kind, size_t labels):
    cdef int32_t[::1] ends = np.full(label.shape[0], -1, np.int32)
    cdef vector[int32_t] innermost, outer = vector[int32_t](label.shape[0])
    cdef int32_t row, begun, begin = BEGIN, end = END
    innermost.assign(labels, -1)
    for row in range(label.shape[0]):
        begun = innermost[label[row]]
        if kind[row] == begin:
            outer[row], innermost[label[row]] = begun, row
        elif kind[row] == end and begun >= 0:
            ends[begun], ends[row], innermost[label[row]] = row, begun, outer[begun]
    return ends.base


def stack_up(const int64_t[::1] first, const int64_t[::1] last, size_t rows):
    cdef int32_t[::1] found = np.full(first.shape[0], -1, np.int32)
    cdef vector[int64_t] taken_until
    cdef Py_ssize_t at
    cdef size_t row
    taken_until.assign(rows, -1)
    for at in range(first.shape[0]):
        for row in range(rows):
            if taken_until[row] <= first[at]:
                found[at], taken_until[row] = row, last[at]
                break
    return found.base


cdef struct Origin:
    int64_t shortest, since, blocks, occasions, last_occasion


@cython.final
cdef class Frees:
    cdef const uint8_t[::1] action
    cdef const uint32_t[::1] stack
    cdef const uint64_t[::1] size, requested
    cdef const int32_t[::1] partner
    cdef vector[int32_t] of_stack
    cdef unordered_map[uint64_t, int32_t] of_size
    cdef vector[Origin] origins
    cdef int64_t shortest

    def __init__(self, log, partner, allocs, lifetimes, starts):
        self.action, self.stack, self.size, self.requested = log.action, log.stack, log.size, log.requested
        self.partner, self.shortest = partner, min(lifetimes)
        self.of_stack.assign(<size_t>len(log.stacks), -1)
        cdef int32_t born
        for born, lifetime, since in zip(allocs, lifetimes, starts):
            if self.stack[born]:
                self.of_stack[self.stack[born]] = self.origins.size()
            else:
                self.of_size[min(self.size[born], self.requested[born])] = self.origins.size()
            self.origins.push_back(Origin(lifetime, since, 0, 0, -1))

    cdef inline int32_t origin_of(self, int32_t born) noexcept:
        if self.stack[born] or self.of_size.empty():
            return self.of_stack[self.stack[born]]
        found = self.of_size.find(min(self.size[born], self.requested[born]))
        return -1 if found == self.of_size.end() else deref(found).second

    def count(self, rows, int64_t made):
        """Which frees are of long lives is hard to predict, so they are listed without a branch."""
        cdef Py_ssize_t event, start, count, row, stop = rows.stop
        cdef int32_t[1024] events
        cdef int64_t[1024] occasions
        cdef int32_t born, at
        cdef Origin* origin
        cdef bint counts
        for start in range(<Py_ssize_t>rows.start, stop, 1024):
            count = 0
            for event in range(start, min(start + 1024, stop)):
                born = self.partner[event]
                made += (self.action[event] == ALLOC) & (born >= 0)
                events[count], occasions[count] = event, made
                count += (self.action[event] == FREE) & (born >= 0) & (event - born >= self.shortest)
            for row in range(count):
                event, born = events[row], self.partner[events[row]]
                at = self.origin_of(born)
                if at >= 0:
                    origin = &self.origins[at]
                    counts = (event - born >= origin.shortest) & (event >= origin.since)
                    origin.blocks += counts
                    origin.occasions += counts & (origin.last_occasion != occasions[row])
                    origin.last_occasion += counts * (occasions[row] - origin.last_occasion)

    def totals(self):
        return [(origin.blocks, origin.occasions, origin.last_occasion) for origin in self.origins]
