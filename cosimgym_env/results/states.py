"""Puts a state, which a model gives as it is when a step ends, under the time that it belongs to."""

import numpy as np

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.model_api.quantities import TEMPERATURE_UNITS
from cosimgym_env.plan.data import FederatePlan

#: Of temperatures, lengths and pressures. An energy, a mass or a volume could also be a step's sum.
_UNITS_OF_STATES = (*TEMPERATURE_UNITS, "m", "cm", "mm", "Pa", "kPa", "bar")


def is_state(federate: FederatePlan, output: str) -> bool:
    """See `Port.is_state`."""
    port = federate.outputs[output]
    if not port.is_number or port.is_state is not None:
        return port.is_number and bool(port.is_state)
    is_driven = bool(federate.inputs) and not port.known_ahead
    return is_driven and (port.units in _UNITS_OF_STATES or output.lower() == "soc")


def states_over_time(
    federate: FederatePlan, by_interval: FloatArray, initial: FloatArray, start: int = 0, interval: int = 1
) -> FloatArray:
    """A state at the start of each interval and at the end of the last, as times by instances.

    `by_interval` has the output of the step that covers each interval, and `initial` the one before the
    first. `start` is the ticks from the reset to the first interval, and `interval` the ticks in each.
    Between the ends of a slower federate's steps, its last state holds. One that is not known is NaN.
    """
    ticks = start + interval * np.arange(len(by_interval) + 1)
    steps = (ticks - federate.first_tick) // federate.period
    last_end = np.where(steps > 0, federate.first_tick + steps * federate.period, 0)
    states = np.vstack([initial, by_interval], dtype=float)[np.maximum(last_end - start, 0) // interval]
    states[last_end < start] = np.nan
    return states
