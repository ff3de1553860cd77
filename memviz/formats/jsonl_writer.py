"""Writes JSON Lines, which pyarrow only reads."""

import json
from collections.abc import Iterable
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from memviz.formats.text_rows import concatenated, spelled, write_rows


def write_json_lines(file: BinaryIO, batches: Iterable[Any]) -> None:
    """An empty cell gets no key. The first column must have no empty cell."""
    for batch in batches:
        members = [
            concatenated(f'{"," if place else "{"}"{name}":', spelled(batch[name], _json_strings))
            for place, name in enumerate(batch.column_names)
        ]
        write_rows(file, [*members, "}\n"], "")


def _json_strings(texts: Any) -> Any:
    special = pc.match_substring_regex(texts, r'["\\\x00-\x1f\x{85}\x{2028}\x{2029}]').fill_null(False)
    escaped = pa.array([json.dumps(text) for text in texts.filter(special).to_pylist()], pa.string())
    return pc.replace_with_mask(concatenated('"', texts, '"'), special, escaped)
