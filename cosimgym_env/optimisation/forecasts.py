"""The coming values of a source, or a model's own forecast. `plan/forecasts.py` says which an MPC gets."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from cosimgym_env.model_api import Clock, Source
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.model_api.expressions import Array
from cosimgym_env.optimisation.predictor import CurrentState, Predictor
from cosimgym_env.optimisation.signals import Ticks
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.plan.forecasts import issue_tick
from cosimgym_env.runners.base import ServingObject

_MOST_STEPS_A_DAY = 288  # with shorter steps, a day is too long to plan for by default


@dataclass(frozen=True)
class Horizon:
    """Forecasts reach `length` ticks ahead. The plan goes on for a `cycle`, which repeats the one before."""

    length: int
    cycle: int

    def repeated_ticks(
        self, ticks: Ticks, current: CurrentState, period: int, earliest: int | Ticks
    ) -> Ticks:
        """For each step, the one whose value it is given: itself, or beyond the horizon one a cycle earlier.

        Where that is before `earliest`, it is the horizon's last step. The result has all three axes.
        """
        end, ticks = np.minimum(current.tick + self.length, current.data_ends[:, None]), ticks[:, None, None]
        cycle = -(-self.cycle // period) * period
        earlier = ticks - ((ticks - end) // cycle + 1) * cycle
        last = np.maximum(end - 1 - (end - 1 - ticks[0]) % period, ticks[0])
        return np.where(ticks < end, ticks, np.where(earlier >= earliest, earlier, last))


def planning_horizon(plan: Plan, seconds: float | None) -> Horizon:
    """By default a day. After it the plan goes on for a day, or with short steps for another horizon."""
    period = plan.federates[AGENT].period
    steps_a_day = ceil(DAY / plan.seconds(period))
    default = min(steps_a_day, _MOST_STEPS_A_DAY)
    steps = default if seconds is None else max(1, ceil(round(seconds / plan.seconds(period), 9)))
    return Horizon(steps * period, (steps_a_day if steps_a_day <= _MOST_STEPS_A_DAY else steps) * period)


def source_values(
    predictor: Predictor, key: str, ticks: Ticks, current: CurrentState, horizon: Horizon | None
) -> Array:
    """A source's output at those ticks: the true one, or with a `horizon` as a controller can know it."""
    federate, wanted = predictor.federate, ticks[:, None, None]
    if horizon:
        wanted = horizon.repeated_ticks(ticks, current, federate.period, current.data_starts[:, None])
    last = current.data_ends[:, None] - 1
    wanted = np.minimum(wanted, last - (last - federate.first_tick) % federate.period)

    def true(served: ServingObject) -> ArrayLike:
        return cast(Source, served.model).value(key, predictor.clock(served, wanted))

    if horizon is None:
        return _gathered(predictor, len(ticks), true)
    issued = issue_tick(federate, key, current.tick)
    ahead, is_known = forecast(predictor, key, issued, wanted), wanted <= issued
    return np.where(is_known, _gathered(predictor, len(ticks), true), ahead) if is_known.any() else ahead


def forecast(predictor: Predictor, key: str, issued: int, wanted: Ticks) -> Array:
    """The model's own forecast, as it is issued with the step at that tick."""

    def predicted(served: ServingObject) -> ArrayLike:
        clock = predictor.clock(served, np.array([issued]))
        lead = np.maximum(predictor.clock(served, wanted).elapsed - clock.elapsed, 0.0)
        if served.instance is None:
            return served.model.forecast(key, Clock(clock.episode, clock.elapsed[0], clock.dt), lead)
        values = served.model.forecast(
            key, Clock(clock.episode, clock.elapsed.item(), clock.dt), lead.ravel()
        )
        return np.reshape(values, (-1, 1, 1))

    return _gathered(predictor, len(wanted), predicted)


def _gathered(predictor: Predictor, steps: int, compute: Callable[[ServingObject], ArrayLike]) -> Array:
    values = np.empty((steps, *predictor.shape))
    for served in predictor.runner.objects():
        if served.instance is None:
            values[:, served.copies] = np.broadcast_to(compute(served), values.shape)[:, served.copies]
        else:
            values[:, served.copies, served.instance : served.instance + 1] = compute(served)
    return values
