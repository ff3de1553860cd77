from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector


cdef struct Place:
    PyObject* code
    Py_ssize_t instruction


cdef struct Known:
    vector[Place] places
    uint32_t number


cdef class Stacks:
    cdef object define
    cdef vector[Place] places
    cdef unordered_map[uint64_t, Known] seen
    cdef dict codes, frames, stacks

    cdef int64_t current(self) except -1
    cdef int64_t walk(self) except -1
    cdef int64_t learn(self, uint64_t digest, size_t depth) except -1
