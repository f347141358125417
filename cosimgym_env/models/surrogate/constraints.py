"""A surrogate's equations in a programme."""

from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cosimgym_env.model_api import Programme, Values
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.model_api.expressions import STEPS, Linear, as_linear, bounds, take, total
from cosimgym_env.models.surrogate.dynamics import Coefficients, Dynamics

_ROOM = 1e-6  # for the solver's rounding
_DEEPEST = 2.0  # how far an output may lie below its floor, as a multiple of its range


class _Reach(NamedTuple):
    """What the setpoints can do in each step."""

    #: The least and the most to which each takes its output, times its sign.
    low: FloatArray
    high: FloatArray
    #: Its output may pass its strongest value.
    may_act: Mask


def stated_outputs(
    dynamics: Dynamics,
    coefficients: Coefficients,
    output_filters: FloatArray,
    drive_filters: FloatArray,
    inputs: Values,
    programme: Programme,
    is_exact: bool,
    wanted: Collection[str],
) -> Values:
    """The `wanted` outputs in all coming steps, from the filters as they are now.

    A setpoint acts on one side only, which would take binary variables in every step. Unless the result
    `is_exact`, only the first step has them. In later ones, the programme chooses what each setpoint removes,
    as far as the weakest and the strongest setpoint allow.
    """
    dynamics = _only_for(dynamics, wanted)
    weights, (offset, gain, share) = dynamics.weights, coefficients
    count, scaled = len(dynamics.outputs.names), dynamics.inputs
    controlled = [
        (inputs[key] - scaled.mean[:, at]) / scaled.scale[:, at] for at, key in enumerate(scaled.names)
    ]
    causes = _drives(dynamics, controlled, drive_filters, programme, is_exact)
    past, values = _output_filters(dynamics, output_filters, programme, is_exact, wanted)
    free = [
        offset[..., output]
        + _weighted(past, weights.feedback[..., output])
        + _weighted(causes, gain[..., dynamics.drive_inputs, output] * weights.drive[..., output])
        for output in range(count)
    ]
    reach = None
    if dynamics.setpoints and not is_exact:
        reach = _reach(dynamics, coefficients, output_filters, drive_filters, controlled)
    demands = _demands(dynamics, free, controlled, programme, reach)
    effects = share[..., None] * (dynamics.to_tracked + dynamics.to_effort @ (gain * weights.effort))
    removed = {output: _weighted(demands, effects[..., output]) for output in values}
    for output, value in values.items():
        lifted: Any = 0.0
        if dynamics.has_floor[output]:
            lifted = programme.variable(0.0, _DEEPEST * (dynamics.high - dynamics.low)[:, output])
            programme.exclude(lifted, value - dynamics.low[:, output])
        programme.equal(value, free[output] + removed[output] + lifted)
    if reach:
        room = np.where(reach.may_act, _ROOM, np.inf)
        room[0] = np.inf
        low, high = reach.low - room, reach.high + room
        for at, each in enumerate(dynamics.setpoints):
            reached = each.sign * (values[each.output] - removed[each.output]) - demands[at]
            programme.within(reached, low[..., at], high[..., at])
    scaled = dynamics.outputs
    return {
        name: values[at] * scaled.scale[:, at] + scaled.mean[:, at]
        for at, name in enumerate(scaled.names)
        if name in wanted
    }


def _only_for(dynamics: Dynamics, wanted: Collection[str]) -> Dynamics:
    """Without the equations of outputs that have no effect on those."""
    weights, count = dynamics.weights, len(dynamics.outputs.names)
    is_needed = np.isin(dynamics.outputs.names, list(wanted)) | dynamics.to_tracked.any(axis=0)
    acts_on = abs(weights.feedback).sum(axis=0).reshape(len(dynamics.rates), count, count).sum(axis=0) > 0
    for _ in range(count):
        is_needed |= acts_on @ is_needed
    kept = replace(weights, feedback=weights.feedback * is_needed, drive=weights.drive * is_needed)
    return replace(dynamics, weights=kept)


def _demands(
    dynamics: Dynamics, free: list[Any], controlled: list[Any], programme: Programme, reach: _Reach | None
) -> list[Any]:
    """For each setpoint. `free` has the outputs as they would be without any. With no `reach` it is exact."""
    (factor, shift), demands = dynamics.setpoint_conversion, dict[int, Any]()
    if reach:
        is_first = (np.arange(free[dynamics.tracked[0]].shape[STEPS]) == 0)[:, None, None]
        free = [_in_first_step(each) if at in dynamics.tracked else each for at, each in enumerate(free)]
    for own in dict.fromkeys(each.input for each in dynamics.setpoints):
        group = [at for at, each in enumerate(dynamics.setpoints) if each.input == own]
        # Each error is its level plus its slope times the input.
        levels = [dynamics.signs[at] * (free[dynamics.tracked[at]] - shift[:, at]) for at in group]
        slopes, capacities = -(dynamics.signs * factor)[:, group].T, dynamics.capacity[:, group].T
        if not reach:
            found = _clipped(levels, slopes, capacities, controlled[own], programme)
        else:
            first_step = programme.at(np.arange(1))
            first = _clipped(levels, slopes, capacities, _in_first_step(controlled[own]), first_step)
            found = [
                programme.variable(0.0, most * (reach.may_act[..., at] | is_first))
                for at, most in zip(group, capacities, strict=True)
            ]
            for demand, exact in zip(found, first, strict=True):
                first_step.equal(take(demand, [0], STEPS), exact)
        demands |= zip(group, found, strict=True)
    return [demands[at] for at in range(len(demands))]


def _in_first_step(value: Any) -> Any:
    """There the state is known, so most terms drop out."""
    first = as_linear(take(value, [0], STEPS))
    terms = [each for each in first.terms if each.factor.any()]
    return Linear(first.constant, terms) if terms else first.constant


def _clipped(
    levels: list[Any], slopes: FloatArray, capacities: FloatArray, value: Any, programme: Programme
) -> list[Any]:
    """Each level plus its slope times the value, from 0 up to its capacity.

    With known levels, all are functions of the one value. They then share the pieces between their bends,
    which are filled in order. That keeps the solver from giving each zone a setpoint of its own.
    """
    low, high = bounds(value)
    lines = list(zip(levels, slopes, capacities, strict=True))
    if any(isinstance(each, Linear) for each in levels) or not np.isfinite(high - low).all():
        return [programme.clip(level + value * slope, 0.0, most) for level, slope, most in lines]
    bends = [(end - level) / slope for level, slope, most in lines for end in (0.0, most)]
    points = np.sort(np.clip(np.broadcast_arrays(low, high, *bends), low, high), axis=0)
    # Pieces without a length come last and stay empty, so that the solver need not put them in order.
    points[1:] = np.sort(np.where(points[1:] > points[:-1], points[1:], high), axis=0)
    pieces = [programme.variable(0.0, each) for each in points[1:] > points[:-1]]
    for earlier, later in pairwise(pieces):
        programme.within(earlier - later, low=0.0)
        programme.exclude(1 - earlier, later)

    def through(values: FloatArray) -> Any:
        return values[0] + _weighted(pieces, np.moveaxis(np.diff(values, axis=0), 0, -1))

    programme.equal(value, through(points))
    return [through(np.clip(level + points * slope, 0.0, most)) for level, slope, most in lines]


def _weighted(values: list[Any], weights: FloatArray) -> Any:
    return total(value * weights[..., at] for at, value in enumerate(values) if weights[..., at].any())


def _drives(
    dynamics: Dynamics, controlled: list[Any], filters: FloatArray, programme: Programme, is_exact: bool
) -> list[Any]:
    """The drives, and then their filters, as `weights.drive` has them."""
    is_used, values = (
        np.count_nonzero(dynamics.weights.drive, axis=(0, 2)).reshape(len(dynamics.rates) + 1, -1),
        [],
    )
    for each, uses in zip(dynamics.drives, is_used.T, strict=True):
        value = controlled[each.input]
        values.append(programme.maximum(value - each.knot, 0.0) if each.knot and uses.any() else value)
    return values + [
        _filter(value, filters[..., number, at], rate, programme, is_exact)
        if is_used[number + 1, at]
        else 0.0
        for number, rate in enumerate(dynamics.rates[:, 0])
        for at, value in enumerate(values)
    ]


def _output_filters(
    dynamics: Dynamics, filters: FloatArray, programme: Programme, is_exact: bool, wanted: Collection[str]
) -> tuple[list[Any], dict[int, Linear]]:
    """Each filter before each step, and a variable for each output that is needed."""
    count = len(dynamics.outputs.names)
    is_used = dynamics.weights.feedback.any(axis=(0, 2)).reshape(-1, count)
    is_needed = is_used.any(axis=0) | np.isin(dynamics.outputs.names, list(wanted))
    past: list[Any] = [0.0] * is_used.size
    variables = {}
    for output in np.union1d(np.flatnonzero(is_needed), dynamics.tracked).tolist():
        present, low, high = filters[..., output], dynamics.low[:, output], dynamics.high[:, output]
        # A measured output may have left the range of the data, as a meter's count does.
        reach = (high - low) / 3
        low = low if dynamics.has_floor[output] else np.minimum(low, present[..., 0] - reach)
        past[output], value = programme.state(present[..., 0], low, np.maximum(high, present[..., 0] + reach))
        for number in np.flatnonzero(is_used[1:, output]) + 1:
            rate = dynamics.rates[number, 0]
            past[number * count + output] = _filter(value, present[..., number], rate, programme, is_exact)
        variables[output] = value
    return past, variables


def _filter(value: Any, present: FloatArray, rate: float, programme: Programme, is_exact: bool) -> Linear:
    """Before each step. Bounds serve only binary variables, and can make the solver run it backward."""
    low, high = bounds(value)
    room = _ROOM if is_exact else np.inf
    low, high = np.minimum(low.min(axis=STEPS), present), np.maximum(high.max(axis=STEPS), present)
    before, after = programme.state(present, low - room, high + room)
    programme.equal(after, before * (1 - rate) + value * rate)
    return before


def _reach(
    dynamics: Dynamics,
    coefficients: Coefficients,
    filters: FloatArray,
    drive_filters: FloatArray,
    controlled: list[Any],
) -> _Reach:
    """From two runs: with all inputs at their lowest, and with all at their highest.

    Zones that share a thermostat may leave the range of those runs. A limit there would force a plan to be
    like one of them, so the limits also take in the setpoint's own range.
    """
    offset, gain, share = coefficients
    ends = [
        np.stack([np.broadcast_to(end, offset.shape[:-1]) for end in bounds(each)], 1) for each in controlled
    ]
    inputs = np.clip(np.stack(ends, axis=-1), -10.0, 10.0)
    drives, targets = dynamics.drive_values(inputs), dynamics.targets(inputs)
    past = np.empty((*drives.shape[:-1], *drive_filters.shape[-2:]))
    for step in range(len(drives) if dynamics.drives else 0):
        past[step], drive_filters = drive_filters, dynamics.filtered(drive_filters, drives[step])
    forced = offset[:, None] + (gain[:, None] * dynamics.driven(drives, past)).sum(axis=-2)
    error, demand = np.empty(targets.shape), np.empty(targets.shape)
    for step in range(len(offset)):
        response = dynamics.respond(filters, forced[step], targets[step], gain[step], share[step])
        error[step], demand[step] = response.error, response.demand
        filters = dynamics.filtered(filters, response.outputs)
    targets = dynamics.signs * targets
    free = error + targets
    reached = np.concatenate([free - demand, targets], axis=1)
    return _Reach(reached.min(axis=1), reached.max(axis=1), free.max(axis=1) > targets.min(axis=1))
