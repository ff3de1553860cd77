"""The program that `memviz demo` records, and a recording of it for machines without CuPy."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

_HERE = Path(__file__).parent
_SCRIPT, _TRACE = "attention.py", "attention.memviz"
_WAYS = {
    "Recorded the example on this machine's GPU.": (),
    "Recorded the example on a virtual 16 GiB GPU, as CuPy couldn't run it on a real one.": (
        "--virtual-gpu",
        "16GiB",
    ),
}


def _record(folder: Path) -> str:
    """Leaves the trace in the folder, and says where it came from."""
    shutil.copy(_HERE / _SCRIPT, folder)  # inside the package, its lines wouldn't count as the user's
    for note, options in _WAYS.items() if find_spec("cupy") else ():
        command = [sys.executable, "-m", "memviz", "run", "--force", "-o", _TRACE, *options, _SCRIPT]
        if subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode == 0:
            return note
    shutil.copy(_HERE / _TRACE, folder)
    return 'CuPy doesn\'t run here, so this is a stored recording. To record, pip install ".[cuda13]".'


@contextmanager
def recorded_example() -> Iterator[tuple[Path, str]]:
    """A trace of the example that lasts for the block, and a note on how it was made."""
    with tempfile.TemporaryDirectory(prefix="memviz-demo-") as folder:
        note = _record(Path(folder))
        yield Path(folder, _TRACE), note
