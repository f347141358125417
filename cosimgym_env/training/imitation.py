"""Fits a policy to the actions of a teacher, before reinforcement learning. It imports PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

from gymnasium import spaces

from cosimgym_env.training.normalization import Normalization
from cosimgym_env.training.soap import Soap
from cosimgym_env.training.teachers import Demonstrations

# isort: split
# By now `normalization` has said which extra to install, if this library is missing.
import torch
from stable_baselines3.common.utils import obs_as_tensor

_BATCH, _LEAST_UPDATES = 256, 400
_NO_BIN = -1


class _Effort(NamedTuple):
    epochs: int
    most_updates: int
    learning_rate: float
    #: Of an action's half range. A teacher that jumps between extremes gives large errors.
    linear_from: float


# The optimum acts on a future that the policy cannot see, so a close fit would only learn its days by heart.
_ROUGH = _Effort(15, 1500, 0.01, 0.1)
# A setpoint must lie just at its limit and switch at the right step. PPO would take long to find that.
_CLOSE = _Effort(450, 4000, 0.02, 0.01)


def imitate(policy: Any, normalization: Normalization, shown: Demonstrations, knows_future: bool) -> None:
    """Also takes the demonstrations into the statistics by which observations are normalised."""
    observations: Any = obs_as_tensor(normalization.take_in(shown.observations), policy.device)
    actions = torch.as_tensor(shown.actions, dtype=torch.float32, device=policy.device)
    effort = _ROUGH if knows_future else _CLOSE
    loss = _loss(policy, effort.linear_from)
    updates = min(max(effort.epochs * len(actions) // _BATCH, _LEAST_UPDATES), effort.most_updates)
    optimizer = Soap(policy.parameters(), effort.learning_rate)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, updates)
    for _ in range(updates):
        rows = torch.randint(len(actions), (_BATCH,))
        is_dict = isinstance(observations, dict)
        seen = {key: part[rows] for key, part in observations.items()} if is_dict else observations[rows]
        optimizer.zero_grad()
        loss(policy.get_distribution(seen), actions[rows]).backward()
        optimizer.step()
        schedule.step()


def _loss(policy: Any, linear_from: float) -> Callable[[Any, torch.Tensor], Any]:
    """From the policy's distributions and the teacher's actions. It leaves the policy room to explore.

    An action that is NaN adds nothing.
    """
    space = policy.action_space
    if not isinstance(space, spaces.Box):
        return _of_bins
    low, high = (torch.as_tensor(each, device=policy.device) for each in (space.low, space.high))

    def of_numbers(distribution: Any, actions: torch.Tensor) -> torch.Tensor:
        error = torch.where(actions.isnan(), 0.0, distribution.mode() - actions) * 2 / (high - low)
        return torch.nn.functional.smooth_l1_loss(error, torch.zeros_like(error), beta=linear_from)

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
