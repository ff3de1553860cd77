from libc.stdint cimport int64_t, uint16_t, uint32_t, uint64_t

from memviz.replay.device cimport Device


cdef struct Block:
    uint64_t address
    uint64_t size  # what is asked for on the way into `alloc`, 1 to 2**63; the block's size on the way out
    uint64_t handle  # the model's own: `free` gets back what `alloc` left here
    uint32_t stream  # a position in the log's table of streams
    uint16_t pool  # a position in the model's `size_classes`; 0 on the way in


cdef class Model:
    cdef readonly Device device
    cdef public tuple size_classes  # (name, page size) of each pool that the model's events go to
    cdef public uint64_t limit  # for the cause of an oom; 0 is none
    cdef public uint64_t ties  # choices met that the tie rule decided

    # Places the block, clearing and retrying as the real allocator does. False is an oom, for which
    # `size` and `pool` should still be set.
    cdef bint alloc(self, Block* block) except -1
    cdef int free(self, Block* block) except -1
    # The program's clear: of one stream, or of all if `stream` is negative.
    cdef int clear(self, int64_t stream) except -1
    cdef int mark(self, object mark) except -1

    # The rest is called only to follow a recording made by this model under these settings.
    # A segment of the warm pool, with the `memviz.events.Pool` it was recorded in: `reserve_at` it.
    cdef int adopt_segment(self, uint64_t address, uint64_t size, uint32_t stream, object pool) except -1
    # A live block of the warm pool, with address, size and stream given. False if it is in no hole.
    cdef bint adopt_block(self, Block* block) except -1
    # The recorded allocator gave this range back by itself: release it too, if it is free.
    cdef bint evict(self, uint64_t address, uint64_t size) except -1


cdef inline uint64_t round_up(uint64_t size, uint64_t step) noexcept:
    """`step` is a power of two."""
    return (size + step - 1) & ~(step - 1)
