"""A reward function's tangents, against the function itself."""

import numpy as np
import pytest

from cosimgym_env.errors import NoProgramme
from cosimgym_env.model_api.programme import Objective, Statements
from cosimgym_env.optimisation.matrices import Matrices
from cosimgym_env.optimisation.reward_functions import Argument, RewardFunction
from cosimgym_env.optimisation.solver import solve
from cosimgym_env.optimisation.solving_threads import solve_each

LOW, HIGH = 14.0, 28.0
#: Each is tried in a copy of its own.
TEMPERATURES = np.array([21.0, 12.0, 15.3, 19.9, 20.1, 22.5, 24.2, 27.0, 31.0])


def planned(function, people=(1.0,)):
    """What a programme gains at each temperature, less its gain at 21. `people` has a number a step."""
    steps, statements = len(people), Statements(len(TEMPERATURES))
    objective = Objective(statements, "comfort", np.arange(steps), 1)
    temperature, ones = objective.variable(), np.ones((steps, len(TEMPERATURES), 1))
    objective.equal(temperature, TEMPERATURES[:, None])
    arguments = [Argument(temperature, LOW, HIGH), Argument(np.reshape(people, (-1, 1, 1)))]
    RewardFunction(lambda numbers, time: function(*numbers)).state(objective, arguments, 0 * ones, ones)
    matrices = Matrices(statements)
    gains = np.array([*solve_each(lambda copy, stop: solve(matrices, copy, stop).gain, range(len(ones[0])))])
    return gains - gains[0]


def band(T, people):
    return -people * (max(20 - T, 0) + 3 * max(T - 24, 0))


@pytest.mark.parametrize("people", [(1.0,), (0.0, 0.5, 0.0, 2.0), (0.0,)])
@pytest.mark.parametrize(
    "function",
    [
        band,
        lambda T, people: -people * max(20 - T, 0),
        lambda T, people: 7 - people * max(T - 24, 0),
        lambda T, people: -people * abs(T - 22),
        lambda T, people: 1e-6 * band(T, people),
        lambda T, people: people * T,
        lambda T, people: -abs(T - 22) if people > 1 else -max(T - 25, 0),
    ],
)
def test_straight_pieces_are_exact(function, people):
    true = np.array([sum(function(T, each) for each in people) for T in TEMPERATURES])
    assert planned(function, people) == pytest.approx(true - true[0], abs=1e-6 * np.ptp(true))


def test_a_square_is_close_within_the_usual_range():
    is_usual, spacing = (TEMPERATURES > LOW) & (TEMPERATURES < HIGH), (HIGH - LOW) / 12
    gains = planned(lambda T, people: -((T - 21) ** 2))
    assert gains[is_usual] == pytest.approx(-((TEMPERATURES[is_usual] - 21) ** 2), abs=spacing**2 / 4)


@pytest.mark.parametrize(
    "function",
    [
        lambda T, people: (T - 21) ** 2,
        lambda T, people: float(20 < T < 24),
        lambda T, people: max(1 - abs(T - 17), 0),
        lambda T, people: -min(abs(T - 21), 2),
    ],
)
def test_a_function_that_is_not_concave_is_refused(function):
    with pytest.raises(NoProgramme, match="no sum of concave parts"):
        planned(function)


def test_a_slope_is_tried_once_for_each_straight_piece():
    calls = []
    planned(lambda T, people: calls.append(T) or band(T, people))
    assert (np.diff(sorted(calls)) < 2e-4 * (HIGH - LOW)).sum() == 3
