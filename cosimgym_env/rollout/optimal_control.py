"""The optimum and the MPC of a scenario that has a programme, as actions for the copies of an engine."""

import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from math import isfinite

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cosimgym_env.env.current_state import federate_states
from cosimgym_env.env.engine import Engine
from cosimgym_env.env.rewards.terms import Step
from cosimgym_env.errors import NoProgramme
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.models.surrogate.fit import Fit
from cosimgym_env.optimisation.forecasts import planning_horizon
from cosimgym_env.optimisation.planner import PlannedActions, Planner
from cosimgym_env.optimisation.predictor import CurrentState
from cosimgym_env.optimisation.reward_functions import Call
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, Term
from cosimgym_env.rollout.batches import ChooseActions, EpisodeNumbers
from cosimgym_env.rollout.episodes import BatchPolicy, ResetArguments, Rollouts
from cosimgym_env.rollout.estimation import Estimator
from cosimgym_env.rollout.policies import scripted, unguarded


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
            for copy, planned in planner.plan(_current_state(engine, planner.exact), is_first):
                found[numbers.item(copy)] = planned
                count(1)
        actions = np.array([found[number].actions for number in numbers.tolist()])
        return unguarded(scripted(engine.actions.from_physical(actions)))(engine, np.arange(len(numbers)))

    rollouts.returns(episodes, solve_batch)
    return [found[number] for number in range(len(episodes))]


class MPC:
    """Receding-horizon control of all copies of an engine, from the state that they are in.

    `horizon` is in seconds. It may be asked at any step, whoever has chosen the actions before. Making one
    and `act` raise `NoProgramme`.

    With `continuous` it plans as if the episode went on. Where a test period follows, it repeats the day
    before it in place of its data.

    It plans on the `surrogates` in place of their federates, and learns their state from measurements. Take
    them from `surrogates_of`, and make the engine from the scenario `with_measurements` of them.
    """

    def __init__(
        self,
        engine: Engine,
        horizon: float | None = None,
        *,
        continuous: bool = False,
        surrogates: Mapping[str, Fit] | None = None,
    ) -> None:
        self._engine, self._is_continuous, compiled = engine, continuous, engine.compiled
        assert engine.plan.agent
        terms = [term for term in engine.plan.agent.terms if surrogates and term.name in compiled.functions]
        functions = {term.name: _as_call(compiled, term) for term in terms}
        self._planner = Planner(
            compiled, engine.copies, planning_horizon(engine.plan, horizon), surrogates, functions
        )
        self._estimator = Estimator(engine, surrogates) if surrogates else None
        self.close = weakref.finalize(self, self._planner.close)

    def act(self, live: Mask | None = None) -> NDArray[np.float64]:
        """The env's action, with a row for each copy. Only `live` ones are planned for."""
        engine = self._engine
        is_running = engine.ends > engine.time.tick
        live = is_running if live is None else live & is_running
        physical = np.zeros((engine.copies, len(engine.actions.names)))
        if live.any():
            current = _current_state(engine, self._planner.exact, self._is_continuous)
            if self._estimator:
                current = replace(current, states={**current.states, **self._estimator.states(current)})
            for copy, planned in self._planner.plan(current, live):
                physical[copy] = planned.actions[0]
        if engine.enforcement:
            engine.enforcement.planned_by = "mpc"
        return engine.actions.from_physical(physical)


def predictive(horizon: float | None = None, surrogates: Mapping[str, Fit] | None = None) -> BatchPolicy:
    """The MPC as a policy for listed episodes."""
    return lambda engine, numbers: MPC(engine, horizon, surrogates=surrogates).act


def _as_call(compiled: CompiledScenario, term: Term) -> Call:
    plan, function = compiled.plan, compiled.functions[term.name]
    agent, places, first = plan.federates[AGENT], dict[str, int | slice](), 0
    for topic, key in term.topics.items():
        is_array = ".*/" in topic
        count = plan.federates[agent.links[key][0].source].n_instances if is_array else 1
        places[topic], first = slice(first, first + count) if is_array else first, first + count
    date_at, dt = lru_cache(maxsize=1)(plan.time), plan.seconds(agent.period)

    def call(numbers: list[float], time: float) -> float:
        values = {
            topic: numbers[at] if isinstance(at, int) else np.array(numbers[at])
            for topic, at in places.items()
        }
        step = Step(values, values, np.array(numbers[first:]), date_at(time), dt, {})
        try:
            result = np.asarray(function(step, **term.parameters), float).item()
        except Exception as error:
            raise NoProgramme(f"it raised {error!r} on a trial") from error
        if step.state or not isfinite(result):
            raise NoProgramme("it is a function that keeps a state, or gave no finite number on a trial")
        return term.weight * result

    return call


def _current_state(engine: Engine, names: Collection[str], is_continuous: bool = False) -> CurrentState:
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
    states = federate_states(plan, federation, names)
    return CurrentState(
        federation.tick, episodes, ends, data_starts, data_ends, states, engine.rewards.memories()
    )
