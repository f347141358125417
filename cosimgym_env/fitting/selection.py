"""Fits a surrogate, and chooses its structure by the error over the MPC's horizon on held-out days."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import CosimError
from cosimgym_env.fitting.data import Segment, filled, joined
from cosimgym_env.fitting.regression import Structure, fitted
from cosimgym_env.fitting.setpoints import find_setpoints, with_exact_setpoints
from cosimgym_env.fitting.unaffected import find_unaffected, recorded_days
from cosimgym_env.fitting.windows import Samples, Windows, filters_before
from cosimgym_env.model_api import Port, require, timezones
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.models.surrogate.dynamics import Drive, Dynamics, Scaled, Weights, feature_counts
from cosimgym_env.models.surrogate.fit import Fit, HeldOutError, Uncertainty
from cosimgym_env.optimisation.scope import read_outputs, rewarded_outputs
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.plan.forecasts import depends_on_actions

logger = logging.getLogger("cosimgym_env")

_FILTERS = 4
_ONE_HELD_OUT_IN = 5
_LEAST_HORIZONS = 3
#: A richer structure must lower the mean squared error to this share.
_BETTER = 0.95
#: Setpoints are kept up to this share, since a plan that ignores them goes wrong where the data are few.
_WORSE = 1.5
_ITERATIONS_TO_COMPARE, _LAST_ITERATIONS = 60, 200
_MOST_INSTANCES_TO_COMPARE = 2
_KNOTS = (-0.5, 0.5)
_WORDS = {
    "setpoints": "setpoints",
    "calendar": "the time of day and week",
    "coupling": "coupled outputs",
    "gains": "gains that follow the signals",
    "gains_by_calendar": "gains that follow the time of day and week",
    "bends": "inputs with bends",
    "season": "the time of year",
}


@dataclass(frozen=True)
class HeldOut:
    """Steps of the held-out days for the first instance. Each prediction runs for a whole horizon."""

    #: The local time of each step, and its lead from 0.
    local: FloatArray
    leads: NDArray[np.intp]
    measured: dict[str, FloatArray]
    predicted: dict[str, FloatArray]


def surrogate_period(plan: Plan, name: str) -> int:
    """In ticks. It is the agent's if that is a multiple of the federate's, and its actions hold that long."""
    federate, agent = plan.federates[name], plan.federates[AGENT].period
    links = [link for link in federate.all_links if depends_on_actions(plan, link.source)]
    holds = all(link.source == AGENT and not link.lag % agent for link in links)
    return agent if holds and not (agent % federate.period or federate.first_tick) else federate.period


def fit_segments(plan: Plan, name: str, segments: Sequence[Segment], horizon: float) -> tuple[Fit, HeldOut]:
    """The surrogate of that federate, for plans over `horizon` seconds."""
    require("scipy", "train")
    task = _Task(plan, name, segments, horizon)
    several = task.instances > _MOST_INSTANCES_TO_COMPARE
    comparing = _Task(plan, name, segments, horizon, _MOST_INSTANCES_TO_COMPARE) if several else task
    structure = Structure()
    best = comparing.fitted(structure, _ITERATIONS_TO_COMPARE)
    least = comparing.score(best)
    for option, value in comparing.options():
        richer = replace(structure, **{option: value})
        start = None if option in ("setpoints", "bends", "calendar", "coupling") else best
        if (score := comparing.score(found := comparing.fitted(richer, _ITERATIONS_TO_COMPARE, start))) < (
            _BETTER if structure.setpoints or option != "setpoints" else _WORSE
        ) * least:
            structure, best, least = richer, found, score
        logger.debug("With %s, the error on held-out days is %.4g. The least is %.4g.", option, score, least)
    last = task.fitted(structure, _LAST_ITERATIONS, None if several else best)
    return task.result(last if several or task.score(last) < least else best, structure)


class _Task:
    """Instances whose parameters are the same share one surrogate. Of others, `most` are fitted."""

    def __init__(
        self, plan: Plan, name: str, segments: Sequence[Segment], horizon: float, most: int | None = None
    ) -> None:
        self._federate = federate = plan.federates[name]
        self._period = period = plan.seconds(surrogate_period(plan, name))
        self._steps = max(round(horizon / period), 1)
        segments = [part for each in segments for part in each.without_gaps(period)]
        values = federate.parameters.values()
        if not any(each.kind == "per_instance" or each.once for each in values):
            segments = [
                replace(each.instance(at), seed=4 * (each.seed or 0) + at)
                for each in segments
                for at in range(min(federate.n_instances, 4))
            ]
        if sum(each.steps for each in segments) < _LEAST_HORIZONS * self._steps:
            raise CosimError(
                f"too few steps have all inputs of {name}. A fit needs "
                f"{_LEAST_HORIZONS * horizon / 3600:g} h of training periods at the least"
            )
        fed = list(segments[0].inputs)
        controlled = [
            key for key in fed if any(depends_on_actions(plan, link.source) for link in federate.links[key])
        ]
        known = [key for key in fed if key not in controlled]
        self._sources = [key for key in segments[0].outputs if key not in federate.outputs]
        unaffected = [key for key in find_unaffected(segments, controlled, known) if key in federate.outputs]
        unaffected += self._sources
        affected = [key for key in segments[0].outputs if key not in unaffected]

        # Episodes that come in pairs have no feedback yet, so they may be far from any usual state.
        alike = Counter((each.start, each.seed) for each in segments)
        single = [each for each in segments if alike[each.start, each.seed] == 1]
        segments = single if len(single) > len(segments) / 2 else segments

        def read(side: str, names: list[str]) -> FloatArray:
            return joined(segments, side, names)[:, :most]

        age = np.concatenate([np.arange(each.steps) for each in segments])
        lengths = [each.steps for each in segments]
        times = np.repeat([each.start for each in segments], lengths) + age * period
        local = np.asarray(timezones.to_local(times, timezones.zone(plan.timezone)))
        own = filled(read("outputs", unaffected))
        self._days = recorded_days(unaffected, own, local, age, period, self._steps)
        inputs, outputs = read("inputs", controlled), read("outputs", affected)
        signals = np.concatenate([read("inputs", known), own], axis=-1)
        self.instances = outputs.shape[1]
        rewarded = rewarded_outputs(plan).get(name, affected)
        self._is_rewarded = np.isin(affected, rewarded)
        self._importance = np.where(self._is_rewarded, 1.0, 0.1)
        ports = [federate.outputs[key] for key in affected]
        self._is_flow = np.array(
            [_is_flow(port, each) for port, each in zip(ports, outputs.T, strict=True)], bool
        )
        self._is_state = ~self._is_flow & (np.isin(affected, read_outputs(plan, name)) | (len(affected) <= 8))
        self._plain = dynamics = self._without_weights(
            _scaled(controlled, inputs),
            _scaled([*known, *unaffected], signals),
            _scaled(affected, outputs),
            outputs,
        )
        initial, outputs = (dynamics.outputs.standard(each) for each in (read("initial", affected), outputs))
        parts = np.split(outputs, np.cumsum(lengths)[:-1])
        before = np.concatenate(
            [np.concatenate([first[None], part[:-1]]) for first, part in zip(initial, parts, strict=True)]
        )
        whole = [
            np.nan_to_num(filled(np.concatenate([first[None], part])))
            for first, part in zip(initial, parts, strict=True)
        ]
        first, rates = np.array([each[0] for each in whole]), dynamics.rates[:, 0]
        signals = dynamics.signals.standard(signals)
        past_signals = dynamics.filtered(filters_before(rates, signals, signals[age == 0], age), signals)
        self._samples = Samples(
            dynamics.inputs.standard(inputs),
            dynamics.features(signals, past_signals, local[:, None], age[:, None].astype(float)),
            outputs,
            filters_before(rates, np.concatenate([each[1:] for each in whole]), first, age),
            age,
            np.repeat(lengths, lengths) - age,
            local,
            _held_out(times - plan.start, age, horizon),
            np.isfinite(before[..., self._is_state | self._is_rewarded]).all(axis=(1, 2)) | (age == 0),
        )
        self._choices = find_setpoints(federate, dynamics, self._samples)
        self._setpoints = self._choices[0]

    def options(self) -> list[tuple[str, Any]]:
        """What the data allow to be tried, in the order of its usual worth."""
        dynamics, days = self._plain, np.unique(self._samples.local // DAY)
        has_calendar = len(days) >= 10 and self._period <= DAY / 4
        direct = np.delete(self._samples.inputs, [each.input for each in self._setpoints], axis=-1)
        is_continuous = any(len(np.unique(each)) > 3 for each in direct.T)
        allowed = {
            "calendar": has_calendar,
            "coupling": len(dynamics.outputs.names) > 1
            and np.delete(self._is_state, [each.output for each in self._setpoints]).any(),
            "gains": bool(dynamics.signals.names),
            "gains_by_calendar": has_calendar and len(days) >= 28 and bool(dynamics.inputs.names),
            "bends": is_continuous,
            "season": has_calendar and np.ptp(days) > 60,
        }
        options: list[tuple[str, Any]] = [("setpoints", tuple(each)) for each in self._choices if each]
        return options + [
            (each, True) for each, is_allowed in allowed.items() if is_allowed and dynamics.outputs.names
        ]

    def fitted(self, structure: Structure, iterations: int, start: Dynamics | None = None) -> Dynamics:
        setpoints = list(structure.setpoints)
        direct = [
            at for at in range(len(self._plain.inputs.names)) if at not in {each.input for each in setpoints}
        ]
        drives = [Drive(at) for at in direct]
        if structure.bends:
            bent = [at for at in direct if len(np.unique(self._samples.inputs[..., at])) > 3]
            drives += [Drive(at, knot) for at in bent for knot in _KNOTS]
        plain = self._plain
        weights = _no_weights(plain.inputs, plain.signals, plain.outputs, len(drives), len(setpoints))
        dynamics = start or replace(plain, drives=drives, setpoints=setpoints, weights=weights)
        # The zones of one building must not outweigh its power.
        followers = np.unique(dynamics.tracked)
        importance = self._importance.copy()
        importance[followers] *= min(1.0, 1.5 / max(len(followers), 1))
        return fitted(
            dynamics,
            structure,
            self._samples,
            self._steps,
            importance,
            self._is_state,
            iterations,
            start is None,
        )

    def score(self, dynamics: Dynamics) -> float:
        windows, predicted = self._on_held_out_days(dynamics)
        squares = _mean(np.square(predicted - windows.measured), windows.counts, (0, 1, 2))
        return float(squares @ self._importance)

    def result(self, dynamics: Dynamics, structure: Structure) -> tuple[Fit, HeldOut]:
        samples, scaled = self._samples, dynamics.outputs
        dynamics = with_exact_setpoints(dynamics, samples)
        windows, predicted = self._on_held_out_days(dynamics)
        errors, counts = predicted - windows.measured, windows.counts
        squares = np.square(errors * scaled.scale)
        rmse, by_lead = (np.sqrt(_mean(squares, counts, axes)) for axes in ((0, 1, 2), (1, 2)))
        parts = np.array_split(np.arange(self._steps), min(12, self._steps))
        means = np.array([_mean(errors[each], counts[each], (0,)) for each in parts])
        has_mean = np.array([counts[each].any(axis=0) for each in parts])
        relative = np.sqrt(_mean(means**2, has_mean, (0, 1))).max(axis=0)
        relative[~counts.any(axis=(0, 1, 2))] = 1.0
        first_steps = errors[0] * counts[0]
        blocks = [each.mean(axis=0) for each in np.array_split(first_steps, min(12, len(first_steps)))]
        uncertainty = Uncertainty(
            np.clip(relative, 0.02, 0.3),
            np.sqrt(np.square(blocks).mean(axis=(0, 1))),
            self._persistence(dynamics),
        )
        federate, names, starts = self._federate, scaled.names, np.flatnonzero(samples.age == 0)
        defaults = dict(zip(dynamics.inputs.names, dynamics.inputs.mean.mean(axis=0).tolist(), strict=True))
        fit = Fit(
            federate.name,
            self._period,
            self._steps * self._period,
            [_WORDS[each.name] for each in fields(structure) if getattr(structure, each.name)],
            {
                name: HeldOutError(
                    rmse.item(at), by_lead[:, at].tolist(), relative.item(at), bool(self._is_rewarded[at])
                )
                for at, name in enumerate(names)
            },
            {
                key: _plain_port(port, defaults.get(key))
                for key, port in federate.inputs.items()
                if port.is_number
            },
            {
                key: replace(_plain_port(port, None), known_ahead=port.known_ahead and not federate.foreign)
                for key, port in federate.outputs.items()
                if key in (*names, *self._days.names)
            },
            self._sources,
            dynamics,
            uncertainty,
            self._days,
            samples.local[starts],
            scaled.physical(samples.filters[starts, :, 0]),
        )
        shown, end = [], 0
        for run, start in enumerate(windows.starts):
            if start >= end:
                leads = np.flatnonzero(counts[:, run, 0].any(axis=-1))
                shown += [(lead, run) for lead in leads]
                end = start + leads.max(initial=0) + 1
        leads, runs = np.array(shown, np.intp).reshape(-1, 2).T
        rows = windows.rows[leads, runs]
        series = (scaled.physical(each)[:, 0].T for each in (samples.outputs[rows], predicted[leads, runs]))
        return fit, HeldOut(
            samples.local[rows], leads, *(dict(zip(names, each, strict=True)) for each in series)
        )

    def _persistence(self, dynamics: Dynamics) -> FloatArray:
        steps = Windows(self._samples, dynamics, 1, len(self._samples.age), held_out=False)
        errors = ((steps.simulate(dynamics).outputs - steps.measured) * steps.counts)[0]
        products = (errors[1:] * errors[:-1])[np.diff(steps.starts) == 1].sum(axis=(0, 1))
        return np.clip(products / (np.square(errors).sum(axis=(0, 1)) + 1e-12), 0.0, 0.95)

    def _on_held_out_days(self, dynamics: Dynamics) -> tuple[Windows, FloatArray]:
        windows = Windows(self._samples, dynamics, self._steps, 300, held_out=True)
        return windows, windows.simulate(dynamics).outputs

    def _without_weights(
        self, inputs: Scaled, signals: Scaled, outputs: Scaled, values: FloatArray
    ) -> Dynamics:
        least, most = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
        room = 3 * (most - least) + outputs.scale
        has_floor = self._is_flow & (least >= 0).all(axis=0)
        floor = np.where((values <= least + 1e-3 * (most - least)).mean(axis=0) > 0.03, least, 0.0)
        return Dynamics(
            inputs,
            signals,
            outputs,
            np.geomspace(1, max(self._steps / 2, 8), _FILTERS),
            [],
            [],
            outputs.standard(np.where(has_floor, floor, least - room)),
            outputs.standard(most + room),
            has_floor.tolist(),
            _no_weights(inputs, signals, outputs, 0, 0),
        )


def _no_weights(inputs: Scaled, signals: Scaled, outputs: Scaled, drives: int, setpoints: int) -> Weights:
    features = sum(feature_counts(len(signals.names), _FILTERS).values())
    (instances, count), controlled = outputs.mean.shape, len(inputs.names)
    rows = (features, _FILTERS * count, (_FILTERS + 1) * drives, controlled)
    shapes = [
        *((each, count) for each in rows),
        (features, controlled * count),
        (features, setpoints),
        (setpoints,),
        (setpoints,),
    ]
    return Weights(*(np.zeros((instances, *shape)) for shape in shapes))


def _scaled(names: list[str], values: FloatArray) -> Scaled:
    mean, scale = np.nanmean(values, axis=0), np.nanstd(values, axis=0)
    return Scaled(names, mean, np.where(scale > 1e-9 * abs(mean), scale, 1.0))


def _is_flow(port: Port, values: FloatArray) -> bool:
    """A power, or any other value that often rests at 0."""
    return (port.units or "").lstrip("kM") in ("W", "VA", "var") or bool((values == 0).mean() > 0.03)


def _held_out(seconds: FloatArray, age: NDArray[np.intp], horizon: float) -> Mask:
    """Every fifth span of one horizon. If all episodes cover the same few, every fifth episode."""
    days, positions = np.unique(seconds // horizon, return_inverse=True)
    episodes = np.cumsum(age == 0) - 1
    numbers = episodes if len(days) < 2 * _ONE_HELD_OUT_IN and episodes[-1] >= _ONE_HELD_OUT_IN else positions
    is_held_out: Mask = numbers % _ONE_HELD_OUT_IN == 2
    return is_held_out


def _mean(values: FloatArray, counts: Mask, axes: tuple[int, ...]) -> FloatArray:
    mean: FloatArray = (values * counts).sum(axis=axes) / np.maximum(counts.sum(axis=axes), 1)
    return mean


def _plain_port(port: Port, mean: float | None) -> Port:
    """Without what JSON cannot hold. An input that was left to a schedule takes its mean."""
    low, high, default = (
        each if each is None or isfinite(each) else None for each in (port.low, port.high, port.default)
    )
    return replace(port, low=low, high=high, default=mean if default is None and port.default else default)
