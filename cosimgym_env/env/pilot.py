"""Runs a controller, which works in named physical values, on the copies of an env."""

import inspect
from collections.abc import Callable, Mapping
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.env.actions import Actions
from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.plan.federates import users_code

Act = Callable[[dict[str, float], datetime], Mapping[str, Any]]


def start(controller: Any, parameters: Mapping[str, Any]) -> Act:
    """A controller for one episode: `act(observation, now)` of a new object of a class, or a function."""
    if not inspect.isclass(controller):
        return partial(controller, **parameters)
    with users_code(f"Making the controller {controller.__name__}"):
        made = controller(**parameters)
    if not hasattr(made, "act"):
        raise CosimError(f"The controller {controller.__name__} needs a method act(self, observation, now).")
    return made.act


class Pilot:
    """One episode of every copy, each under its own entry of `controllers`."""

    def __init__(self, controllers: list[Act], observation_names: list[str], actions: Actions) -> None:
        self._controllers, self._names, self._actions = controllers, observation_names, actions

    def act(self, rows: NDArray[np.float32], times: list[datetime]) -> NDArray[np.float64]:
        """The env's action for those observations, with a row for each copy."""
        physical = np.full((len(rows), len(self._actions.names)), np.nan)
        for act, row, now, out in zip(self._controllers, rows.tolist(), times, physical, strict=True):
            observation = _Named(zip(self._names, row, strict=True))
            with users_code(f"At {now} the controller"):
                self._fill(out, act(observation, now), now)
        for copy, column in np.argwhere(np.isnan(physical))[:1]:
            name = self._actions.names[column]
            raise CosimError(f"At {times[copy]} the controller gave no number for the action '{name}'.")
        return self._actions.from_physical(physical)

    def _fill(self, row: NDArray[np.float64], wanted: Any, now: datetime) -> None:
        columns = self._actions.columns
        if not hasattr(wanted, "items"):
            example = {self._actions.names[0]: 0.0}
            raise CosimError(f"At {now} the controller gave {wanted!r}, not a dict such as {example}.")
        for name, value in wanted.items():
            if name not in columns:
                raise CosimError(f"The controller set '{name}', which is no action. {suggest(name, columns)}")
            row[columns[name]] = value


class _Named(dict[str, float]):
    def __missing__(self, name: str) -> float:
        raise CosimError(f"The controller read '{name}', which is not observed. {suggest(name, self)}")
