"""Finds out whether a scenario's episodes have random draws. If not, one episode stands for all seeds."""

import inspect
from contextlib import closing
from types import CodeType

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Model
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import FederatePlan
from cosimgym_env.plan.episodes import listed
from cosimgym_env.rollout.episodes import Rollouts
from cosimgym_env.rollout.policies import at_random

_MOST_STEPS = 1000
#: The members of `Episode` that give draws.
_DRAWS = {"rng", "uniform", "normal", "seed"}


def depends_on_seed(compiled: CompiledScenario) -> bool:
    """In doubt it does. A draw may seldom show, so the plan and the code are read before seeds are tried."""
    plan = compiled.plan
    assert plan.agent
    if any(map(_plans_draws, plan.federates.values())) or any(map(_names_draws, compiled.models.values())):
        return True
    (first,) = listed(plan, "train", 1)
    episodes = [first, first | {"seed": first["seed"] + 1}]
    with closing(
        Rollouts(compiled.with_length(min(plan.agent.length, _MOST_STEPS)), batched=False)
    ) as rollouts:
        try:
            one, other = rollouts.traces(episodes, at_random(rollouts, [first, first]))
        except CosimError:  # a simulator may not survive random actions
            return True
    values = ([each.observations, each.rewards, *each.topics.values()] for each in (one, other))
    return not all(map(np.array_equal, *values))


def _plans_draws(federate: FederatePlan) -> bool:
    values = [*federate.parameters.values(), *federate.init_state.values()]
    has_forecast_errors = federate.is_source and len(federate.exact_forecasts) < len(federate.outputs)
    is_drawn = any(each.is_redrawn for each in values) or any(link.is_random for link in federate.all_links)
    return is_drawn or has_forecast_errors


def _names_draws(model: type[Model]) -> bool:
    codes = [function.__code__ for _, function in inspect.getmembers(model, inspect.isfunction)]
    for code in codes:  # it grows meanwhile
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
    return any(_DRAWS.intersection(code.co_names) for code in codes)
