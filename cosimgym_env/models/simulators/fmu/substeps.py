"""Divides a federate's step into communication steps, and takes the mean of an output over them."""

import math
from collections.abc import Sequence
from typing import Any

from cosimgym_env.errors import ParameterError
from cosimgym_env.models.simulators.fmu.description import ModelDescription

_LONGEST = 60.0  # in seconds
_FEWEST = 10


def count_steps(description: ModelDescription, dt: float, step_size: float | None, means: list[str]) -> int:
    """The number of equal communication steps in a step of `dt` seconds."""
    if step_size is not None:
        if not (count := _whole_ratio(dt, step_size)):
            raise ParameterError(
                "step_size", f"the federate's period of {dt:g} s must be a whole multiple of {step_size:g} s"
            )
        return count
    if not means:
        return 1
    wanted = max(_FEWEST, math.ceil(dt / _LONGEST))
    if not description.has_fixed_step:
        return wanted
    if description.step_size and (most := _whole_ratio(dt, description.step_size)):
        return next((count for count in range(wanted, most) if most % count == 0), most)
    raise ParameterError(
        "step_size",
        f"the mean of '{means[0]}' needs several steps in each period, but {description.path.name} has a "
        f"fixed step, and states none that divides {dt:g} s. Give its step as `step_size`. Write "
        f"`step_size: {dt:g}` if its outputs are means over the period already.",
    )


def mean(samples: Sequence[Any]) -> Any:
    """By the trapezoidal rule, from the values at the ends of equal steps.

    The value at the start is extrapolated, since FMI gives no output between new inputs and the next step.
    """
    if len(samples) == 1:
        return samples[0]
    start = 2 * samples[0] - samples[1]
    return (sum(samples) + (start - samples[-1]) / 2) / len(samples)


def _whole_ratio(dt: float, step_size: float) -> int:
    """0 if the ratio is no whole number."""
    count = round(dt / step_size)
    return count if math.isclose(count * step_size, dt) else 0
