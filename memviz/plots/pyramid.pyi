import numpy as np
from numpy.typing import NDArray

class Pyramid:
    def __init__(self, values: NDArray[np.uint64], lowest: bool = False) -> None: ...
    def extend(self, values: NDArray[np.uint64]) -> None:
        """Takes a column that starts with the one before. A shorter one changes nothing."""

    def pick(self, edges: NDArray[np.int64]) -> NDArray[np.int64]:
        """The row of the extreme between each edge and the next. Where they are equal, the edge itself."""
