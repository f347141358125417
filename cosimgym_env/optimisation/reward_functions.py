"""A reward term that is a function, as tangents that are found by calling it.

That serves a function which is a sum of concave parts, each of one value that the actions affect. Most
penalties are: distances from a band, squares, and costs. It is exact only where the parts are piecewise
linear, so only an MPC on surrogates uses it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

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
        found = found.reshape(*times.shape[:2], len(driven), 2, _TANGENTS)
        for number, (at, _, _) in enumerate(driven):
            slopes, levels = found[:, :, number, 0], found[:, :, number, 1]
            if slopes.any():
                part = objective.variable()
                objective.gain(part * weights)
                for line in np.flatnonzero(np.diff(slopes, prepend=np.inf).any(axis=(0, 1))):
                    objective.within(
                        part - arguments[at].value * slopes[..., line, None], high=levels[..., line, None]
                    )

    def _find_tangents(
        self, known: tuple[float, ...], time: float, driven: tuple[tuple[int, float, float], ...]
    ) -> Array:
        """For each driven value, the slopes and the levels at 0. Distinct ones come first."""
        middle = list(known)
        for at, low, high in driven:
            middle[at] = (low + high) / 2

        def change(moved: dict[int, float]) -> float:
            return self._call([moved.get(at, each) for at, each in enumerate(middle)], time) - base

        base, found, size = self._call(middle, time), np.zeros((len(driven), 2, _TANGENTS)), 0.0
        for number, (at, low, high) in enumerate(driven):
            # The uneven start keeps the points away from round numbers, where bends tend to be.
            points, step = (
                low + (high - low) * (np.arange(_TANGENTS) + 0.4871) / _TANGENTS,
                1e-4 * (high - low) or 1.0,
            )
            values, later = (
                np.array([change({at: each}) for each in (points + shift).tolist()]) for shift in (0, step)
            )
            slopes = (later - values) / step
            is_new = abs(np.diff(slopes, prepend=np.inf)) > 1e-6 * abs(slopes).max()
            chosen = np.flatnonzero(is_new)[np.minimum(np.arange(_TANGENTS), is_new.sum() - 1)]
            found[number], size = (slopes[chosen], (values - slopes * points)[chosen]), size + np.ptp(values)
        rng = np.random.default_rng(0)
        for _ in range(_TRIALS):
            moved = {at: rng.uniform(low, high) for at, low, high in driven}
            expected = sum(
                (slopes * moved[at] + levels).min()
                for (at, _, _), (slopes, levels) in zip(driven, found, strict=True)
            )
            if abs(change(moved) - expected) > _TOLERANCE * size + 1e-9:
                raise NoProgramme("it is a function that is no sum of concave parts, each of one value")
        return found
