"""Finds the inputs that act as a thermostat's setpoint, and the outputs that follow them."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.fitting.windows import Samples
from cosimgym_env.models.surrogate.dynamics import Dynamics, Setpoint
from cosimgym_env.plan.data import FederatePlan
from cosimgym_env.plan.units import conversion

#: The least share of its distance from a setpoint that an output must cover in a step, and the least share of
#: the strongest pull on that output.
_LEAST_PULL, _LEAST_SHARE = 0.01, 0.3
#: An output that is on one side of an input in a smaller share of the steps shows no pull from that side.
_SELDOM = 0.03
#: An idle setpoint lies within so many standard deviations of its output.
_FARTHEST = 8.0
_ALIKE, _LEAST_CORRELATION = 0.7, 0.5
#: An output is at its setpoint within so many standard deviations. A fitted share from this one up means all.
_AT_THE_SETPOINT, _NEARLY_ALL = 1e-3, 0.9


def find_setpoints(federate: FederatePlan, dynamics: Dynamics, samples: Samples) -> list[list[Setpoint]]:
    """An output follows an input of its own kind if it moves toward it, from one side above all.

    Gives one list, or two to choose from where the outputs follow an input from both sides alike.
    """
    inputs = dynamics.inputs.physical(samples.inputs)
    before, after = (
        dynamics.outputs.physical(each) for each in (samples.filters[..., 0, :], samples.outputs)
    )
    conversions, following, idle = _conversions(federate, dynamics), [], []
    #: For each input, how strongly it pulls its outputs down, and up.
    sides = np.zeros((inputs.shape[-1], 2))
    for output in dict.fromkeys(output for _, output in conversions):
        rows = np.isfinite(after[..., output]) & (samples.can_start & ~samples.is_held_out)[:, None]
        last, change = before[..., output][rows], (after - before)[..., output][rows]
        crossing, distances = [], []
        for at in (at for at, own in conversions if own == output):
            scale, offset = conversions[at, output]
            distance = inputs[..., at][rows] * scale + offset - last
            if _SELDOM < (distance > 0).mean() < 1 - _SELDOM:
                # Without units, two values may cross by chance, so they must also move together.
                has_units = federate.inputs[dynamics.inputs.names[at]].units
                if has_units or np.corrcoef(distance + last, last + change)[0, 1] > _LEAST_CORRELATION:
                    crossing.append(at)
                    distances += [np.minimum(distance, 0.0), np.maximum(distance, 0.0)]
            elif abs(np.median(distance)) < _FARTHEST * last.std():
                idle.append((at, output, 1 if (distance > 0).mean() > 0.5 else -1))
        pulls = np.linalg.lstsq(np.column_stack([*distances, last, np.ones(len(last))]), change)[0][:-2]
        for at, (down, up) in zip(crossing, pulls.reshape(-1, 2), strict=True):
            if max(down, up) >= max(_LEAST_PULL, _LEAST_SHARE * pulls.max()):
                following.append((at, output))
                sides[at] += down, up
    found = [(at, output, 1 if sides[at, 0] > sides[at, 1] else -1) for at, output in following]
    # Beside a cooling setpoint that acts, a heating setpoint may have stayed idle all summer.
    for at, output, sign in idle:
        if not sides[at].any() and {each[2] for each in found if each[1] == output} == {-sign}:
            found.append((at, output, sign))
    is_unclear = sides.min(axis=1) > _ALIKE * sides.max(axis=1)
    turned = [[(at, output, -sign if is_unclear[at] else sign) for at, output, sign in found]] * bool(
        is_unclear.any()
    )
    return [[Setpoint(*each, *conversions[each[:2]]) for each in choice] for choice in (found, *turned)]


def with_exact_setpoints(dynamics: Dynamics, samples: Samples) -> Dynamics:
    """A setpoint at which its output often lies exactly removes all of its error, and not nearly all.

    A fit averages over the steps in which the plant was at its limit. A plan would pay for that shortfall in
    every step, with a setpoint that lies needlessly far inside the band.
    """
    distances = abs(samples.outputs[..., dynamics.tracked] - dynamics.targets(samples.inputs))
    is_exact = (distances < _AT_THE_SETPOINT).mean(axis=0) > _SELDOM
    share = dynamics.weights.share / np.where(is_exact, _NEARLY_ALL, 1.0)[:, None]
    return replace(dynamics, weights=replace(dynamics.weights, share=share))


def _conversions(federate: FederatePlan, dynamics: Dynamics) -> dict[tuple[int, int], tuple[float, float]]:
    """For each input and output whose units fit, or are not given. A power follows no setpoint."""
    found = {}
    for output, name in enumerate(dynamics.outputs.names):
        for at, key in enumerate(dynamics.inputs.names):
            units = federate.inputs[key].units, federate.outputs[name].units
            if not dynamics.has_floor[output]:
                with suppress(CosimError):  # they are of different kinds
                    found[at, output] = conversion(*units)
    return found
