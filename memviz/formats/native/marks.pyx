# cython: language_level=3, boundscheck=False, wraparound=False
"""The marks of a .memviz log, kept as numbers and text. See marks.pyi for what it gives.

Most are taken without making an object:   ["step","point",{"loss":0.5}]
                                           |---- head ----||- values -|
"""

from libc.string cimport memcmp

import json

import numpy as np

from memviz.base.marks import KINDS

cdef object decode_start = json.JSONDecoder().raw_decode

cdef enum:
    HEADS_KEPT = 4096
    MOST_DIGITS = 18  # so that a number fits 64 bits


cdef inline const uint8_t* past_digits(const uint8_t* at, size_t most) noexcept:
    """NULL if there are none, or too many."""
    cdef const uint8_t* start = at
    while c"0" <= at[0] <= c"9":
        at += 1
    return at if 0 < <size_t>(at - start) <= most else NULL


cdef const uint8_t* past_number(const uint8_t* at) noexcept:
    at += at[0] == c"-"
    at = at + 1 if at[0] == c"0" else past_digits(at, MOST_DIGITS)
    if at and at[0] == c".":
        at = past_digits(at + 1, 2 * MOST_DIGITS)
    if at and at[0] == c"e":
        at = past_digits(at + 1 + (at[1] == c"-" or at[1] == c"+"), 2)
    return at


cdef bint are_plain_values(const uint8_t* at, const uint8_t* end) noexcept:
    """Whether the text from "{" to the "}" at `end` has only ASCII names and modest numbers."""
    while at + 1 < end and at[1] == c'"':
        at += 2
        while at < end and c" " <= at[0] <= c"~" and at[0] != c'"' and at[0] != c"\\":
            at += 1
        at = past_number(at + 2) if at + 2 < end and at[0] == c'"' and at[1] == c":" else NULL
        if not at or at[0] != c",":
            return at == end
    return at + 1 == end and at[0] == c"{"


cdef class MarkStore:
    def __init__(self):
        self.labels, self.numbers, self.heads = [], {}, {}

    def __len__(self):
        return self.codes.size()

    cdef bint take(self, const uint8_t* payload, size_t length) except -1:
        """False for an unusual record, which is left to be decoded in full."""
        if length < 4 or memcmp(payload + length - 2, b"}]", 2):
            return False
        cdef size_t head = length - 3
        while head and payload[head] != c"{":
            head -= 1
        if not head or not are_plain_values(payload + head, payload + length - 2):
            return False
        if head != self.last_head.size() or memcmp(payload, self.last_head.data(), head):
            text = (<char*>payload)[:head]
            if (code := self.heads.get(text)) is None:
                try:
                    whole = text.decode() + "{}]"
                    (label, kind, _), end = decode_start(whole)
                    if end < len(whole):
                        return False
                    code = self.code_of(label, kind)
                except (ValueError, TypeError, RecursionError):
                    return False
                if len(self.heads) < HEADS_KEPT:
                    self.heads[text] = code
            self.last_head.assign(<char*>payload, head)
            self.last_code = code
        self.codes.push_back(self.last_code)
        self.text.append(<char*>payload + head, length - 1 - head)
        self.ends.push_back(self.text.size())
        return True

    cdef int64_t code_of(self, str label, str kind) except -1:
        position = KINDS.index(kind)
        if (number := self.numbers.get(label)) is None:
            if label is None:
                raise TypeError(label)
            number = self.numbers[label] = len(self.labels)
            self.labels.append(label)
        return 4 * number + position

    def add(self, label, kind, values):
        self.codes.push_back(self.code_of(label, kind))
        self.text.append(<string>json.dumps(values).encode())
        self.ends.push_back(self.text.size())

    def columns(self, const Py_ssize_t[::1] numbers):
        cdef int64_t[::1] codes = np.empty(numbers.shape[0], np.int64)
        cdef Py_ssize_t row
        for row in range(numbers.shape[0]):
            codes[row] = self.codes.at(numbers[row])
        return codes.base >> 2, codes.base & 3

    def values(self, numbers):
        cdef string text = b"["
        cdef size_t number, start
        for number in numbers:
            start = self.ends.at(number - 1) if number else 0
            text.append(self.text, start, self.ends.at(number) - start)
            text.push_back(c",")
        text.append(b"0]")
        return json.loads(text)[:len(numbers)]
