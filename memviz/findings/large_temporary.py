"""large_temporary: short-lived blocks set the peak."""

from collections.abc import Iterator

import numpy as np

from memviz.analysis.figures import total
from memviz.findings.evidence import SHORT_LIFE, Evidence, sentence
from memviz.findings.finding import Finding
from memviz.findings.library_cache import cache_of
from memviz_collectors.sizes import format_size

_WORTH_A_MENTION = 1 / 3  # of the pressure
_WORTH_A_WARNING = 0.5
_FEW = 20  # blocks of the largest size; a crowd of small ones is just the working set
_OUTSIZED = 3  # times the largest lasting block: the temporary dwarfs the data it is made from
_BRIEFLY = 32  # events
_A_LOOP = 3  # times that the peak is nearly reached

_FIXES = {
    "cupy": "Work in chunks, write results in place with out=, or fuse the expression (cupy.fuse, "
    "cupy.ReductionKernel), so that the intermediate is never whole.",
    "torch": "Work in smaller batches or chunks, use in-place or fused operations, or recompute with "
    "torch.utils.checkpoint.",
    None: "Work in chunks or in place, so that the intermediate is never whole.",
}


def _is_usual(evidence: Evidence, level: int) -> bool:
    """Whether the requested bytes rise to this level again and again, or stay there in a long run."""
    samples = evidence.device.samples
    above, dipped = samples.high_requested >= level, samples.low_requested < level
    # A sample's range includes the level it started from, so a fall shows as "above" once more.
    started_above = np.append(False, samples.values[:-1, 0] >= level)
    ended_above = samples.values[:, 0] >= level
    rises = (above & (~started_above | (dipped & ended_above))).sum()
    return bool(rises >= _A_LOOP or (above.sum() > _BRIEFLY and above.mean() > SHORT_LIFE))


def large_temporary(evidence: Evidence) -> Iterator[Finding]:
    device = evidence.device
    live = evidence.layout(device.at_pressure.event).blocks
    lifetime = live.died - live.born
    short = evidence.short_lived(live)
    # In a run of a few events, the block that lives longest is the program's data.
    short &= (lifetime < lifetime.max(initial=0)) | (lifetime <= SHORT_LIFE * evidence.span)
    short &= ~evidence.freed_by_gc(live) & (cache_of(evidence, live) < 0)
    blocks, lasting = live[short], live[~short]
    size, largest = total(blocks.requested), int(blocks.requested.max(initial=0))
    if size < _WORTH_A_MENTION * device.pressure or size > _FEW * largest or not evidence.grade(size):
        return
    recurring = _is_usual(evidence, device.pressure - size // 3)
    made = blocks.born[blocks.requested > largest // _OUTSIZED].min()
    inputs = lasting.requested[lasting.born < made]
    outsized = (live.born < made).any() and largest >= _OUTSIZED * int(inputs.max(initial=0))
    alarming = outsized and not recurring and size >= max(_WORTH_A_WARNING * device.pressure, evidence.floor)
    shares = evidence.shares(blocks.born, blocks.requested)
    if not alarming and not shares[0].site:
        return  # no harm, and no line to look at
    # Of several lines with like shares, the first one made what the others work on.
    top = min(
        (share for share in shares if share.bytes >= 0.9 * shares[0].bytes), key=lambda s: s.events.min()
    )
    yield evidence.finding(
        kind="large_temporary",
        severity="warning" if alarming else "info",
        bytes=size,
        title=f"Short-lived blocks are {format_size(size)} of the {format_size(device.pressure)} peak.",
        detail=f"{sentence(evidence.describe(top))} lived only briefly."
        + (" The peak recurs, so this is a loop's working set." if recurring else ""),
        fix=evidence.in_terms(_FIXES),
        event=device.at_pressure.event,
        culprit=int(top.events[0]),
        evidence={"Short-lived at the peak": evidence.rows(shares)},
        blocks=blocks.ids,
    )
