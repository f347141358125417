"""Runs a controller, which works in named physical values, on the copies of an env."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cosimgym_env.env.actions import Actions
from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray, Mask
from cosimgym_env.user_code import users_code

Act = Callable[[dict[str, Any], Any], Mapping[str, ArrayLike]]
#: It marks an action that a controller has left out. NaN cannot, since it may be meant.
_NOT_GIVEN = np.nextafter(np.finfo(float).max, 0)


@dataclass(frozen=True)
class DeclaredObservations:
    """What a controller sees in place of the agent's observations."""

    #: For each name, its column in the env's observation.
    columns: dict[str, int]
    #: For each name that has a forecast, the k of each `[+k]`.
    forecasts: dict[str, list[int]]


def start_controller(controller: Any, parameters: Mapping[str, Any]) -> Act:
    """A controller for one episode: `act(observation, now)` of a new object of a class, or a function."""
    if not inspect.isclass(controller):
        return partial(controller, **parameters)
    with users_code(f"Making the controller {controller.__name__}"):
        made = controller(**parameters)
    if not hasattr(made, "act"):
        raise CosimError(f"The controller {controller.__name__} needs a method act(self, observation, now).")
    return made.act


class ControllerPolicy:
    """One episode of every copy, each under its own entry of `controllers`."""

    def __init__(
        self,
        controllers: list[Act],
        observation_names: list[str],
        actions: Actions,
        declared: DeclaredObservations | None = None,
    ) -> None:
        self._controllers, self._actions = controllers, actions
        self._names = list(declared.columns) if declared else observation_names
        self._columns = list(declared.columns.values()) if declared else slice(None)
        self._instances: dict[str, list[str]] = {}
        for name in self._names:
            self._instances.setdefault(_all_instances(name), []).append(name)
        forecasts = declared.forecasts if declared else {}
        self._forecasts = {_all_instances(name): steps for name, steps in forecasts.items()} | forecasts

    def act(
        self, rows: NDArray[np.float32], times: Sequence[datetime], live: Mask | None = None
    ) -> FloatArray:
        """The env's action for those observations, with a row for each copy. Only `live` ones are asked."""
        live = np.ones(len(rows), bool) if live is None else live
        physical = np.full((len(rows), len(self._actions.names)), _NOT_GIVEN)
        self._ask(rows[:, self._columns], times, live, physical)
        physical[~live] = 0.0
        if (missing := (physical == _NOT_GIVEN) | (np.isnan(physical) & ~self._actions.is_optional)).any():
            copy, column = np.argwhere(missing)[0]
            name = self._actions.names[column]
            raise CosimError(f"At {times[copy]} the controller gave no number for the action '{name}'.")
        return self._actions.from_physical(physical)

    def _ask(self, rows: NDArray[np.float32], times: Any, live: Mask, out: FloatArray) -> None:
        for copy in np.flatnonzero(live).tolist():
            now = times[copy]
            with users_code(f"At {now} the controller"):
                self._fill(out[copy], self._controllers[copy](self._named(rows[copy].tolist()), now), now)

    def _named(self, values: Iterable[FloatOrArray]) -> dict[str, Any]:
        return _NamedObservation(zip(self._names, values, strict=True), self._instances, self._forecasts)

    def _fill(self, out: FloatArray, wanted: Mapping[str, ArrayLike], now: datetime) -> None:
        columns = self._actions.columns
        if not hasattr(wanted, "items"):
            example = {self._actions.names[0]: 0.0}
            raise CosimError(f"At {now} the controller gave {wanted!r}, not a dict such as {example}.")
        for name, value in wanted.items():
            if name not in columns:
                raise CosimError(f"The controller set '{name}', which is no action. {suggest(name, columns)}")
            where = columns[name]
            try:
                out[..., slice(where, where + 1) if isinstance(where, int) else where] = value
            except (TypeError, ValueError):
                raise CosimError(
                    f"At {now} the controller set '{name}' to {value!r}; give a number, or one an instance."
                ) from None


class VectorisedControllerPolicy(ControllerPolicy):
    """All copies under one vectorised controller, whose values are arrays of copies by instances."""

    def _ask(self, rows: NDArray[np.float32], times: Any, live: Mask, out: FloatArray) -> None:
        observation = self._named(rows.T.astype(float, order="C")[..., None])
        with users_code(f"At {times[0]} the controller"):
            self._fill(out, self._controllers[0](observation, times[:, None]), times[0])


def _all_instances(name: str) -> str:
    return re.sub(r"\.\d+/", ".*/", name, count=1)


class _NamedObservation(dict[str, Any]):
    """An observation by name, which also gives all instances at once under a name with `*`."""

    def __init__(
        self,
        values: Iterable[tuple[str, FloatOrArray]],
        instances: dict[str, list[str]],
        forecasts: dict[str, list[int]],
    ) -> None:
        super().__init__(values)
        self._instances, self._forecasts = instances, forecasts

    def forecast(self, name: str) -> FloatArray:
        """A declared forecast, with its times along the last axis."""
        if name not in self._forecasts:
            raise CosimError(
                f"The controller asked for a forecast of '{name}', but has not declared one. Give its class "
                f"the attribute: observations = [{{'topic': '{name}', 'forecast': 24}}]"
            )
        return np.stack([self[f"{name}[+{step}]"] for step in self._forecasts[name]], axis=-1)

    def __missing__(self, name: str) -> FloatArray:
        if name in self._instances:
            return np.hstack([self[each] for each in self._instances[name]])
        raise CosimError(f"The controller read '{name}', which is not observed. {suggest(name, self)}")
