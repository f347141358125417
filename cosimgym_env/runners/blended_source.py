"""A data file's values, blended with those of another training day, so that a policy meets new days."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from cosimgym_env.model_api import Clock, Source, randomness
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.plan.data import Blend


class BlendedSource(Source):
    """An episode's seed gives it a second day, and that day's share."""

    def __init__(self, source: Source, blend: Blend) -> None:
        self._source, self._blend = source, blend
        self.outputs = source.outputs
        self._firsts, self._lasts = np.array(blend.starts).T
        #: The spans of starts, laid end to end, with a day for the last start of each.
        self._ends = np.cumsum(self._lasts + DAY - self._firsts)

    def value(self, output: str, clock: Clock) -> Any:
        return self._blended(output, clock, lambda at: self._source.value(output, at))

    def forecast(self, output: str, clock: Clock, lead: Any) -> Any:
        return self._blended(output, clock, lambda at: self._source.forecast(output, at, lead))

    def close(self) -> None:
        self._source.close()

    def _blended(self, output: str, clock: Clock, read: Callable[[Clock], Any]) -> Any:
        own, episode = read(clock), clock.episode
        if output not in self._blend.outputs:
            return own
        share = self._blend.most * randomness.uniform(episode.seed, "blend share", 0, 0)
        other = replace(episode, timestamp=self._other_start(episode.timestamp, episode.seed))
        return own + share * (read(Clock(other, clock.elapsed, clock.dt)) - own)

    def _other_start(self, start: Any, seed: Any) -> Any:
        """A whole number of days from `start`, and one at which a training episode may begin."""
        place = self._ends[-1] * randomness.uniform(seed, "blend day", 0, 0)
        span = np.searchsorted(self._ends, place)
        first, last = self._firsts[span], self._lasts[span]
        other = start + (last + DAY - (self._ends[span] - place) - start) // DAY * DAY
        return np.where((first <= other) & (other <= last), other, start)[()]
