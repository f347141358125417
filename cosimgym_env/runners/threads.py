"""Threads for model objects that spend their time waiting for a process."""

import os
import threading
from collections.abc import Callable, Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from cosimgym_env.processes.python import POLL_INTERVAL

Result = TypeVar("Result")


class CallThreads:
    """Makes calls at the same time, one for each core. Its threads never hold up Python's exit."""

    def __init__(self, most_calls: int) -> None:
        self._calls: SimpleQueue[tuple[int, Callable[[], Any]] | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()
        self._count = min(most_calls, os.cpu_count() or 1)
        for _ in range(self._count):
            threading.Thread(target=self._work, name="cosimgym model", daemon=True).start()

    def run(self, calls: Sequence[Callable[[], Result]], on_return: Callable[[], None]) -> list[Result]:
        """The results in the order of the calls. If some raise, the first one's error is raised."""
        for numbered in enumerate(calls):
            self._calls.put(numbered)
        finished: list[tuple[int, Result, BaseException | None]] = []
        while len(finished) < len(calls):
            try:
                finished.append(self._results.get(True, POLL_INTERVAL))
            except Empty:
                continue
            on_return()
        finished.sort(key=lambda each: each[0])
        errors = [error for _, _, error in finished if error]
        if errors:
            raise errors[0]
        return [result for _, result, _ in finished]

    def close(self) -> None:
        """Calls that have not begun are dropped."""
        count, self._count = self._count, 0
        for _ in range(count):
            self._calls.put(None)

    def _work(self) -> None:
        while (numbered := self._calls.get()) and self._count:
            number, call = numbered
            try:
                self._results.put((number, call(), None))
            except BaseException as error:
                self._results.put((number, None, error))
