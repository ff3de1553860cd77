"""A second thread, for work that saves time if it gets done and is not missed if it doesn't."""

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Self


class Helper:
    """Leaving its block drops the jobs that wait, and waits for the one in hand.

    A job's error is dropped too: whoever needs that work does it again, and meets the error there.
    """

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name="memviz helper")

    @property
    def has_room(self) -> bool:
        return self._jobs.empty()

    def do(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)
        if not self._thread.is_alive():
            with suppress(RuntimeError):  # the process may have no more threads
                self._thread.start()

    def _work(self) -> None:
        for job in iter(self._jobs.get, None):
            with suppress(Exception):
                job()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        with suppress(Empty):
            while True:
                self._jobs.get_nowait()
        if self._thread.is_alive():
            self._jobs.put(None)
            self._thread.join()
