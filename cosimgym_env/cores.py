"""Lets threads and processes that take turns do so on one core, where that is quicker.

Only one of them runs at a time, but Linux wakes each on an idle core, whose cache has none of their data.
In a virtual machine, that core must first be woken too. So each waits on the caller's core. A thread is free
again as soon as it wakes, so that no user's thread or process inherits the restriction.
"""

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from itertools import repeat
from statistics import median
from typing import Any, TypeVar

_TRIAL_ROUNDS, _STEPS_IN_A_ROUND, _STEPS_BETWEEN_TRIALS = 6, 8, 4000
_LONG_STEP = 1e-3  # seconds
_TOLERANCE_OF_LONG_STEPS = 1.25

Result = TypeVar("Result")


class _Shared(threading.local):
    #: In the thread that steps the models: the caller's core, if this step shares it.
    core: int | None = None


shared = _Shared()


def call_on(core: int | None, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that wakes another thread or process and waits for it. With None, any core will do."""
    if core is None:
        return function(*arguments)
    allowed = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, (core,))
        return function(*arguments)
    finally:
        os.sched_setaffinity(0, allowed)


def quicker_choices(clock: Callable[[], float]) -> Iterator[bool]:
    """For each step, whether to share a core. Both ways are timed now and then, and the quicker one is kept.

    Where a core wakes quickly, the system calls for sharing one cost a short step more than they save. A long
    step does not notice them, and gains from avoiding rare slow wake-ups, which a median does not show. So it
    shares unless that is clearly slower, as when another program uses that core.
    """
    while True:
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for choice in [True, False] * _TRIAL_ROUNDS:
            for _ in range(_STEPS_IN_A_ROUND):
                began = clock()
                yield choice
                seconds[choice].append(clock() - began)
        sharing, apart = median(seconds[True]), median(seconds[False])
        tolerance = _TOLERANCE_OF_LONG_STEPS if apart > _LONG_STEP else 1
        yield from repeat(sharing < tolerance * apart, _STEPS_BETWEEN_TRIALS)


def core_finder() -> Callable[[], int] | None:
    """A function that gives the core of the calling thread, if the system lets a thread choose its cores."""
    try:
        os.sched_setaffinity(0, os.sched_getaffinity(0))
        return ctypes.PyDLL(None).sched_getcpu
    except (AttributeError, OSError):
        return None
