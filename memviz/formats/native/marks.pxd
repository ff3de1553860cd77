from libc.stdint cimport int64_t, uint8_t
from libcpp.string cimport string
from libcpp.vector cimport vector


cdef class MarkStore:
    cdef readonly list labels
    cdef dict numbers, heads
    cdef vector[int64_t] codes  # a label's position, times four, plus the kind's
    cdef string text  # of the values, one after another
    cdef vector[size_t] ends
    cdef string last_head
    cdef int64_t last_code

    cdef bint take(self, const uint8_t* payload, size_t length) except -1
    cdef int64_t code_of(self, str label, str kind) except -1
