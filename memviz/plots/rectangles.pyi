import numpy as np
from numpy.typing import NDArray

class Canvas:
    """Column i shows the moment after `events[i]`, which must not fall. Row 0 is at address `high`."""

    pixels: NDArray[np.uint8]

    def __init__(self, events: NDArray[np.int32], low: float, high: float, height: int) -> None: ...

class Brush:
    """`ink` is one for all, or one for each id; 0 paints nothing. Edges get the ink plus `edge`.

    `tips` gives for each id how much of its top gets `tip_ink`. With `hairlines`, rectangles thinner
    than a pixel get a whole one, as long as they are too few to hide what lies between them.
    """

    def __init__(
        self,
        ink: int | NDArray[np.uint8],
        edge: int = 0,
        tips: NDArray[np.uint64] | None = None,
        tip_ink: int = 0,
        hairlines: bool = False,
    ) -> None: ...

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
    def paint(self, canvas: Canvas, brush: Brush) -> bool:
        """False if there were too many to look at all, so that each row shows the address at its middle."""

    def find(self, event: int, address: float, reach: float) -> int | None:
        """The id of the rectangle at this point, or else of the nearest within `reach` of the address."""
