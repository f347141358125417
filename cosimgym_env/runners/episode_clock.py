"""Finds the observations that tell how long an episode has run. A real controller has no such clock."""

from math import ceil
from typing import cast

import numpy as np

from cosimgym_env.model_api import Clock, Episode, Source, timezones
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, Link
from cosimgym_env.plan.wiring import FederateWiring
from cosimgym_env.runners.draws import Drawn
from cosimgym_env.runners.factory import ModelFactory

_MOST_TIMES = 1000


def episode_clock_observations(compiled: CompiledScenario) -> list[str]:
    """The names of the agent's observations that follow the episode's clock.

    Such an observation is a source's output whose value at one date and time depends on when the episode
    began, or any output of a model that is fed by one. A clock inside any other model is not found.
    """
    plan = compiled.plan
    assert plan.agent
    known: dict[tuple[str, str], bool] = {}

    def follows(link: Link, visited: set[str]) -> bool:
        federate, output = plan.federates[link.source], (link.source, link.port)
        if federate.is_source:
            if output not in known:
                known[output] = _depends_on_start(compiled, *output)
            return known[output]
        if link.source in visited:
            return False
        visited.add(link.source)
        return any(follows(each, visited) for each in federate.all_links)

    links = plan.federates[AGENT].links
    observed = (each for each in plan.agent.observations if follows(links[each.link][0], {AGENT}))
    return [name for each in observed for name in each.names]


class _WithoutDraws(Episode):
    """Noise is drawn with `clock.elapsed` as its index, but does not tell the time."""

    def uniform(self, stream: str, index: FloatOrArray = 0) -> FloatOrArray:
        return 0.5 + 0 * index

    def normal(self, stream: str, index: FloatOrArray = 0) -> FloatOrArray:
        return 0.0 * index


def _depends_on_start(compiled: CompiledScenario, name: str, output: str) -> bool:
    """Compares the first possible episode with the next, at the same dates and times."""
    plan, federate = compiled.plan, compiled.plan.federates[name]
    assert plan.agent
    if not federate.outputs[output].is_number:
        return False
    seeds = np.zeros((1, 1), np.uint64)
    factory = ModelFactory(plan, FederateWiring(federate), compiled.models[name])
    parameters = {
        key: Drawn(federate, key, value, seeds, factory.fields.is_whole(key)).one(0, 0)
        for key, value in federate.parameters.items()
    }
    dt, duration = factory.dt, plan.agent.length * plan.seconds(plan.federates[AGENT].period)
    last = max(0, ceil((plan.end - plan.start) / dt) - 1)
    shift = min(ceil(plan.agent.align / dt), last)
    steps = np.unique(np.linspace(shift, min(shift + duration / dt, last), _MOST_TIMES).round())
    source, zone = cast(Source, factory.make(parameters)), timezones.zone(plan.timezone)

    def values(first: int) -> FloatArray:
        episode = _WithoutDraws(plan.start + first * dt, zone, dt=dt)
        return np.asarray(
            source.value(output, Clock(episode, (steps[:, None, None] - first) * dt, dt)), float
        )

    try:
        return not np.allclose(values(0), values(shift), rtol=1e-9, atol=1e-12)
    finally:
        source.close()
