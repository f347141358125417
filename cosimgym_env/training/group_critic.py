"""PPO whose critic learns the differences within a group. Importing this module imports PyTorch.

The copies of a group share their weather, and differ only in what their actions have stored or used up. A
critic that is fitted to whole returns spends its accuracy on the weather. This one is fitted to each copy's
difference from its group, and so learns what a fuller battery or a warmer house is worth.

Near a good policy, noise costs about the same in either direction, and that cost hides which direction is
better. So the copies explore in pairs with opposite noise (antithetic sampling), in which it cancels.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cosimgym_env.training.updates import PPO, Batch

# isort: split
# By now `updates` has said which extra to install, if this library is missing.
import torch
from stable_baselines3.common.distributions import DiagGaussianDistribution


class GroupCriticPPO(PPO):
    """Its advantages must have been centred by `GroupBaseline`."""

    _group_size = 2
    _ended = _cut_short = 0
    _weight_of_mean = 0.0

    def set_group_size(self, size: int) -> None:
        self._group_size = size
        # A pair alone would be its own baseline, and could not learn to act on the difference of its states.
        if size > 2 and size % 2 == 0 and isinstance(self.policy.action_dist, DiagGaussianDistribution):
            self.policy.action_dist = _AntitheticGaussian(self.policy.action_dist.action_dim)

    def _noise(self, means: torch.Tensor) -> torch.Tensor:
        is_antithetic = isinstance(self.policy.action_dist, _AntitheticGaussian)
        return _antithetic_noise(means) if is_antithetic else super()._noise(means)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: Any = None) -> None:
        super()._update_info_buffer(infos, dones)
        self._ended += dones.sum()
        self._cut_short += dones.sum() - sum("episode" in info for info in infos)

    def train(self) -> None:
        policy = self.policy
        critic = [*policy.mlp_extractor.value_net.parameters(), *policy.value_net.parameters()]
        actor = [each for each in policy.parameters() if not any(each is other for other in critic)]
        # A group's mean value matters only where a copy terminates, and is compared with those cut short.
        self._weight_of_mean = float(self._cut_short / max(self._ended, 1)) ** 0.5
        self._ended = self._cut_short = 0
        if self.normalize_advantage:
            self.rollout_buffer.advantages /= self.rollout_buffer.advantages.std() + 1e-8
        self._update([actor, critic])

    def _value_loss(self, values: torch.Tensor, returns: torch.Tensor) -> torch.Tensor:
        error = (values - returns).view(-1, self._group_size)
        return (error - (1 - self._weight_of_mean) * error.mean(dim=1, keepdim=True)).square().mean()

    def _batches(self) -> Iterator[Batch]:
        """Of whole groups, whose rows follow each other."""
        buffer, size = self.rollout_buffer, self._group_size
        groups = buffer.buffer_size * buffer.n_envs // size
        for chosen in np.array_split(np.random.permutation(groups), max(1, groups * size // self.batch_size)):
            yield self._batch((chosen[:, None] * size + np.arange(size)).ravel())


class _AntitheticGaussian(DiagGaussianDistribution):
    def sample(self) -> torch.Tensor:
        means = self.distribution.mean
        return torch.addcmul(means, _antithetic_noise(means), self.distribution.stddev)


def _antithetic_noise(means: torch.Tensor) -> torch.Tensor:
    """Standard normal numbers, of which each second row is the negative of the one before."""
    noise = torch.randn_like(means)
    noise[1::2] = -noise[:-1:2]
    return noise
