"""Fits the weights of one structure: first to single steps by least squares, then to the whole horizon."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cosimgym_env.fitting.windows import Samples, Windows
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.models.surrogate.dynamics import Dynamics, Setpoint, Weights, feature_counts, flat

_RIDGE, _RIDGE_OF_FEATURES, _RIDGE_OF_GAINS, _RIDGE_OF_SIZES = 1e-5, 2e-4, 3e-4, 3e-4
_MOST_RUNS = 240
_FIRST_SHARE = 0.9
_NEGLIGIBLE = 3e-4  # of the largest weight of an input on that output


@dataclass(frozen=True)
class Structure:
    """What the equations take into account, beside each output's own past and the present signals."""

    setpoints: tuple[Setpoint, ...] = ()
    #: The hour of the day, and the weekend.
    calendar: bool = False
    #: The past of each output acts on every other.
    coupling: bool = False
    #: The signals scale the effect of the inputs, and enter nonlinearly.
    gains: bool = False
    #: So does the calendar.
    gains_by_calendar: bool = False
    #: The effect of an input has two bends.
    bends: bool = False
    #: The time of year.
    season: bool = False


class _Place(NamedTuple):
    """Some columns of one of the packed arrays of weights."""

    array: int
    columns: list[int]


def fitted(
    dynamics: Dynamics,
    structure: Structure,
    samples: Samples,
    horizon: int,
    importance: FloatArray,
    is_state: Mask,
    iterations: int,
    is_new: bool,
) -> Dynamics:
    """The `dynamics` with better weights. Unless it `is_new`, the search starts from its own."""
    if not dynamics.outputs.names:
        return dynamics
    runs = max(_MOST_RUNS // len(dynamics.low), _MOST_RUNS // 4)
    windows = Windows(samples, dynamics, horizon, runs, held_out=False)
    regression = _Regression(dynamics, structure, samples, windows, importance, is_state)
    if is_new:
        dynamics = _stable(regression.of_single_steps())
        short = Windows(samples, dynamics, max(horizon // 8, 1), 6 * runs, held_out=False)
        dynamics = _stable(regression.improved(dynamics, short, iterations // 2))
    return _stable(_pruned(regression.improved(dynamics, windows, iterations)))


class _Regression:
    """Each output has a matrix whose columns are the combinations of all regressors that it may use."""

    def __init__(
        self,
        dynamics: Dynamics,
        structure: Structure,
        samples: Samples,
        windows: Windows,
        importance: FloatArray,
        is_state: Mask,
    ) -> None:
        self._dynamics, self._samples, self._importance = dynamics, samples, importance
        self._causes, self._is_training = windows.causes, ~samples.is_held_out
        counts = feature_counts(len(dynamics.signals.names), len(dynamics.time_constants))
        kinds = np.repeat(list(counts), list(counts.values()))
        calendar, bends = ["hours", "weekend"], ["bends", "products"]
        offsets = ["constant", "start", "signals", "past signals", *calendar * structure.calendar]
        offsets += bends * structure.gains + ["season"] * structure.season
        gains = ["signals", "bends"] * structure.gains + calendar * structure.gains_by_calendar
        gains += ["season"] * (structure.season and structure.gains)
        self._of_gains, self._of_shares = np.isin(kinds, gains), np.isin(kinds, ["constant", *gains])
        self._ridge = np.full(self._regressors(samples.inputs).shape[-1], _RIDGE)
        self._ridge[: len(kinds)] = np.where(
            np.isin(kinds, ["constant", "signals"]), _RIDGE, _RIDGE_OF_FEATURES
        )
        self._bases = [
            self._basis(output, np.isin(kinds, offsets), structure.coupling, is_state)
            for output in range(len(importance))
        ]

    def of_single_steps(self) -> Dynamics:
        """An output with a setpoint is fitted where that does not act, and then shows the effort."""
        dynamics, samples = self._dynamics, self._samples
        weights, targets = dynamics.weights, dynamics.targets(samples.inputs)
        regressors = self._regressors(np.zeros(samples.inputs.shape))
        linear = np.zeros((len(dynamics.low), regressors.shape[-1], len(self._bases)))
        is_held = dynamics.signs * (samples.outputs[..., dynamics.tracked] - targets) > -0.1

        def solve(output: int, given: FloatArray | float) -> None:
            measured = samples.outputs[..., output]
            weight = np.where(
                np.isfinite(measured) & (self._is_training & samples.can_start)[:, None], given, 0
            )
            for instance, own in enumerate(weight.T / np.maximum(weight.sum(axis=0), 1)[:, None]):
                used = regressors[:, instance] @ self._bases[output]
                gram = used.T * own @ used + 10 * _RIDGE * np.eye(used.shape[1])
                right = used.T * own @ np.nan_to_num(measured[:, instance])
                linear[instance, :, output] = self._bases[output] @ np.linalg.solve(gram, right)

        for output in np.unique(dynamics.tracked):
            solve(output, np.where(is_held[..., dynamics.tracked == output].any(axis=-1), 1e-3, 1.0))
        free = np.einsum("tir,iro->tio", regressors, linear)[..., dynamics.tracked]
        demand = np.maximum(dynamics.signs * (free - targets), 0.0)
        capacity = np.maximum(np.quantile(demand[self._is_training], 0.98, axis=0), 0.1)
        regressors = self._regressors(
            np.einsum("tis,isg->tig", _FIRST_SHARE * np.minimum(demand, capacity), dynamics.to_effort)
        )
        for output in np.setdiff1d(np.arange(len(self._bases)), dynamics.tracked):
            solve(output, 1.0)
        share = np.zeros(weights.share.shape)
        share[:, 0] = _FIRST_SHARE
        first = Weights(*self._split(linear), 0 * weights.gain, share, 0 * capacity, np.log(capacity))
        return replace(dynamics, weights=first)

    def improved(self, dynamics: Dynamics, windows: Windows, iterations: int) -> Dynamics:
        """L-BFGS, in coordinates in which the error is about equally steep in all directions."""
        from scipy.optimize import minimize

        start = self._packed(dynamics.weights)
        maps = self._whitening(dynamics, windows)
        sizes = [each.shape[0] * each.shape[2] * len(place.columns) for each, place in maps]
        ridges: list[FloatArray | float] = [
            self._ridge[:, None],
            _RIDGE_OF_GAINS,
            _RIDGE_OF_GAINS,
            _RIDGE_OF_SIZES,
        ]
        is_pulled = np.ones(start[2].shape)
        is_pulled[:, 0] = 0.0

        def unpacked(position: FloatArray) -> list[FloatArray]:
            arrays = [each.copy() for each in start]
            for part, (matrix, place) in zip(np.split(position, np.cumsum(sizes)[:-1]), maps, strict=True):
                arrays[place.array][..., place.columns] += matrix @ part.reshape(
                    len(matrix), matrix.shape[2], len(place.columns)
                )
            return arrays

        def loss(position: FloatArray) -> tuple[float, FloatArray]:
            arrays = unpacked(position)
            value, gradient = windows.loss(self._with(arrays), self._importance)
            slopes, pulled = (
                self._packed(gradient),
                [*arrays[:2], arrays[2] * is_pulled, arrays[3] * [[1], [0]]],
            )
            for slope, array, ridge in zip(slopes, pulled, ridges, strict=True):
                value += float((ridge * array**2).sum())
                slope += 2 * ridge * array
            parts = [
                matrix.swapaxes(1, 2) @ slopes[place.array][..., place.columns] for matrix, place in maps
            ]
            return value, np.concatenate([each.ravel() for each in parts])

        options = {"maxiter": iterations, "maxfun": 2 * iterations, "maxcor": 20, "ftol": 1e-9}
        found = minimize(loss, np.zeros(sum(sizes)), jac=True, method="L-BFGS-B", options=options)
        return self._with(unpacked(found.x))

    def _basis(self, output: int, features: Mask, is_coupled: bool, is_state: Mask) -> FloatArray:
        """Outputs that follow one setpoint act on others through their mean, since they are nearly equal."""
        from scipy.linalg import block_diag

        dynamics, single = self._dynamics, np.eye(len(is_state))
        groups = {
            tuple(each.output for each in dynamics.setpoints if each.input == own.input)
            for own in dynamics.setpoints
        }
        others = [single[list(group)].mean(axis=0) for group in sorted(groups) if group != (output,)]
        is_tracked = output in dynamics.tracked
        others += [
            single[each]
            for each in range(len(single))
            if is_coupled and is_state[each] and each != output and each not in dynamics.tracked
        ]
        filters, drives = np.eye(len(dynamics.time_constants)), np.eye(len(dynamics.drive_inputs))
        own = np.kron(filters if is_state[output] else filters[:, :1], single[output][:, None])
        past = np.hstack([own, *(np.kron(filters, each[:, None]) for each in others)])
        efforts = sorted({each.input for each in dynamics.setpoints if not is_tracked})
        return block_diag(
            np.eye(len(features))[:, features], past, drives, np.eye(len(dynamics.inputs.names))[:, efforts]
        )

    def _regressors(self, effort: FloatArray) -> FloatArray:
        samples = self._samples
        return np.concatenate([samples.features, flat(samples.filters), self._causes, effort], axis=-1)

    def _whitening(self, dynamics: Dynamics, windows: Windows) -> list[tuple[FloatArray, _Place]]:
        """From the optimiser's coordinates to the weights. An output sums its errors as far as it is slow."""
        from scipy.signal import lfilter

        samples, weights, count = self._samples, dynamics.weights, len(self._bases)
        every = Windows(samples, dynamics, 1, len(samples.age), held_out=False)
        step = every.simulate(dynamics)
        effort = step.effort[0] if dynamics.setpoints else samples.inputs[every.starts] * 0
        regressors = self._regressors(np.zeros(samples.inputs.shape))[every.starts]
        regressors[..., regressors.shape[-1] - effort.shape[-1] :] = effort
        features = samples.features[every.starts]
        causes = self._causes[every.starts]
        is_free = 1 - ((step.demand[0] > 0) @ abs(dynamics.to_tracked)).clip(0, 1).mean(axis=(0, 1)) / 2

        def whitened(values: FloatArray, output: int, ridge: float) -> FloatArray:
            own = weights.feedback[:, output::count, output] @ (dynamics.rates[:, 0] ** 0.5)
            pole = np.clip(own.mean() * is_free[output], 0.0, 1 - 1 / max(len(windows.rows) / 4, 1))
            values = (
                lfilter([1], [1, -pole], values, 0).swapaxes(0, 1) if values.size else values.swapaxes(0, 1)
            )
            gram = values.swapaxes(1, 2) @ values * self._importance[output] / values.shape[1]
            return np.linalg.inv(np.linalg.cholesky(gram + ridge * np.eye(gram.shape[-1]))).swapaxes(1, 2)

        maps, single = [], np.eye(features.shape[-1])
        for output, basis in enumerate(self._bases):
            maps.append(
                (basis @ whitened(regressors @ basis, output, _RIDGE_OF_FEATURES), _Place(0, [output]))
            )
            for each in range(len(dynamics.inputs.names)):
                own = dynamics.drive_inputs == each
                size = (causes[..., own] * weights.drive[:, own, output]).sum(axis=-1)
                size += effort[..., each] * weights.effort[:, each, output]
                if size.any():
                    matrix = whitened(
                        features[..., self._of_gains] * size[..., None], output, 10 * _RIDGE_OF_GAINS
                    )
                    maps.append((single[:, self._of_gains] @ matrix, _Place(1, [each * count + output])))
        for at, output in enumerate(dynamics.tracked):
            values = features[..., self._of_shares] * step.demand[0, ..., at, None] * 2
            maps.append(
                (single[:, self._of_shares] @ whitened(values, output, 10 * _RIDGE_OF_GAINS), _Place(2, [at]))
            )
        maps.append(
            (
                np.tile(3 * np.eye(2), (len(dynamics.low), 1, 1)),
                _Place(3, list(range(len(dynamics.setpoints)))),
            )
        )
        return maps

    def _packed(self, weights: Weights) -> list[FloatArray]:
        linear = np.concatenate([weights.offset, weights.feedback, weights.drive, weights.effort], axis=1)
        return [
            linear,
            weights.gain,
            weights.share,
            np.stack([weights.log_size, weights.log_capacity], axis=1),
        ]

    def _with(self, arrays: list[FloatArray]) -> Dynamics:
        linear, gain, share, logs = arrays
        logs = logs.clip(-10, 10)
        return replace(
            self._dynamics, weights=Weights(*self._split(linear), gain, share, logs[:, 0], logs[:, 1])
        )

    def _split(self, linear: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray, FloatArray]:
        weights = self._dynamics.weights
        ends = np.cumsum([each.shape[1] for each in (weights.offset, weights.feedback, weights.drive)])
        offset, feedback, drive, effort = np.split(linear, ends, axis=1)
        return offset, feedback, drive, effort


def _pruned(dynamics: Dynamics) -> Dynamics:
    """Without weights that are next to nothing. They would make a programme larger and harder to solve."""
    weights = dynamics.weights
    least = _NEGLIGIBLE * abs(weights.drive).max(axis=1, keepdims=True, initial=0.0)
    drive, feedback = (np.where(abs(each) < least, 0.0, each) for each in (weights.drive, weights.feedback))
    return replace(dynamics, weights=replace(weights, drive=drive, feedback=feedback))


def _stable(dynamics: Dynamics) -> Dynamics:
    """With the feedback weakened just so far that no deviation can grow."""
    count, feedback = len(dynamics.outputs.names), dynamics.weights.feedback.copy()
    rates = np.repeat(dynamics.rates[:, 0], count)
    for own in feedback:
        weakening = 1e-5
        while (
            abs(np.linalg.eigvals(np.diag(1 - rates) + np.tile(own, len(dynamics.rates)) * rates)).max() > 1
        ):
            own *= 1 - weakening
            weakening = min(1.5 * weakening, 0.1)
    return replace(dynamics, weights=replace(dynamics.weights, feedback=feedback))
