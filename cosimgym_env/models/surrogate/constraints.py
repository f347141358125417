"""A surrogate's equations in a programme."""

from typing import Any

import numpy as np

from cosimgym_env.model_api import Programme, Values
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.model_api.expressions import STEPS, Linear, bounds, take, total, where
from cosimgym_env.models.surrogate.dynamics import Coefficients, Dynamics

_ROOM = 1e-6  # for the solver's rounding


def stated_outputs(
    dynamics: Dynamics,
    coefficients: Coefficients,
    output_filters: FloatArray,
    drive_filters: FloatArray,
    inputs: Values,
    programme: Programme,
    is_exact: bool,
) -> Values:
    """The outputs in all coming steps, from the filters as they are now.

    A setpoint acts on one side only, which would take binary variables in every step. Unless the result
    `is_exact`, only the first step has them. In later ones, the programme chooses what each setpoint removes,
    as far as the weakest and the strongest setpoint allow.
    """
    weights, (offset, gain, share) = dynamics.weights, coefficients
    count, scaled = len(dynamics.outputs.names), dynamics.inputs
    controlled = [
        (inputs[key] - scaled.mean[:, at]) / scaled.scale[:, at] for at, key in enumerate(scaled.names)
    ]
    causes = _drives(dynamics, controlled, drive_filters, programme)
    past, ties = _output_filters(dynamics, output_filters, programme)
    free = [
        offset[..., output]
        + _weighted(past, weights.feedback[..., output])
        + _weighted(causes, gain[..., dynamics.drive_inputs, output] * weights.drive[..., output])
        for output in range(count)
    ]
    removed = _demands(
        dynamics, coefficients, output_filters, drive_filters, controlled, free, programme, is_exact
    )
    effects = share[..., None] * (dynamics.to_tracked + dynamics.to_effort @ (gain * weights.effort))
    outputs = {}
    for output, name in enumerate(dynamics.outputs.names):
        value = free[output] + _weighted(removed, effects[..., output])
        if dynamics.has_floor[output]:
            value = programme.maximum(value, dynamics.low[:, output])
        value = _tie(programme, ties[output], value)
        outputs[name] = value * dynamics.outputs.scale[:, output] + dynamics.outputs.mean[:, output]
    return outputs


def _weighted(values: list[Any], weights: FloatArray) -> Any:
    return total(value * weights[..., at] for at, value in enumerate(values) if weights[..., at].any())


def _drives(
    dynamics: Dynamics, controlled: list[Any], filters: FloatArray, programme: Programme
) -> list[Any]:
    """The drives, and then their filters, as `weights.drive` has them."""
    is_used = np.count_nonzero(dynamics.weights.drive, axis=(0, 2))
    values: list[Any] = [
        controlled[each.input]
        if each.knot is None
        else programme.maximum(controlled[each.input] - each.knot, 0.0)
        for each in dynamics.drives
    ]
    for number, rate in enumerate(dynamics.rates[:, 0]):
        for column, value in enumerate(values[: len(dynamics.drives)]):
            before: Any = 0.0
            if is_used[len(values)]:
                present, (low, high) = filters[..., number, column], bounds(value)
                low, high = (
                    np.minimum(low.min(axis=STEPS), present),
                    np.maximum(high.max(axis=STEPS), present),
                )
                before, after = programme.state(present, low - _ROOM, high + _ROOM)
                programme.equal(after, before * (1 - rate) + value * rate)
            values.append(before)
    return values


def _output_filters(
    dynamics: Dynamics, filters: FloatArray, programme: Programme
) -> tuple[list[Any], list[Linear | None]]:
    """Each filter before each step, and for each output that has any, the variable that stands for it."""
    count = len(dynamics.outputs.names)
    is_used = dynamics.weights.feedback.any(axis=(0, 2)).reshape(-1, count)
    past: list[Any] = [0.0] * is_used.size
    ties: list[Linear | None] = [None] * count
    for output in np.flatnonzero(is_used.any(axis=0)).tolist():
        present = filters[..., output]
        # A measured output may have left the range of the data, as a meter's count does.
        reach = (dynamics.high[:, output] - dynamics.low[:, output]) / 3
        low = (
            np.minimum(
                dynamics.low[:, output], present.min(axis=-1) - reach * (not dynamics.has_floor[output])
            )
            - _ROOM
        )
        high = np.maximum(dynamics.high[:, output], present.max(axis=-1) + reach) + _ROOM
        past[output], value = programme.state(present[..., 0], low, high)
        ties[output] = value
        for number in np.flatnonzero(is_used[1:, output]) + 1:
            before, after = programme.state(present[..., number], low, high)
            programme.equal(
                after, before * (1 - dynamics.rates[number, 0]) + value * dynamics.rates[number, 0]
            )
            past[number * count + output] = before
    return past, ties


def _tie(programme: Programme, variable: Linear | None, value: Any) -> Any:
    if variable is None:
        return value
    programme.equal(variable, value)
    return variable


def _demands(
    dynamics: Dynamics,
    coefficients: Coefficients,
    output_filters: FloatArray,
    drive_filters: FloatArray,
    controlled: list[Any],
    free: list[Any],
    programme: Programme,
    is_exact: bool,
) -> list[Any]:
    if not dynamics.setpoints:
        return []
    (factor, offset), demands = dynamics.setpoint_conversion, []
    is_first = (np.arange(len(coefficients.offset)) == 0)[:, None, None]
    reach = None if is_exact else _reach(dynamics, coefficients, output_filters, drive_filters, controlled)
    for at, each in enumerate(dynamics.setpoints):
        error = each.sign * (free[each.output] - controlled[each.input] * factor[:, at] - offset[:, at])
        capacity = dynamics.capacity[:, at]
        if reach is None:
            demands.append(programme.clip(error, 0.0, capacity))
            continue
        first = programme.at(np.arange(1)).clip(take(error, [0], STEPS), 0.0, capacity)
        demand = programme.variable(0.0, capacity * ~is_first)
        low, high = (np.where(is_first, sign * np.inf, reach[sign > 0][..., at]) for sign in (-1, 1))
        programme.within(each.sign * free[each.output] - demand, low - _ROOM, high + _ROOM)
        demands.append(where(is_first, first, demand))
    return demands


def _reach(
    dynamics: Dynamics,
    coefficients: Coefficients,
    filters: FloatArray,
    drive_filters: FloatArray,
    controlled: list[Any],
) -> tuple[FloatArray, FloatArray]:
    """The least and the most to which each setpoint can take its output, times its sign.

    They come from runs with all inputs at their lowest, and with all at their highest.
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
    reached = np.empty(targets.shape)
    for step in range(len(offset)):
        response = dynamics.respond(filters, forced[step], targets[step], gain[step], share[step])
        reached[step], filters = (
            response.error - response.demand,
            dynamics.filtered(filters, response.outputs),
        )
    reached += dynamics.signs * targets
    return reached.min(axis=1), reached.max(axis=1)
