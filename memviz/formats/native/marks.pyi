from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

class MarkStore:
    """Marks are numbered in the order of the file."""

    labels: list[str]

    def __len__(self) -> int: ...
    def add(self, label: str, kind: str, values: Mapping[str, float]) -> None: ...
    def columns(self, numbers: NDArray[np.intp]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Their positions in `labels`, and in `KINDS`."""

    def values(self, numbers: Sequence[int]) -> list[dict[str, float]]: ...
