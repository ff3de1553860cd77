"""stale_cache, other_stream, policy: the pool grew although it had room. One rule, three causes."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from memviz.analysis.figures import total, totals_by
from memviz.findings.evidence import Evidence, Share, size_range, to_blame
from memviz.findings.finding import Finding, Row
from memviz.text import counted
from memviz_collectors.sizes import format_size


class _Words(NamedTuple):
    title: str
    why: str
    fixes: Mapping[str | None, str]


_EXPANDABLE = "Set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, so that freed memory can serve any size."
_WORDS = {
    "stale_cache": _Words(
        "{} is cached in pieces too small to reuse.",
        "outgrew every cached segment",
        {
            "cupy": "Allocate the largest size once and use slices of it, round sizes up to a few classes, "
            "or cap the pool with cupy.get_default_memory_pool().set_limit(), so that it drops old segments.",
            "torch": f"{_EXPANDABLE} Or run the largest batch first.",
            "tvm": "Give the dynamic dimensions an upper bound (tir_var_upper_bound) and set "
            "relax.memory_plan_dynamic_func_output, so that one storage serves every size.",
            None: "Allocate the largest size first, round sizes up to a few classes, or clear the pool "
            "as it grows.",
        },
    ),
    "other_stream": _Words(
        "{} sits idle in the caches of other streams.",
        "would have fitted in memory that another stream had cached",
        {
            "cupy": "Reuse a few streams, allocate before entering the stream, or call "
            "cupy.get_default_memory_pool().free_all_blocks(stream) when a stream is done.",
            "torch": "Reuse a few streams, or allocate on one stream and share tensors "
            "with Tensor.record_stream().",
            None: "Reuse a few streams, or clear a stream's cache when it is done.",
        },
    ),
    "policy": _Words(
        "{} was taken although a cached hole fitted.",
        "had a hole that was large enough, but the allocator's rules declined it",
        {
            "torch": "Raise or remove max_split_size_mb, which keeps large blocks from being split, "
            "or set expandable_segments:True.",
            "tvm": "The pooled allocator reuses exact sizes only. Give the dynamic dimensions an upper bound "
            "(tir_var_upper_bound) and set relax.memory_plan_dynamic_func_output, or use memory_cfg='naive'.",
            None: "Round sizes up to a few classes, or use an allocator that splits larger blocks.",
        },
    ),
}


def _idle_by_stream(evidence: Evidence, event: int) -> list[Row]:
    layout, handles = evidence.layout(event), evidence.log.streams
    idle = totals_by(layout.segments.stream[layout.holes.segment], layout.holes.size, len(handles))
    order = [stream for stream in np.argsort(~idle, kind="stable").tolist() if idle[stream]]
    rows = [
        Row(f"stream {handles[at]:#x}" if handles[at] else "default stream", int(idle[at]))
        for at in order[:5]
    ]
    return rows + [Row(counted(len(order) - 5, "more stream"), total(idle[order[5:]]))] * (len(order) > 5)


def _detail(evidence: Evidence, why: str, steps: int, top: Share) -> str:
    count = len(top.events)
    which = "It" if steps == 1 else "They" if count == steps else f"{count:,} of them"
    asked = f"{which} asked for {size_range(evidence.log.requested[top.events])}"
    origin = evidence.made_at(top.events[0]).removeprefix(" made")
    return f"The pool grew for {counted(steps, 'request')} that {why}. {asked}{origin}."


def _rule(cause: str) -> Callable[[Evidence], Iterator[Finding]]:
    def find(evidence: Evidence) -> Iterator[Finding]:
        device, segments, words = evidence.device, evidence.analysis.segments, _WORDS[cause]
        steps, event = device.growth.because(cause), device.at_reserved_peak.event
        if not len(steps):
            return
        # Only segments that are still held at the peak count, and only as far as they made it higher.
        live = segments.live_at(event)
        live = live[np.isin(segments.reserve[live], steps.event)]
        wasted = min(total(segments.size[live]), evidence.waste)
        severity = evidence.grade(wasted)
        if severity is None:
            return
        shares = evidence.shares(steps.user, steps.size)
        tables = {"Growth by site, over the run": evidence.rows(shares, "step")}
        if cause == "other_stream":
            tables = {"Idle at the reserved peak": _idle_by_stream(evidence, event), **tables}
        born = evidence.analysis.blocks.born
        yield evidence.finding(
            kind=cause,
            severity=severity if evidence.is_harmful(steps) else "info",
            bytes=wasted,
            title=words.title.format(format_size(wasted)),
            detail=_detail(evidence, words.why, len(steps), to_blame(shares)),
            fix=evidence.in_terms(words.fixes),
            event=event,
            culprit=int(to_blame(shares).events[0]),
            evidence=tables,
            blocks=born.searchsorted(steps.user[steps.user != steps.event]),
        )

    return find


def warm_cache(evidence: Evidence) -> Iterator[Finding]:
    """A pool that was found warm may hold much that the trace can't account for."""
    device, segments = evidence.device, evidence.analysis.segments
    event = device.at_pressure.event
    live = segments.live_at(event)
    live = live[segments.device[live] == device.number]
    grown = total(segments.size[live[np.isin(segments.reserve[live], device.growth.event)]])
    idle = (device.at_pressure.cached or 0) - grown
    if evidence.grade(idle) == "warning":
        yield evidence.finding(
            kind="stale_cache",
            severity="info",
            bytes=idle,
            title=f"{format_size(idle)} was cached before the trace began, and idle even at its peak.",
            detail="The program may have needed it earlier, or outgrown it; the trace doesn't show which.",
            fix="Record from the start to see why it was taken. Clearing the pool gives it back.",
            event=event,
            culprit=None,
        )


stale_cache, other_stream, policy = map(_rule, _WORDS)
