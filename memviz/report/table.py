"""A table of plain text, for any form to render."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray


class Table(NamedTuple):
    title: str
    headers: Sequence[str]
    rows: list[Sequence[str]]
    words: int = 1  # how many columns, from the left, hold words and not figures
    caption: str = ""


def heaviest(
    title: str,
    headers: str,
    weights: NDArray[Any],
    row: Callable[[int], Sequence[str]],
    most: int,
    *,
    words: int = 1,
    ranked_by: str,
) -> Table:
    """The heaviest rows, in their own order, and a caption that says if there were more."""
    kept = np.sort(np.argsort(-weights.astype(float), kind="stable")[:most])
    caption = f"The {most} of {len(weights):,} with the most {ranked_by}." * (len(weights) > most)
    return Table(title, headers.split("|"), [row(at) for at in kept.tolist()], words, caption)
