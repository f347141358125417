"""Runs HiGHS on threads of its own, which can be stopped.

HiGHS keeps a scheduler for each thread, and refuses to run there with another number of threads than at
first. On the caller's thread, we and any other user of HiGHS would break each other's calls.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TypeVar

from cosimgym_env.processes.cores import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")


class Stopped(Exception):
    """The solver has given up, since its `Stop` was due."""


@dataclass(frozen=True)
class Stop:
    """It is due once nobody waits for the result, or at the `deadline` on the monotonic clock."""

    abandoned: threading.Event
    deadline: float | None = None

    def after(self, seconds: float | None) -> "Stop":
        return self if seconds is None else replace(self, deadline=time.monotonic() + seconds)

    def is_due(self) -> bool:
        return self.abandoned.is_set() or (self.deadline is not None and time.monotonic() >= self.deadline)


def solve_each(solve: Callable[[Item, Stop], Result], items: Sequence[Item]) -> Iterator[Result]:
    """The results in order. After an error or Ctrl-C, those that are still being solved are stopped."""
    stop = Stop(threading.Event())
    with ThreadPoolExecutor(usable_cores()) as threads:  # HiGHS releases the GIL
        try:
            yield from threads.map(solve, items, [stop] * len(items))
        finally:
            stop.abandoned.set()
