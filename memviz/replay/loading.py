"""Loads `file.py:Class`. This runs the file, so only the command line may import this module."""

import sys
import traceback
import types
from pathlib import Path

from memviz_collectors.errors import MemvizError


def load_class(reference: str) -> type:
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise MemvizError(f"{reference}: names no class. Write it as file.py:Class.")
    try:
        source = Path(file).read_bytes()
    except OSError as error:
        raise MemvizError(f"{file}: can't be read ({error.strerror}). Check the path.") from None
    module = sys.modules["memviz_allocator"] = types.ModuleType("memviz_allocator")  # dataclasses look it up
    module.__file__ = file
    sys.path.append(str(Path(file).resolve().parent))  # for the modules beside it
    try:
        exec(compile(source, file, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file
        ]
        where = f"{file}:{lines[-1]}" if lines else file
        raise MemvizError(f"{where}: raised {type(error).__name__} ({error}). Mend the file.") from error
    found = getattr(module, name, None)
    if not isinstance(found, type):
        classes = ", ".join(key for key, value in vars(module).items() if isinstance(value, type))
        raise MemvizError(f"{file}: has no class {name}. It has: {classes or 'none'}.")
    return found
