"""Finds the inputs that act as a thermostat's setpoint, and the outputs that follow them."""

from contextlib import suppress

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.fitting.windows import Samples
from cosimgym_env.models.surrogate.dynamics import Dynamics, Setpoint
from cosimgym_env.plan.data import FederatePlan
from cosimgym_env.plan.units import conversion

#: The least share of its distance from a setpoint that an output must cover in a step, and the least share of
#: the strongest pull on that output.
_LEAST_PULL, _LEAST_SHARE = 0.01, 0.3


def find_setpoints(federate: FederatePlan, dynamics: Dynamics, samples: Samples) -> list[Setpoint]:
    """An output follows an input of its own kind if it moves toward it, from one side above all."""
    inputs, found = dynamics.inputs.physical(samples.inputs), []
    before, after = (
        dynamics.outputs.physical(each) for each in (samples.filters[..., 0, :], samples.outputs)
    )
    for output, name in enumerate(dynamics.outputs.names):
        rows = np.isfinite(after[..., output]) & (samples.can_start & ~samples.is_held_out)[:, None]
        last, change = before[..., output][rows], (after - before)[..., output][rows]
        candidates, distances = [], []
        for at, key in enumerate(dynamics.inputs.names):
            units = federate.inputs[key].units, federate.outputs[name].units
            with suppress(CosimError):  # they are of different kinds
                scale, offset = conversion(*units)
                distance = inputs[..., at][rows] * scale + offset - last
                if (units[0] is None) == (units[1] is None) and 0.03 < (distance > 0).mean() < 0.97:
                    candidates += [Setpoint(at, output, sign, scale, offset) for sign in (1, -1)]
                    distances += [np.minimum(distance, 0.0), np.maximum(distance, 0.0)]
        if candidates:
            pulls = np.linalg.lstsq(np.column_stack([*distances, last, np.ones(len(last))]), change)[0][:-2]
            least = max(_LEAST_PULL, _LEAST_SHARE * pulls.max())
            stronger = 2 * np.arange(len(pulls) // 2) + pulls.reshape(-1, 2).argmax(axis=1)
            found += [candidates[each] for each in stronger if pulls[each] >= least]
    return found
