# An event as bytes: a tag, the widths of eight numbers, and those numbers without their leading zeros.
#
#     tag          widths       time  pool  stream  thread  stack  address  size  requested
#     0ffffaaa     8 x 4 bits   0 to 8 bytes each, little-endian
#
# Widths come first so that neither direction has a branch that depends on the data.

from libc.stdint cimport int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memcpy


cdef extern from *:
    """
    #include <cstdint>
    static const uint64_t LOW_BYTES[9] = {
        0, 0xFF, 0xFFFF, 0xFFFFFF, 0xFFFFFFFF, 0xFFFFFFFFFF, 0xFFFFFFFFFFFF, 0xFFFFFFFFFFFFFF, UINT64_MAX
    };
    """
    const uint64_t[9] LOW_BYTES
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


cdef inline uint64_t take_number(const uint8_t** at, uint32_t widths, int index) noexcept nogil:
    cdef uint32_t width = widths >> 4 * index & 15
    cdef uint64_t number
    memcpy(&number, at[0], 8)
    at[0] += width
    return number & LOW_BYTES[width]


cdef inline size_t unpack_event(const uint8_t* data, Event* event) noexcept nogil:
    """Turns the previous event into the one at `data`, which has EVENT_ROOM readable bytes.

    Returns its length, or 0 if these bytes are no event.
    """
    cdef const uint8_t* at = data + EVENT_HEAD
    cdef uint32_t widths
    memcpy(&widths, data + 1, 4)
    if data[0] & 7 == 0 or ((widths & 0x77777777U) + 0x77777777U) & widths & 0x88888888U:  # a width over 8
        return 0
    event.action = data[0] & 7
    event.flags = data[0] >> 3
    cdef uint64_t step = take_number(&at, widths, 0)
    event.time_ns = <int64_t>(<uint64_t>event.time_ns + ((step >> 1) ^ (0 - (step & 1))))
    event.pool = take_number(&at, widths, 1)
    event.stream = take_number(&at, widths, 2)
    event.thread = take_number(&at, widths, 3)
    event.stack = take_number(&at, widths, 4)
    event.address ^= take_number(&at, widths, 5)
    event.size = take_number(&at, widths, 6)
    event.requested = take_number(&at, widths, 7) ^ event.size
    return at - data
