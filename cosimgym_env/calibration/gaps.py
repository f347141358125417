"""Long gaps in the logged inputs. What happened in one is unknown, and still shows in the state after it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cosimgym_env.calibration.replay import Topic
from cosimgym_env.calibration.rows import Rows
from cosimgym_env.model_api import Clock
from cosimgym_env.model_api.arrays import FloatOrArray
from cosimgym_env.models.timeseries import TimeSeries

#: A gap is long if it lasts more than so many rows, and so many steps.
_SHORT = 2.5


class Gap(NamedTuple):
    """`low`, `mean` and `high` are those of the input where it was measured."""

    topic: Topic
    begin: float
    end: float
    low: float
    mean: float
    high: float


def long_gaps(topic: Topic, rows: Rows, period: float) -> list[Gap]:
    values = rows.values if rows.held is None else rows.held
    is_known = ~np.isnan(values)
    begins, ends = rows.edges[np.flatnonzero(np.diff(np.r_[True, is_known, True]))].reshape(-1, 2).T
    lengths, known = np.diff(rows.edges)[is_known], values[is_known]
    shortest = _SHORT * max(period, float(np.median(lengths)))
    low, mean, high = known.min(), np.average(known, weights=lengths), known.max()
    return [
        Gap(topic, *map(float, (begin, end, low, mean, high)))
        for begin, end in zip(begins, ends, strict=True)
        if end - begin > shortest
    ]


@dataclass(kw_only=True)
class WithGapValues(TimeSeries):
    """A data file in which some gaps have a constant of their own, in place of the `fill`."""

    #: For each gap: the output, the instance, its begin and end, and the value.
    gap_values: Any = ()

    def value(self, output: str, clock: Clock) -> FloatOrArray:
        values, middle = super().value(output, clock), clock.timestamp + clock.dt / 2
        for key, instance, begin, end, value in self.gap_values:
            if key == output:
                is_within = (begin <= middle) & (middle < end) & (clock.episode.instance == instance)
                values = np.where(is_within, value, values)
        return values if np.ndim(values) else float(values)
