# cython: language_level=3
"""Which addresses are taken. No method runs Python code, so each is atomic under the GIL."""

from cython.operator cimport dereference, predecrement
from libc.stdint cimport uint64_t
from libcpp.map cimport map
from libcpp.vector cimport vector

# Host pointers lie below this, so a pointer's value says which side it belongs to.
DEVICE_BASE = 1 << 48
cdef uint64_t ALIGNMENT = 512
cdef int ON_DEVICE = 2


cdef struct Allocation:
    uint64_t size
    int kind  # a cudaMemoryType
    int device


cdef uint64_t span(uint64_t size) noexcept:
    """The addresses set aside for an allocation: a power of two, so that freed ranges are easy to reuse."""
    cdef uint64_t result = ALIGNMENT
    while result < size:
        result *= 2
    return result


cdef class Ledger:
    cdef public uint64_t capacity
    cdef uint64_t frontier
    cdef map[uint64_t, Allocation] live
    cdef map[uint64_t, vector[uint64_t]] vacant  # addresses, by span
    cdef map[int, uint64_t] totals

    def __init__(self, uint64_t capacity):
        self.capacity = capacity
        self.frontier = DEVICE_BASE

    def allocate(self, int device, uint64_t size):
        if size > self.capacity or self.totals[device] + size > self.capacity:
            return None
        cdef uint64_t address = self.frontier
        cdef vector[uint64_t]* vacant = &self.vacant[span(size)]
        if vacant.empty():
            self.frontier += span(size)
        else:
            address = vacant.back()
            vacant.pop_back()
        self.live[address] = Allocation(size, ON_DEVICE, device)
        self.totals[device] += size
        return address

    def register(self, uint64_t address, uint64_t size, int kind, int device):
        self.live[address] = Allocation(size, kind, device)

    def free(self, uint64_t address):
        if not self.live.count(address):
            return None
        cdef Allocation allocation = self.live[address]
        self.live.erase(address)
        if allocation.kind == ON_DEVICE:
            self.vacant[span(allocation.size)].push_back(address)
            self.totals[allocation.device] -= allocation.size
        return allocation.size

    def used(self, int device=0):
        return self.totals[device]

    def segments(self, int device=0):
        return {
            entry.first: entry.second.size
            for entry in self.live
            if entry.second.kind == ON_DEVICE and entry.second.device == device
        }

    def locate(self, uint64_t address):
        cdef map[uint64_t, Allocation].iterator entry = self.live.upper_bound(address)
        if entry == self.live.begin():
            return None
        predecrement(entry)
        if address - dereference(entry).first >= dereference(entry).second.size:
            return None
        return dereference(entry).second.kind, dereference(entry).second.device
