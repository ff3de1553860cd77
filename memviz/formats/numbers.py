"""Whole numbers from a column of cells, exactly or not at all."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


class BadNumber(Exception):
    def __init__(self, faulty: NDArray[np.bool_], complaint: str) -> None:
        super().__init__(complaint)
        self.faulty = faulty


def is_filled(cells: Any) -> NDArray[np.bool_]:
    filled: NDArray[np.bool_] = pc.is_valid(cells).to_numpy(zero_copy_only=False)
    return filled


def integers(
    cells: Any, dtype: type[np.integer[Any]], *, exact: bool
) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    try:
        values = cells.cast(pa.from_numpy_dtype(dtype))
    except pa.ArrowInvalid:
        raise BadNumber(is_filled(cells), "or one below it is not a whole number.") from None
    return values.fill_null(0).to_numpy(), is_filled(values)
