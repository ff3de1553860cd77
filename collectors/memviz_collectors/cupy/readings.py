"""Asks a device how much memory it has. Only devices that the program uses may be asked."""

import threading
from contextlib import suppress

import cupy
from cupy.cuda import runtime


def device_memory(device: int) -> tuple[int | None, int | None]:
    """Free and total bytes, or Nones if the device can't say now."""
    answers: list[tuple[int | None, int | None]] = [(None, None)]

    def ask(switch: bool) -> None:
        with suppress(RuntimeError):
            if switch:
                runtime.setDevice(device)
            if switch or not _is_capturing():
                answers.append(runtime.memGetInfo())

    with suppress(RuntimeError):
        if runtime.getDevice() == device:
            ask(False)
        else:  # switching back would create a context on this thread's device, which may have none
            thread = threading.Thread(target=ask, args=(True,), daemon=True)
            thread.start()
            thread.join(5)
    return answers[-1]


def _is_capturing() -> bool:
    """A call that CUDA forbids during a capture would ruin the program's graph."""
    stream = cupy.cuda.get_current_stream()
    return bool(stream.ptr and not runtime.is_hip and runtime.streamIsCapturing(stream.ptr))
