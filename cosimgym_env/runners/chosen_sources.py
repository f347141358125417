"""A source whose copies or instances have drawn different files, or other parameters that are no numbers."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api import Clock, Episode, Model, Source, Values
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray
from cosimgym_env.runners.forecasters.source import ForecastedSource


@dataclass(frozen=True)
class Chosen:
    """A parameter's options, and the position of the one that was drawn, as copies by instances."""

    options: Sequence[Any]
    positions: NDArray[np.intp]


class ChosenSources(Source):
    """It has one object for each combination of options that was drawn.

    That is far quicker than an object for each copy, since there are few options and many copies.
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

    def value_before(self, output: str, episode: Episode, steps: int) -> FloatOrArray:
        return self._gather(
            lambda source: cast(ForecastedSource, source).value_before(output, episode, steps)
        )

    def close(self) -> None:
        with ExitStack() as stack:  # every one is closed, whichever raises
            for source, _ in self._sources:
                stack.callback(source.close)

    def _gather(self, compute: Callable[[Source], FloatOrArray]) -> FloatOrArray:
        (first, _), *others = self._sources
        return reduce(
            lambda values, each: np.where(each[1], compute(each[0]), values), others, compute(first)
        )
