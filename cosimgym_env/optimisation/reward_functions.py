"""A reward term that is a function, as tangents that are found by calling it.

That serves a function which is a sum of concave parts, each of one value that the actions affect. Most
penalties are: distances from a band, squares, and costs. It is exact only where the parts are piecewise
linear, so only an MPC on surrogates uses it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from math import isclose

import numpy as np

from cosimgym_env.errors import NoProgramme
from cosimgym_env.model_api.expressions import Array, Linear, as_array
from cosimgym_env.model_api.programme import Objective
from cosimgym_env.optimisation.signals import Series

#: Takes the term's values and then the actions as one list of numbers, and the time in seconds since 1970.
Call = Callable[[list[float], float], float]

_TANGENTS = 12
_TRIALS = 4
_TOLERANCE = 0.1  # of how much the function varies
_SAME = 1e-7  # a smaller relative difference is rounding


@dataclass(frozen=True)
class Argument:
    """One number of each step. If actions affect it, it mostly lies between `low` and `high`."""

    value: Series
    low: float = 0.0
    high: float = 0.0


class RewardFunction:
    """It keeps the tangents of each step, since the plans of many steps hold that one."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._tangents = lru_cache(maxsize=20_000)(self._find_tangents)

    def state(
        self, objective: Objective, arguments: Sequence[Argument], times: Array, weights: Array
    ) -> None:
        """`times` and `weights` have the axes steps, copies and one more."""
        driven = tuple(
            (at, each.low, each.high) for at, each in enumerate(arguments) if isinstance(each.value, Linear)
        )
        known = np.zeros((*times.shape[:2], len(arguments)))
        for at, each in enumerate(arguments):
            if not isinstance(each.value, Linear):
                # Forecasts that differ only in their last digits share their tangents.
                mantissa, exponent = np.frexp(as_array(each.value)[..., 0].round(6))
                known[..., at] = np.ldexp(np.rint(mantissa * 4096) / 4096, exponent)
        steps = zip(known.reshape(-1, len(arguments)).tolist(), times.ravel().tolist(), strict=True)
        found = np.array([self._tangents(tuple(values), time, driven) for values, time in steps])
        found = found.reshape(*times.shape[:2], len(driven), _TANGENTS, 2)
        for number, (at, _, _) in enumerate(driven):
            slopes, levels = found[:, :, number, :, 0], found[:, :, number, :, 1]
            if slopes.any():
                # A level tangent is a bound, which costs the solver less than a row.
                part = objective.variable(high=np.where(slopes == 0, levels, np.inf).min(-1, keepdims=True))
                objective.gain(part * weights)
                is_new = (np.diff(slopes, prepend=np.inf) != 0) & (slopes != 0)
                for line in np.flatnonzero(is_new.any(axis=(0, 1))):
                    objective.within(
                        part - arguments[at].value * slopes[..., line, None], high=levels[..., line, None]
                    )

    def _find_tangents(
        self, known: tuple[float, ...], time: float, driven: tuple[tuple[int, float, float], ...]
    ) -> Array:
        """For each driven value, the slope and the level at 0 of each tangent. The last one is repeated."""
        middle = list(known)
        for at, low, high in driven:
            middle[at] = (low + high) / 2
        base = self._call(middle, time)

        def change(at: int, value: float) -> float:
            return self._call([*middle[:at], value, *middle[at + 1 :]], time) - base

        parts = [_tangents_along(partial(change, at), low, high) for at, low, high in driven]
        allowed = _TOLERANCE * sum(size for _, size in parts) + 1e-9
        for shares in _trial_shares(len(driven)):
            moved, expected = list(middle), base
            for (at, low, high), share, (lines, _) in zip(driven, shares, parts, strict=True):
                moved[at] = low + (high - low) * share
                expected += min(slope * moved[at] + level for slope, level in lines)
            if abs(self._call(moved, time) - expected) > allowed:
                raise NoProgramme("it is a function that is no sum of concave parts, each of one value")
        return np.array([lines + lines[-1:] * (_TANGENTS - len(lines)) for lines, _ in parts])


def _tangents_along(
    function: Callable[[float], float], low: float, high: float
) -> tuple[list[tuple[float, float]], float]:
    """The slope and level of each distinct tangent, and how much the function varies."""
    # The uneven start keeps the points away from round numbers, where bends tend to be.
    points = [low + (high - low) * (number + 0.4871) / _TANGENTS for number in range(_TANGENTS)]
    values, step = [function(each) for each in points], 1e-4 * (high - low) or 1.0
    lines, size = list[tuple[float, float]](), max(values) - min(values)
    for point, value in zip(points, values, strict=True):
        if lines and abs(lines[-1][0] * point + lines[-1][1] - value) <= _SAME * size:
            continue
        slope = (function(point + step) - value) / step
        if not lines or not isclose(slope, lines[-1][0], rel_tol=_SAME):
            lines.append((slope, value - slope * point))
    return lines, size


@cache
def _trial_shares(count: int) -> list[list[float]]:
    """For each trial, how far along its range each of so many values lies."""
    shares: list[list[float]] = np.random.default_rng(0).random((_TRIALS, count)).tolist()
    return shares
