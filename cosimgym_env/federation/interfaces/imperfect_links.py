"""A link that loses values, delays each by a drawn time, or adds noise.

What happens to a value is drawn at the reader's end, from the episode's seed and the number of the step.
So the publisher sends one message for all its readers, and reading a value twice gives the same result.
"""

from dataclasses import dataclass
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.federation.interfaces.links import LinkReader, Steps
from cosimgym_env.federation.interfaces.subscriptions import Subscription
from cosimgym_env.model_api import randomness
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.plan.data import Link
from cosimgym_env.runners.episodes import RunningEpisodes
from cosimgym_env.runners.values import LinkValue


@dataclass(frozen=True)
class Received:
    """For each copy and instance, the last value that has arrived, and its step in the episode or -1."""

    steps: Steps
    values: NDArray[Any]


@dataclass(frozen=True)
class LinkState:
    """Every step before `first_open` has arrived or is lost, and `settled` is what they leave."""

    first_open: int
    settled: Received


class ImperfectLinkReader(LinkReader):
    """Gives the most recently sent of the values that have arrived.

    `stream` names its random numbers, `instances` counts those that draw for themselves, and
    `publisher_offset` is the place within a tick at which values are sent.
    """

    def __init__(
        self,
        subscription: Subscription,
        link: Link,
        episodes: RunningEpisodes,
        waits: bool,
        stream: str,
        instances: int,
        publisher_offset: float,
    ) -> None:
        super().__init__(subscription, link, episodes, waits)
        self._stream, self._publisher_offset = stream, publisher_offset
        width = max(instances, self.subscription.ring[..., self._columns].shape[-1])
        self._instances = np.arange(width)[None]
        self._shape = (*self.subscription.shape[:-1], width)
        self._is_float = self._is_float and width == 1
        self._longest_delay = ceil(self.link.drawn_delay[1]) if self.link.drawn_delay else 0
        self._first_open = 0
        self._settled = Received(np.full(self._shape[-2:], -1), np.zeros(self._shape))
        self._draws: dict[int, tuple[FloatArray, FloatArray | None]] = {}

    def begin(self, initial: NDArray[Any], mask: Mask | None) -> None:
        begins = np.ones(self._shape[-2:], bool) if mask is None else mask[:, None]
        self._settled = Received(
            np.where(begins, -1, self._settled.steps), np.where(begins, initial, self._settled.values)
        )
        self._draws = {}
        if mask is None:
            self._first_open = 0

    def step_seen(self, tick: int) -> Steps:
        end = tick - self.link.lag
        return self._received(end, self._step_at(end)).steps

    def get_state(self) -> LinkState:
        return LinkState(self._first_open, self._settled)

    def set_state(self, state: LinkState) -> None:
        self._first_open, settled = state.first_open, state.settled
        self._settled = Received(
            np.broadcast_to(settled.steps, self._shape[-2:]), np.broadcast_to(settled.values, self._shape)
        )
        self._draws = {}

    def read(self, tick: int) -> LinkValue:
        self.subscription.fetch()
        earliest = tick - self.link.lag - self.link.span
        last_settled = self._step_at(earliest - self._longest_delay) - 1
        if last_settled >= self._first_open:
            self._settled = self._received(earliest, last_settled)
            self._first_open = last_settled + 1
            self._draws = {step: draws for step, draws in self._draws.items() if step > last_settled}
        return self._mean(tick) if self.link.span else self._value_at(earliest)

    def _resolution(self, tick: int) -> int:
        return 1 if self.link.drawn_delay else super()._resolution(tick)

    def _value_at(self, tick: int) -> LinkValue:
        values = self._received(tick, self._step_at(tick)).values
        return values.item() if self._is_float else values.copy()

    def _received(self, tick: int, last_step: int) -> Received:
        """What has arrived by that tick, of the steps up to `last_step`."""
        steps, values = self._settled.steps, self._settled.values
        for step in range(self._first_open, last_step + 1):
            if step not in self._draws:
                self._draws[step] = self._draw(step)
            arrival, error = self._draws[step]
            has_arrived = arrival <= tick
            if has_arrived.any():
                sent = self.in_units(self.subscription.values(step, self._columns))
                values = np.where(has_arrived, sent if error is None else sent + error, values)
                steps = np.where(has_arrived, self._own_step(step), steps)
        return Received(steps, values)

    def _draw(self, step: int) -> tuple[FloatArray, FloatArray | None]:
        """The tick at which the step's value arrives, which is infinite if it never does, and its error."""
        link, sent, own_step = self.link, self._first + step * self._period, self._own_step(step)
        seeds = self._episodes.seeds_at(np.array(sent + self._publisher_offset))

        def uniform(purpose: str) -> FloatArray:
            return randomness.uniform(seeds, f"{self._stream} {purpose}", self._instances, own_step)

        arrival = np.where(own_step < 0, np.inf, sent)
        if link.drawn_delay:
            low, high = link.drawn_delay
            arrival = arrival + np.ceil(low + (high - low) * uniform("delay"))
        if link.loss:
            arrival = np.where(uniform("loss") < link.loss, np.inf, arrival)
        if not link.noise:
            return arrival, None
        # Each lead of a forecast has an error of its own.
        *leads, _, width = self._shape
        numbers = np.arange(width, (1 + leads[0]) * width).reshape(-1, 1, width) if leads else self._instances
        return arrival, link.noise * randomness.normal(seeds, f"{self._stream} noise", numbers, own_step)

    def _own_step(self, step: int) -> Steps:
        """A column with the step's number within each copy's episode."""
        return step - self._episodes.origins // self._period
