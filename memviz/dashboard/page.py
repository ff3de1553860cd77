"""A view, resolved against the catalog: what a panel draws from."""

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.spans import Blocks
from memviz.dashboard.catalog import Catalog
from memviz.dashboard.study import Study
from memviz.dashboard.view import View
from memviz.findings.finding import Finding
from memviz.plots.axis import Axis
from memviz.plots.drawing import MARGIN
from memviz.plots.raster import Inks
from memviz.plots.scene import Scene, Window
from memviz_collectors.base.errors import MemvizError


class Page:
    """Lives for one request, and sees one state of a live trace throughout.

    What needs the trace raises MemvizError if it can't be had.
    """

    def __init__(self, catalog: Catalog, view: View) -> None:
        self.catalog, self.view = catalog, view
        self.key = view.trace or catalog.default()
        self._recorded: Study | None = None

    @property
    def recorded(self) -> Study:
        if self.key is None:
            raise MemvizError("No trace is open.")
        self._recorded = self._recorded or self.catalog.study(self.key)
        return self._recorded

    @property
    def study(self) -> Study:
        options = self.view.predicted
        return self.recorded.replayed(options) if options else self.recorded

    @property
    def scene(self) -> Scene:
        return self.study.scene(self.view.device)

    @property
    def findings(self) -> dict[str, Finding]:
        return self.study.findings(self.scene.device.number)

    @property
    def finding(self) -> Finding | None:
        return self.findings.get(self.view.finding) if self.view.finding else None

    @property
    def moment(self) -> int:
        scene, at = self.scene, self.view.at
        return scene.telling_moment if at is None else min(max(at, scene.analysis.start), len(scene.log) - 1)

    @property
    def block(self) -> int | None:
        block = self.view.block
        return block if block is not None and block < len(self.study.analysis.blocks) else None

    @property
    def site(self) -> int | None:
        site = self.view.site
        return site if site is not None and site < len(self.study.analysis.sites) else None

    def highlighted(self) -> NDArray[np.intp]:
        """The ids of the chosen finding's or site's blocks, largest first."""
        if finding := self.finding:
            return self.blocks_of(finding)
        analysis, site, device = self.study.analysis, self.site, self.scene.device.number
        if site is None:
            return np.empty(0, np.intp)

        def among(blocks: Blocks) -> NDArray[np.intp]:
            return np.compress(
                (analysis.site_of(blocks.born) == site) & (blocks.device == device), blocks.ids
            )

        def find() -> NDArray[np.intp]:
            ids = analysis.blocks.by_birth(
                "site", among, stamp=lambda part: (device, site, analysis.passes.stamp(part))
            )
            return self._ranked(np.concatenate([*ids]))

        return self.study.highlights.get(("site", device, site), find)

    def blocks_of(self, finding: Finding) -> NDArray[np.intp]:
        return self.study.once(("blocks", id(finding)), lambda: self._ranked(finding.blocks))

    def _ranked(self, ids: NDArray[np.intp]) -> NDArray[np.intp]:
        return ids[np.argsort(~self.study.analysis.blocks[ids].size, kind="stable")]

    def inks(self) -> Inks:
        scene, view = self.scene, self.view
        key = "in order", scene.device.number, view.finding, view.site
        return Inks(
            scene.colouring(view.colour), self.study.highlights.get(key, lambda: np.sort(self.highlighted()))
        )

    def _span(self, axis: Axis) -> tuple[float, float] | None:
        """A zoom that was made on the other axis shows the same events on this one."""
        if self.view.span is None:
            return None
        made_on = self.scene.axis(self.view.along) if self.view.along else axis
        left, right = made_on.within(
            (self.view.span[0] / made_on.unit_ns, self.view.span[1] / made_on.unit_ns)
        )
        if made_on is not axis:
            first, last = made_on.event_at([left, np.nextafter(right, left)]).tolist()
            left, right = axis.place([first, last + 1]).tolist()
        return left, right

    def window(self, chart: str) -> Window:
        axis, (width, height) = self.scene.axis(self.view.x), self.view.pixels(chart)
        return Window(
            axis,
            self._span(axis),
            self.view.addresses,
            width=width - MARGIN["l"] - MARGIN["r"],
            height=height - MARGIN["t"] - MARGIN["b"],
        )
