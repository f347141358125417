"""The forecaster `learnt`: a ridge regression for each lead, on recent values and on earlier days.

It predicts how far a value will be from the usual one for its time of day. All its features are differences
between known values, so the same weights hold for any units and any size of a plant.

It is fitted again each week, on the training periods that have passed. A fit on later training periods would
let the future change a forecast, and would know the scored days by heart where no test period is set aside.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.runners.forecasters.past import Past, Steps, at_distinct, by_days_back, earlier_days, latest

_FEATURES = 12
_FITTED_LEADS = 16  # within a day; any other lead takes the weights of the nearest
_MOST_SAMPLES_A_WEEK = 250
_MOST_INSTANCES = 8
#: Before there is data to fit, the present deviation from the usual value fades with this time constant.
_FADING_SECONDS = 3 * 3600.0
#: The pull toward those first weights, in samples, and the weight that a week loses with each later one.
_RIDGE, _FORGETTING = 10.0, 0.05


class Weights:
    """The regression of one output, fitted as far as it has been asked for. All instances share it."""

    def __init__(self, start: float, dt: float) -> None:
        steps_a_day = max(DAY / dt, 1.0)
        self._start, self._dt, self._week = start, dt, round(7 * steps_a_day)
        within_a_day = np.geomspace(1, int(steps_a_day), _FITTED_LEADS)
        self._leads = np.unique(np.rint([*within_a_day, 1.2 * steps_a_day, 1.8 * steps_a_day])).astype(
            np.intp
        )
        self._prior = np.zeros((len(self._leads), _FEATURES))
        self._prior[:, 0] = np.exp(-self._leads * dt / _FADING_SECONDS)
        #: For each lead, the sums of all products of the features and the target.
        self._products = np.zeros((len(self._leads), _FEATURES + 1, _FEATURES + 1))
        self._by_week = self._prior[None]

    def at(self, times: FloatArray, leads: Steps, training: Callable[[], Past]) -> FloatArray:
        """For forecasts that are issued at `times`, with the features along a new first axis.

        `training` gives the training periods, with the scenario's start as their origin.
        """
        weeks = ((times - self._start) / self._dt + 0.5).astype(np.intp).clip(0) // self._week
        while len(self._by_week) <= weeks.max():
            self._fit_next_week(training())
        nearest = np.searchsorted((self._leads[1:] + self._leads[:-1]) / 2, leads)
        return self._by_week.reshape(-1, _FEATURES).T.take(weeks * len(self._leads) + nearest, axis=1)

    def _fit_next_week(self, training: Past) -> None:
        stop = len(self._by_week) * self._week
        # Each week begins at another step, so that every time of day comes up.
        stride = -(-self._week // _MOST_SAMPLES_A_WEEK)
        now = np.arange(stop - self._week + len(self._by_week) % stride, stop, stride)[None, :, None, None]
        leads = self._leads[:, None, None, None]
        usual, features = _features(training, now, leads)
        target = np.where(now + leads < stop, training.at(np.minimum(now + leads, stop - 1)), np.nan) - usual
        is_sample = ~np.isnan(target + training.at(now))
        chosen = slice(None, None, -(-target.shape[-1] // _MOST_INSTANCES))
        samples = np.stack([np.where(is_sample, each, 0.0)[..., chosen] for each in (*features, target)], -1)
        # A large instance, or a week with large values, must not outweigh the others.
        size = np.sqrt(np.square(samples).mean(axis=(0, 1, 2, 4), keepdims=True))
        samples = (samples / np.where(size > 0, size, 1.0)).reshape(len(self._leads), -1, _FEATURES + 1)
        self._products = (1 - _FORGETTING) * self._products + np.einsum("lsi,lsj->lij", samples, samples)
        left = self._products[:, :-1, :-1] + _RIDGE * np.eye(_FEATURES)
        right = self._products[:, :-1, -1] + _RIDGE * self._prior
        self._by_week = np.append(
            self._by_week, np.linalg.solve(left, right[..., None])[None, ..., 0], axis=0
        )


def learnt(
    weights: Weights, training: Callable[[], Past], past: Past, now: Steps, leads: Steps
) -> FloatArray:
    """The steps `leads` after `now`, or NaN if nothing is known."""
    usual, features = _features(past, now, leads)
    factors = weights.at(past.clock(now).timestamp, leads, training)
    return sum((factor * feature for factor, feature in zip(factors, features, strict=True)), usual)


def _features(past: Past, now: Steps, leads: Steps) -> tuple[FloatArray, list[FloatArray]]:
    """The usual value of each coming step, and the features. One that is not known is 0."""
    present, day_mean, ratio, *recent = at_distinct(partial(_recent, past), now)
    usual, varies, *others = by_days_back(past, now, leads, _at_same_time)
    is_known = ~np.isnan(usual)
    usual = np.where(is_known, usual, present)
    # What has been 0 at this time on every day, as the sun is at night, stays so.
    deviations = (*recent, ratio * usual, _or_zero(day_mean - usual))
    return usual, [*(each * varies for each in deviations), *others]


def _recent(past: Past, steps: Steps) -> FloatArray:
    """The latest value, the mean of the last day, the relative deviation, and six deviations."""
    back = np.append([0, 1], np.rint(np.arange(1, 8) * past.steps_a_day / 8)).astype(np.intp)
    earlier = steps - back[:, None, None, None]
    values = past.at(earlier)
    usual, _, *others = at_distinct(partial(_at_same_time, past, earlier_days(1)), earlier)
    deviations, day_mean = _or_zero(values - usual), _mean(values[1:])
    size = _or_zero(abs(values[0]) + abs(usual[0]) + abs(day_mean))
    ratio = deviations[0] / np.where(size > 0, size, np.inf)
    lately = deviations[0], deviations[1] - deviations[0], deviations[2], _mean(deviations[1:])
    return np.stack([values[0], day_mean, ratio, *lately, others[0][0], others[1][0]])


def _at_same_time(past: Past, days: Steps, steps: Steps) -> FloatArray:
    """The usual value, whether it has varied from 0, and how far four other means are from it.

    The usual value is the mean of the earlier days of the same kind: workdays, or weekends.
    """
    values, weekday = past.on_earlier_days(steps, days), past.clock(steps).weekday
    is_weekend = (np.arange(7) - days[:, None]) % 7 >= 5
    is_alike = is_weekend.take(weekday.astype(np.intp), axis=1) == (weekday >= 5)
    every_day, alike = _mean(values), _mean(values, is_alike)
    usual = np.where(np.isnan(alike), every_day, alike)
    others = latest(values), _mean(values[:7]), _mean(values[days % 7 == 0]), every_day
    return np.stack([usual, (abs(values) > 0).any(axis=0), *(_or_zero(each - usual) for each in others)])


def _mean(values: FloatArray, counts: Mask | bool = True) -> FloatArray:
    """Of those along the first axis that are not NaN. NumPy's `sum` would round by the batch's shape."""
    counts = ~np.isnan(values) & counts
    count = np.count_nonzero(counts, axis=0)
    return sum(np.where(counts, values, 0.0)) / np.where(count > 0, count, np.nan)


def _or_zero(values: FloatArray) -> FloatArray:
    return np.where(np.isnan(values), 0.0, values)
