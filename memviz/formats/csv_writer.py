"""Writes CSV or TSV that is safe to open in a spreadsheet, with quotes only where a cell needs them.

pyarrow's own writer quotes every text or none.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from memviz.formats.sheet import FORMULA
from memviz.formats.text_rows import concatenated, spelled, write_rows

_ROWS_A_BATCH = 2**18


def write_table(file: BinaryIO, columns: Mapping[str, Any]) -> None:
    """Whole NumPy or pyarrow columns, as CSV."""
    write_csv(file, list(columns), pa.table(columns).to_batches(_ROWS_A_BATCH))


def write_csv(file: BinaryIO, names: Sequence[str], batches: Iterable[Any], delimiter: str = ",") -> None:
    file.write((delimiter.join(names) + "\n").encode())
    for batch in batches:
        *cells, last = (spelled(column, _csv_cells) for column in batch.columns)
        write_rows(file, [*cells, concatenated(last.fill_null(""), "\n")], delimiter)


def _csv_cells(texts: Any) -> Any:
    formulas = pc.match_substring_regex(texts, f"^{FORMULA}")
    if formulas.true_count:
        texts = pc.if_else(formulas, concatenated("'", texts), texts)
    # Any delimiter calls for quotes: a spreadsheet may split on another than ours, and find a formula.
    special = pc.match_substring_regex(texts, '[,;\t"\r\n]')
    if special.true_count:
        texts = pc.if_else(special, concatenated('"', pc.replace_substring(texts, '"', '""'), '"'), texts)
    return texts
