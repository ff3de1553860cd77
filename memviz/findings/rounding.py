"""rounding: blocks are larger than what was asked for."""

from collections.abc import Iterator

import numpy as np

from memviz.findings.evidence import Evidence, sentence, size_range
from memviz.findings.finding import Finding
from memviz_collectors.sizes import format_size

_FIXES = {
    "cupy": "CuPy rounds every array up to 512 B. Keep many small values in one array, and index into it.",
    "torch": "Keep many small values in one tensor. If roundup_power2_divisions is set, raise or "
    "remove it; if max_split_size_mb is, blocks above it are handed out whole.",
    "tvm": "The pooled allocator rounds every storage up to 4 KiB. Use fewer, larger tensors.",
    None: "Combine small requests into one, or use finer size classes.",
}
_PADDED = "In a prediction this includes the padding of bounds and size classes. Try tighter ones."


def rounding(evidence: Evidence) -> Iterator[Finding]:
    device = evidence.device
    worst = max([device.at_allocated_peak, *device.moments.values()], key=lambda figures: figures.rounding)
    if not (severity := evidence.grade(worst.rounding)):
        return
    blocks = evidence.layout(worst.event).blocks
    blocks = blocks[np.flatnonzero(blocks.size > blocks.requested)]
    shares = evidence.shares(blocks.born, blocks.size - blocks.requested)
    top = shares[0]
    yield evidence.finding(
        kind="rounding",
        severity=severity,
        bytes=worst.rounding,
        title=f"{format_size(worst.rounding)} is lost to block sizes.",
        detail=f"{sentence(evidence.describe(top))} took {size_range(evidence.log.size[top.events])}"
        f"{'' if len(top.events) == 1 else ' each'}, which is {format_size(top.bytes)} more than asked for.",
        fix=_PADDED if evidence.log.meta.prediction else evidence.in_terms(_FIXES),
        event=worst.event,
        culprit=int(top.events[0]),
        evidence={"Rounding by site": evidence.rows(shares)},
        blocks=blocks.ids,
    )
