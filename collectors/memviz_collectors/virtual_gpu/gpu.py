"""The state of the virtual GPU, and the warning that keeps it honest."""

import sys
import warnings
from pathlib import PurePath
from types import FrameType

from memviz_collectors.virtual_gpu.ledger import Ledger

_LIBRARIES = {"cupy", "cupyx", "memviz", "memviz_collectors", *sys.stdlib_module_names}


class VirtualGpu:
    def __init__(self, size: int, count: int) -> None:
        self.ledger = Ledger(size)
        self.count = count
        self.read_back_at: str | None = None  # "path:line" where the program first read device data

    @property
    def size(self) -> int:
        """The memory of each device."""
        return self.ledger.capacity

    def note_read_back(self) -> None:
        if self.read_back_at is not None:
            return
        frame = _users_frame()
        file, line = frame.f_code.co_filename, frame.f_lineno
        self.read_back_at = f"{file}:{line}"
        warnings.warn_explicit(
            "this line reads data back from memviz's virtual GPU, where kernels don't run, and gets zeros. "
            "Values mean nothing, and neither do shapes and branches that depend on them. Shown once.",
            RuntimeWarning,
            file,
            line,
        )


def _users_frame() -> FrameType:
    """The innermost frame outside libraries, or else the outermost one."""
    frame = sys._getframe()
    while frame.f_back is not None and _is_library(frame):
        frame = frame.f_back
    return frame


def _is_library(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    folders = PurePath(frame.f_code.co_filename).parts
    return package in _LIBRARIES or "site-packages" in folders or "dist-packages" in folders
