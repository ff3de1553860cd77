# An event as bytes: a tag, the widths of eight numbers, and those numbers without their leading zeros.
#
#     tag          widths       time  pool  stream  thread  stack  address  size  requested
#     0ffffaaa     8 x 4 bits   0 to 8 bytes each, little-endian
#
# Widths come first so that neither direction has a branch that depends on the data.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef extern from *:
    int __builtin_clzll(unsigned long long) nogil


cdef enum:
    EVENT_HEAD = 5
    EVENT_ROOM = 80  # numbers are copied eight bytes at a time, so both directions need some slack


cdef struct Event:
    uint8_t action
    uint8_t flags
    int64_t time_ns
    uint64_t pool
    uint64_t stream
    uint64_t thread
    uint64_t stack
    uint64_t address
    uint64_t size
    uint64_t requested


cdef inline size_t pack_event(uint8_t* out, const Event* event, const Event* previous) noexcept nogil:
    """Fills `out`, which has EVENT_ROOM bytes, and returns how many of them count."""
    cdef uint64_t step = <uint64_t>event.time_ns - <uint64_t>previous.time_ns
    cdef uint64_t[8] numbers
    cdef uint32_t widths = 0
    cdef size_t length = EVENT_HEAD, width
    cdef int index
    numbers[0] = (step << 1) ^ <uint64_t>(<int64_t>step >> 63)
    numbers[1] = event.pool
    numbers[2] = event.stream
    numbers[3] = event.thread
    numbers[4] = event.stack
    numbers[5] = event.address ^ previous.address
    numbers[6] = event.size
    numbers[7] = event.requested ^ event.size
    for index in range(8):
        width = (71 - __builtin_clzll(numbers[index])) >> 3 if numbers[index] else 0
        memcpy(out + length, &numbers[index], 8)
        widths |= width << 4 * index
        length += width
    out[0] = event.action | event.flags << 3
    memcpy(out + 1, &widths, 4)
    return length


cdef inline size_t unpack_event(const uint8_t* data, Event* event) noexcept nogil:
    """Turns the previous event into the one at `data`, which has EVENT_ROOM readable bytes.

    Returns its length, or 0 if these bytes are no event.
    """
    cdef uint64_t[8] numbers
    cdef uint32_t widths
    cdef size_t length = EVENT_HEAD, width
    cdef int index
    memcpy(&widths, data + 1, 4)
    if data[0] & 7 == 0 or ((widths & 0x77777777U) + 0x77777777U) & widths & 0x88888888U:  # a width over 8
        return 0
    for index in range(8):
        width = widths >> 4 * index & 15
        memcpy(&numbers[index], data + length, 8)
        numbers[index] &= (<uint64_t>1 << 4 * width << 4 * width) - 1  # one shift by 64 is undefined
        length += width
    event.action = data[0] & 7
    event.flags = data[0] >> 3
    event.time_ns = <int64_t>(<uint64_t>event.time_ns + ((numbers[0] >> 1) ^ (0 - (numbers[0] & 1))))
    event.pool = numbers[1]
    event.stream = numbers[2]
    event.thread = numbers[3]
    event.stack = numbers[4]
    event.address ^= numbers[5]
    event.size = numbers[6]
    event.requested = numbers[7] ^ numbers[6]
    return length
