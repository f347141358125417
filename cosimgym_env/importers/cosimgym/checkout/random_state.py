"""Makes code that draws from `random` and `numpy.random` follow the episode's seed."""

import random
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

_lock = threading.RLock()


class GlobalRandomState:
    """One model's own states of the two global generators."""

    def __init__(self, seed: int) -> None:
        self._states: tuple[Any, Any] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
        )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The block draws from these states. The program's own states are back afterwards."""
        with _lock:
            outside = _exchange(self._states)
            try:
                yield
            finally:
                self._states = _exchange(outside)


def _exchange(states: tuple[Any, Any]) -> tuple[Any, Any]:
    before = random.getstate(), np.random.get_state()
    random.setstate(states[0])
    np.random.set_state(states[1])
    return before
