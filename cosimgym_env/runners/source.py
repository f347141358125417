"""The runner of a `Source`, which computes many steps in one call."""

import reprlib
from dataclasses import dataclass, fields
from math import inf
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api import Clock, Episode, Source, Values, randomness
from cosimgym_env.model_api.arrays import FloatArray, Mask, Seeds
from cosimgym_env.runners.base import Warn
from cosimgym_env.runners.episodes import RunningEpisodes
from cosimgym_env.runners.factory import ModelFactory
from cosimgym_env.runners.values import PLACEHOLDER, ModelFault
from cosimgym_env.runners.vectorised import VectorisedRunner

_NUMBERS_IN_CALL = 2**16  # the arrays of one call then stay in the processor's cache


@dataclass(frozen=True)
class Block:
    """An output in many steps. `parts` has an array for each run of steps.

    Their axes are steps, a forecast's leads, copies and instances. One that makes no difference has the
    length 1. With an `index`, copies share rows, and it gives the row of each.
    """

    parts: list[FloatArray]
    index: NDArray[np.intp] | None = None


class _Times(NamedTuple):
    """What the clocks of a block are made of. The last two axes of each are copies and instances."""

    starts: FloatArray
    elapsed: FloatArray
    seeds: Seeds


class _SourceEpisode(Episode):
    """Notes whether anything has read its seed."""

    is_seed_read = False

    @property
    def seed(self) -> Seeds:
        self.is_seed_read = True
        return self._seed

    @seed.setter
    def seed(self, seed: Seeds) -> None:
        self._seed = seed


class SourceRunner(VectorisedRunner):
    """A source has no state, so any of its steps can be computed at any time, for any of the copies."""

    def __init__(self, factory: ModelFactory, episodes: RunningEpisodes, warn: Warn) -> None:
        super().__init__(factory, episodes, warn)
        #: The outputs and forecasts that depend on a copy's seed.
        self._seeded: set[str] = set()
        self._last_steps = np.zeros((self.shape[0], 1), np.int64)
        self._asked: tuple[bytes, int, bytes, bytes] | None = None
        self._answer: _Times

    def block(self, key: str, steps: NDArray[np.int64], lookahead: int, mask: Mask | None) -> Block:
        """An output or a forecast in those steps, for the masked copies.

        Steps before an episode, or more than `lookahead` after it, get the nearest step's value.
        """
        all_rows = np.arange(self.shape[0])
        rows = all_rows if mask is None else all_rows[mask]
        if self.redraws:  # drawn parameters have a row for every copy
            parts = self._parts(key, steps, lookahead, all_rows)
            if mask is not None:
                parts = [part[..., rows, :] if part.shape[-2] > 1 else part for part in parts]
            return Block(parts)
        if len(rows) > 1 and key not in self._seeded:  # copies whose episodes start together can share values
            episodes = self.episodes.starts["start"][rows] + 1j * self.episodes.origins[rows, 0]
            _, distinct, index = np.unique(episodes, return_index=True, return_inverse=True)
            if len(distinct) <= len(rows) / 2:
                parts = self._parts(key, steps, lookahead, rows[distinct])
                if key not in self._seeded:
                    return Block(parts, index)
        return Block(self._parts(key, steps, lookahead, rows))

    def _state_to_divide(self) -> None:
        """Every copy may as well be reset, so the one object goes on serving all."""
        self._objects[0].copies = ~self._everyone

    def _reset(self, mask: Mask | None) -> Values:
        self._last_steps, self._asked = self._find_last_steps(), None
        return super()._reset(mask)

    def _times(self, steps: NDArray[np.int64], lookahead: int, rows: NDArray[np.intp]) -> _Times:
        """The last answer is kept, since most outputs of a source ask the same."""
        episodes, period = self.episodes, self.federate.period
        asked = steps.tobytes(), lookahead, rows.tobytes(), episodes.identity()
        if asked != self._asked:
            origins = _without_repeats(episodes.origins[rows])
            last = _without_repeats(self._last_steps[rows]) + lookahead
            own_steps = np.minimum(np.maximum(steps[:, None, None] - origins // period, 0), last)
            first_tick, offset = self.federate.first_tick, self.factory.wiring.sub_tick_offset
            seeds = episodes.seeds_at(first_tick + steps[:, None, None] * period + offset)
            self._asked = asked
            self._answer = _Times(
                _without_repeats(episodes.starts["start"][rows, None]),
                self.plan.seconds(first_tick + own_steps * period),
                randomness.derive(_without_repeats(seeds[..., rows, :]), self.federate.name),
            )
        return self._answer

    def _parts(
        self, key: str, steps: NDArray[np.int64], lookahead: int, rows: NDArray[np.intp]
    ) -> list[FloatArray]:
        starts, elapsed, seeds = self._times(steps, lookahead, rows)
        episode = _SourceEpisode(**{each.name: getattr(self._episode, each.name) for each in fields(Episode)})
        numbers_in_step = len(self._leads.get(key, [0])) * max(len(starts), seeds.shape[-2]) * self.shape[1]
        length = max(1, _NUMBERS_IN_CALL // numbers_in_step)
        parts = []
        for first in range(0, len(steps), length):
            some = slice(first, first + length)
            episode.timestamp, episode.seed = starts, seeds[some] if seeds.ndim == 3 else seeds
            parts.append(self._values(key, Clock(episode, elapsed[some].copy(), self.factory.dt)))
        if episode.is_seed_read:
            self._seeded.add(key)
        return parts

    def _find_last_steps(self) -> NDArray[np.int64]:
        """A column with the last step that each episode needs. None goes on after the scenario's end."""
        starts, federate = self.episodes.starts, self.federate
        room = np.ceil((self.plan.end - starts["start"]) / self.plan.seconds(1)).astype(np.int64)
        ticks = np.minimum(starts["ticks"], room) + self.factory.wiring.steps_at_end
        return np.maximum((ticks[:, None] - 1 - federate.first_tick) // federate.period, 0)

    def _values(self, key: str, clock: Clock) -> FloatArray:
        source = cast(Source, self._objects[0].model)
        steps: tuple[int, ...]
        if forecast := self.factory.wiring.forecasts.get(key):
            key, lead = forecast.output, self._leads[key][..., None]
            given, steps = source.forecast(key, clock, lead), (len(lead), len(clock.elapsed))
        else:
            given, steps = source.value(key, clock), (len(clock.elapsed),)
        try:
            values = np.asarray(given).astype(float, casting="same_kind", copy=False)
            if values.shape[:-2] != steps:
                values = np.broadcast_to(values, np.broadcast_shapes(values.shape, (*steps, 1, 1)))
            fits = values.shape[:-2] == steps and values.shape[-1] in (1, self.shape[1])
        except (TypeError, ValueError):
            fits = False
        if not fits:
            raise ModelFault(
                f"its output '{key}' is {reprlib.repr(given)}, "
                "but must be numbers in the shape of the clock's times"
            )
        if not PLACEHOLDER / 2 < np.add.reduce(values, None) < inf:
            self._check_finite(key, values, clock)
        return values.swapaxes(0, 1) if forecast else values

    def _check_finite(self, key: str, values: FloatArray, clock: Clock) -> None:
        values, times = np.broadcast_arrays(values, clock.timestamp)
        is_bad = ~np.isfinite(values) | (values == PLACEHOLDER)
        if is_bad.any():
            first = times[is_bad].argmin()
            time = self.plan.time(times[is_bad].item(first)).isoformat()
            raise ModelFault(
                f"its output '{key}' is {values[is_bad][first]} at {time}; outputs must be finite"
            )


def _without_repeats(values: NDArray[Any]) -> NDArray[Any]:
    """Only the first copy, if all are the same. What is computed from it is then computed once."""
    first = values[..., :1, :]
    return first if values.shape[-2] == 1 or (values == first).all() else values
