"""Checkpoints: forks of a simulation that wait to be forked again, within a limit on their memory.

A checkpoint costs the pages that were written since the one before it. Most are in EnergyPlus's caches of
air and fluid properties, so a day costs tens of MB even for a small building.
"""

import threading
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from typing import Literal, NamedTuple

from cosimgym_env.processes.child import ProcessDied
from cosimgym_env.processes.python import Fork

#: So many of the checkpoints that were used last are the last to go.
_RECENT = 4
#: So many checkpoints within episodes are kept, and one more for each model object.
_SNAPSHOTS = 16


class Position(NamedTuple):
    """The state after `start` uncontrolled timesteps, and then `steps` steps with these actuator values."""

    start: int
    steps: int = 0
    values: bytes = b""

    def leads_to(self, other: "Position") -> bool:
        if self.steps == 0:
            return self.start <= other.start
        is_earlier = self.start == other.start and self.steps <= other.steps
        return is_earlier and other.values.startswith(self.values)


@dataclass(eq=False)
class Series:
    """What is known about the checkpoints of one job."""

    #: The number of model objects that use them.
    users: int = 0
    #: The fewest timesteps between two for which there is room. It is 0 until memory has run short.
    spacing: float = 0


_Key = tuple[Series, Position]


@dataclass
class Checkpoints:
    """All checkpoints of this process. Any thread may call its methods."""

    #: From the least recently used on.
    _kept: dict[_Key, Fork] = field(default_factory=dict)
    #: At least the bytes that they take. Measuring takes milliseconds for each, so it is done seldom.
    _bound: int = 0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def keep(self, series: Series, position: Position, process: Fork, memory: float) -> None:
        """Fork a process that is at `position`, and drop others if all then take over `memory` bytes."""
        key = series, position
        if key in self._kept:
            return
        added = _memory(process, "Private_Dirty")
        fork = process.fork()
        fork.wait_until_ready()
        with self._lock:
            self._drop(key)  # another thread may have been quicker
            self._kept[key] = fork
            snapshots = [each for each in self._kept if each[0] is series and each[1].steps]
            for old in snapshots[: -_SNAPSHOTS - series.users]:
                self._drop(old)
            self._bound += added
            if self._bound > memory:
                self._shrink(0.95 * memory)

    def fork_nearest(self, series: Series, position: Position) -> tuple[Fork, Position] | None:
        """A fork of the latest checkpoint from which `position` can be reached, and where it is."""
        while True:
            with self._lock:
                nearest = self._nearest(series, position)
                if nearest is None:
                    return None
                key = series, nearest
                self._kept[key] = self._kept.pop(key)
                process = self._kept[key].fork()
            try:
                process.wait_until_ready()
                return process, nearest
            except BaseException as error:
                # The system may have killed it when memory ran out. After a time-out, it may be stopped.
                with self._lock:
                    self._drop(key)
                if not isinstance(error, ProcessDied):
                    raise

    def drop_all(self, series: Series) -> None:
        with self._lock:
            for key in [key for key in self._kept if key[0] is series]:
                self._drop(key)

    def _nearest(self, series: Series, position: Position) -> Position | None:
        return max(
            (at for owner, at in self._kept if owner is series and at.leads_to(position)), default=None
        )

    def _drop(self, key: _Key) -> None:
        if process := self._kept.pop(key, None):
            process.close()

    def _shrink(self, memory: float) -> None:
        """Drop old snapshots first, then those that leave the shortest gaps, so that the rest are spread."""
        self._bound = sum(_memory(process, "Pss") for process in self._kept.values())
        while self._kept and self._bound > memory:
            gaps = self._gaps()
            candidates = [key for key in self._kept if gaps[key] < inf]
            key = min(candidates[:-_RECENT] or candidates or self._kept, key=gaps.__getitem__)
            if 0 < gaps[key] < inf:
                key[0].spacing = gaps[key]
            self._bound -= _memory(self._kept[key], "Private_Dirty")
            self._drop(key)

    def _gaps(self) -> dict[_Key, float]:
        """For each checkpoint, the timesteps between its neighbours. A snapshot has none."""
        gaps: dict[_Key, float] = dict.fromkeys(self._kept, 0)
        for series in {series for series, _ in self._kept}:
            starts = sorted(at.start for owner, at in self._kept if owner is series and not at.steps)
            # The first saves starting EnergyPlus again, and the last has nothing after it yet.
            for before, start, after in zip([-inf, *starts], starts, [*starts[1:], None], strict=False):
                gaps[series, Position(start)] = 2 * (start - before) if after is None else after - before
        return gaps


def _memory(process: Fork, kind: Literal["Private_Dirty", "Pss"]) -> int:
    """The bytes that only this process uses, or those with its share of the ones that it has in common."""
    try:
        sizes = Path(f"/proc/{process.id}/smaps_rollup").read_text().split()
    except (FileNotFoundError, ProcessLookupError):  # the next call will find that it has ended
        return 0
    return 1024 * int(sizes[sizes.index(f"{kind}:") + 1])
