"""The two queues on which the caller and the agent's callback, on a thread of HELICS, take turns."""

import ctypes
import os
from collections.abc import Callable, Iterator
from itertools import repeat
from multiprocessing import parent_process
from queue import Empty, SimpleQueue
from statistics import median
from time import perf_counter

from cosimgym_env.federation.status import StatusMessage

_POLL_INTERVAL = 0.2  # seconds; a notebook's interrupt is only noticed between two waits
_TRIAL_ROUNDS, _STEPS_IN_A_ROUND, _STEPS_BETWEEN_TRIALS = 6, 8, 4000


class Handover:
    """The caller asks for a time and waits. The callback gives it the grant, and waits for the next request.

    Only one of the two runs at a time, but Linux wakes each on an idle core, whose cache has none of their
    data. On some machines that makes a step of light models half as long again, and there both wait on the
    caller's core. Each is free again as soon as it wakes, so no user's thread or process inherits that.
    """

    def __init__(self) -> None:
        #: Grants, and whatever else the caller is to hear of.
        self.inbox: SimpleQueue[float | StatusMessage] = SimpleQueue()
        self._requests: SimpleQueue[float | None] = SimpleQueue()
        # The processes of a vector env compete for cores, and each is quicker on whichever is free.
        self._find_core = None if parent_process() else _core_finder()
        self._core: tuple[int] | None = None
        self._shares_core = quicker_choices(perf_counter)

    def request(self, time: float) -> float | StatusMessage | None:
        """For the caller: ask for that time, and `receive`."""
        if not (self._find_core and next(self._shares_core, False)):
            self._core = None
            self._requests.put(time)
            return self.receive()
        allowed, self._core = os.sched_getaffinity(0), (self._find_core(),)
        try:
            os.sched_setaffinity(0, self._core)
            self._requests.put(time)
            return self.receive()
        finally:
            os.sched_setaffinity(0, allowed)

    def receive(self) -> float | StatusMessage | None:
        """For the caller: the next item of the `inbox`, or None after a short wait."""
        try:
            return self.inbox.get(True, _POLL_INTERVAL)
        except Empty:
            return None

    def leave(self) -> None:
        """For the caller: the agent is to leave the federation."""
        self._requests.put(None)

    def on_grant(self, time: float) -> float | None:
        """The callback. Gives the time to ask for next, or None to leave."""
        if not time:  # the first request is already on its way
            return self._requests.get()
        if not self._core:
            self.inbox.put(time)
            return self._requests.get()
        allowed = os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, self._core)
            self.inbox.put(time)
            return self._requests.get()
        finally:
            os.sched_setaffinity(0, allowed)


def quicker_choices(clock: Callable[[], float]) -> Iterator[bool]:
    """For each step, whether to share a core. Both ways are timed now and then, and the quicker one is kept.

    Where a core wakes quickly, the system calls for sharing one cost more than they save.
    """
    while True:
        seconds: dict[bool, list[float]] = {True: [], False: []}
        for choice in [True, False] * _TRIAL_ROUNDS:
            for _ in range(_STEPS_IN_A_ROUND):
                began = clock()
                yield choice
                seconds[choice].append(clock() - began)
        yield from repeat(median(seconds[True]) < median(seconds[False]), _STEPS_BETWEEN_TRIALS)


def _core_finder() -> Callable[[], int] | None:
    """A function that gives the core of the calling thread, if the system lets a thread choose its cores."""
    try:
        os.sched_setaffinity(0, os.sched_getaffinity(0))
        return ctypes.PyDLL(None).sched_getcpu
    except (AttributeError, OSError):
        return None
