"""The CuPy collector. It watches the allocator that is there, and has no pool of its own."""

from memviz_collectors.cupy.collector import CupyCollector
from memviz_collectors.log.writer import Writer


def attach(writer: Writer) -> CupyCollector:
    return CupyCollector(writer)
