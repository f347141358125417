"""Stable-Baselines3's algorithms with less overhead. Importing this module imports PyTorch.

With the small networks of control tasks, a call into PyTorch costs more than its arithmetic. So these
classes compute what Stable-Baselines3 does, up to rounding, in fewer calls.
"""

from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cosimgym_env.model_api import require

require("stable_baselines3", "train")

import stable_baselines3 as sb3  # noqa: E402
import torch  # noqa: E402
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm  # noqa: E402
from stable_baselines3.common.utils import obs_as_tensor  # noqa: E402

# Below this many weights, more threads only wait for each other, and take a core from HELICS.
_WEIGHTS_FOR_THREADS = 100_000
_ROWS_AT_ONCE = 4096


class DeferredValues(OnPolicyAlgorithm):
    """A step needs only the actions. Values and probabilities are computed for the whole rollout at its end.

    That gives the same, since the policy does not change during a rollout.
    """

    #: The user's callbacks may read any variable of Stable-Baselines3's own loop, so they get that loop.
    has_users_callbacks = False
    #: It takes work that can go on beside the caller's. `low_overhead` gives one where a core is free.
    second_thread: Executor | None = None

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "second_thread"]

    def collect_rollouts(self, env: Any, callback: Any, rollout_buffer: Any, n_rollout_steps: int) -> bool:
        if self.use_sde or self.has_users_callbacks:
            return super().collect_rollouts(env, callback, rollout_buffer, n_rollout_steps)
        buffer, space = rollout_buffer, self.action_space
        self.policy.set_training_mode(False)
        buffer.reset()
        callback.on_rollout_start()
        with torch.no_grad():
            for step in range(n_rollout_steps):
                actions = self._sample(self._last_obs)
                clipped = actions.clip(space.low, space.high) if isinstance(space, spaces.Box) else actions
                observations, rewards, dones, infos = env.step(clipped)
                self.num_timesteps += env.num_envs
                if not callback.on_step():
                    return False
                _store(buffer.observations, step, self._last_obs)
                buffer.actions[step] = actions.reshape(env.num_envs, -1)
                buffer.rewards[step], buffer.episode_starts[step] = rewards, self._last_episode_starts
                if dones.any():  # the infos of `CosimVecEnv` are empty otherwise
                    self._update_info_buffer(infos, dones)
                    self._bootstrap(buffer.rewards[step], infos)
                self._last_obs, self._last_episode_starts = observations, dones
            self._evaluate_rollout(buffer)
            last_values = self.policy.predict_values(obs_as_tensor(observations, self.device))
        buffer.pos, buffer.full = n_rollout_steps, True
        buffer.compute_returns_and_advantage(last_values, dones)
        callback.on_rollout_end()
        return True

    def _sample(self, observations: Any) -> NDArray[Any]:
        policy, tensor = self.policy, obs_as_tensor(observations, self.device)
        if isinstance(tensor, dict) or not isinstance(self.action_space, spaces.Box):
            return policy.get_distribution(tensor).sample().cpu().numpy()
        tensor = forward(tensor, policy.mlp_extractor.policy_net, policy.action_net)
        return torch.addcmul(tensor, self._noise(tensor), policy.log_std.exp()).cpu().numpy()

    def _noise(self, means: torch.Tensor) -> torch.Tensor:
        return torch.randn_like(means)

    def _bootstrap(self, rewards: NDArray[np.float32], infos: list[dict[str, Any]]) -> None:
        """Where a time limit ended an episode, add the value of what would have followed."""
        if copies := [copy for copy, info in enumerate(infos) if info.get("TimeLimit.truncated")]:
            last = _stack([infos[copy]["terminal_observation"] for copy in copies])
            values = self.policy.predict_values(obs_as_tensor(last, self.device))
            rewards[copies] += self.gamma * values.cpu().numpy().ravel()

    def _evaluate_rollout(self, buffer: Any) -> None:
        steps = max(1, _ROWS_AT_ONCE // buffer.n_envs)
        for first in range(0, buffer.buffer_size, steps):
            part = slice(first, first + steps)
            observations = obs_as_tensor(_rows(buffer.observations, part), self.device)
            actions = torch.as_tensor(_rows(buffer.actions, part), device=self.device)
            if isinstance(self.action_space, spaces.Discrete):
                actions = actions.flatten()
            values, log_probs, _ = self.policy.evaluate_actions(observations, actions)
            buffer.values[part] = values.cpu().numpy().reshape(-1, buffer.n_envs)
            buffer.log_probs[part] = log_probs.cpu().numpy().reshape(-1, buffer.n_envs)


class A2C(DeferredValues, sb3.A2C):
    pass


def forward(tensor: torch.Tensor, hidden: torch.nn.Sequential, last: torch.nn.Module) -> torch.Tensor:
    """The layers' result, without the hooks that calling a module looks for."""
    for layer in (*hidden, last):
        tensor = layer.forward(tensor)
    return tensor


def _store(stored: Any, step: int, observations: Any) -> None:
    if isinstance(stored, dict):
        for key, part in stored.items():
            part[step] = observations[key]
    else:
        stored[step] = observations


def _stack(observations: list[Any]) -> Any:
    if isinstance(observations[0], dict):
        return {key: np.stack([each[key] for each in observations]) for key in observations[0]}
    return np.stack(observations)


def _rows(stored: Any, steps: slice) -> Any:
    """From steps by copies by columns to a row for each step of each copy."""
    if isinstance(stored, dict):
        return {key: _rows(part, steps) for key, part in stored.items()}
    return stored[steps].reshape(-1, stored.shape[-1])


def optimizers(model: Any) -> list[torch.optim.Optimizer]:
    owners = [model, *model.policy.modules()]
    return [
        each for owner in owners for each in vars(owner).values() if isinstance(each, torch.optim.Optimizer)
    ]


@contextmanager
def low_overhead(model: Any) -> Iterator[None]:
    """Set up the model and PyTorch for speed. PyTorch's global settings are put back afterwards.

    Distributions no longer check their arguments, so the caller must watch for training that diverges.
    """
    policy = model.policy
    for optimizer in optimizers(model):
        for group in optimizer.param_groups:
            if "fused" in group and model.device.type == "cpu" and not group["foreach"]:
                group["fused"] = True
    weights = list(policy.parameters())
    threads, validates = torch.get_num_threads(), torch.distributions.Distribution._validate_args
    if sum(each.numel() for each in weights) < _WEIGHTS_FOR_THREADS:
        torch.set_num_threads(1)
        if threads > 1 and isinstance(model, DeferredValues):
            model.second_thread = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))
    torch.distributions.Distribution.set_default_validate_args(False)
    # Each minibatch asks for the weights, and PyTorch would search all modules for them each time.
    policy.parameters = lambda: iter(weights)
    try:
        yield
    finally:
        if thread := vars(model).pop("second_thread", None):
            thread.shutdown()
        del policy.parameters
        torch.distributions.Distribution.set_default_validate_args(validates)
        torch.set_num_threads(threads)
