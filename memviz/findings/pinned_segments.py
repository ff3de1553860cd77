"""pinned_segments: small, long-lived blocks keep large segments from being given back."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.figures import total, totals_by
from memviz.analysis.spans import Blocks
from memviz.findings.evidence import WORTH_A_WARNING, Evidence, sentence
from memviz.findings.finding import Finding
from memviz_collectors.sizes import format_size

_LONG_LIVED = 0.1  # of the run
_FEWEST_EVENTS = 16  # in a short run, a block must also outlive a few expressions
_HARMLESS_UP_TO = 2 / 3  # of the peak, where nothing was seen to suffer from the pins

_FIXES = {
    "cupy": "Allocate it before {scratch}, or call cupy.get_default_memory_pool().free_all_blocks() between "
    "the two. A small result can also go to the host with .get().",
    "torch": "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that only pages are pinned. Or allocate "
    "it before {scratch}; a result that is only logged can go to the host with .cpu() or .item().",
    None: "Allocate it before {scratch}, or clear the pool between the two.",
}


class _Pins(NamedTuple):
    bytes: int
    event: int
    when: str
    harmed: bool  # an oom, a clear or growth suffered from them
    blocks: Blocks
    pinned: NDArray[np.uint64]


def _pins_at(evidence: Evidence, event: int, when: str, harmed: bool) -> _Pins:
    """Long-lived blocks that strand more than they hold, in segments that they leave mostly empty."""
    layout = evidence.layout(event)
    blocks, segment = layout.blocks, layout.segment_of
    lasting = ~blocks.freed | (blocks.died - blocks.born >= max(_LONG_LIVED * evidence.span, _FEWEST_EVENTS))
    pins = np.flatnonzero((layout.pinned > 0) & (lasting | (when == "at the oom")))
    count = len(layout.segments.size)
    held = totals_by(segment[pins], blocks.size[pins], count)[segment[pins]]
    stranded = totals_by(segment[pins], layout.pinned[pins], count)[segment[pins]]
    paged = layout.segments.page_size[segment[pins]] > 0
    pins = pins[np.where(paged, layout.pinned[pins] > blocks.size[pins], stranded > held)]
    return _Pins(total(layout.pinned[pins]), event, when, harmed, blocks[pins], layout.pinned[pins])


def _moments(evidence: Evidence) -> Iterator[tuple[int, str, bool]]:
    analysis, device = evidence.analysis, evidence.device
    for oom in device.ooms[:1]:
        yield oom.event, "at the oom", oom.cause == "fragmentation"
    ends = analysis.clear_ends[evidence.log.device_of(analysis.clears) == device.number].tolist()
    if ends:
        yield max(ends, key=lambda end: device.at(end).stranded or 0), "after a clear", True
    # Growth that the stranded bytes would have covered is harm too.
    grown = total(device.growth.because("fragmentation").size)
    grew = min(grown, device.held - device.at_allocated_peak.allocated) >= WORTH_A_WARNING * device.held
    yield device.final.event, "at the end", grew
    yield device.at_stranded_peak.event, "at the stranded peak", grew


def _scratch(evidence: Evidence, pin: int) -> str:
    """Names the request for which the segment that this alloc pins was taken."""
    log, segments, growth = evidence.log, evidence.analysis.segments, evidence.device.growth
    live = segments.live_at(pin)
    inside = (segments.pool[live] == log.pool[pin]) & (
        log.address[pin] - segments.address[live] < segments.size[live]
    )
    for user in growth.user[np.isin(growth.event, segments.reserve[live[inside]])].tolist():
        if user != pin:
            return f"the {format_size(log.requested[user])} block{evidence.made_at(evidence.analysis.site_of(user).item())}"
    return "the large blocks whose segments it reuses"


def pinned_segments(evidence: Evidence) -> Iterator[Finding]:
    if not evidence.grade(evidence.device.at_stranded_peak.stranded or 0, warn_at=0.1):
        return
    graded = []
    for moment in _moments(evidence):
        pins = _pins_at(evidence, *moment)
        warn_at = _HARMLESS_UP_TO if not pins.harmed else 0.1 if pins.when == "at the oom" else 0.2
        if severity := evidence.grade(pins.bytes, warn_at=warn_at):
            graded.append((severity, pins))
    if not graded:
        return
    severity, pins = max(graded, key=lambda entry: (entry[0] == "warning", entry[1].harmed, entry[1].bytes))
    shares = evidence.shares(pins.blocks.born, pins.pinned)
    top, one = shares[0], len(shares[0].events) == 1
    fix = evidence.in_terms(_FIXES).format(scratch=_scratch(evidence, int(top.events[0])))
    yield evidence.finding(
        kind="pinned_segments",
        severity=severity,
        bytes=pins.bytes,
        title=f"{format_size(pins.bytes)} can't be given back {pins.when}.",
        detail=f"{sentence(evidence.describe(top))} {'pins' if one else 'pin'} {format_size(top.bytes)} "
        f"of free memory: a pool only gives back {'pages' if evidence.log.pools[evidence.log.pool[top.events[0]]].page_size else 'segments'} that are wholly free.",
        fix=fix if one else fix.replace("llocate it ", "llocate them ", 1),
        event=pins.event,
        culprit=int(top.events[0]),
        evidence={"Pinned, by site": evidence.rows(shares)},
        blocks=pins.blocks.ids,
    )
