from libc.stdint cimport int64_t, uint32_t
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map


cdef class Stacks:
    cdef object define
    cdef string key
    cdef unordered_map[string, uint32_t] seen
    cdef dict codes, frames, stacks

    cdef int64_t current(self) except -1
    cdef int64_t learn(self) except -1
