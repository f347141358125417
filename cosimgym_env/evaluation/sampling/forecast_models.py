"""A scenario whose models give what an MPC may know, in place of their true future.

`plan/forecasts.py` says what that is. The steps that the env has already taken stay true, since a snapshot
may be restored by replaying them.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Clock, Model, Setting, Source, Values
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.model_api.base import implements
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, FederatePlan, Plan
from cosimgym_env.plan.forecasts import as_known_to_mpc, issue_tick, step_at, uses_forecast
from cosimgym_env.plan.wiring import FederateWiring
from cosimgym_env.runners.factory import ModelFactory


@dataclass
class ForecastWindow:
    """The tick at which the MPC plans, and how many ticks its forecasts must reach."""

    tick: int = 0
    length: int = 0
    #: The forecasts of models that have a state. They can be made only before those step on.
    forecasts: dict[tuple[str, int | None], tuple[float, Values]] = field(default_factory=dict)

    def move_to(self, tick: int, length: int) -> None:
        self.tick, self.length, self.forecasts = tick, length, {}


def with_forecasts(compiled: CompiledScenario, window: ForecastWindow) -> CompiledScenario:
    """Up to the `window` it runs as the scenario does, so it takes that one's snapshots."""
    plan, models = compiled.plan, dict(compiled.models)
    federates, before_action = dict(plan.federates), _read_before_action(plan)
    known = as_known_to_mpc(compiled).plan
    read = {(link.source, link.port) for each in federates.values() for link in each.all_links}
    for name, model in compiled.models.items():
        federate = known.federates[name]
        outputs = [key for key in _with_own_forecast(compiled, name) if (name, key) in read]
        outputs = [key for key in outputs if key not in federate.exact_forecasts]
        redraws = implements(model, "redraw") and not federate.is_source
        if not (outputs or redraws):
            continue
        if federate.one_per_process:
            raise CosimError(f"{name} has a process of its own, where its future cannot be hidden")
        past = _Past(
            plan, federate, window, {key for key in federate.outputs if (name, key) in before_action}
        )
        if outputs:
            models[name] = (_source_class if federate.is_source else _model_class)(model, past, outputs)
        if redraws:
            models[name] = _redrawing_class(models[name], past)
        # It must see the window move, and its class holds the forecasters.
        federates[name] = replace(federates[name], placement="inprocess", forecasters={})
    return replace(compiled, plan=replace(plan, federates=federates), models=models)


def _with_own_forecast(compiled: CompiledScenario, name: str) -> list[str]:
    numbers = [key for key, port in compiled.plan.federates[name].outputs.items() if port.is_number]
    return [key for key in numbers if uses_forecast(compiled, name, key)]


def _read_before_action(plan: Plan) -> set[tuple[str, str]]:
    """The outputs whose coming step reaches the agent's observation before it acts."""
    assert plan.agent
    links = [link for each in plan.agent.observations for link in plan.federates[AGENT].links[each.link]]
    found: set[tuple[str, str]] = set()
    for link in links:  # it grows meanwhile
        if link.causality != "next_step" and link.source != AGENT and (link.source, link.port) not in found:
            found.add((link.source, link.port))
            links += plan.federates[link.source].all_links
    return found


@dataclass(frozen=True)
class _Past:
    """How far one federate has come in the env when the MPC plans."""

    plan: Plan
    federate: FederatePlan
    window: ForecastWindow
    read_before_action: Collection[str]

    def latest_step(self, output: str | None = None) -> float:
        """The `clock.elapsed` of the latest step that the env has used: of that output, or of any."""
        is_early = output in self.read_before_action if output else bool(self.read_before_action)
        return self.plan.seconds(step_at(self.federate, self.window.tick - (0 if is_early else 1)))


def _source_class(model: type[Model], past: _Past, outputs: list[str]) -> type[Model]:
    plan, federate = past.plan, past.federate
    factory = ModelFactory(plan, FederateWiring(federate), model)

    class Forecast(model):  # type: ignore[misc, valid-type]
        @wraps(model.__init__)  # type: ignore[misc]
        def __init__(self, **parameters: Any) -> None:
            # A model's `forecast` may call its `value`, and must then get the true one.
            self._true = cast(Source, factory.make(parameters))

        def prepare(self, setting: Setting) -> None:
            self.outputs = self._true.outputs

        def close(self) -> None:
            self._true.close()

        def reading(self, output: str, clock: Clock) -> float:
            """A file's reading only fills the first observation, which the MPC does not use."""
            return np.nan

        def forecast(self, output: str, clock: Clock, lead: FloatArray) -> ArrayLike:
            return self._true.forecast(output, clock, lead)

        def value(self, output: str, clock: Clock) -> ArrayLike:
            true = self._true
            values = true.value(output, clock)
            issued = plan.seconds(issue_tick(federate, output, past.window.tick))
            is_ahead = clock.elapsed > max(issued, past.latest_step(output))
            if output not in outputs or not np.any(is_ahead):
                return values
            lead, then = np.maximum(clock.elapsed - issued, clock.dt), Clock(clock.episode, issued, clock.dt)
            if np.ndim(lead) == 3:  # a block of steps
                return np.where(is_ahead, true.forecast(output, then, lead), values)
            return _at_leads(true, output, then, np.max(lead, keepdims=True))[0]

    return _named_like(Forecast, model)


def _model_class(model: type[Model], past: _Past, outputs: list[str]) -> type[Model]:
    plan, federate, window = past.plan, past.federate, past.window

    class Forecast(model):  # type: ignore[misc, valid-type]
        def step(self, inputs: Values, clock: Clock) -> Values:
            elapsed = np.max(clock.elapsed).item()  # copies that terminated have begun again
            if elapsed <= past.latest_step():
                return super().step(inputs, clock)
            instance = clock.episode.instance
            key = federate.name, None if np.ndim(instance) else instance
            if key not in window.forecasts:
                leads = plan.seconds(np.arange(1, window.length // federate.period + 3) * federate.period)
                then = clock.after(-clock.dt)
                window.forecasts[key] = (
                    elapsed,
                    {each: _at_leads(self, each, then, leads) for each in outputs},
                )
            first, forecasts = window.forecasts[key]
            index = max(0, round((elapsed - first) / clock.dt))
            return {
                **super().step(inputs, clock),
                **{each: values[index] for each, values in forecasts.items()},
            }

    return _named_like(Forecast, model)


def _redrawing_class(model: type[Model], past: _Past) -> type[Model]:
    class Redrawing(model):  # type: ignore[misc, valid-type]
        def step(self, inputs: Values, clock: Clock) -> Values:
            ahead = np.max(clock.elapsed).item() - past.latest_step()
            if round(ahead / clock.dt) == 1:
                self.redraw(clock)
            return super().step(inputs, clock)

    return _named_like(Redrawing, model)


def _at_leads(model: Model, output: str, clock: Clock, leads: FloatArray) -> FloatArray:
    """A vectorised object takes its leads with axes for copies and instances."""
    leads = np.reshape(leads, (-1, 1, 1) if np.ndim(clock.episode.instance) else -1)
    return model.forecast(output, clock, leads) + 0.0 * leads


def _named_like(subclass: type[Model], model: type[Model]) -> type[Model]:
    """Messages then name the user's class."""
    subclass.__name__, subclass.__qualname__ = model.__name__, model.__qualname__
    return subclass
