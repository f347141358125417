"""The date and time that each env copy has reached."""

from datetime import datetime
from math import inf

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.federation.federate_io import FederateIO
from cosimgym_env.model_api import timezones
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.runners.episodes import RunningEpisodes

_MICROSECONDS = np.dtype("datetime64[us]")


class SimulatedTime:
    """All copies stand at the same `tick`, but each has its own start, and may have begun at its own tick."""

    def __init__(self, plan: Plan, copies: int) -> None:
        self._plan, self._period = plan, plan.federates[AGENT].period
        self._episodes = RunningEpisodes(copies)
        #: The local times in microseconds, taken back to tick 0. They hold until clocks may change.
        self._at_tick_zero = np.zeros(copies, np.int64)
        self._known_until = 0.0
        self.tick = 0

    def connect(self, io: FederateIO) -> None:
        self._episodes = io.episodes

    def begin(self, tick: int) -> None:
        """The episodes have changed."""
        self.tick, self._known_until = tick, 0.0

    def timestamps(self) -> NDArray[np.float64]:
        origins = self._episodes.origins[:, 0] if self._episodes.latest_origin else 0
        return self._episodes.starts["start"] + self._plan.seconds(self.tick - origins)

    def local_times(self) -> NDArray[np.datetime64]:
        plan, elapsed = self._plan, self.tick * self._plan.tick_microseconds
        if self.tick >= self._known_until:
            now, zone = self.timestamps(), timezones.zone(plan.timezone)
            self._at_tick_zero = plan.time(now).view(np.int64) - elapsed
            seconds = timezones.seconds_with_same_offset(now, zone) if zone else inf
            self._known_until = self.tick + seconds / plan.seconds(1) - 0.5
        return (self._at_tick_zero + elapsed).view(_MICROSECONDS)

    def times(self) -> list[datetime]:
        return [self._time_at(self.tick, copy) for copy in range(len(self._at_tick_zero))]

    def interval_start(self, copy: int) -> datetime:
        """When the last step began."""
        return self._time_at(self.tick - self._period, copy)

    def _time_at(self, tick: int, copy: int) -> datetime:
        ticks = tick - self._episodes.origins.item(copy)
        return self._plan.time(self._episodes.starts["start"].item(copy) + self._plan.seconds(ticks))
