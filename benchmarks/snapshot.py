"""`memviz summary` and `memviz report` on a PyTorch snapshot of a million entries, beside `pickle.load`."""

import gzip
import pickle
import sys
from pathlib import Path

from harness import MEMVIZ, best_seconds, report, run, scratch

SAMPLE = Path(__file__).resolve().parent.parent / "sample_traces" / "pytorch_training.pickle.gz"
ENTRIES = 1_000_000
CLEARING = [{"name": "empty_cache", "filename": "site-packages/torch/cuda/memory.py", "line": 229}]


def teardown(snapshot):
    """The entries that free all blocks and empty the cache, after which the run can start again."""
    last = snapshot["device_traces"][0][-1]
    for segment in snapshot["segments"]:
        for block in segment["blocks"]:
            if block["state"] != "inactive":
                for action in ("free_requested", "free_completed"):
                    yield last | {"action": action, "addr": block["address"], "size": block["requested_size"]}
    for segment in snapshot["segments"]:
        place = {"addr": segment["address"], "size": segment["total_size"]}
        yield last | place | {"action": "segment_free", "frames": CLEARING}


def lengthened():
    """The training sample run again and again. Its objects are shared as PyTorch shares them, and no more."""
    snapshot = pickle.loads(gzip.decompress(SAMPLE.read_bytes()))
    once, annotations = snapshot["device_traces"][0], snapshot["external_annotations"]
    cycle = [*once, *teardown(snapshot)]
    period = max(once[-1]["time_us"], annotations[-1]["time_us"]) - once[0]["time_us"] + 1
    trace, marks = [], []
    for turn, entries in enumerate([cycle] * (ENTRIES // len(cycle)) + [once]):
        stacks = {id(entry["frames"]): list(entry["frames"]) for entry in entries}
        trace += [
            entry | {"time_us": entry["time_us"] + turn * period, "frames": stacks[id(entry["frames"])]}
            for entry in entries
        ]
        marks += [mark | {"time_us": mark["time_us"] + turn * period} for mark in annotations]
    return snapshot | {"device_traces": [trace], "external_annotations": marks}


def main():
    path = scratch("million.pickle")
    if not path.exists():
        path.write_bytes(pickle.dumps(lengthened(), 4))
    # The peer leaves at once, so that the time it would take to free the objects isn't counted against it.
    load = "import os, pickle, sys; data = pickle.load(open(sys.argv[1], 'rb')); os._exit(0)"
    peer, summary, page = best_seconds(
        lambda: run(sys.executable, "-c", load, path),
        lambda: run(*MEMVIZ, "summary", path),
        lambda: run(*MEMVIZ, "report", path, "-o", scratch("million.html")),
    )
    report("`memviz summary`, PyTorch snapshot of 1M entries", summary, "`pickle.load`", peer, at_most=1)
    report("`memviz report`, the same snapshot", page, "`pickle.load`", peer, at_most=1.5)


if __name__ == "__main__":
    main()
