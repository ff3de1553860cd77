# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""When each segment, or each page of an expandable one, holds a live block. What is free then is stranded."""

from cython.operator cimport dereference as deref
from cython.operator cimport predecrement
from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.map cimport map
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

import numpy as np

cdef struct Spell:
    uint64_t low, high
    int32_t born, died


cdef class Spells:
    cdef vector[Spell] spells
    cdef unordered_map[uint64_t, size_t] latest  # by low address, plus one

    cdef void add(self, uint64_t low, uint64_t high, int32_t born, int32_t died):
        cdef size_t* row = &self.latest[low]
        if row[0] and self.spells[row[0] - 1].died > born:
            self.spells[row[0] - 1].died = max(self.spells[row[0] - 1].died, died)
        else:
            self.spells.push_back(Spell(low, high, born, died))
            row[0] = self.spells.size()

    cdef columns(self):
        cdef size_t row, count = self.spells.size()
        cdef uint64_t[:, ::1] places = np.empty((2, count), np.uint64)
        cdef int32_t[:, ::1] events = np.empty((2, count), np.int32)
        for row in range(count):
            places[0, row], places[1, row] = self.spells[row].low, self.spells[row].high
            events[0, row], events[1, row] = self.spells[row].born, self.spells[row].died
        return (*np.asarray(places), *np.asarray(events))


def pinned_spells(segments, const uint64_t[::1] page_size, blocks):
    cdef const uint64_t[::1] start = segments.low, end = segments.high, low = blocks.low, high = blocks.high
    cdef const int32_t[::1] taken = segments.born, given_back = segments.died
    cdef const int32_t[::1] born = blocks.born, died = blocks.died
    cdef map[uint64_t, int64_t] mapped  # the latest segment at each address
    cdef map[uint64_t, int64_t].iterator above
    cdef Spells spells = Spells()
    cdef int64_t block, segment, seen = 0
    cdef uint64_t page, first, last
    for block in range(low.shape[0]):
        while seen < start.shape[0] and taken[seen] <= born[block]:
            if start[seen] < end[seen]:
                above = mapped.lower_bound(start[seen])
                while above != mapped.end() and deref(above).first < end[seen]:
                    above = mapped.erase(above)
                mapped[start[seen]] = seen
            seen += 1
        above = mapped.upper_bound(low[block])
        if above == mapped.begin() or low[block] >= high[block]:
            continue
        segment = deref(predecrement(above)).second
        if low[block] >= end[segment] or given_back[segment] <= born[block]:
            continue
        page = page_size[segment]
        if not page:
            spells.add(start[segment], end[segment], born[block], died[block])
            continue
        # The pages between a block's first and last are hidden behind it.
        first = low[block] - (low[block] - start[segment]) % page
        last = high[block] - 1 - (high[block] - 1 - start[segment]) % page
        spells.add(first, first + page, born[block], died[block])
        spells.add(last, last + page, born[block], died[block])
    return spells.columns()
