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
        policy, left = self.policy, self._current_progress_remaining
        policy.set_training_mode(True)
        self._update_learning_rate(policy.optimizer)
        clip = self.clip_range(left)  # type: ignore[operator]
        value_clip = self.clip_range_vf and self.clip_range_vf(left)  # type: ignore[operator]
        for batch in self._epochs():
            values, log_probs, entropy, means = self._evaluate(batch)
            change = log_probs - batch.log_probs
            ratio = change.exp()
            if self.target_kl is not None and (ratio - 1 - change).mean() > 1.5 * self.target_kl:
                return
            if value_clip:
                values = batch.values + (values - batch.values).clamp(-value_clip, value_clip)
            gain = torch.min(batch.advantages * ratio, batch.advantages * ratio.clamp(1 - clip, 1 + clip))
            value_loss, policy_loss = self._value_loss(values, batch.returns), -gain.mean()
            if self._may_show_statistics:
                self._record(
                    value_loss=value_loss,
                    policy_gradient_loss=policy_loss,
                    entropy_loss=-entropy,
                    approx_kl=(ratio - 1 - change).mean(),
                    clip_fraction=((ratio - 1).abs() > clip).float().mean(),
                )
            loss = self.vf_coef * value_loss + policy_loss
            if self.keeps_means_near_bounds:
                loss = loss + _WEIGHT_OF_EXCESS * self._excess(means)
            policy.optimizer.zero_grad()
            torch.autograd.backward(loss - self.ent_coef * entropy if self.ent_coef else loss)
            for weights in clipped_together:
                _clip_gradients(weights, self.max_grad_norm)
            policy.optimizer.step()

    def _record(self, **statistics: torch.Tensor) -> None:
        for name, value in statistics.items():
            self.logger.record_mean(f"train/{name}", value.item())

    def _evaluate(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor, Any]:
        """The rows' values, their actions' log probabilities, the mean entropy, and the mean actions."""
        policy, observations, actions = self.policy, batch.observations, batch.actions
        if self.use_sde or isinstance(observations, dict) or not isinstance(self.action_space, spaces.Box):
            actions = actions.flatten() if isinstance(self.action_space, spaces.Discrete) else actions
            values, log_probs, entropy = policy.evaluate_actions(observations, actions)
            means = policy.action_dist.mode() if self.keeps_means_near_bounds else None
            return values.flatten(), log_probs, (-log_probs if entropy is None else entropy).mean(), means
        values = forward(observations, policy.mlp_extractor.value_net, policy.value_net)
        means = forward(observations, policy.mlp_extractor.policy_net, policy.action_net)
        peak = -(policy.log_std + log(tau) / 2).sum()  # the log of the normal density at its mean
        log_probs = peak - ((actions - means) / policy.log_std.exp()).square().sum(dim=1) / 2
        return values.flatten(), log_probs, actions.shape[1] / 2 - peak, means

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
