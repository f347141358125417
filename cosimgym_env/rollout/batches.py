"""The loop that runs episodes side by side, one in each env copy, and how many copies it should have."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from math import ceil
from typing import Any, Protocol

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike, NDArray

from cosimgym_env.env.vector import why_not_batched
from cosimgym_env.model_api.arrays import FloatArray, FloatOrArray, Mask
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import Plan

#: For each copy, the number of the episode that it runs.
EpisodeNumbers = NDArray[np.intp]
#: Gives the actions of all copies for the next step. Only those of the masked copies count.
ChooseActions = Callable[[Mask], ArrayLike]
#: The actions as applied, the rewards, their terms, and the copies that terminated.
StepOutcome = tuple[FloatArray, FloatOrArray, Mapping[str, FloatOrArray], bool | Mask]

_INSTANCES_AT_ONCE = 4096
_OBJECTS_AT_ONCE = 16


class Copies(Protocol):
    """Env copies that step together, such as those of an `Engine`."""

    def step(self, action: ArrayLike) -> StepOutcome: ...

    def reset(self, mask: Mask, options: Mapping[str, Any]) -> None: ...


def run_batch(
    copies: Copies, choose: ChooseActions, live: Mask, steps: int, starts: Sequence[datetime]
) -> Iterator[StepOutcome]:
    """Each step's outcome. After it, the copies that terminated are taken out of `live`.

    All copies step on while any is live, and a model may be unable to from where it failed. So a copy that
    terminated begins again at its entry of `starts`.
    """
    for _ in range(steps):
        outcome = copies.step(choose(live))
        yield outcome
        terminated = np.full(len(live), outcome[-1])
        live &= ~terminated
        if not live.any():
            return
        if terminated.any():
            copies.reset(terminated, {"start_time": starts})


def batches(episodes: int, copies: int) -> Iterator[tuple[EpisodeNumbers, Mask]]:
    """Each batch's episodes and its live copies. The last is filled up with copies that are not live."""
    for first in range(0, episodes, copies):
        wanted = np.arange(first, first + copies)
        numbers = np.minimum(wanted, episodes - 1)
        yield numbers, wanted == numbers


def merits_in_batches(
    episodes: int, copies: int, steps: int, run: Callable[[EpisodeNumbers, Mask], Iterator[StepOutcome]]
) -> FloatArray:
    """A row for each episode, with its return and the steps that it missed by terminating.

    `run` begins the episodes of one batch, and hands its mask to `run_batch`.
    """
    rows = []
    for numbers, live in batches(episodes, copies):
        returns, missed = np.zeros(copies), np.full(copies, steps)
        for _, rewards, _, _ in run(numbers, live):
            returns += np.where(live, rewards, 0.0)
            missed -= live
        rows.append(np.column_stack([returns, missed]))
    return np.concatenate(rows)[:episodes]


def needs_single_federation(plan: Plan) -> bool:
    """A port serves one broker, and remote workers may have room for no more than one federation."""
    return bool(plan.broker.port) or any(each.placement == "remote" for each in plan.federates.values())


def batch_size(compiled: CompiledScenario, episodes: int) -> int:
    """The copies with which that many episodes make the fewest batches, of nearly equal size."""
    batches = ceil(episodes / most_copies(compiled))
    return ceil(episodes / batches)


def most_copies(compiled: CompiledScenario) -> int:
    federates = compiled.plan.federates.values()
    # Another number of copies needs a new federation, and a remote worker may have room for only one.
    if why_not_batched(compiled.plan, AutoresetMode.DISABLED) or any(
        each.placement == "remote" for each in federates
    ):
        return 1
    is_cheap = all(model.vectorised for model in compiled.models.values())
    most = _INSTANCES_AT_ONCE * 8 // max(8, *(each.n_instances for each in federates))
    return max(1, most if is_cheap else min(most, _OBJECTS_AT_ONCE))
