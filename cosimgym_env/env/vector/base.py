"""What all forms of the vector env share: the spaces, the checks of arguments, and the contract."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from cosimgym_env.env.engine import Engine, ResetNeeded
from cosimgym_env.env.observations import ObsType
from cosimgym_env.env.schedule import drawn_seeds, each_seed, each_start, reset_mask, restore_seeds
from cosimgym_env.env.single import CosimEnv
from cosimgym_env.env.snapshot import Snapshot, check_fits
from cosimgym_env.errors import CosimError
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.plan.episodes import listed
from cosimgym_env.results.graph import federation_svg

logger = logging.getLogger("cosimgym_env")

Info = dict[str, Any]
ResetResult = tuple[ObsType, Info]
StepResult = tuple[ObsType, FloatArray, Mask, Mask, Info]
Frame = NDArray[np.uint8]


def why_not_batched(plan: Plan, mode: AutoresetMode) -> str | None:
    """Why copies cannot share one federation, if they cannot."""
    if plan.agent is None:
        return None
    if plan.agent.reset == "none" and plan.agent.conditions and mode is AutoresetMode.NEXT_STEP:
        return "a copy that goes on after terminating would have to stand still for the reset step"
    if plan.agent.warmup and plan.agent.conditions:
        return "a copy that terminates would have to warm up alone"
    for name, federate in plan.federates.items():
        if federate.needs_cold_reset:
            return f"{name} cannot reset warmly"
        if plan.federates[AGENT].period % federate.period or federate.first_tick:
            return f"the steps of {name} do not line up with the agent's"
    return None


@dataclass(frozen=True)
class VectorSettings:
    """The arguments of a vector env that are the same for any number of its copies."""

    compiled: CompiledScenario
    autoreset_mode: AutoresetMode
    render_mode: str | None
    max_episode_steps: int | None

    @property
    def why_separate(self) -> str | None:
        """Why each copy needs a federation of its own, if it does."""
        if self.render_mode:
            return "each is rendered"
        return why_not_batched(self.compiled.plan, self.autoreset_mode)


class CosimVectorEnv(VectorEnv[ObsType, ArrayLike, NDArray[Any]], ABC):
    """`num_envs` copies of a scenario, as a Gymnasium vector env. `gym.make_vec` makes one.

    Copy i of a batch seeded s runs exactly as a single env seeded s + i does. The results are the same
    whether the copies share one federation, have one each, or run in workers.

    HELICS starts at the first `reset` or `restore`, and `close` stops it. A closed env can be reset again.
    An argument that is refused changes nothing. After any other error, and after Ctrl-C, all copies must
    be reset. `copy.deepcopy` and `pickle` give an env with its own federations, which goes on as this one
    would.
    """

    def __init__(self, settings: VectorSettings, num_envs: int) -> None:
        # The engine refuses what is too large. Where the copies run in other envs, it never starts: it
        # only checks arguments, and holds the schedule of all copies.
        self._engine = engine = Engine(settings.compiled, num_envs, settings.max_episode_steps)
        #: The scenario's federates, links and offsets.
        self.plan = engine.plan
        #: The number of copies.
        self.num_envs = num_envs
        #: What happens when a copy's episode ends. See `step`.
        self.autoreset_mode = settings.autoreset_mode
        #: The name of each column of a copy's observation.
        self.observation_names = engine.observations.names
        #: The name of each column of a copy's action.
        self.action_names = engine.actions.names
        self.single_observation_space = engine.observations.space
        self.single_action_space = engine.actions.space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self.render_mode = settings.render_mode
        self.metadata = CosimEnv.metadata | {"autoreset_mode": self.autoreset_mode}
        self._is_batched = not settings.why_separate
        #: The number of copies in each federation.
        self._federation_sizes = [num_envs] if self._is_batched else [1] * num_envs
        #: The copies whose episode has ended, and that have not been reset since.
        self._ended = np.zeros(num_envs, bool)

    @property
    @abstractmethod
    def granted_time(self) -> float:
        """The agent's HELICS time in the federation of copy 0. It goes on across warm resets."""

    @property
    def test_episodes(self) -> list[dict[str, Any]]:
        """The episodes of the test periods, each as the arguments of a single env's `reset`."""
        return listed(self.plan, "test")

    @property
    def np_random(self) -> np.random.Generator:
        """Setting it seeds the episodes from the next reset on, with numbers that are drawn from it."""
        return super().np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = generator, -1
        self._engine.schedule.seed(np.ones(self.num_envs, bool), drawn_seeds(generator, self.num_envs))
        self._send_schedule()

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        """Begin an episode in all copies, or in some of them.

        Args:
            seed: One number, of which copy i takes `seed + i`, or a list with a seed or None for each copy.
                A copy without a seed goes on with the episodes of its last seed.
            options: `reset_mask` has a boolean for each copy, and only the true ones reset. `start_time`
                is the start of the new episodes: one time for all copies, or a list with one for each.

        Returns:
            observations: A row for every copy, also for those that did not reset. The array is new.
            info: `time` is each copy's local wall clock as `datetime64`, without a zone. `_time` marks the
                copies that reset.

        Raises:
            CosimError: A seed, the mask or a start is not valid, or these copies cannot reset alone.
            FederateError: A model or a worker failed.
        """
        options = dict(options or {})
        mask = reset_mask(options.pop("reset_mask", None), self.num_envs)
        if not mask.all():
            self._check_partial_reset()
        seeds = None if seed is None else each_seed(seed, self.num_envs)
        if options.get("start_time") is not None:
            options["start_time"] = each_start(options["start_time"], self.num_envs)
            self._engine.schedule.chosen(options["start_time"])
        if isinstance(seed, Integral):
            super().reset(seed=int(seed))
        self.closed = False
        result = self._reset(mask, seeds, options)
        self._ended &= ~mask
        return result

    def step(self, actions: ArrayLike) -> StepResult:
        """Apply each copy's action for one period of the agent.

        When a copy's episode ends, `autoreset_mode` decides what follows. With `NextStep`, the next step
        ignores its action, and gives its first observation with a reward of 0. With `SameStep` it resets
        at once. With `Disabled`, you reset it with the option `reset_mask`.

        Args:
            actions: A row for each copy, as in `action_space`. Values beyond its bounds are clipped.

        Returns:
            observations: A row for each copy. The array is new, so you may keep it.
            rewards: Each copy's reward, which is the sum of its terms.
            terminated: The copies that met a condition of `agent.terminate`.
            truncated: The copies that reached the episode's length, or `max_episode_steps`.
            info: Arrays with an entry for each copy. Beside each key, `_key` marks the valid entries.
                `time` is as in `reset`, `action` is the action as applied in physical units,
                `reward_terms` has each term, and `constraints` each constraint if the agent has any.
                With `SameStep`, `final_obs` and `final_info` are those of the episodes that ended.

        Raises:
            gymnasium.error.ResetNeeded: The env is new, closed or was interrupted.
            CosimError: An action has the wrong shape or is NaN, or an episode has ended under `Disabled`.
            FederateError: A model or a worker failed.
        """
        if not self._is_running():
            raise ResetNeeded(
                "No episode is under way: the env is new, closed or was interrupted. Call reset()."
            )
        if self.autoreset_mode is AutoresetMode.DISABLED and np.count_nonzero(self._ended):
            raise CosimError(
                f"The episode of copy {self._ended.argmax()} has ended, and autoreset is disabled. "
                "Call reset(options={'reset_mask': ended})."
            )
        return self._step(actions)

    def snapshot(self) -> Snapshot | tuple[Snapshot, ...]:
        """All state of all copies between two steps. Taking it changes nothing.

        Returns:
            What `restore` takes. Where the env has several federations, it is a tuple with one for each.

        Raises:
            gymnasium.error.ResetNeeded: The env is new, closed or was interrupted.
        """
        if not self._is_running():
            raise ResetNeeded(
                "There is nothing to take a snapshot of, since no episode is under way. Call reset()."
            )
        parts = self._snapshot()
        return parts[0] if len(parts) == 1 else parts

    def restore(
        self, state: Snapshot | tuple[Snapshot, ...], seed: int | Sequence[int] | None = None
    ) -> ResetResult:
        """Go on from a snapshot. The same actions then give the same results as after it was taken.

        Args:
            state: The snapshot of a single env, from which every copy goes on, or that of a vector env
                with the same `num_envs` and `workers`. It can be restored any number of times.
            seed: Changes all random draws from now on: copy i draws as a single env does with `seed + i`.
                A list has a seed for each copy.

        Returns:
            The observations and the info at the time of the snapshot, as `reset` gives them.

        Raises:
            CosimError: The snapshot is of another scenario, or of other copies.
        """
        parts = self._for_each_federation(state if isinstance(state, tuple) else (state,))
        seeds = None if seed is None else each_seed(seed, self.num_envs)
        if seeds:
            restore_seeds(seeds)
        self.closed = False
        result = self._restore(parts, seeds)
        self._ended = np.concatenate(list(map(np.full, self._federation_sizes, (p.has_ended for p in parts))))
        return result

    def render(self) -> tuple[Frame, ...] | None:
        """Each copy's episode so far, as an array of height by width by red, green and blue.

        Without `render_mode="rgb_array"`, it logs a warning and gives None.
        """
        if not self.render_mode:
            logger.warning(
                "There is nothing to render, since the env was made without render_mode='rgb_array'."
            )
            return None
        if not self._is_running():
            raise ResetNeeded("There is no episode to render. Call reset().")
        return self._render()

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of each copy, as Gymnasium's own vector envs give it. The copies share them all."""
        return (getattr(self, f"single_{name}" if name.endswith("_space") else name),) * self.num_envs

    def _repr_svg_(self) -> str:
        return federation_svg(self.plan)

    def _check_partial_reset(self) -> None:
        agent = self.plan.agent
        assert agent
        if not self._is_running():
            raise CosimError(
                "No episode is under way, so all copies must reset. Call reset() without a mask."
            )
        if self._is_batched and agent.reset == "none" and self.autoreset_mode is AutoresetMode.NEXT_STEP:
            raise CosimError(
                "With `reset: none`, a reset_mask needs the autoreset_mode SameStep or Disabled."
            )
        if self._is_batched and agent.reset != "none" and agent.warmup:
            raise CosimError("Copies warm up together, so with `warmup` all of them must reset at once.")

    def _for_each_federation(self, parts: tuple[Snapshot, ...]) -> tuple[Snapshot, ...]:
        for part in parts:
            check_fits(part, self._engine.fingerprint, part.copies if isinstance(part, Snapshot) else 1)
        held, sizes = [part.copies for part in parts], self._federation_sizes
        if held == [1]:
            return parts * len(sizes)
        if held != sizes:
            raise CosimError(
                f"The snapshot holds {sum(held)} copies in {len(held)} federation(s), but this env has "
                f"{self.num_envs} in {len(sizes)}. Restore it in an env with the same num_envs and workers, "
                "or take the snapshot from a single env."
            )
        return parts

    # Each form implements the methods below. Apart from the actions, their arguments have been checked.

    @abstractmethod
    def _is_running(self) -> bool:
        """Whether all copies have been reset, and no call has been cut short since."""

    @abstractmethod
    def _reset(self, mask: Mask, seeds: list[int | None] | None, options: dict[str, Any]) -> ResetResult:
        """The option `start_time` is None, or a list with an entry for each copy."""

    @abstractmethod
    def _step(self, actions: ArrayLike) -> StepResult:
        """It also updates `_ended`."""

    @abstractmethod
    def _snapshot(self) -> tuple[Snapshot, ...]:
        """One for each federation."""

    @abstractmethod
    def _restore(self, parts: tuple[Snapshot, ...], seeds: list[int] | None) -> ResetResult:
        """There is a snapshot for each federation."""

    @abstractmethod
    def _times(self) -> tuple[datetime, ...]:
        """Each copy's time with its zone, which `info["time"]` cannot hold."""

    @abstractmethod
    def _render(self) -> tuple[Frame, ...]:
        """One for each copy."""

    def _send_schedule(self) -> None:
        """The schedule of `_engine` has been changed. Hand it to the copies that run elsewhere, if any do."""
