"""`check_model`: what the engine relies on in a model, tested before a scenario depends on it."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from math import inf
from typing import Any

import numpy as np

from cosimgym_env.check.constraints import check_constraints
from cosimgym_env.check.harness import ModelHarness, Trace, Trial
from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Model
from cosimgym_env.model_api.base import implements, states_constraints
from cosimgym_env.model_api.saved_state import CannotSave
from cosimgym_env.plan import units
from cosimgym_env.plan.build import build
from cosimgym_env.plan.data import Value
from cosimgym_env.runners.plain import ScalarRunner

logger = logging.getLogger("cosimgym_env")


def check_model(
    model: type[Model] | str,
    parameters: Mapping[str, Any] | None = None,
    *,
    init_state: Mapping[str, Any] | None = None,
    inputs: Mapping[str, Any] | None = None,
    forecasts: Sequence[str] | None = None,
    n_instances: int = 2,
    real_period: float | str = "15min",
    start_time: datetime | str = "2024-01-01T00:00:00",
    end_time: datetime | str = "2025-01-01T00:00:00",
) -> None:
    """Step a model as the engine would, and raise a `CosimError` for the first rule that it breaks.

    It runs short episodes without HELICS, and checks ports, determinism, reset, bounds, forecasts, copies,
    state and constraints. What is allowed but probably a mistake is a warning of the `cosimgym_env` logger.

    Args:
        model: The class, or its name as in a scenario.
        parameters: The model's parameters, as in a scenario.
        init_state: Its initial values, as in a scenario.
        inputs: For an input, a constant or a range `(low, high)`. Other inputs are random within the bounds
            of their ports.
        forecasts: The outputs that can be forecast. By default all numeric ones, if the model has `forecast`.
        n_instances: The number of instances.
        real_period: The length of a step, in seconds or as text such as `"15min"`.
        start_time: The start of the span in which the episodes lie.
        end_time: The end of that span. It must leave room for at least 4 steps.

    Raises:
        ScenarioError: The model cannot be found, or refuses its parameters.
        CosimError: The model breaks a rule. The message names the check, and says how to pass it.
    """
    if isinstance(model, Model):
        raise CosimError(f"give the class and a dict, as in check_model({type(model).__name__}, parameters)")
    name = getattr(model, "__name__", "model")
    federate = {
        "model": model,
        "parameters": parameters,
        "init_state": init_state,
        "n_instances": n_instances,
    }
    times = {"start_time": start_time, "end_time": end_time, "real_period": real_period}
    compiled = build({**times, "federate_configs": {name: federate}})
    planned = compiled.plan.federates[name]
    harness = ModelHarness(compiled.plan, planned, compiled.models[name], inputs or {})

    _check(harness, "ports", _check_ports)
    _check(harness, "determinism", _check_determinism)
    _check(harness, "reset", _check_reset)
    _check(harness, "bounds", _check_bounds)
    if forecasts or implements(harness.model, "forecast"):
        harness = harness.forecasting(forecasts)
        _check(harness, "forecast", _check_forecast)
    _check(harness, "copies", _check_copies)
    if planned.can_save_state:
        _check(harness, "state", _check_state)
    _check(harness, "partial reset", _check_partial_reset)
    if harness.model.vectorised:
        _check(harness, "array parameters", _check_array_parameters)
    if states_constraints(harness.model) and not (planned.one_per_process or planned.sleeps):
        _check(harness, "constraints", check_constraints)


def _check(harness: ModelHarness, subject: str, rule: Callable[[ModelHarness], None]) -> None:
    try:
        rule(harness)
    except CosimError as error:
        raise CosimError(f"{harness.model.__name__} fails the {subject} check: {error}") from error.__cause__


def _check_ports(harness: ModelHarness) -> None:
    """The harness itself refuses an output that is missing, undeclared, not finite or of the wrong type."""
    federate = harness.federate
    for port in (*federate.inputs.values(), *federate.outputs.values()):
        if port.units is not None:
            units.check(port.units)
    initial = harness.play_alone(Trial(0), runner=ScalarRunner)[0]  # it shows the model's own return values
    for key in sorted(federate.outputs.keys() - initial.keys()):
        logger.warning(
            f"{harness.model.__name__}.reset gives no '{key}', so the agent cannot observe it and other "
            "readers get a start-up warning. Return a value for it from reset."
        )


def _check_determinism(harness: ModelHarness) -> None:
    _compare(
        harness.play_alone(Trial(0)),
        harness.play_alone(Trial(0)),
        "a second object with the same seed and inputs",
        "Draw from episode.rng, episode.uniform or episode.normal only, take the time from the clock, and "
        "keep no state in the class or the module.",
    )


def _check_reset(harness: ModelHarness) -> None:
    _compare(
        harness.play_alone(Trial(0)),
        harness.play_alone(Trial(1), Trial(0)),
        "an object that has run an episode before",
        "Assign in reset every attribute that step changes.",
    )


def _check_state(harness: ModelHarness) -> None:
    try:
        continued = harness.play_alone(Trial(0), hand_over_at=harness.steps // 2)
    except CosimError as error:
        if not (isinstance(error, CannotSave) or isinstance(error.__cause__, CannotSave)):
            raise
        logger.warning(
            f"{harness.model.__name__}: {error}. So its snapshots are replayed, and it cannot iterate. "
            "Implement get_state and set_state, or set `can_save_state = False`."
        )
        return
    _compare(
        harness.play_alone(Trial(0)),
        continued,
        "an object that took over its state halfway",
        "get_state must give all that step changes, and set_state must put all of it back.",
    )


def _check_bounds(harness: ModelHarness) -> None:
    """Whether a scenario can hold an input at its extreme is unknown here, so that gives only a warning."""
    fix = "Limit the value or widen the port's bounds, which become those of the observation space."
    at_rest = all(port.default is not None for port in harness.federate.inputs.values())
    trace = harness.play_alone(Trial(0, "default"))
    if excess := _out_of_bounds(harness, trace if at_rest else trace[:1]):
        raise CosimError(f"{excess}. {fix}")
    for trial in Trial(1), Trial(2, "low"), Trial(3, "high"):
        if excess := _out_of_bounds(harness, harness.play_alone(trial)):
            logger.warning(f"{harness.model.__name__}, with {trial.inputs} inputs: {excess}. {fix}")
            return


def _check_forecast(harness: ModelHarness) -> None:
    _compare(
        replace(harness, forecasts=()).play_alone(Trial(0)),
        harness.play_alone(Trial(0)),
        "an object that is asked for forecasts",
        "forecast must assign no attribute and must not draw from episode.rng; episode.normal is safe.",
    )


def _check_copies(harness: ModelHarness) -> None:
    fix = "Keep state on self, assigned in reset, and none in the class or the module."
    if harness.model.vectorised:
        fix = "Write equations that hold for floats and for arrays, and let no value cross between copies."
    for trial, trace in harness.play_together().items():
        _compare(harness.play_alone(trial), trace, "one of 3 copies", fix)


def _check_partial_reset(harness: ModelHarness) -> None:
    fix = "Assign all state in reset, and keep none outside the object."
    for trial, trace in harness.play_together(successor=Trial(3)).items():
        _compare(
            harness.play_alone(trial), trace, "one of 3 copies, of which only the first resets halfway,", fix
        )


def _check_array_parameters(harness: ModelHarness) -> None:
    """A scenario may draw any float, or give it by instance. The object then gets an array."""
    federate = harness.federate
    given = {name: value.given for name, value in federate.parameters.items() if value.kind == "plain"}
    arrays = {
        name: Value([value] * federate.n_instances, "per_instance")
        for name, parameter in inspect.signature(harness.model).parameters.items()
        if isinstance(value := given.get(name, parameter.default), float)
        and (name in given or name not in federate.parameters)
    }
    varied = replace(harness, federate=replace(federate, parameters={**federate.parameters, **arrays}))
    _compare(
        harness.play_alone(Trial(0)),
        varied.play_together()[Trial(0)],
        "an object whose parameters are arrays",
        "Use NumPy's functions on parameters, and change none in place.",
    )


def _moment(step: int) -> str:
    return f"after step {step}" if step else "after reset"


def _out_of_bounds(harness: ModelHarness, trace: Trace) -> str | None:
    for step, row in enumerate(trace):
        for key, values in row.items():
            port = harness.federate.outputs[key]
            low, high = -inf if port.low is None else port.low, inf if port.high is None else port.high
            # Observations are float32, which hides an excess that is only rounding.
            for value in values if port.is_number else ():
                if np.float32(value) < np.float32(low) or np.float32(value) > np.float32(high):
                    return f"expected '{key}' within [{low:g}, {high:g}], but {_moment(step)} it is {value:g}"
    return None


def _compare(expected: Trace, actual: Trace, subject: str, fix: str) -> None:
    """An episode that was cut short is compared as far as it went."""
    for step, (wanted, given) in enumerate(zip(expected, actual, strict=False)):
        for key, values in wanted.items():
            other = given.get(key, np.full_like(values, np.nan))
            same = np.isclose(other, values, 1e-9, 1e-12) if values.dtype == float else other == values
            if not same.all():
                place = tuple(np.argwhere(~same)[0])
                raise CosimError(
                    f"{_moment(step)}, expected '{key}' of instance {place[-1]} to be {values[place]}, "
                    f"as from a new object by itself, but {subject} gave {other[place]}. {fix}"
                )
