"""Fits a policy to the actions of a teacher, before reinforcement learning. It imports PyTorch."""

from collections.abc import Callable
from typing import Any

from gymnasium import spaces

from cosimgym_env.training.normalization import Normalization
from cosimgym_env.training.soap import Soap
from cosimgym_env.training.teachers import Demonstrations

# isort: split
# By now `normalization` has said which extra to install, if this library is missing.
import torch
from stable_baselines3.common.utils import obs_as_tensor

_BATCH, _EPOCHS, _LEARNING_RATE = 256, 15, 1e-2
_LEAST_UPDATES, _MOST_UPDATES = 400, 1500
_LINEAR_FROM = 0.1  # of an action's half range. A teacher that jumps between extremes gives large errors.
_NO_BIN = -1


def imitate(policy: Any, normalization: Normalization, shown: Demonstrations) -> None:
    """Also takes the demonstrations into the statistics by which observations are normalised."""
    observations: Any = obs_as_tensor(normalization.take_in(shown.observations), policy.device)
    actions = torch.as_tensor(shown.actions, dtype=torch.float32, device=policy.device)
    loss = _loss(policy)
    updates = min(max(_EPOCHS * len(actions) // _BATCH, _LEAST_UPDATES), _MOST_UPDATES)
    optimizer = Soap(policy.parameters(), _LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, updates)
    for _ in range(updates):
        rows = torch.randint(len(actions), (_BATCH,))
        is_dict = isinstance(observations, dict)
        seen = {key: part[rows] for key, part in observations.items()} if is_dict else observations[rows]
        optimizer.zero_grad()
        loss(policy.get_distribution(seen), actions[rows]).backward()
        optimizer.step()
        schedule.step()


def _loss(policy: Any) -> Callable[[Any, torch.Tensor], Any]:
    """From the policy's distributions and the teacher's actions. It leaves the policy room to explore.

    An action that is NaN adds nothing.
    """
    space = policy.action_space
    if not isinstance(space, spaces.Box):
        return _of_bins
    low, high = (torch.as_tensor(each, device=policy.device) for each in (space.low, space.high))

    def of_numbers(distribution: Any, actions: torch.Tensor) -> torch.Tensor:
        error = torch.where(actions.isnan(), 0.0, distribution.mode() - actions) * 2 / (high - low)
        return torch.nn.functional.smooth_l1_loss(error, torch.zeros_like(error), beta=_LINEAR_FROM)

    return of_numbers


def _of_bins(distribution: Any, actions: torch.Tensor) -> torch.Tensor:
    parts, bins = distribution.distribution, actions.nan_to_num(_NO_BIN).long()
    losses = [
        torch.nn.functional.cross_entropy(
            part.logits, chosen, ignore_index=_NO_BIN, reduction="none", label_smoothing=0.1
        )
        for part, chosen in zip(parts if isinstance(parts, list) else [parts], bins.T, strict=True)
    ]
    return torch.stack(losses).mean()
