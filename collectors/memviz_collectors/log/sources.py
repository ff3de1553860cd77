"""Which frames belong in a stack, and their source text."""

import linecache
import os
import sys

_LONGEST_LINE = 300
_COLLECTORS = os.path.dirname(os.path.dirname(__file__))
_LAUNCHER = os.path.join(_COLLECTORS, "launcher.py")
_HIDDEN = (
    os.path.join(_COLLECTORS, ""),
    *(os.path.join(folder, "") for folder in getattr(sys.modules.get("memviz"), "__path__", ())),
    os.path.join(os.path.dirname(os.__file__), "runpy.py"),
    "<frozen runpy>",
)
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")


def is_launcher(file: str) -> bool:
    """Whether this frame, and all that called it, only started the program."""
    return file == _LAUNCHER


def is_hidden(file: str) -> bool:
    return file.startswith(_HIDDEN)


def source_line(file: str, line: int) -> str:
    """The text of a line outside the standard library, so that a trace shows it on any machine."""
    if file.startswith(_STANDARD_LIBRARY) and "-packages" not in file:
        return ""
    if file not in linecache.cache and not os.path.isfile(file):
        return ""  # reading a pipe would take the program's input
    return linecache.getline(file, line).strip()[:_LONGEST_LINE]
