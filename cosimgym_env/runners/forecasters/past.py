"""The values that a source has given so far. Every forecaster reads them through `Past`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api import Clock, Source
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray, Mask
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.plan.episodes import TIME_TOLERANCE, Span

#: Counts of a source's steps. The last two axes are copies and instances.
Steps = NDArray[np.intp]
#: A forecaster looks at the same time of day on so many days, and on the same weekday in so many weeks.
RECENT_DAYS = 14
WEEKS = 4


@dataclass(frozen=True)
class Past:
    """An output by its steps from that of `origin`. It is known from `since` on, and within the `spans`."""

    source: Source
    output: str
    origin: Clock
    since: FloatOrArray
    spans: Sequence[Span]

    @property
    def steps_a_day(self) -> float:
        return max(DAY / self.origin.dt, 1.0)

    def clock(self, steps: Steps) -> Clock:
        return self.origin.after(steps.astype(float) * self.origin.dt)

    def at(self, steps: Steps) -> FloatArray:
        """NaN where it is not known."""
        clock = self.clock(steps)
        times = clock.timestamp
        is_known = times >= self.since - TIME_TOLERANCE
        if is_known.all():
            return self.source.value(self.output, clock) + np.zeros(times.shape)
        is_known |= are_within(self.spans, times, clock.dt)
        # A source may fail at a time for which it has no data.
        values = self.source.value(self.output, Clock(clock.episode, clock.elapsed * is_known, clock.dt))
        return np.where(is_known, values, np.nan)

    def days_back(self, leads: Steps) -> Steps:
        """The fewest whole days that lead from the steps so far ahead to known ones."""
        return np.ceil(leads / self.steps_a_day - 1e-9).astype(np.intp).clip(1)

    def on_earlier_days(self, steps: Steps, days: Steps) -> FloatArray:
        """The values so many days before those steps, which have three axes, along a new first axis."""
        return self.at(steps - np.rint(days * self.steps_a_day).astype(np.intp)[:, None, None, None])


def are_within(spans: Sequence[Span], times: FloatArray, length: float) -> Mask:
    """Whether the steps of that length that begin at `times` lie in one of the spans, which are in order."""
    edges = [(first - TIME_TOLERANCE, last - length + TIME_TOLERANCE) for first, last in spans]
    is_within: Mask = np.searchsorted(np.ravel([each for each in edges if each[0] < each[1]]), times) & 1 > 0
    return is_within


def earlier_days(first: int) -> Steps:
    """`RECENT_DAYS` days from `first` on, and then the same weekday up to `WEEKS` weeks back."""
    recent = first + np.arange(RECENT_DAYS)
    return np.append(recent, 7 * (recent[-1] // 7 + np.arange(1, WEEKS - RECENT_DAYS // 7 + 1)))


def latest(values: FloatArray) -> FloatArray:
    """The first along the first axis that is not NaN."""
    if not np.isnan(values[0]).any():
        return values[0]
    return np.take_along_axis(values, np.isnan(values).argmin(axis=0)[None], axis=0)[0]


def at_distinct(compute: Callable[[Steps], FloatArray], steps: Steps) -> FloatArray:
    """Several quantities of each step, along a new first axis. `compute` gets each step only once."""
    distinct, positions = np.unique(steps, return_inverse=True)
    table, positions = compute(distinct[:, None, None]), positions.reshape(steps.shape)
    if steps.shape[-2:] == (1, 1):
        return table.take(positions[..., 0, 0], axis=1)
    return table[:, positions, np.arange(table.shape[2])[:, None], np.arange(table.shape[3])]


def by_days_back(
    past: Past, now: Steps, leads: Steps, compute: Callable[[Past, Steps, Steps], FloatArray]
) -> FloatArray:
    """`compute(past, days, steps)` for the steps `leads` after `now`, with the days that are known then."""
    back, found = past.days_back(leads), None
    for first in np.unique(back).tolist():
        values = at_distinct(partial(compute, past, earlier_days(first)), now + leads * (back == first))
        found = values if found is None else np.where(back == first, values, found)
    assert found is not None
    return found
