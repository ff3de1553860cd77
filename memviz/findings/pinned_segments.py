"""pinned_segments: small, long-lived blocks keep large segments from being given back."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from memviz.analysis.figures import total, totals_by
from memviz.analysis.spans import Blocks
from memviz.findings.evidence import Evidence, sentence, to_blame
from memviz.findings.finding import Finding
from memviz_collectors.sizes import format_size

# Shares of the peak that earn a warning. Less is needed where the pins were seen to do harm.
_AT_AN_OOM, _HARMFUL, _HARMLESS = 0.1, 0.2, 2 / 3
_PASSING = "at the stranded peak"  # a moment that passes is worth a warning or nothing

_FIXES = {
    "cupy": "Allocate {them} before {scratch}, or call cupy.get_default_memory_pool().free_all_blocks() "
    "between the two. A small result can also go to the host with .get().",
    "torch": "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that only pages are pinned. Or "
    "allocate {them} before {scratch}; a result that is only logged can go to the host with .cpu().",
    None: "Allocate {them} before {scratch}, or clear the pool between the two.",
}


class _Moment(NamedTuple):
    event: int
    name: str
    warn_at: float
    in_the_act: bool = False  # they do harm right now, so it doesn't matter how long they live


class _Pins(NamedTuple):
    moment: _Moment
    blocks: Blocks
    pinned: NDArray[np.uint64]


def _pins_at(evidence: Evidence, moment: _Moment) -> _Pins:
    """Long-lived blocks that strand more than they hold."""
    layout = evidence.layout(moment.event)
    blocks = layout.blocks
    lasting = ~evidence.short_lived(blocks) | moment.in_the_act
    pins = np.flatnonzero((layout.pinned > 0) & lasting)
    segment, count = layout.segment_of[pins], len(layout.segments.size)
    held, stranded = (
        totals_by(segment, sizes[pins], count)[segment] for sizes in (blocks.size, layout.pinned)
    )
    paged = layout.segments.page_size[segment] > 0
    pins = pins[np.where(paged, layout.pinned[pins] > blocks.size[pins], stranded > held)]
    return _Pins(moment, blocks[pins], layout.pinned[pins])


def _moments(evidence: Evidence) -> Iterator[_Moment]:
    analysis, device = evidence.analysis, evidence.device
    for oom in device.ooms[:1]:
        holes_hurt = oom.cause in ("fragmentation", "unknown")
        yield _Moment(oom.event, "at the oom", _AT_AN_OOM if holes_hurt else _HARMLESS, holes_hurt)
    ends = analysis.clear_ends[evidence.log.device_of(analysis.clears) == device.number].tolist()
    if ends:
        yield _Moment(max(ends, key=lambda end: device.at(end).stranded or 0), "by a clear", _HARMFUL)
    # Growth that the stranded bytes would have covered is harm too.
    steps = device.growth.because("fragmentation")
    grew = evidence.grade(min(total(steps.size), evidence.waste)) == "warning" and evidence.is_harmful(steps)
    yield _Moment(device.final.event, "at the end", _HARMFUL if grew else _HARMLESS)
    yield _Moment(device.at_stranded_peak.event, _PASSING, _HARMFUL if grew else _HARMLESS)
    if grew:
        yield _Moment(int(steps.user[-1]), "as the pool grows", _HARMFUL, in_the_act=True)


def _scratch(evidence: Evidence, pin: int) -> str:
    """Names the request for which the segment that this alloc pins was taken."""
    log, segments, growth = evidence.log, evidence.analysis.segments, evidence.device.growth
    live = segments.live_at(pin)
    inside = log.address[pin] - segments.address[live] < segments.size[live]
    reserves = segments.reserve[live[inside & (segments.pool[live] == log.pool[pin])]]
    for user in growth.user[np.isin(growth.event, reserves)].tolist():
        if user != pin:
            return f"the {format_size(log.requested[user])} block{evidence.made_at(user)}"
    return "the large temporary blocks"


def pinned_segments(evidence: Evidence) -> Iterator[Finding]:
    least = _AT_AN_OOM * evidence.device.held
    if (evidence.device.at_stranded_peak.stranded or 0) < max(least, 1):
        return
    graded = []
    for moment in _moments(evidence):
        pins = _pins_at(evidence, moment)
        size = total(pins.pinned)
        severity = evidence.grade(size, warn_at=moment.warn_at)
        if severity == "warning" or (severity and size >= least and moment.name != _PASSING):
            graded.append((severity, size, pins))
    if not graded:
        return
    severity, size, pins = max(
        graded, key=lambda each: (each[0] == "warning", -each[2].moment.warn_at, each[1])
    )
    shares = evidence.shares(pins.blocks.born, pins.pinned)
    top = to_blame(shares)
    culprit, one = int(top.events[0]), len(top.events) == 1
    paged = evidence.log.pools[evidence.log.pool[culprit]].page_size
    fix = _FIXES[None] if paged else evidence.in_terms(_FIXES)
    yield evidence.finding(
        kind="pinned_segments",
        severity=severity,
        bytes=size,
        title=f"{format_size(size)} can't be given back {pins.moment.name}.",
        detail=f"{sentence(evidence.describe(top))} {'pins' if one else 'pin'} {format_size(top.bytes)} of "
        f"free memory: a pool only gives back {'pages' if paged else 'segments'} that are wholly free.",
        fix=fix.format(them="it" if one else "them", scratch=_scratch(evidence, culprit)),
        event=pins.moment.event,
        culprit=culprit,
        evidence={"Pinned, by site": evidence.rows(shares)},
        blocks=pins.blocks.ids,
    )
