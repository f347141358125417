"""Robust least squares over the unknowns, from several starting points."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cosimgym_env.calibration.problem import Problem
from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import require
from cosimgym_env.model_api.arrays import FloatArray, Mask

#: Of a range. A simulator with a solver of its own has too much numerical noise for a smaller step.
_STEP = 2e-3
#: Beyond so many times the noise, an error counts by its size and no longer by its square.
OUTLIER = 2.0
#: The noise is taken to be at least this share of the measurements' spread.
_LEAST_NOISE = 1e-3
#: SciPy's first step is no longer than the vector that it starts from, so it would never leave 0.
_SHIFT = 0.5
_MOST_EVALUATIONS, _MOST_ROUNDS = 50, 4
_CANDIDATES_IF_VECTORISED = 63


@dataclass(frozen=True)
class Fit:
    """`errors` are simulated minus measured."""

    positions: FloatArray
    errors: FloatArray
    cost: float
    has_converged: bool


class Search:
    """Moves the `free` unknowns so that the simulation meets the `counted` samples."""

    def __init__(self, problem: Problem, counted: Mask, free: Mask) -> None:
        self._problem, self._counted, self._free = problem, counted, free
        self._measured, self._series = problem.measured[counted], problem.series[counted]
        self.first_guess = np.array([each.start_position for each in problem.ranges])
        self._spread = self._by_series(self._measured, _spread)
        self._known: dict[bytes, FloatArray] = {}

    def from_starts(self, starts: int, on_fit: Callable[[int], None]) -> list[Fit]:
        """Rough fits from the best of many guesses, with the best fit first."""
        count, guesses = len(self._problem.parameters), self.first_guess[None]
        if starts > 1 or np.isnan(self._errors(guesses)).any():
            more = max(_CANDIDATES_IF_VECTORISED if self._problem.is_vectorised else 2 * count, 3 * starts)
            guesses = np.repeat(guesses, 1 + more, axis=0)
            guesses[1:, :count] = (
                require("scipy.stats.qmc", "train").LatinHypercube(count, seed=0).random(more)
            )
        costs = np.hypot(OUTLIER, self._errors(guesses) / self._spread).sum(axis=1)
        if np.isnan(costs).all():
            first = self._problem.failures[0]
            raise CosimError(f"No values within the bounds could be simulated. {first}") from first
        fits = []
        for row in np.argsort(costs)[: min(starts, np.isfinite(costs).sum())]:
            fits.append(self.fit(guesses[row], self._spread, 1e-3))
            on_fit(1)
        return sorted(fits, key=lambda each: each.cost)

    def refined(self, fit: Fit) -> Fit:
        """With each topic weighted by its noise, which the errors of the last fit tell."""
        for _ in range(_MOST_ROUNDS):
            noise = self.noise(fit)
            fit = self.fit(fit.positions, noise, 1e-4)
            if np.allclose(self.noise(fit), noise, rtol=0.25, atol=0):
                break
        return fit

    def noise(self, fit: Fit) -> FloatArray:
        """For each sample, the standard deviation of its topic's errors, without outliers."""
        return np.maximum(self._by_series(fit.errors, deviation), _LEAST_NOISE * self._spread)

    def fit(self, start: FloatArray, noise: FloatArray, tolerance: float) -> Fit:
        def whole(free: FloatArray) -> FloatArray:
            positions = start.copy()
            positions[self._free] = free - _SHIFT
            return positions

        def residuals(free: FloatArray) -> FloatArray:
            here = whole(free)
            guesses = (
                np.vstack([here, self._neighbours(here, 1)]) if self._problem.is_vectorised else here[None]
            )
            # A weak pull towards the first guess decides what the measurements leave open.
            return np.r_[self._errors(guesses)[0] / noise, (here - self.first_guess)[self._free]]

        def jacobian(free: FloatArray) -> FloatArray:
            return np.vstack([self.jacobian(whole(free)) / noise[:, None], np.eye(len(free))])

        found = require("scipy.optimize", "train").least_squares(
            residuals,
            start[self._free] + _SHIFT,
            jacobian,
            bounds=(_SHIFT, _SHIFT + 1),
            loss="soft_l1",
            f_scale=OUTLIER,
            ftol=tolerance,
            xtol=tolerance / 10,
            max_nfev=_MOST_EVALUATIONS,
        )
        return Fit(whole(found.x), found.fun[: len(noise)] * noise, found.cost, found.success)

    def jacobian(self, here: FloatArray, is_central: bool = False) -> FloatArray:
        """Samples by free unknowns. Where the simulator fails on one side, the other side is taken."""
        slopes = []
        for side in (1, -1):
            others = self._neighbours(here, side)
            errors = self._errors(np.vstack([here, others]))
            steps = (others - here).sum(axis=1, keepdims=True)
            slopes.append((errors[1:] - errors[0]) / steps)
            if not (is_central or np.isnan(errors).any()):
                break
        return np.asarray(np.ma.masked_invalid(slopes).mean(axis=0).filled(0.0)).T

    def _neighbours(self, here: FloatArray, side: int) -> FloatArray:
        steps = np.where(np.abs(here + side * _STEP - 0.5) <= 0.5, side * _STEP, -side * _STEP)
        return (here + np.diag(steps))[self._free]

    def _errors(self, guesses: FloatArray) -> FloatArray:
        """The last call's results are kept, since a Jacobian is asked for where the errors just were."""
        keys = [each.tobytes() for each in guesses]
        self._known = {key: self._known[key] for key in keys if key in self._known}
        if new := [row for row, key in enumerate(keys) if key not in self._known]:
            errors = self._problem.simulate(guesses[new], self._counted) - self._measured
            self._known.update(zip((keys[row] for row in new), errors, strict=True))
        return np.array([self._known[key] for key in keys])

    def _by_series(self, values: FloatArray, measure: Callable[[FloatArray], float]) -> FloatArray:
        result = np.empty(len(values))
        for series in np.unique(self._series):
            result[self._series == series] = measure(values[self._series == series])
        return result


def deviation(errors: FloatArray) -> float:
    """The standard deviation, without outliers. A median would be 0 for a device that is often off."""
    return float(np.quantile(np.abs(errors), 0.8) / 1.2816)


def _spread(values: FloatArray) -> float:
    return deviation(values - np.median(values)) or float(values.std()) or abs(float(values[0])) or 1.0
