"""One link at its reader's end: which step's value to take from a subscription, and in which units."""

from collections.abc import Callable, Sequence
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.federation.interfaces.subscriptions import Subscription
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.data import Link
from cosimgym_env.runners.episodes import RunningEpisodes

#: Values by step, lead, row and instance, and the row of each copy. Without that, each copy has its own.
Block = tuple[NDArray[np.float64], NDArray[np.intp] | None]


class LinkReader:
    """`read(tick)` gives a float where one copy reads one number, else a new array of copies by instances.

    A reader that does not wait for its sources (`waits` is false) takes the latest value that has arrived.
    """

    def __init__(
        self, subscription: Subscription, link: Link, episodes: RunningEpisodes, waits: bool
    ) -> None:
        self.subscription, self.link, self._episodes, self._waits = subscription, link, episodes, waits
        layout = subscription.layout
        self._first, self._period, self._depth = layout.source.first_tick, layout.source.period, layout.depth
        self._columns = (
            slice(link.instance, link.instance + 1) if isinstance(link.instance, int) else slice(None)
        )
        self._is_float = layout.port.is_number and subscription.ring[0, ..., self._columns].shape == (1, 1)
        self._converts = (link.scale, link.offset) != (1.0, 0.0)
        #: What it gives until the source has stepped, in the reader's units.
        self.initial: Any = None
        self.read = self._read_mean if link.span else self.sampler(0)

    def offered(self) -> NDArray[Any]:
        """The source's initial value as it was published."""
        return self.subscription.initial()[..., self._columns]

    def in_units(self, values: Any) -> Any:
        if self._converts:
            values = values * self.link.scale
        return values + self.link.offset if self.link.offset else values

    def begin(self, initial: NDArray[Any], mask: Mask | None) -> None:
        if mask is not None:
            initial = np.where(mask[:, None], initial, self.initial)
        self.initial = initial.item() if self._is_float and initial.size == 1 else initial

    def step_seen(self, tick: int) -> Any:
        """For each copy, which of the source's steps of this episode is read at that tick; -1 for none."""
        return np.maximum((tick - self.link.lag - self._first - self._episodes.origins) // self._period, -1)

    def series(self, tick: int, resolution: int) -> list[Any]:
        """The values over the link's span before `tick`, one every `resolution` ticks."""
        self.subscription.fetch()
        end = tick - self.link.lag
        return [self._value_at(each) for each in range(end - self.link.span, end, resolution)]

    @property
    def can_read_block(self) -> bool:
        link = self.link
        return bool(self.subscription.layout.block_length) and not (link.span or link.is_random)

    def steps_in_block(self, tick: int, period: int) -> int:
        """How many reads, at this tick and every `period` after it, fall in the source's present block."""
        self.subscription.fetch()
        start = tick - self.link.lag - self._first
        if start < self._episodes.latest_origin:  # some copies still read the initial value
            return 1
        block_ticks = self.subscription.layout.block_length * self._period
        return len(range(start % block_ticks, block_ticks, period))

    def read_block(self, tick: int, period: int, count: int) -> Block:
        """What `read` gives in so many of the `steps_in_block`."""
        start = tick - self.link.lag - self._first
        if start < self._episodes.latest_origin:
            return np.atleast_2d(self.read(tick))[None], None
        steps = self._steps_read(np.arange(start, start + count * period, period) // self._period)
        return self.in_units(self.subscription.rows(steps, self._columns)), self.subscription.index

    def sampler(self, earlier: int) -> Callable[[int], Any]:
        """A function from a tick to the link's value so many ticks earlier.

        `read` is right in all cases. The other two are its shortest forms for a step in mid-episode.
        """
        subscription, lag = self.subscription, self.link.lag + earlier
        is_updated, receive, cells = subscription.is_updated, subscription.receive, subscription.message.data
        width, column = subscription.shape[-1], 1 + (self._columns.start or 0)
        delay, period, depth = lag + self._first, self._period, self._depth
        scale, offset, is_block = self.link.scale, self.link.offset, bool(subscription.layout.block_length)
        episodes, columns, converts = self._episodes, self._columns, self._converts
        # Blocks and objects get a new ring buffer with each message.
        ring = None if is_block or not subscription.layout.port.is_number else subscription.ring[..., columns]

        def read(tick: int) -> Any:
            subscription.fetch()
            return self._value_at(tick - lag)

        def read_float(tick: int) -> Any:
            if tick < delay:
                return read(tick)
            if not is_block or is_updated():  # most other messages are new, so asking does not pay
                receive()
            return cells[column + (tick - delay) // period % depth * width] * scale + offset

        def read_array(tick: int) -> Any:
            if tick - delay < episodes.latest_origin:
                return read(tick)
            if is_updated():
                receive()
            step = (tick - delay) // period
            values = subscription.values(step, columns) if ring is None else ring[step % depth].copy()
            return self.in_units(values) if converts else values

        if not self._waits:
            return read
        return read_float if self._is_float else read_array

    def _read_mean(self, tick: int) -> Any:
        values = self.series(tick, self._resolution(tick))
        return sum(values[1:], values[0]) / len(values)

    def _resolution(self, tick: int) -> int:
        """The ticks for which a value holds throughout the span before that tick."""
        return gcd(self._period, self.link.span, tick - self.link.lag - self._first)

    def _step_at(self, tick: int) -> int:
        """The source's step that covers the tick."""
        step = (tick - self._first) // self._period
        return step if self._waits else min(step, int(self.subscription.message[0]))

    def _steps_read(self, steps: Any) -> Any:
        return steps

    def _value_at(self, tick: int) -> Any:
        step = self._step_at(tick)
        if step < 0:
            return self.initial if type(self.initial) is float else self.initial.copy()
        values = self.subscription.values(step, self._columns)
        if self._is_float:
            return values.item() * self.link.scale + self.link.offset
        if tick - self._first < self._episodes.latest_origin:  # some copies have only just begun
            return np.where(tick - self._first < self._episodes.origins, self.initial, self.in_units(values))
        return self.in_units(values)


class SliceReader(LinkReader):
    """An exact forecast, taken from the steps that a source has published in advance."""

    def __init__(self, steps_ahead: Sequence[int], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._steps_ahead = np.array(steps_ahead)
        self.read = self._read_ahead

    def _read_ahead(self, tick: int) -> NDArray[np.float64]:
        """Leads by copies by instances."""
        self.subscription.fetch()
        steps = self._steps_read(self._step_at(tick - self.link.lag))
        return self.in_units(self.subscription.values(steps, self._columns))

    def _steps_read(self, steps: Any) -> Any:
        return np.add.outer(steps, self._steps_ahead)
