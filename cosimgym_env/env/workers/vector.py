"""A vector env whose copies run in workers. Each worker has an ordinary vector env with its share."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from cosimgym_env.env.actions import Actions
from cosimgym_env.env.engine import ResetNeeded
from cosimgym_env.env.schedule import Schedule, drawn_seeds, each_seed, each_start, reset_mask, restore_seeds
from cosimgym_env.env.snapshot import Snapshot, check_fits
from cosimgym_env.env.vector import CosimVectorEnv, check_partial_reset
from cosimgym_env.env.workers.group import WorkerGroup, check_workers, shares
from cosimgym_env.env.workers.share import ScheduleState, Share, with_fingerprint
from cosimgym_env.errors import CosimError
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.episodes import listed
from cosimgym_env.plan.fingerprint import fingerprint
from cosimgym_env.results.graph import federation_svg
from cosimgym_env.results.recording import Recording


class WorkerVectorEnv(VectorEnv[Any, Any, Any]):
    """It gives the same results as `make(num_envs, recording)`, the ordinary vector env.

    Arguments are checked here, since an error in one worker would leave the others a step ahead.
    """

    def __init__(
        self,
        compiled: CompiledScenario,
        make: Callable[..., Any],
        num_envs: int,
        recording: Recording | None,
        workers: Any,
        cluster: Any,
    ) -> None:
        example = make(1, None)  # it is never reset, so it starts nothing
        check_workers(workers, cluster, example.plan)
        self.plan, self.num_envs, self.autoreset_mode = example.plan, num_envs, example.autoreset_mode
        self.metadata, self.render_mode = example.metadata, example.render_mode
        self.observation_names, self.action_names = example.observation_names, example.action_names
        self.single_observation_space = example.single_observation_space
        self.single_action_space = example.single_action_space
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._actions, self._recording = Actions(self.plan, num_envs), recording
        self._compiled, self._is_batched = compiled, isinstance(example, CosimVectorEnv)
        #: It follows the workers' schedules, so that a new worker goes on with the old one's episodes.
        self._schedule = Schedule(self.plan, num_envs)
        self._shares = shares(num_envs, workers)
        arguments = [(share, recording is not None) for share in self._shares]
        self._group = WorkerGroup(partial(Share, make), arguments, cluster, self.plan)
        self._ended, self._is_ready = np.zeros(num_envs, bool), False
        #: Each worker's latest observations and info.
        self._latest: dict[int, tuple[Any, dict[str, Any]]] = {}

    @property
    def granted_time(self) -> float:
        """The agent's HELICS time in the first worker."""
        return self._group.call("granted_time", {0: ()})[0] if self._group.is_complete() else 0.0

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
        self._schedule.seed(np.ones(self.num_envs, bool), drawn_seeds(generator, self.num_envs))
        if self._group.is_complete():
            self._send_schedule()

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        options = dict(options or {})
        mask = self._reset_mask(options.pop("reset_mask", None))
        seeds = each_seed(seed, self.num_envs)
        if isinstance(seed, Integral):
            super().reset(seed=seeds[0])
        start_time = options.pop("start_time", None)
        starts = None if start_time is None else each_start(start_time, self.num_envs)
        if starts:
            self._schedule.chosen(starts)
        arguments = {}
        for number, share in enumerate(self._shares):
            if mask[share].any():
                own = {"reset_mask": mask[share]} if not mask[share].all() else {}
                chosen = {"start_time": starts[share]} if starts else {}
                arguments[number] = seeds[share], options | own | chosen
        if mask.all():
            self._start()
        began = self._advance("reset", arguments)
        self._ended &= ~mask
        return self._join_resets(began)

    def snapshot(self) -> Any:
        """All state of all copies between two steps. With several federations it is a tuple of theirs."""
        if not self._is_under_way():
            raise ResetNeeded(
                "There is nothing to take a snapshot of, since no episode is under way. Call reset()."
            )
        taken = self._group.call("snapshot", dict.fromkeys(range(len(self._shares)), ())).values()
        parts = tuple(taken if self._is_batched else (each for own in taken for each in own))
        return with_fingerprint(
            parts[0] if self._is_batched and len(parts) == 1 else parts, self._fingerprint
        )

    def restore(self, state: Any, seed: int | Sequence[int] | None = None) -> tuple[Any, dict[str, Any]]:
        """Go on from a single env's snapshot, or from that of an env with as many copies and workers.

        With a `seed`, copy i makes all later random draws as a single env does with `seed + i`.
        """
        parts, ended = self._divide(state)
        seeds = None if seed is None else each_seed(seed, self.num_envs)
        if seeds:
            restore_seeds(seeds)
        self._start()
        arguments = {n: (parts[n], seeds and seeds[share]) for n, share in enumerate(self._shares)}
        restored = self._advance("restore", arguments)
        self._ended = ended
        return self._join_resets(restored)

    def step(self, actions: Any) -> tuple[Any, NDArray[np.float64], Mask, Mask, dict[str, Any]]:
        if not self._is_under_way():
            raise ResetNeeded(
                "No episode is under way: the env is new, closed or was interrupted. Call reset()."
            )
        if self.autoreset_mode is AutoresetMode.DISABLED and self._ended.any():
            raise CosimError(
                f"The episode of copy {self._ended.argmax()} has ended, and autoreset is disabled. "
                "Call reset(options={'reset_mask': ended})."
            )
        rows = self._checked(actions)
        arguments = {n: (rows[share], bool(self._ended[share].any())) for n, share in enumerate(self._shares)}
        outcomes = self._advance("step", arguments)
        self._latest = {number: (outcome[0], outcome[-1]) for number, outcome in outcomes.items()}
        observations, rewards, terminated, truncated, info = map(
            self._join, zip(*outcomes.values(), strict=True)
        )
        self._ended = (terminated | truncated) & (self.autoreset_mode is not AutoresetMode.SAME_STEP)
        return observations, rewards, terminated, truncated, info

    def render(self) -> tuple[Any, ...]:
        return self._each_copy("render")

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """The attribute of each copy."""
        if self._is_batched:
            return (getattr(self, f"single_{name}" if name.endswith("_space") else name),) * self.num_envs
        return self._each_copy("get_attr", name)

    def close_extras(self, **_options: Any) -> None:
        self._is_ready = False
        try:
            self._group.close()
        finally:
            if self._recording:
                self._recording.flush()

    def __getstate__(self) -> tuple[dict[str, Any], Any]:
        return vars(self), self.snapshot() if self._is_under_way() else None

    def __setstate__(self, state: tuple[dict[str, Any], Any]) -> None:
        """A copy has workers of its own, which start at once if the original's episodes are under way."""
        attributes, snapshot = state
        vars(self).update(attributes)
        if snapshot is not None:
            self.restore(snapshot)

    @cached_property
    def _fingerprint(self) -> str:
        return fingerprint(self._compiled)

    def _repr_svg_(self) -> str:
        return federation_svg(self.plan)

    def _start(self) -> None:
        if not self._group.is_complete():
            self._is_ready = self.closed = False
            self._group.start()
            self._send_schedule()

    def _send_schedule(self) -> None:
        state = self._schedule.get_state()
        parts = {n: (tuple(each[share] for each in state),) for n, share in enumerate(self._shares)}
        self._group.call("set_schedule", parts)

    def _follow_schedule(self, share: slice, own: ScheduleState) -> None:
        state = self._schedule.get_state()
        for whole, part in zip(state, own, strict=True):
            whole[share] = part
        self._schedule.set_state(state)

    def _is_under_way(self) -> bool:
        return self._is_ready and self._group.is_complete()

    def _advance(self, method: str, arguments: dict[int, tuple[Any, ...]]) -> dict[int, Any]:
        """Make a call that changes the copies. If it fails in any worker, all copies must be reset."""
        if self._recording:
            self._recording.open(self)
        self._is_ready = False
        replies = self._group.call(method, arguments)
        self._is_ready = True
        for number, (_, _, schedule) in replies.items():
            if schedule:
                self._follow_schedule(self._shares[number], schedule)
        if self._recording and (rows := [block for _, blocks, _ in replies.values() for block in blocks]):
            self._recording.add_rows(np.vstack(rows))
        return {number: result for number, (result, _, _) in replies.items()}

    def _each_copy(self, method: str, *arguments: Any) -> tuple[Any, ...]:
        self._start()
        results = self._group.call("call", dict.fromkeys(range(len(self._shares)), (method, *arguments)))
        return tuple(value for values in results.values() for value in values)

    def _join_resets(self, began: dict[int, tuple[Any, dict[str, Any]]]) -> tuple[Any, dict[str, Any]]:
        self._latest |= began
        observations, infos = [], []
        for number in range(len(self._shares)):
            own, info = self._latest[number]
            observations.append(own)
            infos.append(info if number in began else {"time": info["time"]} if "time" in info else None)
        return self._join(observations), self._join(infos)

    def _join(self, parts: Sequence[Any]) -> Any:
        """One array, or dict of arrays, from each worker's. Where a worker has None, it is zero or false."""
        present = [part for part in parts if part is not None]
        if isinstance(present[0], dict):
            keys = dict.fromkeys(key for part in present for key in part)
            return {key: self._join([(part or {}).get(key) for part in parts]) for key in keys}
        if len(present) == len(parts):
            return np.concatenate(parts)
        shape, dtype = (self.num_envs, *present[0].shape[1:]), present[0].dtype
        joined = np.full(shape, None) if dtype.hasobject else np.zeros(shape, dtype)
        for share, part in zip(self._shares, parts, strict=True):
            if part is not None:
                joined[share] = part
        return joined

    def _checked(self, actions: Any) -> NDArray[Any]:
        """The actions with a row for each copy. Those of copies that have ended are not looked at."""
        shape = self.action_space.shape or ()
        if self._ended.all():
            return np.zeros(shape)
        self._actions.physical(actions, self._ended if self._ended.any() else None)
        return np.reshape(actions, shape)

    def _reset_mask(self, given: Any) -> Mask:
        mask = reset_mask(given, self.num_envs)
        if not mask.all() and not self._is_under_way():
            raise CosimError(
                "No episode is under way, so all copies must reset. Call reset() without a mask."
            )
        if self._is_batched:
            check_partial_reset(mask, self.plan, self.autoreset_mode)
        return mask

    def _divide(self, state: Any) -> tuple[list[Any], Mask]:
        """Each worker's part of a snapshot, and the copies whose episode has ended in it."""
        if isinstance(state, Snapshot) and state.copies == 1:
            check_fits(state, self._fingerprint, self.num_envs)
            return [state] * len(self._shares), np.full(self.num_envs, state.has_ended)
        parts = state if isinstance(state, tuple) else (state,)
        for part in parts:
            check_fits(part, self._fingerprint, getattr(part, "copies", 1))
        held, sizes = [part.copies for part in parts], [share.stop - share.start for share in self._shares]
        if held != (sizes if self._is_batched else [1] * self.num_envs):
            raise CosimError(
                f"The snapshot holds {sum(held)} copies in {len(held)} federation(s), but this env has "
                f"{self.num_envs} in {len(sizes) if self._is_batched else self.num_envs}. Restore it in an "
                "env with the same num_envs and workers, or take the snapshot from a single env."
            )
        ended = np.concatenate([part.has_ended for part in parts])
        return list(parts) if self._is_batched else [parts[share] for share in self._shares], ended
