"""Lifetime tables, MiniMalloc's CSV: one buffer a row, live from `lower` up to but not at `upper`."""

from collections.abc import Collection, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from memviz.events import Action, EventLog, Metadata, Pool
from memviz.files import PathLike, whole_file
from memviz.formats import delimited
from memviz.formats.csv_writer import write_csv
from memviz.formats.sheet import Sheet, converted, joined
from memviz.text import counted

NAME = "lifetime tables (CSV with id, lower, upper and size)"

Columns = dict[str, NDArray[Any]]

_LAST_TIME = np.iinfo(np.int64).max


def _is_header(columns: Collection[str]) -> bool:
    return "lower" in columns and ("upper" in columns or "end" in columns) and "size" in columns


_LAYOUT = delimited.Layout(
    {
        "id": ("buffer", "buffer_id"),
        "lower": ("start", "begin"),
        "upper": (),
        "end": (),  # unlike `upper`, the buffer is still live at this time
        "size": ("size_bytes", "size_b"),
        "alignment": (),
        "offset": (),
        "gaps": (),
    },
    required=(),
    telling=_is_header,
)


def matches(head: bytes) -> bool:
    return delimited.find_header(head, _LAYOUT) is not None


def read(file: BinaryIO, name: str) -> EventLog:
    notes: list[str] = []
    sheets = delimited.sheets(file, name, _LAYOUT, notes)
    parts = list(converted(sheets, lambda sheet: _buffers(sheet, notes), notes))
    meta = Metadata(timed=False, addressed=False, notes=notes)
    if not parts:
        return EventLog.from_columns({"action": []}, pools=[Pool(has_segments=False)], meta=meta)
    return _log(_ever_live(joined(parts), notes), meta)


def write(
    path: PathLike,
    ids: Sequence[str] | None,
    lower: NDArray[np.integer[Any]],
    upper: NDArray[np.integer[Any]],
    size: NDArray[np.integer[Any]],
    *,
    offset: NDArray[np.integer[Any]] | Sequence[int | None] | None = None,
    alignment: NDArray[np.integer[Any]] | Sequence[int] | None = None,
) -> None:
    """Writes `id,lower,upper,size` and the further columns given. With no ids, buffers count from 0."""
    names = np.arange(len(size)) if ids is None else pa.array(ids, pa.string())
    columns = {"id": names, "lower": lower, "upper": upper, "size": size}
    for column, values in (("alignment", alignment), ("offset", offset)):
        if values is not None:
            columns[column] = pa.array(values, pa.uint64())
    table = pa.table(columns)
    with whole_file(path) as file:
        write_csv(file, table.column_names, table.to_batches(2**18))


def _buffers(sheet: Sheet, notes: list[str]) -> Columns:
    last = "upper" if "upper" in sheet.cells else "end"
    lower, upper, size = (
        _filled(sheet, "lower", np.int64),
        _filled(sheet, last, np.int64),
        _filled(sheet, "size"),
    )
    if last == "end":
        sheet.refuse_any(upper == _LAST_TIME, last, "the end {} is too large. Use smaller times.")
        upper = upper + 1
    sheet.refuse_any(upper < lower, last, f"the {last} {{}} comes before the buffer starts. Correct the row.")
    alignment, aligned = sheet.integers("alignment")
    sheet.refuse_any(aligned & (alignment == 0), "alignment", "the alignment is 0. Write 1 for none.")
    offset, fixed = sheet.integers("offset")
    sheet.refuse_any(offset + size < offset, "offset", "the offset {} puts the buffer's end past 2**64.")
    codes, ids = sheet.texts("id")
    if sheet.open_column in ("lower", last, "size", "offset"):
        notes.append(sheet.open_end_note())
    return {
        "id": np.array([text.strip() for text in ids], object)[codes],
        "lower": lower,
        "upper": upper,
        "size": size,
        "alignment": np.maximum(alignment, 1),
        "offset": offset,
        "fixed": fixed,
        "gaps": sheet.mapped("gaps", bool, np.bool_),
        "row": sheet.rows,
    }


def _filled(sheet: Sheet, column: str, dtype: type[np.integer[Any]] = np.uint64) -> NDArray[Any]:
    values, given = sheet.integers(column, dtype)
    sheet.refuse_any(~given, column, f"the buffer has no {column}. Fill it in, or delete the row.")
    return values


def _ever_live(buffers: Columns, notes: list[str]) -> Columns:
    """The buffers that are live at some time, in the order in which they start."""
    unnamed = np.flatnonzero(buffers["id"] == "")
    buffers["id"][unnamed] = unnamed.astype(str).tolist()
    never = buffers["lower"] == buffers["upper"]
    if never.any():
        notes.append(
            f"Left out: {counted(int(never.sum()), 'buffer')} with an empty lifetime, first in row "
            f"{buffers['row'][never][0]}. A buffer is live up to `upper`, not at it."
        )
    kept = np.flatnonzero(~never)
    order = kept[np.argsort(buffers["lower"][kept], kind="stable")]
    return {column: values[order] for column, values in buffers.items()}


def _constraints(buffers: Columns) -> dict[str, Any]:
    """What a plan must respect, as plain lists in the order of the allocs."""
    constraints: dict[str, Any] = {}
    if (buffers["alignment"] > 1).any():
        constraints["alignment"] = buffers["alignment"].tolist()
    if buffers["fixed"].any():
        offsets = buffers["offset"].astype(object)
        offsets[~buffers["fixed"]] = None
        constraints["offset"] = offsets.tolist()
    if buffers["gaps"].any():
        constraints["gaps"] = True
    return constraints


def _log(buffers: Columns, meta: Metadata) -> EventLog:
    count = len(buffers["size"])
    constraints = _constraints(buffers)
    if constraints:
        meta.settings["lifetimes"] = constraints
    if "gaps" in constraints:
        meta.notes.append(
            f"Gaps are not counted (the first are in row {buffers['row'][buffers['gaps']].min()}): each "
            "buffer holds all its bytes for its whole lifetime, so the true pressure may be lower."
        )
    # Buffers may share addresses in each other's gaps, which blocks can't.
    meta.addressed = bool(count and buffers["fixed"].all()) and "gaps" not in constraints
    address = buffers["offset"] if meta.addressed else np.arange(count, dtype=np.uint64)
    times = np.concatenate([buffers["upper"], buffers["lower"]])
    order = np.argsort(times, kind="stable")  # so frees come first at equal times
    buffer = order % max(count, 1)
    return EventLog.from_columns(
        {
            "action": np.where(order < count, Action.FREE, Action.ALLOC),
            "time_ns": times[order],
            "address": address[buffer],
            "size": buffers["size"][buffer],
        },
        pools=[Pool(has_segments=False)],
        meta=meta,
        rows=buffers["row"][buffer],
        block_names=buffers["id"].tolist(),
    )
