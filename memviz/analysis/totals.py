"""A device's blocks added up by site and by stream."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from memviz.analysis import Analysis
from memviz.analysis.devices import Device
from memviz.analysis.figures import totals_by
from memviz.analysis.spans import Blocks


def _blocks_on(analysis: Analysis, device: Device) -> Blocks:
    blocks = analysis.blocks
    return blocks if len(analysis.devices) == 1 else blocks[blocks.device == device.number]


def _extreme(
    pick: np.ufunc, groups: NDArray[Any], values: NDArray[Any], count: int, start: int
) -> NDArray[Any]:
    extremes = np.full(count, start, values.dtype)
    pick.at(extremes, groups, values)
    return extremes


def stack_totals(analysis: Analysis, device: Device) -> dict[str, NDArray[np.uint64]]:
    """For each stack: requested bytes at the pressure peak, growth, and bytes pinned at the stranded peak."""
    log, count = analysis.log, len(analysis.log.stacks)
    at_peak = analysis.layout(device.at_pressure.event, device.number).blocks
    stranded = analysis.layout(device.at_stranded_peak.event, device.number)
    pinned = stranded.pinned if device.at_stranded_peak.stranded else np.zeros_like(stranded.pinned)
    return {
        "live_at_peak": totals_by(at_peak.stack, at_peak.requested, count),
        "growth": totals_by(log.stack[device.growth.user], device.growth.size, count),
        "pinned": totals_by(stranded.blocks.stack, pinned, count),
    }


def site_totals(analysis: Analysis, device: Device) -> dict[str, NDArray[Any]]:
    """For each site: `stack_totals`, then the count, sizes and lifetimes of its blocks."""
    blocks, sites, count = _blocks_on(analysis, device), analysis.sites, len(analysis.sites)
    site, lifetime = analysis.site_of(blocks.born), blocks.lifetime_ns
    allocations = np.bincount(site, minlength=count)
    by_stack = stack_totals(analysis, device)
    return {
        **{name: totals_by(sites.of_stack, column, count) for name, column in by_stack.items()},
        "live_at_end": totals_by(site[~blocks.freed], blocks.requested[~blocks.freed], count),
        "allocations": allocations,
        "min_size": _extreme(np.minimum, site, blocks.requested, count, 2**64 - 1),
        "max_size": _extreme(np.maximum, site, blocks.requested, count, 0),
        "mean_lifetime_ns": (np.bincount(site, lifetime, count) / np.maximum(allocations, 1)).astype(
            np.int64
        ),
        "max_lifetime_ns": _extreme(np.maximum, site, lifetime, count, 0),
    }


def stream_totals(analysis: Analysis, device: Device) -> dict[str, NDArray[Any]]:
    """For each stream: its allocations and growth, and what it held at the reserved peak."""
    log, count = analysis.log, len(analysis.log.streams)
    layout = analysis.layout(device.at_reserved_peak.event, device.number)
    return {
        "allocations": np.bincount(_blocks_on(analysis, device).stream, minlength=count),
        "growth": totals_by(log.stream[device.growth.event], device.growth.size, count),
        "reserved": totals_by(layout.segments.stream, layout.segments.size, count),
        "allocated": totals_by(layout.blocks.stream, layout.blocks.size, count),
        "idle": totals_by(layout.segments.stream[layout.holes.segment], layout.holes.size, count),
    }
