from libc.stdint cimport uint64_t
from libcpp.map cimport map
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from memviz_collectors.log.packing cimport Event


cdef struct Totals:
    uint64_t requested
    uint64_t allocated
    uint64_t reserved


cdef struct Device:
    Totals now
    Totals peak
    uint64_t allocations
    uint64_t device_allocations
    uint64_t ooms


cdef struct Holdings:
    int device
    unordered_map[uint64_t, Totals] blocks  # by address: what each adds to its device
    map[uint64_t, uint64_t] segments  # start: end


cdef class Ledger:
    cdef vector[Holdings] pools
    cdef vector[Device] devices
    cdef list numbers

    cdef int add_pool(self, int device) except -1
    cdef int enter(self, const Event* event) except -1
    cdef bint covers(self, Holdings* pool, uint64_t address) noexcept
    cdef uint64_t release(self, Holdings* pool, uint64_t start, uint64_t end) except? 0
