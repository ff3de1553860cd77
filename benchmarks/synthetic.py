"""Long traces: a server's seeded requests, placed by the model of CuPy's pool, and a training run."""

from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from harness import scratch
from memviz.events import Action, EventLog, Frame, Metadata, Pool, Role
from memviz.formats.native import writer
from memviz.trace import Trace, load
from memviz_collectors.log.records import Tag, record

_SITES = 400
_TRAINING = Path(__file__).resolve().parent.parent / "sample_traces" / "gpt_training.memviz"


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


def _picked(log: EventLog, events: np.ndarray, **changed: object) -> EventLog:
    columns = {name: column[events] for name, column in log.columns().items()}
    rows = np.flatnonzero(columns["action"] == Action.MARK)
    marks = dict(zip(rows.tolist(), map(log.marks.get, events[rows].tolist()), strict=True))
    columns["time_ns"] = np.arange(len(events)) * 5000
    return replace(log, **columns | {"marks": marks, "readings": {}} | changed)


def _steps(log: EventLog) -> list[int]:
    return [event for event, mark in log.marks.items() if mark[:2] == ("forward", "begin")]


def training(events: int) -> EventLog:
    """The recorded sample, with its marks, roles and modules, and its last step over and over.

    That step frees all that it makes, and the model of PyTorch's allocator places it.
    """
    sample = load(_TRAINING)
    log, partner, start = sample.log, sample.analysis.partner, _steps(sample.log)[-1]
    numbers, is_free = np.arange(len(log)), log.action == Action.FREE
    made = np.where(is_free, partner, numbers)
    wanted = np.isin(log.action, (Action.ALLOC, Action.FREE, Action.MARK))
    kept = numbers[(log.action == Action.ALLOC) & (numbers >= start) & (partner >= len(log))]
    step = np.append(numbers[wanted & (made >= start)], kept)
    order = np.concatenate([numbers[:start][wanted[:start]], step, step, step])
    meta = Metadata(library="torch", addressed=False)
    one_pool = {"pools": [Pool()], "pool": np.zeros(len(order), np.uint16)}
    asked = _picked(log, order, address=made[order].astype(np.uint64), meta=meta, **one_pool)
    for stop in len(order) - len(step) * np.arange(3):
        asked.action[stop - len(kept) : stop] = Action.FREE
    placed = Trace(asked).replay("torch").log
    placed.role[~np.isin(placed.role, (Role.WEIGHTS, Role.GRADIENTS, Role.OPTIMIZER))] = 0  # as recorded
    start = _steps(placed)[-1]
    repeats = np.resize(np.arange(start, len(placed)), events - start)
    meta = Metadata(library="torch", roles_from="recorded")
    return _picked(placed, np.append(np.arange(start), repeats), meta=meta)


def long_training(events: int) -> Path:
    path = scratch(f"training-{events}.memviz")
    if not path.exists():
        tables = writer._tables  # a recording of PyTorch also asks its reader to sort it
        with mock.patch.object(writer, "_tables", lambda log: [*tables(log), record(Tag.SORT_BY_TIME, True)]):
            Trace(training(events)).export(path)
    return path
