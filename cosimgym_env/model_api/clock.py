"""Simulated time as a model sees it: the scenario's span, an episode in it, and one step of that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from typing import Any

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import randomness, timezones

DAY = 86400.0


@dataclass(frozen=True)
class Setting:
    """What holds for a federate in every episode. Times have a zone only if the scenario has one."""

    start_time: datetime
    end_time: datetime
    dt: float
    instances: int = 1

    @property
    def timezone(self) -> tzinfo | None:
        return self.start_time.tzinfo

    @cached_property
    def span(self) -> tuple[float, float]:
        """`start_time` and `end_time` in the seconds of `Clock.timestamp`."""
        return timezones.to_timestamp(self.start_time), timezones.to_timestamp(self.end_time)


@dataclass
class Episode:
    """The start of an episode, for one instance, or as arrays for all that a vectorised model serves.

    `timestamp` is the start in seconds since 1970, `mask` marks the copies that reset, and `dt` is the
    length of a step in seconds. `next_timestamp` is always None.
    """

    timestamp: Any
    timezone: tzinfo | None = None
    init_state: Mapping[str, Any] = field(default_factory=dict)
    instance: Any = 0
    seed: Any = 0
    mask: Any = True
    dt: float = 0.0
    next_timestamp: None = None

    @cached_property
    def start(self) -> Any:
        """A `datetime`; for several copies, local times as a `datetime64` array."""
        return timezones.to_datetime(self.timestamp, self.timezone)

    @cached_property
    def rng(self) -> np.random.Generator:
        """This instance's own generator for the episode."""
        if np.ndim(self.seed) or np.ndim(self.instance):
            raise CosimError("a vectorised model has no episode.rng: use episode.uniform or episode.normal")
        return np.random.default_rng([int(self.seed), self.instance])

    def uniform(self, stream: str, index: Any = 0) -> Any:
        """A number in (0, 1) for each instance and copy, fixed by the seed, `stream` and `index`.

        Asking again gives the same number; another `index` (a day, `clock.elapsed`) an independent one.
        """
        return randomness.uniform(self.seed, stream, self.instance, index)

    def normal(self, stream: str, index: Any = 0) -> Any:
        """Like `uniform`, from the standard normal distribution."""
        return randomness.normal(self.seed, stream, self.instance, index)


class Clock:
    """One step: it begins `elapsed` seconds after the episode's start, and lasts `dt` seconds."""

    __slots__ = ("dt", "elapsed", "episode")

    def __init__(self, episode: Episode, elapsed: Any, dt: float) -> None:
        self.episode = episode
        self.elapsed = elapsed
        self.dt = dt

    def after(self, seconds: Any) -> "Clock":
        return Clock(self.episode, self.elapsed + seconds, self.dt)

    @property
    def now(self) -> Any:
        """A `datetime`; for several copies or times, local times as a `datetime64` array."""
        episode = self.episode
        if episode.timezone is None and type(self.elapsed) is float and type(episode.timestamp) is float:
            return episode.start + timedelta(0, self.elapsed)
        return timezones.to_datetime(self.timestamp, episode.timezone)

    @property
    def timestamp(self) -> Any:
        """Seconds since 1970 in UTC. A scenario without a time zone counts as UTC."""
        return self.episode.timestamp + self.elapsed

    @property
    def local(self) -> Any:
        """Seconds since 1970 on the local wall clock, which jumps with daylight saving."""
        return timezones.to_local(self.timestamp, self.episode.timezone)

    @property
    def hour(self) -> Any:
        """The local time of day in hours, with its fraction."""
        seconds = self.local
        return (seconds - _floor(seconds / DAY) * DAY) / 3600

    @property
    def weekday(self) -> Any:
        """0 on Monday, to 6."""
        days = _floor(self.local / DAY) + 3  # 1970 began on a Thursday
        return days - _floor(days / 7) * 7


def _floor(value: Any) -> Any:
    # NumPy's % and // on floats take ten times as long as this.
    return value // 1 if type(value) is float else np.floor(value)
