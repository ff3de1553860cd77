"""The plain event table as CSV or TSV."""

from typing import BinaryIO

from memviz.events import EventLog
from memviz.formats import delimited, table

NAME = "event tables (CSV or TSV with action, address and size)"

_LAYOUT = delimited.Layout(table.SPELLINGS, table.REQUIRED, table.is_header)


def matches(head: bytes) -> bool:
    return delimited.find_header(head, _LAYOUT) is not None


def read(file: BinaryIO, name: str) -> EventLog:
    notes: list[str] = []
    return table.read(delimited.sheets(file, name, _LAYOUT, notes), name, notes)
