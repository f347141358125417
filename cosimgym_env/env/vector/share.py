"""Some of the copies of a vector env, as a vector env of their own."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cosimgym_env.env.recorder import RowSink
from cosimgym_env.env.schedule import ScheduleState
from cosimgym_env.env.snapshot import Snapshot
from cosimgym_env.env.vector.base import CosimVectorEnv, Frame, ResetResult, StepResult, VectorSettings
from cosimgym_env.model_api.arrays import FloatArray

#: Makes a vector env with that many copies.
MakeEnv = Callable[[VectorSettings, int, RowSink | None], CosimVectorEnv]

_COPY_COLUMN = 1


class Reply(NamedTuple):
    """What a share's env gave, the rows that it recorded, and its schedule if that may have changed."""

    result: ResetResult | StepResult
    rows: list[FloatArray]
    schedule: ScheduleState | None


class Share:
    """It may live in another process, so all arguments and results can be pickled."""

    def __init__(self, make: MakeEnv, settings: VectorSettings, is_recorded: bool, copies: slice) -> None:
        self._rows = _RowBuffer(copies.start)
        self._envs = make(settings, copies.stop - copies.start, self._rows if is_recorded else None)

    def reset(self, seeds: list[int | None] | None, options: dict[str, Any]) -> Reply:
        return Reply(self._envs.reset(seed=seeds, options=options), [], self._schedule())

    def step(self, actions: ArrayLike) -> Reply:
        had_ended = self._envs._ended.any()
        result = self._envs.step(actions)
        has_reset = had_ended or "final_obs" in result[-1]
        return Reply(result, self._rows.take(), self._schedule() if has_reset else None)

    def snapshot(self) -> tuple[Snapshot, ...]:
        return self._envs._snapshot()

    def restore(self, parts: tuple[Snapshot, ...], seeds: list[int] | None) -> Reply:
        """The whole env has checked the fingerprint. A worker's may differ by the paths of its files."""
        own = with_fingerprint(parts, self._envs._engine.fingerprint)
        return Reply(self._envs.restore(own, seeds), [], self._schedule())

    def set_schedule(self, state: ScheduleState) -> None:
        self._envs._engine.schedule.set_state(state)
        self._envs._send_schedule()

    def times(self) -> tuple[datetime, ...]:
        return self._envs._times()

    def render(self) -> tuple[Frame, ...]:
        return self._envs._render()

    def granted_time(self) -> float:
        return self._envs.granted_time

    def close(self) -> None:
        self._envs.close()

    def _schedule(self) -> ScheduleState:
        return self._envs._engine.schedule.get_state()


def with_fingerprint(parts: Iterable[Snapshot], fingerprint: str) -> tuple[Snapshot, ...]:
    return tuple(replace(part, fingerprint=fingerprint) for part in parts)


class _RowBuffer:
    """Holds a share's rows for the whole env, which writes the files on its own disk."""

    def __init__(self, first_copy: int) -> None:
        self._first_copy = first_copy
        self._rows: list[FloatArray] = []

    def add_rows(self, rows: FloatArray) -> None:
        if len(rows):
            self._rows.append(np.array(rows, float))
            self._rows[-1][:, _COPY_COLUMN] += self._first_copy

    def take(self) -> list[FloatArray]:
        rows, self._rows = self._rows, []
        return rows

    def open(self, user: object) -> None:
        """The whole env opens the recording."""

    def flush(self) -> None:
        """The whole env has all rows."""
