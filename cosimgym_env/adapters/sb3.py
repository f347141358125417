"""A batch of `CosimGym-v0` for Stable-Baselines3. Importing this module imports PyTorch."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from cosimgym_env.env.vector import make_vector_env
from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import require, timezones
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.scenario.load import ScenarioLike

require("stable_baselines3", "train")

from stable_baselines3.common.callbacks import BaseCallback  # noqa: E402
from stable_baselines3.common.monitor import Monitor  # noqa: E402
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn  # noqa: E402

SPACES = ("observation_space", "action_space")


class CosimVecEnv(VecEnv):
    """`n_envs` copies of a scenario in one federation, with the statistics of SB3's `Monitor` built in.

    A copy's info is empty until its episode ends, since a thousand full dicts would cost more than the
    step. `info` holds the last step's for all copies, as arrays. Without `bootstrap`, an episode's end is
    not marked as a time limit, so that the policy learns that nothing counts after it.

    Each `group_size` copies in a row share a seed, and so every episode's start and draws: see
    `GroupBaseline`. When one of them terminates, the others are cut short with it.
    """

    def __init__(
        self,
        scenario: ScenarioLike | CompiledScenario = "house",
        n_envs: int = 1,
        overrides: Mapping[str, Any] | None = None,
        *,
        bootstrap: bool = True,
        group_size: int = 1,
        workers: int | None = None,
        cluster: Any = None,
    ) -> None:
        _check_groups(n_envs, group_size)
        self._bootstrap, self._group_size = bootstrap, group_size
        self.vector_env = make_vector_env(
            n_envs, scenario, overrides, AutoresetMode.DISABLED, workers=workers, cluster=cluster
        )
        super().__init__(
            n_envs, self.vector_env.single_observation_space, self.vector_env.single_action_space
        )
        self.info: dict[str, Any] = {}
        self._returns, self._lengths = np.zeros(n_envs), np.zeros(n_envs, int)
        self._began = time.time()
        self._actions: NDArray[Any] = np.empty(0)
        self._zone = timezones.zone(self.vector_env.plan.timezone)
        if group_size > 1:
            self.seed()

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Group i takes the seed plus i, at the next reset."""
        seeds = super().seed(seed)
        self._seeds = [seeds[copy // self._group_size] for copy in range(self.num_envs)]
        return self._seeds

    def reset(self) -> Any:
        options = [each for each in self._options if each]
        if options and [each.keys() for each in options] != [options[0].keys()] * self.num_envs:
            raise CosimError(
                "All copies take the same reset options; give set_options the same keys for each."
            )
        merged = dict(options[0]) if options else {}
        if any(each.get("start_time") is not merged.get("start_time") for each in options):
            merged["start_time"] = [each["start_time"] for each in options]
        observations, self.info = self.vector_env.reset(seed=self._seeds, options=merged)
        self._keep_reset_infos(self.info, np.ones(self.num_envs, bool))
        self._reset_seeds()
        self._reset_options()
        self._returns[:], self._lengths[:] = 0, 0
        return observations

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, self.info = self.vector_env.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        dones = terminated | truncated
        infos: list[dict[str, Any]] = [{} for _ in range(self.num_envs)]
        if dones.any():
            seconds = round(time.time() - self._began, 6)
            for copy in np.flatnonzero(dones).tolist():
                infos[copy] = {
                    "terminal_observation": _row(observations, copy),
                    "TimeLimit.truncated": self._bootstrap and not terminated[copy],
                    "episode": {"r": self._returns.item(copy), "l": self._lengths.item(copy), "t": seconds},
                }
            ended = dones
            dones = ended.reshape(-1, self._group_size).any(axis=1).repeat(self._group_size)
            for copy in np.flatnonzero(dones & ~ended).tolist():
                infos[copy] = {"terminal_observation": _row(observations, copy), "TimeLimit.truncated": True}
            self._returns[dones], self._lengths[dones] = 0, 0
            observations, reset_info = self.vector_env.reset(options={"reset_mask": dones})
            self._keep_reset_infos(reset_info, dones)
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.vector_env.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        if attr_name in SPACES:
            attr_name = f"single_{attr_name}"
        return [getattr(self.vector_env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise CosimError(f"The copies are not objects of their own, so set '{attr_name}' through overrides.")

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        raise CosimError(
            f"The copies are not objects of their own, so '{method_name}' cannot be called on them."
        )

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _keep_reset_infos(self, info: dict[str, Any], mask: NDArray[np.bool_]) -> None:
        for copy, start in zip(np.flatnonzero(mask).tolist(), info["time"][mask].tolist(), strict=True):
            self.reset_infos[copy] = {"time": start.replace(tzinfo=self._zone)}


class GroupBaseline(BaseCallback):
    """Makes PPO or A2C compare an action with the others of its group: `group_size` envs in a row.

    Where a group shares its weather, this takes the luck of the day out of the advantages. That luck is
    often a hundred times what an action changes, and more than a critic can learn to explain.
    """

    def __init__(self, group_size: int) -> None:
        super().__init__()
        self._group_size = group_size

    def _on_training_start(self) -> None:
        if not hasattr(self.model, "rollout_buffer"):
            raise CosimError(f"{type(self.model).__name__} has no advantages to compare; choose PPO or A2C.")
        if self._group_size < 2:
            raise CosimError("A group needs at least two envs to compare.")
        _check_groups(self.training_env.num_envs, self._group_size)

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        buffer = self.model.rollout_buffer  # type: ignore[attr-defined]
        by_group = buffer.advantages.reshape(buffer.buffer_size, -1, self._group_size)
        by_group -= by_group.mean(axis=2, keepdims=True)


def _check_groups(n_envs: int, group_size: int) -> None:
    if group_size < 1 or n_envs % group_size:
        raise CosimError(f"{n_envs} envs do not make groups of {group_size}; let group_size divide n_envs")


def _row(observations: Any, copy: int) -> Any:
    if isinstance(observations, dict):
        return {key: rows[copy] for key, rows in observations.items()}
    return observations[copy]
