"""The plain event table: from sheets of cells to an event log."""

from collections.abc import Collection, Iterable

import numpy as np

from memviz.events import Action, EventLog, Frame, Mark, Metadata, Pool
from memviz.formats.headers import Spellings, plain
from memviz.formats.sheet import Sheet, converted, joined

REQUIRED = ("action", "address", "size")
SPELLINGS: Spellings = dict.fromkeys(
    (*REQUIRED, "time_ns", "device", "stream", "requested", "site", "label"), ()
)


def is_header(columns: Collection[str]) -> bool:
    return "action" in columns and ("address" in columns or "size" in columns)


def read(sheets: Iterable[Sheet], name: str, notes: list[str]) -> EventLog:
    actions = {action.name.lower(): action for action in Action}
    sites = {"": 0}
    marks: list[Mark] = []

    def convert(sheet: Sheet) -> dict[str, np.ndarray]:
        part = {
            column: sheet.integers(column)[0] for column in ("address", "size", "time_ns", "device", "stream")
        }
        part["action"] = sheet.mapped("action", lambda text: actions.get(plain(text), 0), np.uint8)
        sheet.refuse_any(part["action"] == 0, "action", "{} is not an action.")
        requested, given = sheet.integers("requested")
        part["requested"] = np.where(given, requested, part["size"])
        part["stack"] = sheet.mapped("site", lambda text: sites.setdefault(text, len(sites)), np.uint32)
        part["rows"] = sheet.rows
        codes, labels = sheet.texts("label")
        marks.extend(Mark(labels[code]) for code in codes[part["action"] == Action.MARK])
        return part

    parts = list(converted(sheets, convert, notes))
    if not parts:
        return EventLog.from_columns({"action": []}, meta=Metadata(notes=notes))
    columns = joined(parts)
    devices, columns["pool"] = np.unique(columns["device"], return_inverse=True)
    streams, columns["stream"] = np.unique(columns["stream"], return_inverse=True)
    has_segments = bool((columns["action"] == Action.RESERVE).any())
    places = [site.rpartition(":") for site in sites if site]
    return EventLog.from_columns(
        columns,
        pools=[Pool(device, has_segments=has_segments) for device in devices.tolist()],
        streams=streams.tolist(),
        stacks=[(), *((Frame(file, int(line)),) for file, _, line in places)],
        marks=dict(zip(np.flatnonzero(columns["action"] == Action.MARK).tolist(), marks, strict=True)),
        meta=Metadata(timed=bool(columns["time_ns"].any()), notes=notes),
        rows=columns["rows"],
    )
