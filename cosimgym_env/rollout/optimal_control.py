"""The optimum and the MPC of a scenario that has a programme, as actions for the copies of an engine."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import closing
from math import ceil

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.env.engine import Engine
from cosimgym_env.errors import NoProgramme
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.model_api.saved_state import CannotSave
from cosimgym_env.optimisation.forecasts import Horizon
from cosimgym_env.optimisation.planner import PlannedActions, Planner
from cosimgym_env.optimisation.predictor import CurrentState, FederateState
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.rollout.batches import ChooseActions, EpisodeNumbers
from cosimgym_env.rollout.episodes import BatchPolicy, ResetArguments, Rollouts
from cosimgym_env.rollout.policies import scripted

_MOST_STEPS_A_DAY = 288  # with shorter steps, a day is too long to plan for by default


def optimal_actions(
    rollouts: Rollouts, episodes: Sequence[ResetArguments], count: Callable[[int], None] = lambda solved: None
) -> list[PlannedActions]:
    """The best actions for each episode, whose future is known. Raises `NoProgramme`.

    `count` is told of each episode that is solved.
    """
    found: dict[int, PlannedActions] = {}

    def solve_batch(engine: Engine, numbers: EpisodeNumbers) -> ChooseActions:
        is_first = np.diff(numbers, prepend=-1) > 0
        with closing(Planner(engine.compiled, engine.copies)) as planner:
            for copy, planned in planner.plan(_current_state(engine), is_first):
                found[numbers.item(copy)] = planned
                count(1)
        actions = np.array([found[number].actions for number in numbers.tolist()])
        return scripted(engine.actions.from_physical(actions))(engine, np.arange(len(numbers)))

    rollouts.returns(episodes, solve_batch)
    return [found[number] for number in range(len(episodes))]


class MPC:
    """Receding-horizon control of all copies of an engine, from the state that they are in.

    `horizon` is in seconds. It may be asked at any step, whoever has chosen the actions before. Making one
    and `act` raise `NoProgramme`.
    """

    def __init__(self, engine: Engine, horizon: float | None = None) -> None:
        self._engine = engine
        self._planner = Planner(engine.compiled, engine.copies, planning_horizon(engine.plan, horizon))
        self.close = weakref.finalize(self, self._planner.close)

    def act(self, live: Mask | None = None) -> NDArray[np.float64]:
        """The env's action, with a row for each copy. Only `live` ones are planned for."""
        engine = self._engine
        is_running = engine.ends > engine.time.tick
        live = is_running if live is None else live & is_running
        physical = np.zeros((engine.copies, len(engine.actions.names)))
        if live.any():
            for copy, planned in self._planner.plan(_current_state(engine), live):
                physical[copy] = planned.actions[0]
        return engine.actions.from_physical(physical)


def predictive(horizon: float | None = None) -> BatchPolicy:
    """The MPC as a policy for listed episodes."""
    return lambda engine, numbers: MPC(engine, horizon).act


def planning_horizon(plan: Plan, seconds: float | None) -> Horizon:
    """By default a day. After it the plan goes on for a day, or with short steps for another horizon."""
    period = plan.federates[AGENT].period
    steps_a_day = ceil(DAY / plan.seconds(period))
    default = min(steps_a_day, _MOST_STEPS_A_DAY)
    steps = default if seconds is None else max(1, ceil(round(seconds / plan.seconds(period), 9)))
    return Horizon(steps * period, (steps_a_day if steps_a_day <= _MOST_STEPS_A_DAY else steps) * period)


def _current_state(engine: Engine) -> CurrentState:
    federation, agent = engine.federation, engine.plan.agent
    assert federation and agent
    return CurrentState(
        federation.tick,
        federation.io.episodes,
        engine.ends.copy(),
        _states(engine) if federation.tick else {},
        engine.rewards.peaks(),
    )


def _states(engine: Engine) -> dict[str, FederateState]:
    assert engine.federation
    for name, federate in engine.plan.federates.items():
        if not federate.can_give_state:
            raise NoProgramme(f"{name} cannot give its state, from which a plan must start")
    try:
        saved = engine.federation.get_state()
    except CannotSave as error:
        raise NoProgramme(f"a plan must start from the models' state. {error}") from None

    return {
        name: FederateState(
            each.stepper.next_tick,
            each.stepper.objects,
            {key: publication.ring for key, publication in each.io.publications.items()},
        )
        for name, each in saved.items()
        if each.stepper
    }
