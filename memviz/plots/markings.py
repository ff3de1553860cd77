"""What a viewer has chosen, drawn over a timeline or an address map."""

import numpy as np
from numpy.typing import NDArray

from memviz.plots.drawing import ACCENT, DARK, RING, Json, keyed
from memviz.plots.raster import address_range
from memviz.plots.scene import Scene, Window

_THIN_PIXELS = 4
_MOST_RINGS = 16
_RING_CANDIDATES = 2000


def _cased(shape: Json, width: float) -> list[Json]:
    """Dark on white, so that it shows on any fill and any page."""
    lines = {"color": "rgba(255,255,255,0.9)", "width": width + 2}, {"color": DARK, "width": width}
    return [shape | {"line": line} for line in lines]


def cursor(window: Window, event: int) -> list[Json]:
    """A line through the stretch for which the event's state holds, near its start if that is long."""
    start, end = window.axis.place([event, event + 1]).tolist()
    x = min((start + end) / 2, start + (window.ends[1] - window.ends[0]) / 60)
    return _cased({"type": "line", "xref": "x", "yref": "paper", "x0": x, "x1": x, "y0": 0, "y1": 1}, 1)


def outline(scene: Scene, window: Window, block: int) -> list[Json]:
    """A frame around a block, wide enough to be seen around one that is smaller than a pixel."""
    space = scene.space
    rows = space.rows_of(np.array([block]))
    if not len(rows):
        return []
    low, high, born, died = (int(column[rows[0]]) for column in space.blocks)
    (left, right), (bottom, top) = window.ends, address_range(scene, window)
    x0, x1 = window.axis.place([born, died]).tolist()
    x_pad, y_pad = 2 * (right - left) / window.width, 2.5 * (top - bottom) / window.height
    corners = {
        "x0": x0 - x_pad,
        "x1": x1 + x_pad,
        "y0": low * space.unit - y_pad,
        "y1": high * space.unit + y_pad,
    }
    return _cased({"type": "rect", "xref": "x", "yref": "y", **corners}, 1.5)


def rings(scene: Scene, window: Window, ids: NDArray[np.intp], event: int) -> list[Json]:
    """Rings around the first of these blocks that are too thin to see, as near the event as they live."""
    if not len(ids):
        return []
    space, (left, right), (bottom, top) = scene.space, window.ends, address_range(scene, window)
    low, high, born, died = (column[space.rows_of(ids[:_RING_CANDIDATES])] for column in space.blocks)
    start, end = window.axis.place(born).clip(left), window.axis.place(died).clip(None, right)
    x = np.clip(window.axis.place([event, event + 1]).mean(), start, np.maximum(start, end))
    y = (low / 2 + high / 2) * space.unit
    thin = (high - low) * float(space.unit) < _THIN_PIXELS * (top - bottom) / window.height
    rows = np.flatnonzero(thin & (start <= end) & (bottom <= y) & (y <= top))[:_MOST_RINGS]
    marks = {
        "type": "scatter",
        "mode": "markers",
        "x": x[rows],
        "y": y[rows],
        "marker": RING,
        "cliponaxis": False,
    }
    return [marks | keyed("highlighted", ACCENT, "ring")] if len(rows) else []
