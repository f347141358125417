"""What is known of the coming values of a federate that has no inputs: all of them, or its forecasts."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from cosimgym_env.model_api import Clock, Source
from cosimgym_env.model_api.expressions import Array
from cosimgym_env.optimisation.predictor import OTHER_SEED, CurrentState, Predictor
from cosimgym_env.optimisation.signals import Ticks
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.runners.base import ServingObject


@dataclass(frozen=True)
class Horizon:
    """Forecasts reach `length` ticks ahead. The plan goes on for a `cycle`, which repeats the one before."""

    length: int
    cycle: int

    def stand_ins(self, ticks: Ticks, now: int, period: int, earliest: Any) -> Ticks:
        """For each step, the one whose value it is given: itself, or beyond the horizon one a cycle earlier.

        Where that is before `earliest`, the horizon's last step stands in. The result has all three axes.
        """
        end, ticks = now + self.length, ticks[:, None, None]
        earlier = ticks - -(-self.cycle // period) * period
        last = ticks[max(int(np.searchsorted(ticks.ravel(), end)) - 1, 0)]
        return np.where(ticks < end, ticks, np.where(earlier >= earliest, earlier, last))


def observed_leads(plan: Plan) -> dict[tuple[str, str], int]:
    """For each topic whose forecast the agent observes, how many ticks ahead it reaches."""
    assert plan.agent
    agent, found = plan.federates[AGENT], dict[tuple[str, str], int]()
    for each in (each for each in plan.agent.observations if each.leads):
        (link,) = agent.links[each.link]
        found[link.source, link.port] = max(
            found.get((link.source, link.port), 0), each.leads[-1] * agent.period
        )
    return found


def source_values(
    predictor: Predictor, key: str, ticks: Ticks, current: CurrentState, horizon: Horizon | None
) -> Array:
    """A source's output at those ticks: the true one, or with a `horizon` as a controller can know it."""
    plan, federate, episodes = predictor.plan, predictor.federate, current.episodes
    wanted = ticks[:, None, None]
    if horizon:
        since_start = (episodes.starts["start"][:, None] - plan.start) / plan.seconds(1)
        wanted = horizon.stand_ins(ticks, current.tick, federate.period, episodes.origins - since_start)
    last = current.ends[:, None] - 1
    wanted = np.minimum(wanted, last - (last - federate.first_tick) % federate.period)

    def true(served: ServingObject) -> Any:
        return cast(Source, served.model).value(key, predictor.clock(served, wanted))

    if horizon is None:
        return _gathered(predictor, len(ticks), true)
    # The agent's forecasts are issued with the latest step that it has seen.
    seen = current.tick - (0 if federate.outputs[key].known_ahead else federate.period)
    issued = seen - (seen - federate.first_tick) % federate.period
    if cast(Any, predictor.model).forecast is not Source.forecast:
        ahead = forecast(predictor, key, issued, wanted)
        known = issued
    else:  # its exact forecast would tell its draws, so that reaches only as far as the agent's does
        ahead = _gathered(predictor, len(ticks), partial(_with_other_draws, predictor, key, wanted))
        known = issued + observed_leads(plan).get((federate.name, key), 0)
    is_known = wanted <= known
    return np.where(is_known, _gathered(predictor, len(ticks), true), ahead) if is_known.any() else ahead


def forecast(predictor: Predictor, key: str, issued: int, wanted: Ticks) -> Array:
    """The model's own forecast, as it is issued with the step at that tick."""

    def foreseen(served: ServingObject) -> Any:
        clock = predictor.clock(served, np.array([issued]))
        lead = np.maximum(predictor.clock(served, wanted).elapsed - clock.elapsed, 0.0)
        if served.instance is None:
            return served.model.forecast(key, Clock(clock.episode, clock.elapsed[0], clock.dt), lead)
        values = served.model.forecast(
            key, Clock(clock.episode, clock.elapsed.item(), clock.dt), lead.ravel()
        )
        return np.reshape(values, (-1, 1, 1))

    return _gathered(predictor, len(wanted), foreseen)


def _with_other_draws(predictor: Predictor, key: str, wanted: Ticks, served: ServingObject) -> Any:
    other = replace(served, episode=replace(served.episode, seed=OTHER_SEED.item()))
    return cast(Source, served.model).value(key, predictor.clock(other, wanted))


def _gathered(predictor: Predictor, steps: int, compute: Callable[[ServingObject], Any]) -> Array:
    values = np.empty((steps, *predictor.shape))
    for served in predictor.runner.objects():
        if served.instance is None:
            values[:, served.copies] = np.broadcast_to(compute(served), values.shape)[:, served.copies]
        else:
            values[:, served.copies, served.instance : served.instance + 1] = compute(served)
    return values
