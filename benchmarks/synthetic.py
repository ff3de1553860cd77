"""Long, seeded traces: a server's requests, placed by the model of CuPy's pool."""

from pathlib import Path

import numpy as np

from harness import scratch
from memviz.events import Action, EventLog, Frame, Metadata
from memviz.trace import Trace

_SITES = 400


def requests(events: int, live: int) -> EventLog:
    """`live` blocks are made; then each step frees a random one and replaces it."""
    rng = np.random.default_rng(0)
    steps = (events - live) // 2
    slot = rng.integers(0, live, steps, np.uint32)
    site = rng.integers(1, _SITES + 1, live + steps, np.uint32)
    action = np.full(live + 2 * steps, Action.ALLOC, np.uint8)
    action[live::2] = Action.FREE
    address = np.concatenate([np.arange(live, dtype=np.uint32), slot.repeat(2)])
    stack, size = np.zeros(len(action), np.uint32), np.zeros(len(action), np.uint64)
    allocs = action == Action.ALLOC
    stack[allocs] = site
    size[allocs] = (2 ** rng.uniform(8, 21, _SITES + 1))[site] * rng.uniform(0.5, 1, len(site))
    size[~allocs] = 1
    callers = tuple(Frame("serve/loop.py", 10 + depth, f"level_{depth}") for depth in range(24))
    stacks = [(Frame(f"serve/layer_{at % 20}.py", 1 + at, "forward"), *callers) for at in range(_SITES)]
    columns = {"action": action, "address": address, "size": size, "stack": stack}
    columns["time_ns"] = np.arange(len(action)) * 5000
    return EventLog.from_columns(columns, stacks=[(), *stacks], meta=Metadata(addressed=False))


def long_trace(events: int, live: int = 50_000) -> Path:
    """A .memviz of a little over `events` events: the pool's reserves come on top."""
    path = scratch(f"serve-{events}-{live}.memviz")
    if not path.exists():
        log = Trace(requests(events, live)).replay("cupy").log
        log.meta = Metadata(library="cupy")
        Trace(log).export(path)
    return path
