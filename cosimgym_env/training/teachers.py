"""The optimum, the MPC and the rule on training episodes, for a policy to imitate and to be compared with."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass
from itertools import cycle, islice
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cosimgym_env.adapters.agent_groups import AgentGroup, as_rows
from cosimgym_env.env.actions import Actions
from cosimgym_env.env.engine import Engine
from cosimgym_env.env.observations import Observations, ObsType
from cosimgym_env.errors import CosimError
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.plan.build import CompiledScenario, build
from cosimgym_env.plan.episodes import listed, no_training_episode
from cosimgym_env.plan.references import find_code
from cosimgym_env.rollout import optimal_control, policies
from cosimgym_env.rollout.batches import ChooseActions, EpisodeNumbers
from cosimgym_env.rollout.declared import declared_by, with_observations
from cosimgym_env.rollout.episodes import BatchPolicy, ResetArguments, Rollouts
from cosimgym_env.rollout.measurements import with_measurements
from cosimgym_env.scenario.training import Training
from cosimgym_env.training.episodes_in_a_row import in_a_row
from cosimgym_env.training.surrogates import fits_in
from cosimgym_env.training.validation import Validation

# A policy makes mistakes, so it must also see how a controller recovers from them.
_DISTURBED = 0.1
_RANDOM_ACTIONS = 256
_PLANNED_AT_ONCE = 12


@dataclass(frozen=True)
class Demonstrations:
    """A row for each step, with observations and actions in the form of the env's spaces.

    An action is NaN where the teacher left the decision to the model.
    """

    observations: ObsType
    actions: FloatArray
    #: The same actions in physical units.
    physical: FloatArray

    def of_group(self, group: AgentGroup) -> "Demonstrations":
        """A row for each of the group's agents in each step."""
        physical = self.physical[:, group.drives].reshape(-1, group.drives.shape[1])
        actions = np.ma.filled(group.action.from_physical(physical), np.nan)
        return Demonstrations(group.observe(as_rows(self.observations)), actions, physical)


def training_episodes(compiled: CompiledScenario, count: int, first_seed: int = 0) -> list[ResetArguments]:
    """Spread over the training days. If those are too few, they are repeated with other draws.

    No seed is lower than the first of the listed training episodes, so none is that of a test episode.
    """
    plan = compiled.plan
    assert plan.agent
    found = listed(plan, "train", 1 if plan.agent.reset == "full" else count)
    if not found:
        raise no_training_episode(plan)
    first_seed = max(first_seed, found[0]["seed"])
    return [each | {"seed": seed} for seed, each in enumerate(islice(cycle(found), count), first_seed)]


def for_teacher(compiled: CompiledScenario, config: Training) -> CompiledScenario:
    """Unless all that follows an episode counts, the teacher plans for the scenario's own episodes.

    It empties its stores at their end. In episodes in a row, it would do that at some midnights only.
    """
    return in_a_row(compiled, config.episodes_in_a_row if config.bootstrap is True else 1)


def demonstrate(
    compiled: CompiledScenario,
    teacher: str,
    episodes: Sequence[ResetArguments],
    count: Callable[[int], None] = lambda steps: None,
    has_time: Callable[[], bool] = lambda: True,
    continuous: bool = False,
) -> Demonstrations:
    """`teacher` is "rule", or "optimum" or "mpc", which may raise `NoProgramme`.

    `count` is told of the steps done. The MPC is slow, so it begins further episodes only if it `has_time`.
    With `continuous`, it plans as if each episode went on.
    """
    assert compiled.plan.agent
    length = compiled.plan.agent.length
    if teacher == "rule":
        with _rule(compiled, length) as (rollouts, policy):
            rows, actions = _watch(rollouts, episodes, policy, _DISTURBED, count)
    elif teacher == "mpc":
        fits, horizon = fits_in(compiled), compiled.loaded.scenario.evaluation.mpc.horizon

        def predictive(engine: Engine, numbers: EpisodeNumbers) -> ChooseActions:
            return optimal_control.MPC(engine, horizon, continuous=continuous, surrogates=fits).act

        with closing(Rollouts(with_measurements(compiled, fits))) as rollouts:
            stride = ceil(len(episodes) / _PLANNED_AT_ONCE)
            parts = [
                _watch(rollouts, episodes[first::stride], predictive, _DISTURBED, count)
                for first in range(stride)
                if not first or has_time()
            ]
        rows, actions = map(np.vstack, zip(*parts, strict=True))
    else:
        with closing(Rollouts(compiled)) as rollouts:
            best = optimal_control.optimal_actions(rollouts, episodes, lambda solved: count(solved * length))
            policy = policies.scripted(
                rollouts.actions.from_physical(np.array([each.actions for each in best]))
            )
            rows, actions = _watch(rollouts, episodes, policy, 0.0, lambda steps: None)
    observed = Observations(compiled.plan, 1)  # a rule may have observed more
    physical = Actions(compiled.plan, len(actions)).physical(np.ma.masked_invalid(actions))
    return Demonstrations(observed.shaped(rows[:, : len(observed.names)]), actions, physical)


def _watch(
    rollouts: Rollouts,
    episodes: Sequence[ResetArguments],
    policy: BatchPolicy,
    disturbed: float,
    count: Callable[[int], None],
) -> tuple[NDArray[np.float32], FloatArray]:
    """What the policy sees and chooses. In the env, the share `disturbed` of its actions is made random."""
    seen: list[NDArray[np.float32]] = []
    chosen: list[FloatArray] = []
    space, random = deepcopy(rollouts.actions.space), np.random.default_rng(episodes[0]["seed"])
    space.seed(episodes[0]["seed"])
    others = np.array([np.ravel(space.sample()) for _ in range(_RANDOM_ACTIONS)])

    def begin(engine: Engine, numbers: EpisodeNumbers) -> ChooseActions:
        act = policy(engine, numbers)

        def watched(live: Mask) -> ArrayLike:
            actions: np.ma.MaskedArray[Any, Any]  # masked where the decision is left to the model
            actions = np.ma.array(act(live), float, copy=True).reshape(len(live), -1)
            seen.append(engine.observations.rows[live])
            chosen.append(actions[live].filled(np.nan))
            count(int(live.sum()))
            is_random = random.random(actions.shape) < disturbed
            actions[is_random] = random.choice(others, len(live))[is_random]
            return actions

        return watched

    rollouts.returns(episodes, begin)
    return np.vstack(seen), np.vstack(chosen)


def return_of_rule(compiled: CompiledScenario, validation: Validation) -> float:
    with _rule(compiled, validation.steps) as (rollouts, policy):
        return float(rollouts.returns(validation.episodes, policy).mean())


@contextmanager
def _rule(compiled: CompiledScenario, steps: int) -> Iterator[tuple[Rollouts, BatchPolicy]]:
    """With its stored parameters, and the observations that it declares."""
    loaded, rule = compiled.loaded, compiled.loaded.scenario.evaluation.rule
    if rule is None:
        raise CosimError("the scenario has no evaluation.rule")

    def replan(overrides: Mapping[str, Any]) -> CompiledScenario:
        return build(loaded.data | {"name": loaded.name, "folder": str(loaded.folder)}, overrides)

    code, declared = find_code(rule.controller, loaded.folder), None
    if entries := declared_by(code):
        compiled, declared = with_observations(compiled, entries, replan)
    with closing(Rollouts(compiled.with_length(steps))) as rollouts:
        yield rollouts, policies.controlled(code, rule.parameters, declared=declared)
