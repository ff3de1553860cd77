"""Writes CSV or TSV that is safe to open in a spreadsheet, with quotes only where a cell needs them."""

from collections.abc import Iterable, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from memviz.formats.sheet import FORMULA


def write_csv(file: BinaryIO, names: Sequence[str], batches: Iterable[Any], delimiter: str = ",") -> None:
    file.write((delimiter.join(names) + "\n").encode())
    for batch in batches:
        *cells, last = (as_text(column, _csv_cells) for column in batch.columns)
        write_joined(file, [*cells, pc.binary_join_element_wise(last.fill_null(""), "\n", "")], delimiter)


def as_text(column: Any, spell: Any) -> Any:
    """Numbers as digits, and text as `spell` has it, which sees each distinct text of a dictionary once."""
    if pa.types.is_dictionary(column.type):
        return spell(column.dictionary).take(column.indices)
    return spell(column) if pa.types.is_string(column.type) else column.cast(pa.string())


def write_joined(file: BinaryIO, pieces: Sequence[Any], separator: str = "") -> None:
    """Writes each row's pieces, one after the other. A null is nothing."""
    rows = pc.binary_join_element_wise(*pieces, separator, null_handling="replace")
    file.write(rows.buffers()[2][: pc.sum(pc.binary_length(rows), min_count=0).as_py()])


def _csv_cells(texts: Any) -> Any:
    texts = pc.replace_substring_regex(texts, f"^({FORMULA})", r"'\1")
    quoted = pc.binary_join_element_wise('"', pc.replace_substring(texts, '"', '""'), '"', "")
    # Every delimiter is quoted, since a spreadsheet may split on another than ours and find a formula.
    return pc.if_else(pc.match_substring_regex(texts, '[,;\t"\r\n]'), quoted, texts)
