"""Builds lines of text from columns, a batch at a time."""

from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc


def spelled(column: Any, spell: Callable[[Any], Any]) -> Any:
    """Numbers as digits, and text as `spell` has it."""
    if pa.types.is_dictionary(column.type):
        return spell(column.dictionary).take(column.indices)
    return spell(column) if pa.types.is_string(column.type) else column.cast(pa.string())


def concatenated(*pieces: Any) -> Any:
    """Each row's pieces end to end, or null if one of them is."""
    return pc.binary_join_element_wise(*pieces, "")


def write_rows(file: BinaryIO, cells: Sequence[Any], separator: str) -> None:
    """Writes each row's cells with separators between them. A null is an empty cell."""
    rows = pc.binary_join_element_wise(*cells, separator, null_handling="replace")
    if len(rows):  # the rows lie end to end in the array's data
        file.write(rows.buffers()[2][: pc.sum(pc.binary_length(rows)).as_py()])
