"""The forecasters that need no fit. Each gives the steps `leads` after `now`, or NaN if it knows nothing."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import timezones
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.runners.forecasters.past import WEEKS, Past, Steps, by_days_back, latest

_MOST_STEPS_FOR_A_FUNCTION = 10_000


def persistence(past: Past, now: Steps, leads: Steps) -> FloatArray:
    """The latest known value at the same time of day. Without one, the latest of all."""
    (earlier,) = by_days_back(past, now, leads, _latest_day)
    return np.where(np.isnan(earlier), past.at(now), earlier)


def _latest_day(past: Past, days: Steps, steps: Steps) -> FloatArray:
    nearest = past.on_earlier_days(steps, days[:1])
    return latest(past.on_earlier_days(steps, days))[None] if np.isnan(nearest).any() else nearest


def by_function(function: Callable[..., Any], past: Past, now: Steps, leads: Steps) -> FloatArray:
    """A user's `function(past, times)` is called for each time of issue, copy and instance."""
    length = min(round(7 * WEEKS * past.steps_a_day), _MOST_STEPS_FOR_A_FUNCTION)
    steps = np.arange(now.min() - length + 1, now.max() + leads.max() + 1)[:, None, None]
    values = past.at(np.minimum(steps, now.max()))
    times = np.broadcast_to(past.clock(steps).timestamp, values.shape)
    now, leads, copies, instances = np.broadcast_arrays(
        now - steps.item(0), leads, *np.indices(values.shape[1:])
    )
    calls, call = np.unique(np.stack([now, copies, instances]).reshape(3, -1), axis=1, return_inverse=True)
    call, furthest = call.reshape(now.shape), np.zeros(calls.shape[1], np.intp)
    np.maximum.at(furthest, call, leads)
    answers = np.full((len(furthest), furthest.max()), np.nan)
    for answer, count, (last, copy, instance) in zip(answers, furthest, calls.T, strict=True):
        first, stop = last + 1 - length, last + 1
        known, own_times = values[first:stop, copy, instance], times[first : stop + count, copy, instance]
        if not np.isnan(known).all():
            answer[:count] = _call(function, known, own_times, past)
    return answers[call, leads - 1]


def _call(function: Callable[..., Any], values: FloatArray, times: FloatArray, past: Past) -> FloatArray:
    """`times` are those of the values, and then those to forecast."""
    import pandas as pd

    index = pd.DatetimeIndex(timezones.to_datetime(times, None))
    if zone := past.origin.episode.timezone:
        index = index.tz_localize("UTC").tz_convert(zone)
    known, wanted = pd.Series(values, index[: len(values)], name=past.output).dropna(), index[len(values) :]
    answer = np.asarray(function(known, wanted), float)
    if answer.shape not in ((), wanted.shape) or not np.isfinite(answer).all():
        raise CosimError(
            f"the forecaster of '{past.output}' must give a finite number for each of the {len(wanted)} "
            f"times from {wanted[0]} on, but gave {np.array2string(answer, threshold=6)}"
        )
    return answer
