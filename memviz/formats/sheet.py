"""A run of a table's rows, whichever kind of file they came from."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memviz.formats import numbers
from memviz_collectors.errors import MemvizError

T = TypeVar("T")

# A spreadsheet runs a cell that starts like this. An apostrophe before it keeps it text.
FORMULA = r"'*(?: *[-=+@]|[\t\r\n])"
_GUARDED = re.compile(f"'{FORMULA}")


def cut_off_note(row: int) -> str:
    return f"The file is cut off in row {row}, which is left out. Whatever came after it is unknown."


class CellError(MemvizError):
    """A cell can't be read. The message names its row."""

    column = ""


@dataclass
class Sheet:
    name: str
    cells: dict[str, Any]  # pyarrow arrays, under the format's own names; only those the file has
    rows: NDArray[np.int64]
    from_spreadsheet: bool = False  # whether text may have an apostrophe before a `FORMULA`
    open_column: str | None = None  # where the file stops, if this is its last row and has no line end

    def __len__(self) -> int:
        return len(self.rows)

    def error(self, index: int, column: str, complaint: str) -> CellError:
        error = CellError(f"{self.name}: row {self.rows[index]}: {complaint}")
        error.column = column
        return error

    def refuse_any(self, faulty: NDArray[np.bool_], column: str, complaint: str) -> None:
        """Refuses the first faulty row, if there is one. `{}` in the complaint stands for its cell."""
        if faulty.any():
            index = int(faulty.argmax())
            cell = self.cells[column][index].as_py() if column in self.cells else None
            text = "" if cell is None else str(cell).strip()
            raise self.error(index, column, complaint.format(repr(text[:40] + "…" * (len(text) > 40))))

    def open_end_note(self) -> str:
        return (
            f"Row {self.rows[-1]}, the last, has no line end. "
            f"If the file was cut off there, its {self.open_column} is missing digits."
        )

    def select(self, wanted: NDArray[np.bool_]) -> Self:
        if wanted.all():
            return self
        cells = {column: array.filter(wanted) for column, array in self.cells.items()}
        return replace(self, cells=cells, rows=self.rows[wanted])

    def trimmed(self) -> Self:
        return replace(
            self, cells={column: pc.utf8_trim_whitespace(array) for column, array in self.cells.items()}
        )

    def without_blank_rows(self) -> Self:
        filled = np.zeros(len(self), bool)
        for array in self.cells.values():
            if not filled.all():
                filled |= numbers.is_filled(array)
        return self.select(filled)

    def integers(
        self, column: str, dtype: type[np.integer[Any]] = np.uint64, *, exact: bool = True
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """The column's numbers, 0 where a cell is empty, and which cells are not."""
        if column not in self.cells:
            return np.zeros(len(self), dtype), np.zeros(len(self), bool)
        try:
            return numbers.integers(self.cells[column], dtype, exact=exact)
        except numbers.BadNumber as bad:
            self.refuse_any(bad.faulty, column, f"the {column} {{}} {bad}")
            raise

    def texts(self, column: str) -> tuple[NDArray[np.int32], list[str]]:
        """The column's distinct texts, and each cell's place among them. An empty cell is ''."""
        if column not in self.cells:
            return np.zeros(len(self), np.int32), [""]
        coded = pc.dictionary_encode(self.cells[column])
        texts = [_text(value) for value in coded.dictionary.to_pylist()]
        if self.from_spreadsheet:
            texts = [text[1:] if _GUARDED.match(text) else text for text in texts]
        codes = coded.indices.cast(pa.int32()).fill_null(len(texts))
        return codes.to_numpy(), [*texts, ""] if coded.null_count else texts

    def mapped(self, column: str, meaning: Callable[[str], int], dtype: type[np.generic]) -> NDArray[Any]:
        """What each cell means. `meaning` is asked once for each distinct text."""
        codes, texts = self.texts(column)
        meanings: NDArray[Any] = np.array([meaning(text.strip()) for text in texts], dtype)[codes]
        return meanings

    def filled_texts(self, column: str) -> dict[int, str]:
        """The few cells of a sparse column that hold something, by their place in the sheet."""
        codes, texts = self.texts(column)
        filled = np.flatnonzero(np.array([bool(text.strip()) for text in texts], bool)[codes])
        return {
            index: texts[code] for index, code in zip(filled.tolist(), codes[filled].tolist(), strict=True)
        }


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # pandas makes floats of a column with gaps
        return str(int(value))
    return "" if value is None or value != value else str(value)


def converted(sheets: Iterable[Sheet], convert: Callable[[Sheet], T], notes: list[str]) -> Iterator[T]:
    """Converts each sheet. A cell that is bad because the file stops in it costs only its row."""
    for sheet in sheets:
        try:
            if len(sheet):
                yield convert(sheet)
        except CellError as error:
            if error.column != sheet.open_column:
                raise
            notes.append(cut_off_note(sheet.rows[-1]))


def joined(parts: list[dict[str, NDArray[Any]]]) -> dict[str, NDArray[Any]]:
    """The parts' columns end to end. The parts are emptied on the way, to hold each column only once."""
    return {column: np.concatenate([part.pop(column) for part in parts]) for column in list(parts[0])}
