# cython: language_level=3, boundscheck=False, wraparound=False
"""The checker's walk through time. Buffers are numbered by offset, so only live neighbours can overlap."""

cimport cython
from libc.stdint cimport int32_t, int64_t, uint64_t
from libcpp.vector cimport vector

cdef extern from *:
    int leading_zeros "__builtin_clzll" (unsigned long long)
    int trailing_zeros "__builtin_ctzll" (unsigned long long)

cdef enum:
    LEVELS = 6  # of 64 branches each, which is enough for 2**36 numbers


@cython.final
cdef class Live:
    """A set of numbers. Level 0 has a bit for each; a higher one, a bit for each word in use below."""

    cdef vector[vector[uint64_t]] levels

    def __init__(self, count):
        for level in range(1, LEVELS + 1):
            self.levels.push_back(vector[uint64_t](<size_t>(count // 64**level + 1)))

    cdef void flip(self, int64_t number) noexcept:
        cdef uint64_t before
        cdef int level
        for level in range(LEVELS):
            before = self.levels[level][number >> 6]
            self.levels[level][number >> 6] = before ^ (1ULL << (number & 63))
            number >>= 6
            if before and self.levels[level][number]:
                return

    cdef int64_t neighbour(self, int64_t number, bint above) noexcept:
        """The nearest member on that side, or -1."""
        cdef uint64_t word, bit
        cdef int level
        for level in range(LEVELS):
            bit, number = 1ULL << (number & 63), number >> 6
            word = self.levels[level][number] & (~(bit | (bit - 1)) if above else bit - 1)
            while word:
                number = 64 * number + (trailing_zeros(word) if above else 63 - leading_zeros(word))
                if not level:
                    return number
                level -= 1
                word = self.levels[level][number]
        return -1


def find_overlap(const int32_t[::1] changes, const uint64_t[::1] starts, const uint64_t[::1] ends):
    """Two buffers that hold one byte at one time, or None. A change is i at i's birth, ~i at its death."""
    cdef Live live = Live(starts.shape[0])
    cdef int64_t i, buffer, other
    for i in range(changes.shape[0]):
        buffer = changes[i]
        if buffer >= 0:
            other = live.neighbour(buffer, True)
            if other >= 0 and starts[other] < ends[buffer]:
                return buffer, other
            other = live.neighbour(buffer, False)
            if other >= 0 and ends[other] > starts[buffer]:
                return buffer, other
        live.flip(buffer if buffer >= 0 else ~buffer)
    return None
