"""The optimum and the MPC of a scenario that has a programme, as actions for the copies of an engine."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import closing
from math import ceil

import numpy as np
from numpy.typing import ArrayLike, NDArray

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

    With `continuous` it plans as if the episode went on. Where a test period follows, it repeats the day
    before it in place of its data.
    """

    def __init__(self, engine: Engine, horizon: float | None = None, *, continuous: bool = False) -> None:
        self._engine, self._is_continuous = engine, continuous
        self._planner = Planner(engine.compiled, engine.copies, planning_horizon(engine.plan, horizon))
        self.close = weakref.finalize(self, self._planner.close)

    def act(self, live: Mask | None = None) -> NDArray[np.float64]:
        """The env's action, with a row for each copy. Only `live` ones are planned for."""
        engine = self._engine
        is_running = engine.ends > engine.time.tick
        live = is_running if live is None else live & is_running
        physical = np.zeros((engine.copies, len(engine.actions.names)))
        if live.any():
            for copy, planned in self._planner.plan(_current_state(engine, self._is_continuous), live):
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


def _current_state(engine: Engine, is_continuous: bool = False) -> CurrentState:
    federation, plan = engine.federation, engine.plan
    assert federation and plan.agent
    episodes, ends = federation.io.episodes, engine.ends.copy()

    def ticks(times: ArrayLike) -> NDArray[np.int64]:
        """For each copy, along the first axis."""
        seconds = np.subtract(times, episodes.starts["start"][:, None])
        return episodes.origins + np.floor(np.round(seconds / plan.seconds(1), 6)).astype(np.int64)

    # Outside its own episode, a plan reads nothing of a test period that the episode does not reach into.
    firsts, lasts = ticks([each[0] for each in plan.agent.test]), ticks([each[1] for each in plan.agent.test])
    start, end = ticks(plan.start), ticks(plan.end)
    data_starts = np.hstack([start, np.where(lasts <= episodes.origins, lasts, start)]).max(axis=1)
    data_ends = ends
    if is_continuous:
        later = np.hstack([end, np.where(firsts >= ends[:, None], firsts, end)])
        ends, data_ends = np.maximum(ends, end[:, 0]), np.maximum(ends, later.min(axis=1))
    states = _states(engine) if federation.tick else {}
    return CurrentState(
        federation.tick, episodes, ends, data_starts, data_ends, states, engine.rewards.peaks()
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
