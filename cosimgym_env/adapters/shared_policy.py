"""Agents that share a policy, each as one env of a Stable-Baselines3 `VecEnv`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.adapters.agent_groups import AgentGroup
from cosimgym_env.adapters.sb3 import SPACES, CosimVecEnv
from cosimgym_env.env.observations import ObsType
from cosimgym_env.env.vector.base import Info
from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario

# isort: split
# By now `cosimgym_env.sb3` has said which extra to install, if this library is missing.
from stable_baselines3.common.vec_env.base_vec_env import (
    VecEnvIndices,
    VecEnvObs,
    VecEnvStepReturn,
    VecEnvWrapper,
)


class SharedPolicyVecEnv(VecEnvWrapper):
    """With n agents, env `copy * n + i` is agent i of that copy. Infos are empty until an episode ends."""

    def __init__(self, compiled: CompiledScenario, copies: int, bootstrap: bool) -> None:
        plan = compiled.plan
        assert plan.agent
        self._groups = first, *others = [AgentGroup(plan, group) for group in plan.agent.groups]
        spaces = first.observations.space, first.action.space
        for group in others:
            if (group.observations.space, group.action.space) != spaces:
                raise CosimError(
                    f"{first.agents[0]} and {group.agents[0]} cannot share a policy; their spaces are "
                    f"{spaces} and {group.observations.space, group.action.space}. Use parallel_env."
                )
        self._copies = CosimVecEnv(compiled, copies, bootstrap=bootstrap)
        super().__init__(self._copies, *spaces)
        self._sees = np.vstack([group.sees for group in self._groups])
        self._action_columns = np.vstack([group.drives for group in self._groups]).argsort(axis=None)
        self._shaped, self._agents = first.observations.shaped, len(self._sees)
        self.num_envs = copies * self._agents
        self.reset_infos = [{} for _ in range(self.num_envs)]
        self._returns = np.zeros(self.num_envs)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Copy i takes the seed plus i, at the next reset. Gives for each agent the seed of its copy."""
        return [each for each in self._copies.seed(seed) for _ in range(self._agents)]

    def set_options(self, options: list[dict[str, Any]] | dict[str, Any] | None = None) -> None:
        """One dict for all, or one for each agent, which is the same for the agents of a copy."""
        if isinstance(options, list):
            of_copies = options[:: self._agents]
            if options != [each for each in of_copies for _ in range(self._agents)]:
                raise CosimError("The agents of a copy are reset together; give them the same options.")
            options = of_copies
        self._copies.set_options(options)

    def reset(self) -> ObsType:
        self._returns[:] = 0
        states = self._copies.reset()
        self._keep_reset_infos()
        return self._observe(states)

    def step_async(self, actions: NDArray[Any]) -> None:
        if np.size(actions) != (wanted := self._copies.num_envs * len(self._action_columns)):
            raise CosimError(f"The {self.num_envs} agents take {wanted} numbers, but got {np.size(actions)}.")
        self._copies.step_async(np.reshape(actions, (self._copies.num_envs, -1))[:, self._action_columns])

    def step_wait(self) -> VecEnvStepReturn:
        states, _, ended, ends = self._copies.step_wait()
        terms = self._copies.info.get("reward_terms", {})
        rewards = np.hstack([group.rewards(terms, len(ended))[0] for group in self._groups]).ravel()
        self._returns += rewards
        dones = ended.repeat(self._agents)
        infos: list[Info] = [{} for _ in range(self.num_envs)]
        for index in np.flatnonzero(dones).tolist():
            copy, agent = divmod(index, self._agents)
            infos[index] = ends[copy] | {
                "terminal_observation": self._shaped(ends[copy]["terminal_observation"][self._sees[agent]]),
                "episode": ends[copy]["episode"] | {"r": self._returns.item(index)},
            }
        if ended.any():
            self._returns[dones] = 0
            self._keep_reset_infos()
        return self._observe(states), rewards.astype(np.float32), dones, infos

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name in SPACES:
            return [getattr(self, attr_name) for _ in self._get_indices(indices)]
        return self._copies.get_attr(attr_name, self._copy_of(indices))

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return self._copies.env_is_wrapped(wrapper_class, self._copy_of(indices))

    def _keep_reset_infos(self) -> None:
        self.reset_infos = [dict(info) for info in self._copies.reset_infos for _ in range(self._agents)]

    def _copy_of(self, indices: VecEnvIndices) -> list[int]:
        return [index * self._copies.num_envs // self.num_envs for index in self._get_indices(indices)]

    def _observe(self, states: VecEnvObs) -> ObsType:
        assert isinstance(states, np.ndarray)  # the env of all agents has flat observations
        return self._shaped(states[:, self._sees].reshape(self.num_envs, -1))
