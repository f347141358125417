"""Sources that the engine builds around a scenario's own, where episodes draw which data they get."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api import Clock, Model, Source, Values, randomness
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray, Seeds
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.plan.data import Blend


@dataclass(frozen=True)
class Chosen:
    """A parameter's options, and the position of the one that was drawn, as copies by instances."""

    options: Sequence[Any]
    positions: NDArray[np.intp]


class ChosenSources(Source):
    """A source whose copies or instances have drawn different files, or other parameters that are no numbers.

    It has one object for each combination of options that was drawn. That is far quicker than an object for
    each copy, since there are few options and many copies.
    """

    def __init__(self, make: Callable[[Values], Model], parameters: Values) -> None:
        chosen = {name: each for name, each in parameters.items() if isinstance(each, Chosen)}
        positions = np.stack(np.broadcast_arrays(*(each.positions for each in chosen.values())), axis=-1)
        self._sources: list[tuple[Source, NDArray[np.bool_]]] = []
        for combination in np.unique(positions.reshape(-1, len(chosen)), axis=0):
            drawn = {name: chosen[name].options[at] for name, at in zip(chosen, combination, strict=True)}
            served = (positions == combination).all(axis=-1)
            self._sources.append((cast(Source, make(parameters | drawn)), served))
        self.outputs = self._sources[0][0].outputs

    def value(self, output: str, clock: Clock) -> FloatOrArray:
        return self._gather(lambda source: source.value(output, clock))

    def forecast(self, output: str, clock: Clock, lead: FloatArray) -> FloatOrArray:
        return self._gather(lambda source: source.forecast(output, clock, lead))

    def close(self) -> None:
        with ExitStack() as stack:  # every one is closed, whichever raises
            for source, _ in self._sources:
                stack.callback(source.close)

    def _gather(self, compute: Callable[[Source], FloatOrArray]) -> FloatOrArray:
        (first, _), *others = self._sources
        return reduce(
            lambda values, each: np.where(each[1], compute(each[0]), values), others, compute(first)
        )


class BlendedSource(Source):
    """A data file's values, blended with those of another training day, so that a policy meets new days.

    An episode's seed gives it the second day, and that day's share.
    """

    def __init__(self, source: Source, blend: Blend) -> None:
        self._source, self._blend = source, blend
        self.outputs = source.outputs
        self._firsts, self._lasts = np.array(blend.starts).T
        #: The spans of starts, laid end to end, with a day for the last start of each.
        self._ends = np.cumsum(self._lasts + DAY - self._firsts)

    def value(self, output: str, clock: Clock) -> FloatOrArray:
        return self._blended(output, clock, lambda at: self._source.value(output, at))

    def forecast(self, output: str, clock: Clock, lead: FloatArray) -> FloatOrArray:
        return self._blended(output, clock, lambda at: self._source.forecast(output, at, lead))

    def close(self) -> None:
        self._source.close()

    def _blended(self, output: str, clock: Clock, read: Callable[[Clock], FloatOrArray]) -> FloatOrArray:
        own, episode = read(clock), clock.episode
        if output not in self._blend.outputs:
            return own
        share = self._blend.most * randomness.uniform(episode.seed, "blend share", 0, 0)
        other = replace(episode, timestamp=self._other_start(episode.timestamp, episode.seed))
        return own + share * (read(Clock(other, clock.elapsed, clock.dt)) - own)

    def _other_start(self, start: FloatOrArray, seed: Seeds) -> FloatOrArray:
        """A whole number of days from `start`, and one at which a training episode may begin."""
        place = self._ends[-1] * randomness.uniform(seed, "blend day", 0, 0)
        span = np.searchsorted(self._ends, place)
        first, last = self._firsts[span], self._lasts[span]
        other = start + (last + DAY - (self._ends[span] - place) - start) // DAY * DAY
        return np.where((first <= other) & (other <= last), other, start)[()]
