"""What a collector is, and where each one lives."""

from importlib import import_module
from typing import Protocol

from memviz_collectors.errors import MemvizError
from memviz_collectors.log.writer import Writer
from memviz_collectors.messages import tell

# The name of the library's module, which is also the collector's: the module that has its `attach`.
COLLECTORS = {
    "cupy": "memviz_collectors.cupy",
    "tvm": "memviz_collectors.tvm",
    "torch": "memviz_collectors.torch",
}


class Collector(Protocol):
    """Watches one library for one recording."""

    def flush(self) -> None:
        """Writes the events that it has held back, if any."""

    def stop(self) -> None:
        """Writes what is left, and leaves the library as it found it.

        In a forked child the writer is already closed, and the device must be left alone.
        """


def attach(name: str, writer: Writer) -> Collector:
    """Starts watching a library that the program has imported."""
    collector: Collector = import_module(COLLECTORS[name]).attach(writer)
    return collector


def report_trouble(name: str, writer: Writer, error: Exception) -> None:
    """Says, in the log and to the user, why a collector had to give up."""
    cause = str(error) if isinstance(error, MemvizError) else repr(error)
    writer.note(f"{name} could not be recorded in full: {cause}")
    tell(f"{name} can't be recorded, and the program goes on: {cause}")
