"""CSV and its relatives, as people and spreadsheets save them, in sheets of text cells."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterator, Sequence

from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from memviz.formats import limits, lines
from memviz.formats.headers import Spellings, known_columns, place_columns
from memviz.formats.sheet import Sheet, cut_off_note
from memviz_collectors.errors import MemvizError

_DELIMITERS = ",;\t|"
_CELLS_A_RUN = 2**25  # a run of blank lines is as many rows as bytes, each of the header's width
_RUN_BYTES = 2**22


class Header(NamedTuple):
    words: list[str]
    delimiter: str
    row: int  # 1, unless a title stands above it

    @property
    def padded(self) -> bool:
        return any(word != word.strip() for word in self.words)


class Layout(NamedTuple):
    """The columns of one format."""

    spellings: Spellings
    required: Sequence[str]
    telling: Callable[[Collection[str]], bool]  # whether a line with these known columns is its header


def find_header(head: bytes, layout: Layout) -> Header | None:
    for row, line in enumerate(io.StringIO(lines.head_text(head), newline=None), 1):
        for delimiter in _DELIMITERS:
            if delimiter in line and not line.lstrip().startswith("{"):
                words = next(csv.reader([line.rstrip("\n")], delimiter=delimiter))
                if layout.telling(known_columns(words, layout.spellings)):
                    return Header(words, delimiter, row)
    return None


def sheets(file: BinaryIO, name: str, layout: Layout, notes: list[str]) -> Iterator[Sheet]:
    """The rows below the header, less blank ones, comments and repeats of the header."""
    header = find_header(file.read(limits.HEAD_BYTES), layout)
    assert header, "only a file that matches is read"
    if len(header.words) > limits.MAX_COLUMNS:
        raise MemvizError(
            f"{name}: has over {limits.MAX_COLUMNS:,} columns. Delete those that aren't needed."
        )
    parser = _Parser(name, header, place_columns(header.words, layout.spellings, layout.required, name))
    size = max(2 * limits.HEAD_BYTES, min(_RUN_BYTES, _CELLS_A_RUN // len(header.words)))
    above = header.row
    for run in lines.runs(file, name, size, quote=b'"'):
        run, above = _skip_lines(run, above)
        if not run.strip(b" "):
            continue
        if not run.endswith(lines.LINE_ENDS) and parser.is_cut_short(run):
            notes.append(cut_off_note(parser.next_row))
        else:
            yield parser.parse(run)


def _skip_lines(run: bytes, wanted: int) -> tuple[bytes, int]:
    """The run without its first lines, and how many are still to be skipped."""
    if not wanted:
        return run, 0
    *skipped, rest = re.split(rb"\r\n|\n|\r", run, maxsplit=wanted)
    return (rest if len(skipped) == wanted else b""), wanted - len(skipped)


class _Parser:
    def __init__(self, name: str, header: Header, places: dict[str, int]) -> None:
        self.name, self.header, self.places = name, header, places
        self.width = len(header.words)
        self.next_row = header.row + 1
        self.has_short_rows = False  # whether the writer leaves out the empty cells at a row's end

    def is_cut_short(self, line: bytes) -> bool:
        unquoted = re.sub(rb'"[^"]*"', b"", line)
        cells = unquoted.count(self.header.delimiter.encode()) + 1
        short = cells < self.width and not self.has_short_rows
        return (short or b'"' in unquoted) and not line.startswith(b"#")

    def parse(self, run: bytes) -> Sheet:
        if self.header.padded:  # a quote opens a cell only if nothing stands before it
            delimiter = self.header.delimiter.encode()
            run = re.sub(re.escape(delimiter) + b' +"', delimiter + b'"', run)
        table = self._table(run)
        rows = np.arange(self.next_row, self.next_row + table.num_rows)
        self.next_row += table.num_rows
        cells = {column: table[str(place)].combine_chunks() for column, place in self.places.items()}
        sheet = Sheet(self.name, cells, rows, from_spreadsheet=True)
        if not run.endswith(lines.LINE_ENDS):
            sheet.open_column = self._last_column(run)
        if self.header.padded:
            sheet = sheet.trimmed()
        return self._without_furniture(sheet, table["0"].combine_chunks())

    def _last_column(self, line: bytes) -> str | None:
        last = re.sub(rb'"[^"]*"', b"", line).count(self.header.delimiter.encode())
        return next((column for column, place in self.places.items() if place == last), None)

    def _table(self, run: bytes) -> Any:
        """One row a record. pyarrow can only skip those of another width, so they are mended and put back."""
        ragged: list[Any] = []

        def set_aside(row: Any) -> str:
            ragged.append(row)
            return "skip"

        table = self._read(run, set_aside)
        if not ragged:
            return table
        mended = self._read("".join(self._mended(row) + "\n" for row in ragged).encode(), None)
        is_ragged = np.zeros(table.num_rows + len(ragged), bool)
        is_ragged[[row.number - 1 for row in ragged]] = True
        order = np.argsort(np.argsort(is_ragged, kind="stable"))
        return pa.concat_tables([table, mended]).take(order)

    def _mended(self, row: Any) -> str:
        text: str = row.text
        delimiter, excess = self.header.delimiter, row.actual_columns - self.width
        if text.lstrip().startswith("#") or not text.strip():
            return ""
        if text.count('"') % 2:
            cause = "a quote is never closed. Close or remove it"
        elif excess < 0:
            self.has_short_rows = True
            return text + delimiter * -excess
        elif text.endswith(delimiter * excess):
            return text[:-excess]
        else:
            cause = (
                f"it has {row.actual_columns} cells and the header has {self.width}. "
                f"Put quotes around cells that contain {delimiter!r}"
            )
        raise MemvizError(f"{self.name}: row {self.next_row + row.number - 1}: {cause}.")

    def _read(self, run: bytes, on_ragged: Callable[[Any], str] | None) -> Any:
        wanted = [str(place) for place in {0, *self.places.values()}]
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(run),
                pyarrow.csv.ReadOptions(
                    use_threads=False,  # rows are numbered only then
                    block_size=len(run) + 1,
                    column_names=[str(place) for place in range(self.width)],
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.header.delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=on_ragged,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(wanted, pa.string()),
                    include_columns=wanted,
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            raise MemvizError(
                f"{self.name}: the rows from {self.next_row} on can't be split into cells. Check their quotes."
            ) from None

    def _without_furniture(self, sheet: Sheet, first_cells: Any) -> Sheet:
        return sheet.without_blank_rows()
