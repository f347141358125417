"""The limits that a plan on a surrogate puts on its setpoints allow all that the setpoints can do."""

import numpy as np
import pytest

from cosimgym_env.fitting.task import no_weights
from cosimgym_env.model_api.programme import Programme, Statements
from cosimgym_env.models.surrogate.constraints import _reach
from cosimgym_env.models.surrogate.dynamics import Coefficients, Dynamics, Scaled, Setpoint

STEPS = 6
ROUNDING = 1e-12  # an output may lie just at a limit


def scaled(*names):
    return Scaled(list(names), np.zeros((1, len(names))), np.ones((1, len(names))))


def two_zones():
    """One setpoint cools both. The second zone warms up as far as it is warmer than the first."""
    inputs, signals, outputs = scaled("cooling"), scaled(), scaled("first", "second")
    weights = no_weights(inputs, signals, outputs, 0, 2)
    weights.feedback[0, :2] = [[0.0, -0.9], [0.0, 0.9]]
    weights.log_capacity[:] = np.log(100)
    setpoints, limit = [Setpoint(0, 0, 1), Setpoint(0, 1, 1)], np.full((1, 2), 100.0)
    constants = np.geomspace(1, 8, 4)
    return Dynamics(inputs, signals, outputs, constants, [], setpoints, -limit, limit, [False] * 2, weights)


@pytest.mark.parametrize("seed", range(5))
def test_any_course_of_a_shared_setpoint_is_within_reach(seed):
    dynamics, filters = two_zones(), np.zeros((1, 1, 4, 2))
    offset, gain, share = np.array([[3.0, 1.0]]), np.ones((1, 1, 2)), np.ones((1, 2))
    coefficients = Coefficients(*(np.array([[each]] * STEPS) for each in (offset, gain, share)))
    setpoint = Programme(Statements(1), "zones", np.arange(STEPS), 1).variable(0.0, 4.0)
    reach = _reach(dynamics, coefficients, filters, np.zeros((1, 1, 4, 0)), [setpoint])
    for step, value in enumerate(np.random.default_rng(seed).uniform(0, 4, STEPS)):
        response = dynamics.respond(filters, offset, np.full((1, 2), value), gain, share)
        beyond = np.maximum(reach.low[step] - response.outputs, response.outputs - reach.high[step])
        assert np.where(reach.may_act[step], beyond < ROUNDING, response.demand == 0).all()
        filters = dynamics.filtered(filters, response.outputs)
