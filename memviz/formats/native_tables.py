"""The records of a .memviz log that are not events, checked and gathered."""

import json
import math
from collections.abc import Callable
from typing import Any

from memviz.events import Frame, Mark, Pool, Reading, Stack
from memviz_collectors.log.records import Tag

_MOST_POOLS = 2**16
_DEEPEST_SETTINGS = 32

_Check = Callable[[Any], bool]


def _is_text(value: Any) -> bool:
    return type(value) is str


def _is_flag(value: Any) -> bool:
    return type(value) is bool


def _is_size(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**64


def _is_handle(value: Any) -> bool:
    return type(value) is int and -(2**63) <= value < 2**64


def _is_small(value: Any) -> bool:
    return type(value) is int and -(2**31) <= value < 2**31


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and math.isfinite(value))


def _is_shallow(value: Any, depth: int = _DEEPEST_SETTINGS) -> bool:
    inner = value.values() if type(value) is dict else value if type(value) is list else ()
    return depth > 0 and all(_is_shallow(item, depth - 1) for item in inner)


def _is_mapping(value: Any) -> bool:
    return type(value) is dict and _is_shallow(value)


def _optional(check: _Check) -> _Check:
    return lambda value: value is None or check(value)


_METADATA: dict[str, _Check] = {
    "library": _optional(_is_text),
    "virtual": _is_flag,
    "timed": _is_flag,
    "addressed": _is_flag,
    "finished": _is_flag,
    "started_ns": _optional(_is_handle),
    "rank": _optional(_is_small),
    "command": _optional(_is_text),
    "settings": _is_mapping,
    "prediction": _optional(_is_mapping),
}
_POOL: dict[str, _Check] = {
    "device": _is_small,
    "name": _is_text,
    "allocator": _optional(_is_text),
    "family": _is_text,
    "has_segments": _is_flag,
    "page_size": _is_size,
    "untracked": _is_size,
}


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("not what this kind of record holds")


def _known_fields(value: Any, checks: dict[str, _Check]) -> dict[str, Any]:
    """Other keys come from a later memviz, and are left out."""
    fields = {key: item for key, item in value.items() if key in checks}
    _require(all(checks[key](item) for key, item in fields.items()))
    return fields


class Tables:
    def __init__(self) -> None:
        self.metadata: dict[str, Any] = {}
        self.notes: list[str] = []
        self.pools: list[Pool] = []
        self.streams: list[int] = []
        self.threads: list[int] = []
        self.frames: list[Frame] = []
        self.stacks: list[Stack] = []
        self.marks: list[Mark] = []
        self.readings: dict[int, Reading] = {}
        self.block_names: list[str] | None = None
        self.sort_by_time = False
        self.checksum: int | None = None
        self._takers: dict[int, Callable[[Any], None]] = {
            tag: getattr(self, f"_take_{tag.name.lower()}") for tag in Tag
        }

    def take(self, tag: int, payload: bytes) -> bool:
        """Whether the record is sound. One of an unknown kind comes from a later memviz, and is skipped."""
        try:
            if taker := self._takers.get(tag):
                taker(json.loads(payload.decode()))
        except (ValueError, TypeError, AttributeError, IndexError, OverflowError, RecursionError):
            return False
        return True

    def _take_metadata(self, value: Any) -> None:
        self.metadata.update(_known_fields(value, _METADATA))

    def _take_note(self, text: Any) -> None:
        _require(_is_text(text))
        self.notes.append(text)

    def _take_pool(self, value: Any) -> None:
        pool = Pool(**_known_fields(value, _POOL))
        if "revises" in value:
            _require(_is_size(value["revises"]))
            self.pools[value["revises"]] = pool
        else:
            _require(len(self.pools) < _MOST_POOLS)
            self.pools.append(pool)

    def _take_stream(self, handle: Any) -> None:
        _require(_is_handle(handle))
        self.streams.append(handle)

    def _take_thread(self, identifier: Any) -> None:
        _require(_is_handle(identifier))
        self.threads.append(identifier)

    def _take_frame(self, value: Any) -> None:
        file, line, function, text = value
        _require(_is_text(file) and _is_handle(line) and _is_text(function) and _is_text(text))
        self.frames.append(Frame(file, line, function, text))

    def _take_stack(self, numbers: Any) -> None:
        _require(type(numbers) is list and min(numbers, default=0) >= 0 and bool(self.stacks or not numbers))
        self.stacks.append(tuple(map(self.frames.__getitem__, numbers)))

    def _take_mark(self, value: Any) -> None:
        label, kind, values = value
        _require(_is_text(label) and kind in ("point", "begin", "end"))
        _require(all(map(_is_number, values.values())))
        self.marks.append(Mark(label, kind, values))

    def _take_reading(self, value: Any) -> None:
        event, limit, free, total = value
        _require(_is_size(event) and all(size is None or _is_size(size) for size in (limit, free, total)))
        self.readings[event] = Reading(limit, free, total)

    def _take_block_names(self, names: Any) -> None:
        _require(type(names) is list and all(map(_is_text, names)))
        self.block_names = self.block_names or []
        self.block_names += names

    def _take_sort_by_time(self, value: Any) -> None:
        _require(_is_flag(value))
        self.sort_by_time = value

    def _take_end(self, checksum: Any) -> None:
        _require(_is_size(checksum))
        self.checksum = checksum
