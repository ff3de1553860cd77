"""Whole numbers from a column of cells, exactly or not at all."""

import re
from contextlib import suppress
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from memviz.formats.arrays import is_filled, to_arrow, to_mask, to_numpy

Integer = type[np.integer[Any]]

NOTHING = ("", "-", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nil", "(nil)", "\\n")

_EXACT_FLOATS = 2**53
_GROUP_MARKS = "[ _'’\u00a0\u2009\u202f]"
_KEPT_AS_TEXT = r"""'\w+|="\w+"$"""  # two ways to keep a spreadsheet from rounding a number
_SCIENTIFIC = re.compile(r"-?\d{1,30}([.,]\d{0,30})?e[-+]?\d{1,3}", re.ASCII)
_ROUNDED = (
    "was rounded by a spreadsheet or a float column, so its digits are lost. "
    "Use the original file, or keep that column as text (0x…)."
)
_NOT_WHOLE = "is not a whole number. Write it in decimal digits or as 0x…, with no unit."


class BadNumber(Exception):
    """The message goes on from 'the size "12 MB"'."""

    def __init__(self, faulty: NDArray[np.bool_], complaint: str) -> None:
        super().__init__(complaint)
        self.faulty = faulty


def integers(cells: Any, dtype: Integer, *, exact: bool) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """The numbers, 0 where there is none, and where there is one. Unless `exact`, rounding is no fault."""
    if pa.types.is_dictionary(cells.type):  # each distinct text is read once
        values, filled = _through_dictionary(cells, dtype, exact)
    elif pa.types.is_floating(cells.type):
        values, filled = _from_floats(cells, dtype, exact)
    elif (numbers := _cast(cells, dtype)) is not None:
        values, filled = to_numpy(numbers, dtype), is_filled(numbers)
    else:
        values, filled = _from_text(cells.cast(pa.string()), dtype, exact)
    return (values if filled.all() else np.where(filled, values, dtype(0))), filled


def _cast(cells: Any, dtype: Integer) -> Any:
    """The quick way, for integers and for text that is plain decimal or 0x."""
    with suppress(pa.ArrowInvalid):
        # A cast that fails words an error for every bad cell, so a few are tried first.
        cells[:64].cast(pa.from_numpy_dtype(dtype))
        return cells.cast(pa.from_numpy_dtype(dtype))
    return None


def _through_dictionary(cells: Any, dtype: Integer, exact: bool) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    given = is_filled(cells)
    used, codes = np.unique(to_numpy(cells.indices.cast(pa.int32()), np.int32)[given], return_inverse=True)
    values, filled = np.zeros(len(cells), dtype), given.copy()
    try:
        distinct = integers(cells.dictionary.take(to_arrow(used)), dtype, exact=exact)
    except BadNumber as bad:
        filled[given] = bad.faulty[codes]
        raise BadNumber(filled, str(bad)) from None
    values[given], filled[given] = distinct[0][codes], distinct[1][codes]
    return values, filled


def _from_floats(cells: Any, dtype: Integer, exact: bool) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """pandas makes floats of a column that has empty cells. Small ones are still exact."""
    floats = to_numpy(cells.cast(pa.float64()), np.float64)
    filled = is_filled(cells) & ~np.isnan(floats)
    floats = np.where(filled, floats, 0)
    _refuse((floats < np.iinfo(dtype).min) | (floats >= float(np.iinfo(dtype).max)), _out_of_range(dtype))
    if exact:
        _refuse(floats != np.floor(floats), _NOT_WHOLE)
        significand = {16: 2**11, 32: 2**24, 64: _EXACT_FLOATS}[cells.type.bit_width]
        _refuse(abs(floats) >= significand, _ROUNDED)
    return floats.astype(dtype), filled


def _from_text(cells: Any, dtype: Integer, exact: bool) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    text = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    text = _replaced(text, _matching(text, _KEPT_AS_TEXT), "[='\"]", "")
    text = pc.if_else(pc.is_in(text, pa.array(NOTHING)), None, text)
    text = _ungrouped(text)
    decimals = _matching(text, r"-?\d+[.,]" + ("0*" if exact else r"\d*"))
    if decimals.any():
        text = _replaced(text, decimals, r"[.,]\d*", "")
    values, filled = _from_digits(text, dtype, exact)
    if exact:
        _refuse(decimals & (abs(values) >= _EXACT_FLOATS), _ROUNDED)
    return values, filled


def _ungrouped(text: Any) -> Any:
    """Without thousands separators. The column as a whole tells whether a mark is one, or a decimal point."""
    grouped = _matching(text, rf"-?\d{{1,3}}({_GROUP_MARKS}\d{{3}})+([.,]\d+)?")
    text = _replaced(text, grouped, _GROUP_MARKS, "")
    for mark, point in ((",", r"\."), (r"\.", ",")):
        grouped = _matching(text, rf"-?[1-9]\d{{0,2}}({mark}\d{{2,3}})*{mark}\d{{3}}({point}\d+)?")
        fractions = rf"-?((0|\d{{4,}}){mark}\d+|\d+{mark}(\d{{1,2}}|\d{{4,}}))"
        if not grouped.any() or _matching(text, fractions).any():
            continue
        if point == "," and (grouped == _matching(text, r"-?[1-9]\d{0,2}\.000")).all():
            raise BadNumber(grouped, "could have decimals or a thousands separator. Write it with neither.")
        return _replaced(text, grouped, mark, "")
    return text


def _from_digits(text: Any, dtype: Integer, exact: bool) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    filled = is_filled(text)
    if (numbers := _cast(text, dtype)) is not None:
        return to_numpy(numbers, dtype), filled
    plain = _matching(text, r"\d{1,18}|0x[0-9a-f]{1,15}")
    values = to_numpy(pc.if_else(plain, text, "0").cast(pa.from_numpy_dtype(dtype)), dtype).copy()
    for index in np.flatnonzero(filled & ~plain).tolist():
        try:
            values[index] = _one(text[index].as_py(), dtype, exact)
        except ValueError as error:
            raise BadNumber(np.arange(len(text)) == index, str(error)) from None
    return values, filled


def _one(text: str, dtype: Integer, exact: bool) -> int:
    text = text.removeprefix("+")
    if re.fullmatch(r"-?[0-9]{1,40}|0x[0-9a-f]{1,40}", text):
        value = int(text, 16 if "x" in text else 10)
    elif _SCIENTIFIC.fullmatch(text):
        number = Decimal(text.replace(",", "."))
        value = int(number)
        _, digits, exponent = number.as_tuple()
        # R writes 100000 as 1e+05. Spreadsheets only start to round from 1e11 on.
        every_digit = int(exponent) <= 0 or (len(digits) == 1 and value < 10**11)
        if exact and value != number:
            raise ValueError(_NOT_WHOLE)
        if exact and not (every_digit and abs(value) < _EXACT_FLOATS):
            raise ValueError(_ROUNDED)
    else:
        raise ValueError(_NOT_WHOLE)
    if not np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
        raise ValueError(_out_of_range(dtype))
    return value


def _out_of_range(dtype: Integer) -> str:
    return f"is out of range. It must lie between {'0 and 2**64' if dtype == np.uint64 else '±2**63'}."


def _matching(text: Any, pattern: str) -> NDArray[np.bool_]:
    return to_mask(pc.match_substring_regex(text, f"^(?:{pattern})$"))


def _replaced(text: Any, where: NDArray[np.bool_], pattern: str, replacement: str) -> Any:
    return (
        pc.if_else(where, pc.replace_substring_regex(text, pattern, replacement), text)
        if where.any()
        else text
    )


def _refuse(faulty: NDArray[np.bool_], complaint: str) -> None:
    if faulty.any():
        raise BadNumber(faulty, complaint)
