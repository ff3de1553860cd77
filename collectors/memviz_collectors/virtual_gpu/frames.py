"""Tells the user's code from that of libraries."""

import sys
from pathlib import PurePath
from types import FrameType

_LIBRARIES = {"cupy", "cupyx", "cupy_backends", "memviz", "memviz_collectors", *sys.stdlib_module_names}


def is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    folders = PurePath(frame.f_code.co_filename).parts
    return package not in _LIBRARIES and {"site-packages", "dist-packages"}.isdisjoint(folders)
