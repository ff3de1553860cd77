"""The script in which omnimalloc runs: one line of JSON in, one out. It imports nothing of memviz."""

import json
import os
import sys
import threading
import time

# The solver gives each thread a strategy, and only solves hard cases with all six, however few the cores.
_THREADS = 6


def _exit_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # nothing more is sent, so this returns when the pipe's other end is gone
    os._exit(1)


def main() -> None:
    request = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    sys.path[:] = request["path"]

    from omnimalloc import Allocation
    from omnimalloc.allocators import SupermallocAllocator

    buffers = tuple(
        Allocation(number, *row) for number, row in enumerate(zip(*request["columns"], strict=True))
    )
    timeout = None if request["deadline"] is None else max(request["deadline"] - time.time(), 0.01)
    result = SupermallocAllocator(timeout=timeout, num_threads=_THREADS).solve(buffers)
    offsets = [buffer.offset for buffer in sorted(result.allocations, key=lambda buffer: buffer.id)]
    print(json.dumps({"offsets": offsets, "size": result.peak, "proved": result.proved_optimal}))


if __name__ == "__main__":
    main()
