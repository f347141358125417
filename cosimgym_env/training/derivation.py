"""Completes the `training` block. The settings follow from the scenario alone, and not from the machine."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import Any

from cosimgym_env.errors import CosimError, NoProgramme
from cosimgym_env.models.surrogate.fit import why_poor
from cosimgym_env.optimisation.scope import find_scope
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.rollout import costs
from cosimgym_env.scenario.training import Training
from cosimgym_env.scenario.writer import to_yaml
from cosimgym_env.training.episodes_in_a_row import continuous_settings, in_a_row
from cosimgym_env.training.ppo_settings import ppo_settings
from cosimgym_env.training.preparation import Preparation
from cosimgym_env.training.surrogates import fits_in
from cosimgym_env.training.teachers import demonstrate, for_teacher, training_episodes

logger = logging.getLogger("cosimgym_env")

_MOST_IMITATED_EPISODES, _MOST_IMITATED_STEPS = 128, 50_000
# The time to solve an episode grows faster than the number of its actions.
_MOST_PLANNED_ACTIONS, _ACTIONS_OF_A_QUICK_OPTIMUM = 5_000, 800
# The MPC makes a plan in each step. Under a time limit, it stops when its share of the time is over.
_MOST_PLANS, _MOST_PLANS_UNDER_A_TIME_LIMIT = 4_600, 14_000


def derive(
    compiled: CompiledScenario, progress: bool, preparation: Preparation | None = None
) -> dict[str, Any]:
    """Values for the keys of the `training` block that the user has left open."""
    config, problems = compiled.loaded.scenario.training, compiled.loaded.problems
    if compiled.plan.agent is None:
        raise CosimError(f"'{compiled.plan.name}' has no agent, so no policy can act in it.")
    preparation = learnt_on = preparation or Preparation(compiled)
    written, remarks = compiled.loaded.data.get("training") or {}, list[str]()
    with problems.at(("training", "surrogate")):
        derived = _surrogate(compiled, preparation, progress, remarks) if config.may_use_surrogates else {}
    if problems:
        raise problems.error()
    if compiled.loaded.scenario.agents:
        derived["policy"] = "shared" if compiled.loaded.scenario.has_shared_policy else "central"
    if config.is_derived and config.bootstrap and not preparation.episode_clocks:
        derived |= continuous_settings(compiled)
    if derived.get("surrogate"):
        compiled, learnt_on = preparation.surrogates.scenario, preparation.of_surrogates
    compiled, teacher, most_episodes = completed(compiled, derived), "none", 0
    config = compiled.loaded.scenario.training
    taught = for_teacher(compiled, config)
    if config.may_imitate:
        with problems.at(("training", "imitate")):
            teacher, most_episodes = _teacher(taught, remarks)
        if problems:
            raise problems.error()
    if config.is_derived:
        allowed = costs.copies_allowed(compiled, lambda: learnt_on.independence)
        seconds, clocks = costs.seconds_a_step(compiled, allowed), preparation.episode_clocks
        learnt = in_a_row(compiled, config.episodes_in_a_row)
        derived |= ppo_settings(learnt, allowed, seconds, bool(clocks), teacher)
        if clocks:
            remarks.append(
                f"{clocks[0]} tells the time in the episode, so the policy will not work beyond one."
            )
    if config.may_imitate:
        derived["imitate"] = teacher
    if teacher != "none":
        assert taught.plan.agent
        steps = min(_MOST_IMITATED_STEPS, derived.get("steps", config.steps) / 10)
        derived["imitation_episodes"] = min(most_episodes, ceil(steps / taught.plan.agent.length))
    derived = _left_open(derived, written)
    if progress and derived:
        print(" ".join([*remarks, "These settings were derived:"]), flush=True)
        print(to_yaml({"training": derived}), end="", flush=True)
    return derived


def completed(compiled: CompiledScenario, derived: Mapping[str, Any]) -> CompiledScenario:
    """The scenario with those settings in its `training` block. What the user wrote stays."""
    if not derived:
        return compiled
    loaded = compiled.loaded
    block = _filled(loaded.data.get("training") or {}, derived)
    scenario = loaded.scenario.model_copy(update={"training": Training(**block)})
    return replace(
        compiled, loaded=replace(loaded, scenario=scenario, data=loaded.data | {"training": block})
    )


def _is_open(written: Mapping[str, Any], key: str) -> bool:
    return written.get(key) is None or written[key] == "auto" or (key == "imitate" and written[key] is True)


def _left_open(derived: Mapping[str, Any], written: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for key, value in derived.items():
        if _is_open(written, key):
            found[key] = value
        elif _both_are_mappings(value, written[key]) and (inner := _left_open(value, written[key])):
            found[key] = inner
    return found


def _filled(written: Mapping[str, Any], derived: Mapping[str, Any]) -> dict[str, Any]:
    found = dict(written)
    for key, value in derived.items():
        if _is_open(written, key):
            found[key] = value
        elif _both_are_mappings(value, written[key]):
            found[key] = _filled(written[key], value)
    return found


def _both_are_mappings(first: Any, second: Any) -> bool:
    return isinstance(first, Mapping) and isinstance(second, Mapping)


def _surrogate(
    compiled: CompiledScenario, preparation: Preparation, progress: bool, remarks: list[str]
) -> dict[str, Any]:
    """Whether the policy learns on surrogates. They are fitted to find that out."""
    wanted, names = (
        compiled.loaded.scenario.training.surrogate,
        ", ".join(costs.federates_to_replace(compiled)),
    )
    if not names:
        if wanted is True:
            raise CosimError("no model is slow, so there is nothing to replace; remove this key")
        if objects := ", ".join(costs.python_objects(compiled)):
            remarks.append(f"If {objects} is slow, set training.surrogate to true.")
        return {"surrogate": False} if wanted else {}
    if progress:
        print(f"Fitting a surrogate of {names} on training days.", flush=True)
    try:
        reason = why_poor(preparation.surrogates.fits)
    except CosimError as error:
        reason = f"no surrogate can take its place: {str(error).rstrip('.')}"
        if wanted is True:
            raise CosimError(f"{names} is to be replaced, but {reason}. Set this key to false") from error
    if reason and wanted is True:
        logger.warning("The policy may do badly on the real %s, since %s.", names, reason)
    elif reason:
        logger.warning("The policy learns on the real %s, which is slow, since %s.", names, reason)
    return {"surrogate": wanted is True or not reason}


def _teacher(compiled: CompiledScenario, remarks: list[str]) -> tuple[str, int]:
    """With the most episodes that it can show quickly. If no plan can be made, `remarks` gets the reason."""
    scenario, agent = compiled.loaded.scenario, compiled.plan.agent
    assert agent
    config, teacher = scenario.training, scenario.training.imitate or "auto"
    episodes = _MOST_IMITATED_EPISODES
    if teacher != "rule":
        planner = teacher if teacher != "auto" else "mpc" if _only_the_mpc_is_quick(compiled) else "optimum"
        try:
            actions = agent.length * sum(len(each.names) for each in agent.actions)
            if teacher == "auto" and actions > _MOST_PLANNED_ACTIONS:
                raise NoProgramme("an episode has too many actions to be solved quickly")
            if teacher == "auto" and planner == "mpc" and any(each.bins for each in agent.actions):
                raise NoProgramme("actions with bins make its plans on a surrogate slow")
            if planner == "optimum":
                find_scope(compiled)
            tried = compiled.with_length(1) if planner == "mpc" else compiled
            demonstrate(tried, planner, training_episodes(compiled, 1, 0))  # a model may prove nonlinear
            quick = _MOST_IMITATED_EPISODES * (_ACTIONS_OF_A_QUICK_OPTIMUM / actions) ** 1.5
            if planner == "mpc":
                plans = _MOST_PLANS_UNDER_A_TIME_LIMIT if config.time_limit else _MOST_PLANS
                episodes = ceil(plans / agent.length)
            teacher, episodes = planner, min(episodes, ceil(quick))
        except NoProgramme as error:
            reason = f"There is no {planner} to imitate, since {str(error).rstrip('.')}."
            if teacher == planner:
                raise CosimError(f"{reason} Choose rule or none.") from None
            remarks.append(reason)
            teacher = "rule" if scenario.evaluation.rule else "none"
    if teacher == "rule" and not scenario.evaluation.rule:
        raise CosimError("there is no rule to imitate. Name one as evaluation.rule, or choose auto or none")
    if teacher == "none" and config.imitation_episodes:
        raise CosimError(f"{remarks[-1]} There is no rule either, so remove imitation_episodes.")
    return teacher, episodes


def _only_the_mpc_is_quick(compiled: CompiledScenario) -> bool:
    """On a surrogate, the optimum needs binary variables for each setpoint, and takes no reward function."""
    fits = fits_in(compiled).values()
    return any(each.dynamics.setpoints or compiled.functions for each in fits)
