"""PPO's update in fewer calls to PyTorch. Importing this module imports PyTorch."""

from collections.abc import Iterator
from math import log, tau
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from cosimgym_env.training.rollouts import DeferredValues, forward

# isort: split
# By now `rollouts` has said which extra to install, if this library is missing.
import stable_baselines3 as sb3
import torch

_WEIGHT_OF_EXCESS = 0.003  # advantages have a deviation of 1
_ROWS_FOR_A_THREAD = 512  # with fewer, two threads mostly wait for Python's lock


class Batch(NamedTuple):
    """Rows of the rollout buffer, under the names that they have there."""

    observations: Any
    actions: torch.Tensor
    values: torch.Tensor
    log_probs: torch.Tensor
    advantages: torch.Tensor
    returns: torch.Tensor


class PPO(DeferredValues, sb3.PPO):
    """It gives the weights of Stable-Baselines3's PPO, up to rounding. Statistics cost time."""

    #: Far beyond an action's bounds, noise that follows a schedule is all clipped, and nothing is learnt.
    keeps_means_near_bounds = False

    @property
    def _may_show_statistics(self) -> bool:
        return bool(self.has_users_callbacks or self.verbose or self.tensorboard_log)

    def train(self) -> None:
        if self._may_show_statistics and not self.keeps_means_near_bounds:
            super().train()
        else:
            self._update([list(self.policy.parameters())])

    def _update(self, clipped_together: list[list[torch.nn.Parameter]]) -> None:
        policy = self.policy
        policy.set_training_mode(True)
        self._update_learning_rate(policy.optimizer)
        for batch in self._epochs():
            policy.optimizer.zero_grad()
            if not self._find_gradients(batch):
                return
            for weights in clipped_together:
                _clip_gradients(weights, self.max_grad_norm)
            policy.optimizer.step()

    def _find_gradients(self, batch: Batch) -> bool:
        """False if the policy has reached `target_kl`. The two networks share no weights."""
        if self.second_thread is None or len(batch.returns) < _ROWS_FOR_A_THREAD:
            self._find_critic_gradients(batch)
            return self._find_actor_gradients(batch)
        critic = self.second_thread.submit(self._find_critic_gradients, batch)
        try:
            return self._find_actor_gradients(batch)
        finally:
            critic.result()

    def _find_critic_gradients(self, batch: Batch) -> None:
        policy = self.policy
        if isinstance(batch.observations, dict):
            values = policy.predict_values(batch.observations).flatten()
        else:
            values = forward(batch.observations, policy.mlp_extractor.value_net, policy.value_net).flatten()
        clip = self.clip_range_vf and self.clip_range_vf(self._current_progress_remaining)  # type: ignore[operator]
        if clip:
            values = batch.values + (values - batch.values).clamp(-clip, clip)
        loss = self._value_loss(values, batch.returns)
        torch.autograd.backward(self.vf_coef * loss)
        if self._may_show_statistics:
            self._record(value_loss=loss)

    def _find_actor_gradients(self, batch: Batch) -> bool:
        log_probs, entropy, means = self._evaluate_actions(batch)
        change = log_probs - batch.log_probs
        ratio = change.exp()
        if self.target_kl is not None and (ratio - 1 - change).mean() > 1.5 * self.target_kl:
            return False
        clip = self.clip_range(self._current_progress_remaining)  # type: ignore[operator]
        loss = -torch.min(batch.advantages * ratio, batch.advantages * ratio.clamp(1 - clip, 1 + clip)).mean()
        if self._may_show_statistics:
            self._record(
                policy_gradient_loss=loss,
                entropy_loss=-entropy,
                approx_kl=(ratio - 1 - change).mean(),
                clip_fraction=((ratio - 1).abs() > clip).float().mean(),
            )
        if self.keeps_means_near_bounds:
            loss = loss + _WEIGHT_OF_EXCESS * self._excess(means)
        torch.autograd.backward(loss - self.ent_coef * entropy if self.ent_coef else loss)
        return True

    def _record(self, **statistics: torch.Tensor) -> None:
        for name, value in statistics.items():
            self.logger.record_mean(f"train/{name}", value.item())

    def _evaluate_actions(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, Any]:
        """The log probabilities of the rows' actions, the mean entropy, and the mean actions."""
        policy, observations, actions = self.policy, batch.observations, batch.actions
        if self.use_sde or isinstance(observations, dict) or not isinstance(self.action_space, spaces.Box):
            actions = actions.flatten() if isinstance(self.action_space, spaces.Discrete) else actions
            distribution = policy.get_distribution(observations)
            log_probs, entropy = distribution.log_prob(actions), distribution.entropy()
            means = distribution.mode() if self.keeps_means_near_bounds else None
            return log_probs, (-log_probs if entropy is None else entropy).mean(), means
        means = forward(observations, policy.mlp_extractor.policy_net, policy.action_net)
        peak = -(policy.log_std + log(tau) / 2).sum()  # the log of the normal density at its mean
        log_probs = peak - ((actions - means) / policy.log_std.exp()).square().sum(dim=1) / 2
        return log_probs, actions.shape[1] / 2 - peak, means

    def _excess(self, means: torch.Tensor) -> torch.Tensor:
        """By how many deviations of the noise they lie beyond their bounds, after the first."""
        space = cast(spaces.Box, self.action_space)
        beyond = torch.max(means - means.new_tensor(space.high), means.new_tensor(space.low) - means)
        return (beyond / self.policy.log_std.exp() - 1).relu().mean()

    def _value_loss(self, values: torch.Tensor, returns: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(values, returns)

    def _epochs(self) -> Iterator[Batch]:
        for _ in range(self.n_epochs):
            self._n_updates += 1
            yield from self._batches()

    def _batches(self) -> Iterator[Batch]:
        buffer = self.rollout_buffer
        copies, steps = np.divmod(np.random.permutation(buffer.rewards.size), buffer.buffer_size)
        order = steps * buffer.n_envs + copies
        for first in range(0, len(order), self.batch_size):
            batch = self._batch(order[first : first + self.batch_size])
            if self.normalize_advantage and len(batch.advantages) > 1:
                deviation, mean = torch.std_mean(batch.advantages)
                batch.advantages.sub_(mean).div_(deviation + 1e-8)
            yield batch

    def _batch(self, rows: NDArray[np.intp]) -> Batch:
        """A copy of those rows, which are numbered by step, and within that by env copy."""

        def take(stored: Any) -> Any:
            if isinstance(stored, dict):
                return {key: take(part) for key, part in stored.items()}
            return torch.as_tensor(stored.reshape(-1, *stored.shape[2:]).take(rows, 0), device=self.device)

        return Batch(*(take(getattr(self.rollout_buffer, name)) for name in Batch._fields))


def _clip_gradients(weights: list[torch.nn.Parameter], most: float) -> None:
    """As `clip_grad_norm_` does, which takes three times as long."""
    gradients = [each.grad for each in weights if each.grad is not None]
    scale = most / (torch.nn.utils.parameters_to_vector(gradients).norm() + 1e-6)
    if scale < 1:
        for gradient in gradients:
            gradient.mul_(scale)
