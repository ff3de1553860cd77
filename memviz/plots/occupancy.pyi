import numpy as np
from numpy.typing import NDArray

from memviz.plots.space import Boxes

def pinned_spells(
    segments: Boxes, page_size: NDArray[np.uint64], blocks: Boxes
) -> tuple[NDArray[np.uint64], NDArray[np.uint64], NDArray[np.int32], NDArray[np.int32]]:
    """Low, high, born and died of each spell, in order of birth."""
