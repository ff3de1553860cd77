# cython: language_level=3, auto_pickle=False
"""Gives each distinct Python stack a number, and describes it in the log the first time."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_XDECREF
from cython.operator cimport dereference

from memviz_collectors.log.records import Tag
from memviz_collectors.log.sources import is_hidden, is_launcher, source_line


cdef extern from "Python.h":
    ctypedef struct PyFrameObject
    ctypedef struct PyCodeObject
    PyFrameObject* PyEval_GetFrame()
    PyFrameObject* PyFrame_GetBack(PyFrameObject*)
    PyCodeObject* PyFrame_GetCode(PyFrameObject*)
    int PyFrame_GetLasti(PyFrameObject*)
    int PyCode_Addr2Line(PyCodeObject*, int)
    int PyGC_Disable()
    int PyGC_Enable()


cdef struct Place:
    PyCodeObject* code
    Py_ssize_t instruction


cdef enum:
    MOST_REMEMBERED = 100_000  # a program that compiles code in a loop never repeats a key


@cython.final
cdef class Stacks:
    """`define(tag, value)` appends a record, and returns its position among those with that tag.

    The tables hold strings and numbers only, which the garbage collector doesn't count.
    """

    def __init__(self, define):
        self.define = define
        self.codes, self.frames, self.stacks = {}, {}, {}
        self.number(())

    cdef int64_t current(self) except -1:
        cdef Place place
        # Walking makes frame objects. A collection that they set off would run finalizers in here.
        cdef bint collecting = PyGC_Disable()
        cdef PyFrameObject* frame = PyEval_GetFrame()
        self.key.clear()
        while frame != NULL:
            place.code, place.instruction = PyFrame_GetCode(frame), PyFrame_GetLasti(frame)
            self.key.append(<char*>&place, sizeof(place))
            frame = PyFrame_GetBack(frame)
            Py_XDECREF(<PyObject*>place.code)  # the running stack keeps both alive
            Py_XDECREF(<PyObject*>frame)
        if collecting:
            PyGC_Enable()
        known = self.seen.find(self.key)
        return dereference(known).second if known != self.seen.end() else self.learn()

    cdef int64_t learn(self) except -1:
        cdef string key = self.key  # Python runs below, and with it other threads
        cdef const Place* places = <const Place*>key.data()
        cdef size_t index, depth = key.size() // sizeof(Place)
        frames = []
        for index in range(depth):
            code = <object>places[index].code
            line = PyCode_Addr2Line(places[index].code, places[index].instruction)
            frames.append((code.co_filename, max(line, 0), code.co_name))
        cdef uint32_t number = self.number(frames)
        if self.seen.size() >= MOST_REMEMBERED:
            self.seen.clear()
            self.codes = {}
        for index in range(depth):  # a key is good for as long as no other code can take these addresses
            self.codes[<size_t>places[index].code] = <object>places[index].code
        self.seen[key] = number
        return number

    def number(self, frames):
        """The number of a stack of (file, line, function), innermost first."""
        numbers = []
        for file, line, function in frames:
            if is_launcher(file):
                break
            if is_hidden(file):
                continue
            key = f"{file}\0{line}\0{function}"
            if key not in self.frames:
                self.frames[key] = self.define(Tag.FRAME, [file, line, function, source_line(file, line)])
            numbers.append(self.frames[key])
        key = str(numbers)
        if key not in self.stacks:
            self.stacks[key] = self.define(Tag.STACK, numbers)
        return self.stacks[key]
