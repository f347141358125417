"""The ways to choose the actions of listed episodes."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.env import pilot
from cosimgym_env.env.engine import Engine
from cosimgym_env.study.rollout import Bench, Driver, Episode, Mask
from cosimgym_env.study.traces import Array

Act = Callable[[Mask], Any]


def controlled(
    controller: Any, parameters: Mapping[str, Any], varying: Mapping[str, Array] | None = None
) -> Driver:
    """A controller in named physical values. The `varying` parameters have a value for each episode."""
    each = (varying or {}).items()

    def one_a_copy(engine: Engine, numbers: NDArray[np.intp]) -> Act:
        own = [{name: values.item(number) for name, values in each} for number in numbers]
        acts = [pilot.start(controller, {**deepcopy(parameters), **values}) for values in own]
        driver = pilot.Pilot(acts, engine.observations.names, engine.actions)
        return lambda live: driver.act(engine.observations.rows, engine.timeline.times(), live)

    def one_for_all(engine: Engine, numbers: NDArray[np.intp]) -> Act:
        columns = {name: values[numbers, None] for name, values in each}
        act = pilot.start(controller, {**deepcopy(parameters), **columns})
        driver = pilot.ArrayPilot([act], engine.observations.names, engine.actions)
        time = engine.plan.time
        return lambda live: driver.act(engine.observations.rows, time(engine.timeline.timestamps()), live)

    return one_for_all if getattr(controller, "vectorised", False) else one_a_copy


class Constant:
    vectorised = True

    def __init__(self, /, **values: Any) -> None:
        self._values = values

    def act(self, observation: Mapping[str, Any], now: Any) -> dict[str, Any]:
        return self._values


def predicted(predict: Callable[[Any], Any]) -> Driver:
    """A policy, which takes the env's observations and gives the env's actions."""
    return lambda engine, _: lambda live: predict(engine.observations.shaped(engine.observations.rows))


def scripted(actions: NDArray[Any]) -> Driver:
    """The env's actions, as episodes by steps by columns."""

    def begin(engine: Engine, numbers: NDArray[np.intp]) -> Act:
        steps = count()
        return lambda live: actions[numbers, next(steps)]

    return begin


def at_random(bench: Bench, episodes: Sequence[Episode]) -> Driver:
    space, drawn = deepcopy(bench.actions.space), []
    for episode in episodes:
        space.seed(episode["seed"])
        drawn.append([np.ravel(space.sample()) for _ in range(bench.agent.length)])
    return scripted(np.array(drawn))
