import numpy as np
from numpy.typing import NDArray

class Canvas:
    """Column i shows the moment after `events[i]`, which must not fall.

    `heights` rise: the bottom's address, that of each row's middle from the last row up, and the top's.
    A row that is `lacking` lies in a seam, where nothing is. `scale` is in pixels an address.
    """

    pixels: NDArray[np.uint8]

    def __init__(
        self,
        events: NDArray[np.int32],
        heights: NDArray[np.float64],
        lacking: NDArray[np.bool_],
        scale: float,
    ) -> None: ...

class Shown:
    """The rectangles that reach a canvas's pixels."""

    def ids(self, only_tall: bool = False) -> NDArray[np.intp]: ...
    def paint(
        self,
        inks: int | NDArray[np.uint8],
        edge: int = 0,
        tips: NDArray[np.float64] | None = None,
        tip_ink: int = 0,
    ) -> None:
        """`inks` is one for all, or one for each of `ids`; 0 paints nothing. Edges get the ink plus `edge`.

        `tips` gives for each tall one how much of its top gets `tip_ink`.
        """

class Rectangles:
    """Rows are in order of birth, and addresses below 2**62."""

    def __init__(
        self,
        low: NDArray[np.uint64],
        high: NDArray[np.uint64],
        born: NDArray[np.int32],
        died: NDArray[np.int32],
        ids: NDArray[np.int32],
    ) -> None: ...
    def are_few(self, canvas: Canvas) -> bool:
        """Whether hairlines would leave room to see what lies between them."""

    def show(self, canvas: Canvas, hairlines: bool = False) -> Shown:
        """Each row shows the address at its middle. With `hairlines`, what is thinner gets a whole row."""

    def find(self, event: int, address: float, reach: float) -> int | None:
        """The id of the rectangle at this point, or else of the nearest within `reach` of the address."""
