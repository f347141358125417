"""Lets the gateways query the federation one at a time.

A query that finds a federate inside a call of HELICS is put in that federate's queue. Two federates that
each have the other's query in their queue, and wait for the answer to their own, wait for ever.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from threading import Barrier, Lock


class Turns:
    def __init__(self, gateways: int) -> None:
        self._barrier, self._lock = Barrier(gateways), Lock()

    @contextmanager
    def take(self) -> Iterator[None]:
        """Meanwhile each other gateway is outside HELICS, or has had its turn and reads its queue."""
        self._barrier.wait()
        with self._lock:
            yield

    def abort(self) -> None:
        """Those that wait for a gateway that will not come get `BrokenBarrierError`."""
        self._barrier.abort()
