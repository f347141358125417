"""`CosimGym-v0`."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

import gymnasium as gym
import numpy as np

from cosimgym_env.env.engine import Engine
from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import Blueprint, build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.scenario.load import ScenarioSource

_THE_COPY = np.ones(1, bool)


class CosimEnv(gym.Env[Any, Any]):
    """A scenario as an env, in which each `step` is one HELICS time grant of the agent federate.

    `scenario` is a path, a bundled name or a dict, and `overrides` maps dotted paths in it to values.
    Making the env validates and plans; HELICS starts at the first `reset`.
    """

    metadata = {"render_modes": []}

    def __init__(
        self,
        scenario: ScenarioSource | Blueprint = "house",
        overrides: Mapping[str, Any] | None = None,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            # Stable-Baselines3 asks for rgb_array unbidden, and tries again without it on a TypeError.
            raise TypeError(f"CosimGym-v0 has no render mode '{render_mode}'")
        self._engine = engine = Engine(build(scenario, overrides), copies=1)
        self.plan = engine.plan
        self.observation_space, self.observation_names = engine.observations.space, engine.observations.names
        self.action_space, self.action_names = engine.actions.space, engine.actions.names
        self._row = engine.observations.rows[0]
        self._interval = timedelta(microseconds=engine.period * engine.plan.tick_microseconds)
        self._steps_left = 0

    @property
    def granted_time(self) -> float:
        """The agent's HELICS time. It goes on across warm resets."""
        return self._engine.granted_time

    @property
    def test_episodes(self) -> list[dict[str, Any]]:
        """The episodes of the test periods, each as the arguments of `reset`."""
        return listed(self.plan, "test")

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        engine, self._steps_left = self._engine, 0
        if seed is not None:
            engine.seed(_THE_COPY, [seed])
        engine.reset(_THE_COPY, options)
        self._steps_left, self._time = engine.length, self._now()
        return engine.observations.shaped(self._row), {"time": self._time}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        engine = self._engine
        if not self._steps_left:
            raise CosimError("No episode is under way: it has ended, or has not begun. Call reset().")
        applied, reward, terms, terminated = engine.step(action)
        if type(reward) is not float or type(terminated) is not bool:  # topics with `*` give arrays of one
            reward, terminated = np.asarray(reward).item(), np.asarray(terminated).item()
            terms = {name: np.asarray(value).item() for name, value in terms.items()}
        truncated = self._steps_left == 1
        self._steps_left = 0 if terminated else self._steps_left - 1
        self._time = self._now() if self.plan.timezone else self._time + self._interval
        info = {"time": self._time, "reward_terms": terms, "action": applied}
        return engine.observations.shaped(self._row), reward, terminated, truncated, info

    def close(self) -> None:
        self._engine.close()

    def _now(self) -> Any:
        return self.plan.time(self._engine.timeline.timestamps().item())
