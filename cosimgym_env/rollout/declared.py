"""The observations that a controller declares for itself, in its attribute `observations`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

from cosimgym_env.env.controllers import DeclaredObservations
from cosimgym_env.errors import CosimError, ScenarioError
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, Observation, Plan

#: Plans the evaluated scenario again, with further overrides.
Replan = Callable[[Mapping[str, Any]], CompiledScenario]
#: It stands before the name of each declared observation in that plan.
DECLARED = "declared "


def declared_by(controller: Callable[..., Any]) -> list[dict[str, Any]]:
    """Entries as in `agent.observations`. A controller may also use that name for a list of its own."""
    given = getattr(controller, "observations", None)
    listed = given if isinstance(given, list | tuple) else [given]
    if not any(isinstance(each, str) or (isinstance(each, Mapping) and "topic" in each) for each in listed):
        return []
    return [dict(each) if isinstance(each, Mapping) else {"topic": each} for each in listed]


def with_observations(
    compiled: CompiledScenario, entries: list[dict[str, Any]], replan: Replan
) -> tuple[CompiledScenario, DeclaredObservations]:
    """The scenario in which the agent also observes those entries, and where they are in its observation.

    A forecast's `[+k]` becomes the k-th interval from now. In the env it is what the observation k steps
    later will show, which lies behind that by the link's lag. So the first plan only finds the lags.
    """
    first_plan, positions = _planned(compiled, entries, replan)
    assert first_plan.plan.agent and compiled.plan.agent
    asked = [first_plan.plan.agent.observations[position] for position in positions]
    shifted = [_shifted_leads(first_plan.plan, each) for each in asked]
    entries = [
        entry | {"forecast": [lead for lead in leads if lead]} if leads else entry
        for entry, leads in zip(entries, shifted, strict=True)
    ]
    extended, positions = _planned(compiled, entries, replan)
    agent = extended.plan.agent
    assert agent

    columns: dict[str, int] = {}
    forecasts: dict[str, list[int]] = {}
    for own, leads, position in zip(asked, shifted, positions, strict=True):
        planned = agent.observations[position]
        first = sum(len(each.names) * each.times for each in agent.observations[:position])
        column_of_lead = {lead: column for column, lead in enumerate([0, *planned.leads])}
        for instance, name in enumerate(own.names):
            if name in columns:
                raise CosimError(f"Its `observations` list {name} twice; keep one entry.")
            now = first + instance * planned.times + own.history
            columns |= {f"{name}[{step}]": now + step for step in range(-own.history, 0)} | {name: now}
            for step, lead in zip(own.leads, leads, strict=True):
                columns[f"{name}[+{step}]"] = now + column_of_lead[lead]
            if own.leads:
                forecasts[name] = own.leads
    renamed = _with_other_names(agent.observations, len(compiled.plan.agent.observations))
    # With the agent's own lookahead, a seed draws the same episode as without the entries.
    agent = replace(agent, observations=renamed, lookahead=compiled.plan.agent.lookahead)
    extended = replace(extended, plan=replace(extended.plan, agent=agent))
    return extended, DeclaredObservations(columns, forecasts)


def _planned(
    compiled: CompiledScenario, entries: list[dict[str, Any]], replan: Replan
) -> tuple[CompiledScenario, Sequence[int]]:
    """With the entries after the agent's own, and their positions among all observations."""
    agent, data = compiled.plan.agent, compiled.loaded.data
    assert agent
    if agent.groups:
        key, block = f"agents.{agent.groups[-1].name}", data["agents"][agent.groups[-1].name]
    else:
        key, block = AGENT, data[AGENT]
    overrides = {
        f"{key}.observations": [*block["observations"], *entries],
        "agent.episode.length": agent.length,
    }
    try:
        extended = replan(overrides)
    except ScenarioError as error:
        first = f"{key}.observations.{len(block['observations'])}"
        raise ScenarioError(
            f"Its `observations`, which are planned from {first} on, do not fit.\n{error}"
        ) from None
    planned = extended.plan.agent
    assert planned
    if planned.groups:
        return extended, [each.position for each in planned.groups[-1].observations.values()][-len(entries) :]
    return extended, range(len(agent.observations), len(planned.observations))


def _shifted_leads(plan: Plan, observation: Observation) -> list[int]:
    agent = plan.federates[AGENT]
    steps_behind = ceil(agent.links[observation.link][0].lag / agent.period)
    return [lead - 1 + steps_behind for lead in observation.leads]


def _with_other_names(observations: list[Observation], first: int) -> list[Observation]:
    """A warm-up's controller reads by name, and must get the agent's entry where both have a topic."""
    added = [replace(each, names=[DECLARED + name for name in each.names]) for each in observations[first:]]
    return [*observations[:first], *added]
