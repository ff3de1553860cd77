"""What happens when the host reads device data, which doesn't exist: zeros, and one warning."""

import ast
import linecache
import struct
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePath
from types import FrameType, TracebackType

from memviz_collectors.errors import MemvizError

READS_PER_LOOP_CHECK = 100_000

# CuPy validates some arguments on the device, and zeros would fail a sound call. By package and
# function, this is what such a check reads in place of zero, given the function's frame.
_ANSWERS: dict[tuple[str, str], Callable[[FrameType], float]] = {
    ("cupy._indexing", "choose"): lambda frame: 1,
    ("cupy._indexing", "diag_indices_from"): lambda frame: 1,
    ("cupy._manipulation", "asarray_chkfinite"): lambda frame: 1,
    ("cupy._statistics", "_get_outer_edges"): lambda frame: 1,
    ("cupy.random", "choice"): lambda frame: 1.0,
    ("cupyx.scipy.linalg", "_lu_factor"): lambda frame: 1,
    ("cupyx.scipy.linalg", "lu_solve"): lambda frame: 1,
    ("cupyx.scipy.linalg", "solve_triangular"): lambda frame: 1,
    ("cupyx.scipy.ndimage", "_binary_erosion"): lambda frame: 1,
    ("cupyx.scipy.ndimage", "_check_cval"): lambda frame: 1,
    ("cupyx.scipy.ndimage", "_check_size_footprint_structure"): lambda frame: 1,
    ("cupyx.scipy.ndimage", "_rank_filter"): lambda frame: frame.f_locals["footprint"].size,
}

# What these modules read for themselves reaches neither the program nor the shape of a result.
_QUIET = (
    "cupy.random.",
    "cupyx.scipy.ndimage._interpolation",
    "cupyx.scipy.ndimage._morphology",
    "cupyx.scipy.ndimage._util",
)

_LIBRARIES = {"cupy", "cupyx", "memviz", "memviz_collectors", *sys.stdlib_module_names}


class ReadBacks:
    def __init__(self) -> None:
        self.first_site: str | None = None
        self._count = 0

    def answer(self, size: int) -> bytes:
        """Takes note of a read of `size` bytes, and gives those of its first bytes that aren't to be zero."""
        reader = sys._getframe().f_back
        if reader is None:
            return b""
        if not str(reader.f_globals.get("__name__")).startswith(_QUIET):
            self._count += 1
            if self.first_site is None:
                self._warn(next(_users_frames(reader), reader))
            if self._count % READS_PER_LOOP_CHECK == 0:
                _stop_waiting_loop(reader)
        rule = _ANSWERS.get((str(reader.f_globals.get("__package__")), reader.f_code.co_name))
        return _encode(rule(reader), size) if rule else b""

    def _warn(self, frame: FrameType) -> None:
        file, line = frame.f_code.co_filename, frame.f_lineno
        self.first_site = f"{file}:{line}"
        sys.excepthook = partial(_explain, sys.excepthook)
        warnings.warn_explicit(
            "this line reads data back from memviz's virtual GPU, where kernels don't run. It gets zeros: "
            "values mean nothing, nor do the shapes, branches and errors that depend on them. Shown once.",
            RuntimeWarning,
            file,
            line,
        )


def _explain(
    show: Callable[..., object], kind: type, error: BaseException, traceback: TracebackType | None
) -> None:
    """The warning may have scrolled away by the time an empty selection or a division ends the program."""
    if isinstance(error, ValueError | LookupError | ArithmeticError | AssertionError):
        error.add_note("memviz: this may follow from the zeros that the program read from the virtual GPU.")
    show(kind, error, traceback)


def _encode(value: float, size: int) -> bytes:
    """A scalar as `size` bytes. One byte is a truth value, whatever the rule gave."""
    codes = {1: "?", 2: "e", 4: "f", 8: "d"} if isinstance(value, float) else {1: "?", 4: "i", 8: "q"}
    return struct.pack(codes[size], value) if size in codes else b""


def _stop_waiting_loop(reader: FrameType) -> None:
    """A `for` loop ends by itself. A `while` loop may be waiting for a value that will never change."""
    for frame in _users_frames(reader):
        loop = _innermost_loop(frame)
        if isinstance(loop, ast.While):
            raise MemvizError(
                f"{frame.f_code.co_filename}:{loop.lineno}: this while loop may never end: the program has "
                f"read from the virtual GPU {READS_PER_LOOP_CHECK:,} times, and only ever gets zeros. "
                "Make it a for loop with a fixed number of steps."
            )
        if loop is not None:
            return


def _innermost_loop(frame: FrameType) -> ast.AST | None:
    try:
        tree = ast.parse("".join(linecache.getlines(frame.f_code.co_filename)))
    except SyntaxError:
        return None
    loops = [
        node
        for node in ast.walk(tree)
        if isinstance(
            node, ast.While | ast.For | ast.ListComp | ast.DictComp | ast.SetComp | ast.GeneratorExp
        )
        and frame.f_code.co_firstlineno <= node.lineno <= frame.f_lineno <= (node.end_lineno or 0)
    ]
    return loops[-1] if loops else None  # ast.walk goes from the outside in


def _users_frames(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        folders = PurePath(frame.f_code.co_filename).parts
        if package not in _LIBRARIES and {"site-packages", "dist-packages"}.isdisjoint(folders):
            yield frame
        frame = frame.f_back
