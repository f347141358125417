"""The `agents` of a scenario as a PettingZoo env."""

from collections.abc import Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray
from pettingzoo import ParallelEnv

from cosimgym_env.env.actions import Actions
from cosimgym_env.env.observations import Observations
from cosimgym_env.env.single import CosimEnv
from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.multiagent.crews import Crew
from cosimgym_env.plan.build import Blueprint

ByAgent = dict[str, Any]


class CosimParallelEnv(ParallelEnv):  # type: ignore[misc]
    """Divides one env among its agents. They all begin and end an episode together."""

    metadata = {"name": "cosimgym_v0", "render_modes": [], "is_parallelizable": True}
    render_mode = None

    def __init__(self, blueprint: Blueprint) -> None:
        self._env = CosimEnv(blueprint)
        self.plan = plan = blueprint.plan
        assert plan.agent
        self._actions = Actions(plan, 1)
        self._crews = [Crew(plan, group) for group in plan.agent.groups]
        self._seats = {agent: (crew, row) for crew in self._crews for row, agent in enumerate(crew.agents)}
        self.possible_agents = list(self._seats)
        self.agents: list[str] = []
        self.observation_spaces = {agent: crew.observations.space for agent, (crew, _) in self._seats.items()}
        self.state_space, self.state_names = self._env.observation_space, self._env.observation_names
        self._state: NDArray[np.float32] | None = None

    @cached_property
    def action_spaces(self) -> dict[str, Space[Any]]:
        """An object for each agent, since a space holds the generator that samples from it."""
        return {agent: deepcopy(crew.action.space) for agent, (crew, _) in self._seats.items()}

    def observation_space(self, agent: str) -> Space[Any]:
        return self._seat(agent)[0].observations.space

    def action_space(self, agent: str) -> Space[Any]:
        self._seat(agent)
        return self.action_spaces[agent]

    def observation_names(self, agent: str) -> list[str]:
        """One for each column of that agent's observation."""
        crew, row = self._seat(agent)
        return [self.state_names[column] for column in crew.sees[row]]

    def action_names(self, agent: str) -> list[str]:
        crew, row = self._seat(agent)
        return [self._actions.names[column] for column in crew.drives[row]]

    @property
    def granted_time(self) -> float:
        return self._env.granted_time

    @property
    def test_episodes(self) -> list[dict[str, Any]]:
        """The episodes of the test periods, each as the arguments of `reset`."""
        return self._env.test_episodes

    def state(self) -> NDArray[np.float32]:
        """All that any agent observes."""
        if self._state is None:
            raise CosimError("There is no state before the first episode. Call reset().")
        return self._state.copy()

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[ByAgent, ByAgent]:
        self.agents = []
        state, info = self._env.reset(seed=seed, options=options)
        self.agents = list(self._seats)
        return self._observe(state), {agent: dict(info) for agent in self.agents}

    def step(self, actions: Mapping[str, Any]) -> tuple[ByAgent, ByAgent, ByAgent, ByAgent, ByAgent]:
        if not self.agents:
            raise CosimError("No agent is left: the episode has ended, or has not begun. Call reset().")
        state, _, terminated, truncated, info = self._env.step(self._joint(actions))
        rewards: ByAgent = {}
        infos, time = {}, info["time"]
        for crew in self._crews:
            reward, terms = crew.rewards(info["reward_terms"], 1)
            rewards.update(zip(crew.agents, reward[0].tolist(), strict=True))
            values = np.reshape([*terms.values()], (len(terms), len(crew.agents))).T.tolist()
            for agent, own, action in zip(crew.agents, values, info["action"][crew.drives], strict=True):
                infos[agent] = {
                    "time": time,
                    "reward_terms": dict(zip(terms, own, strict=True)),
                    "action": action,
                }
        if terminated or truncated:
            self.agents = []
        ends = dict.fromkeys(rewards, terminated), dict.fromkeys(rewards, truncated)
        return self._observe(state), rewards, *ends, infos

    def render(self) -> None:
        """There are no render modes."""

    def close(self) -> None:
        self.agents = []
        self._env.close()

    def _seat(self, agent: str) -> tuple[Crew, int]:
        if agent not in self._seats:
            raise CosimError(f"There is no agent {agent!r}. {suggest(agent, self._seats)}")
        return self._seats[agent]

    def _observe(self, state: NDArray[np.float32]) -> ByAgent:
        self._state = state
        observations: ByAgent = {}
        for crew in self._crews:
            observations.update(zip(crew.agents, _each(crew.observations, state[crew.sees]), strict=True))
        return observations

    def _joint(self, actions: Mapping[str, Any]) -> NDArray[np.float64]:
        """By way of physical values, since one agent may have bins where another has none."""
        if not isinstance(actions, Mapping):
            raise CosimError(f"Give a dict with an action for each agent, not {type(actions).__name__}.")
        if actions.keys() != self._seats.keys():
            for agent in actions:
                self._seat(agent)
            missing = next(agent for agent in self._seats if agent not in actions)
            raise CosimError(f"There is no action for {missing}; every agent acts in every step.")
        physical = np.empty(len(self._actions.names))
        for crew in self._crews:
            try:
                physical[crew.drives] = crew.actions.physical([actions[agent] for agent in crew.agents])
            except CosimError:  # one by one, to name the agent
                physical[crew.drives] = [_physical(crew, agent, actions[agent]) for agent in crew.agents]
        return self._actions.from_physical(physical)


def _physical(crew: Crew, agent: str, action: Any) -> NDArray[np.float64]:
    try:
        return crew.action.physical(action)[0]
    except CosimError as error:
        raise CosimError(f"{agent}: {error}") from None


def _each(observations: Observations, rows: NDArray[np.float32]) -> Any:
    return rows if observations.is_flat else map(observations.shaped, rows)
