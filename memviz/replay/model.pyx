# cython: language_level=3
"""The interface of an allocator model; `model.pxd` describes each call.

One instance stands for one cache on one device. It is built as `Model(device, **settings)`, with
every declared setting given, and with `ties=` too if it has `tie_rules`.
"""


cdef class Model:
    settings = ()  # of `Setting`
    tie_rules = ()  # names of the ways to choose between equal holes, the likeliest first
    ties_are_fixed = True  # the real allocator keeps to one of the rules, so a trace can tell which

    def __init__(self, Device device not None):
        self.device = device
        self.size_classes = (("", 0),)

    cdef bint alloc(self, Block* block) except -1:
        raise NotImplementedError

    cdef int free(self, Block* block) except -1:
        raise NotImplementedError

    cdef int clear(self, int64_t stream) except -1:
        return 0

    cdef int mark(self, object mark) except -1:
        return 0

    cdef int adopt_segment(self, uint64_t address, uint64_t size, uint32_t stream, object pool) except -1:
        return 0

    cdef bint adopt_block(self, Block* block) except -1:
        return False

    cdef bint evict(self, uint64_t address, uint64_t size) except -1:
        return False
