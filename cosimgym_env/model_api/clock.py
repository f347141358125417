"""Simulated time as a model sees it: the scenario's span, an episode in it, and one step of that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from typing import Any

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import randomness, timezones
from cosimgym_env.model_api.arrays import FloatOrArray

DAY = 86400.0


@dataclass(frozen=True)
class Setting:
    """The argument of `Model.prepare`: what holds for a federate in every episode."""

    #: The scenario's `start_time`. It has a time zone only if the scenario has one.
    start_time: datetime
    #: The scenario's `end_time`, likewise.
    end_time: datetime
    #: The length of the federate's step in seconds.
    dt: float
    #: The federate's `n_instances`.
    instances: int = 1
    #: In a scenario without a time zone: the seconds by which its clock is ahead of UTC, if its files tell.
    utc_offset: float | None = None
    #: In live operation: the present, in the seconds of `Clock.timestamp`. Files need not cover the span.
    live_time: float | None = None

    @property
    def timezone(self) -> tzinfo | None:
        """The scenario's time zone, if it has one."""
        return self.start_time.tzinfo

    @cached_property
    def span(self) -> tuple[float, float]:
        """`start_time` and `end_time` in the seconds of `Clock.timestamp`."""
        return timezones.to_timestamp(self.start_time), timezones.to_timestamp(self.end_time)


@dataclass
class Episode:
    """The argument of `Model.reset`. In a step, it is `clock.episode`.

    A plain model gets single values. A vectorised model may get arrays that broadcast to (copies, instances).
    Draw random numbers only from the episode, so that the env's seed fixes the result.
    """

    #: The start in seconds since 1970 in UTC.
    timestamp: Any
    #: The scenario's time zone, if it has one.
    timezone: tzinfo | None = None
    #: The federate's `init_state`, with its draws made.
    init_state: Mapping[str, Any] = field(default_factory=dict)
    #: The index of the instance, from 0.
    instance: Any = 0
    #: The seed of the federate's draws. It follows from the env's seed.
    seed: Any = 0
    #: True for the copies that reset. A model may ignore it, since the others get their state back.
    mask: Any = True
    #: The length of a step in seconds.
    dt: float = 0.0

    @cached_property
    def start(self) -> Any:
        """A `datetime`; for several copies, local times as a `datetime64` array."""
        return timezones.to_datetime(self.timestamp, self.timezone)

    @cached_property
    def rng(self) -> np.random.Generator:
        """This instance's own generator for the episode. For a vectorised model, it raises `CosimError`."""
        if np.ndim(self.seed) or np.ndim(self.instance):
            raise CosimError("a vectorised model has no episode.rng: use episode.uniform or episode.normal")
        return np.random.default_rng([int(self.seed), self.instance])

    @cached_property
    def _latest_draws(self) -> dict[str, tuple[Any, ...]]:
        return {}

    def uniform(self, stream: str, index: FloatOrArray = 0) -> Any:
        """A number in (0, 1) for each instance and copy, fixed by the seed, `stream` and `index`.

        Asking again gives the same number; another `index` (a day, `clock.elapsed`) an independent one.
        """
        if not isinstance(index, np.ndarray) or index.ndim != 2:
            return randomness.uniform(self.seed, stream, self.instance, index)
        # A model often asks again, as for the same day in each step, or in each trial of the guard.
        seed, instance, asked, numbers = self._latest_draws.get(stream, (None,) * 4)
        if seed is not self.seed or instance is not self.instance or not np.array_equal(asked, index):
            numbers = randomness.uniform(self.seed, stream, self.instance, index)
            self._latest_draws[stream] = self.seed, self.instance, index.copy(), numbers
        return numbers.copy()

    def normal(self, stream: str, index: FloatOrArray = 0) -> Any:
        """Like `uniform`, from the standard normal distribution."""
        return randomness.normal(self.seed, stream, self.instance, index)


class Clock:
    """The time of one step, as `Model.step` gets it. All its times are those at which the step begins.

    A plain model gets floats. A vectorised model may get arrays that broadcast to (copies, instances).
    """

    __slots__ = ("dt", "elapsed", "episode")

    def __init__(self, episode: Episode, elapsed: FloatOrArray, dt: float) -> None:
        #: The episode that `reset` was given.
        self.episode = episode
        #: The seconds since the model's `reset`.
        self.elapsed: Any = elapsed
        #: The length of the step in seconds.
        self.dt = dt

    def after(self, seconds: FloatOrArray) -> "Clock":
        """A new clock, for a step that begins so many seconds later."""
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
        """The local day of the week, from 0 on Monday to 6 on Sunday."""
        days = _floor(self.local / DAY) + 3  # 1970 began on a Thursday
        return days - _floor(days / 7) * 7


def _floor(value: FloatOrArray) -> FloatOrArray:
    # NumPy's % and // on floats take ten times as long as this.
    return value // 1 if type(value) is float else np.floor(value)
