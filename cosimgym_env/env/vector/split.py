"""The two forms that divide each call among shares of the copies: separate federations, and workers."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from cosimgym_env.env.recorder import RowSink
from cosimgym_env.env.snapshot import Snapshot
from cosimgym_env.env.vector.base import CosimVectorEnv, Frame, ResetResult, StepResult, VectorSettings
from cosimgym_env.env.vector.batched import BatchedVectorEnv
from cosimgym_env.env.vector.share import MakeEnv, Reply, Share, with_fingerprint
from cosimgym_env.env.workers.group import Arguments, WorkerGroup, shares
from cosimgym_env.model_api.arrays import Mask

_Pickled = tuple[dict[str, Any], Snapshot | tuple[Snapshot, ...] | None]


class SplitVectorEnv(CosimVectorEnv):
    """Joins the results of its shares. A subclass decides where each `Share` lives.

    Arguments are checked before any share is called, since an error in one would leave the others a step
    ahead.
    """

    def __init__(
        self, settings: VectorSettings, num_envs: int, recording: RowSink | None, count: int
    ) -> None:
        super().__init__(settings, num_envs)
        #: The copies of each of the `count` shares.
        self._slices = shares(num_envs, count)
        if self._is_batched:
            self._federation_sizes = [copies.stop - copies.start for copies in self._slices]
        self._recording, self._is_intact = recording, False
        #: Each share's latest observations and info.
        self._latest: dict[int, ResetResult] = {}

    @abstractmethod
    def _start_shares(self) -> None:
        """Make all shares ready for calls."""

    @abstractmethod
    def _call(self, method: str, arguments: Arguments) -> dict[int, Any]:
        """Call that method of each `Share` that has arguments. Both dicts go by the share's number."""

    @abstractmethod
    def _close_shares(self) -> None:
        """Close every one, whichever raises."""

    @property
    def granted_time(self) -> float:
        return self._call("granted_time", {0: ()})[0] if self._is_running() else 0.0

    def close_extras(self, **_options: Any) -> None:
        self._is_intact = False
        try:
            self._close_shares()
        finally:
            if self._recording:
                self._recording.flush()

    def _is_running(self) -> bool:
        return self._is_intact

    def _send_schedule(self) -> None:
        state = self._engine.schedule.get_state()
        parts = {n: (state.of(copies),) for n, copies in enumerate(self._slices)}
        self._call("set_schedule", parts)

    def _reset(self, mask: Mask, seeds: list[int | None] | None, options: dict[str, Any]) -> ResetResult:
        starts, arguments = options.get("start_time"), {}
        for number, copies in enumerate(self._slices):
            if mask[copies].any():
                own = {"reset_mask": mask[copies], "start_time": starts and starts[copies]}
                arguments[number] = seeds and seeds[copies], options | own
        self._start_shares()
        return self._join_resets(self._advance("reset", arguments))

    def _step(self, actions: ArrayLike) -> StepResult:
        shape = self.action_space.shape or ()
        if self._ended.all():  # the actions of copies that have ended are not looked at
            actions = np.zeros(shape)
        self._engine.actions.physical(actions, self._ended if self._ended.any() else None)
        rows = np.reshape(actions, shape)
        replies = self._advance("step", {n: (rows[copies],) for n, copies in enumerate(self._slices)})
        results = [reply.result for reply in replies.values()]
        observations, rewards, terminated, truncated, info = map(self._join, zip(*results, strict=True))
        self._ended = (terminated | truncated) & (self.autoreset_mode is not AutoresetMode.SAME_STEP)
        recorded = [block for reply in replies.values() for block in reply.rows]
        if self._recording and recorded:  # last, so that a full disk leaves the copies in order
            self._recording.add_rows(np.vstack(recorded))
        return observations, rewards, terminated, truncated, info

    def _snapshot(self) -> tuple[Snapshot, ...]:
        return with_fingerprint(self._collect("snapshot"), self._engine.fingerprint)

    def _restore(self, parts: tuple[Snapshot, ...], seeds: list[int] | None) -> ResetResult:
        arguments = {}
        for number, copies in enumerate(self._slices):
            own = (parts[number],) if self._is_batched else parts[copies]
            arguments[number] = own, seeds and seeds[copies]
        self._start_shares()
        return self._join_resets(self._advance("restore", arguments))

    def _render(self) -> tuple[Frame, ...]:
        return self._collect("render")

    def _collect(self, method: str) -> tuple[Any, ...]:
        """The tuples that all shares give, as one."""
        return tuple(chain(*self._call(method, dict.fromkeys(range(len(self._slices)), ())).values()))

    def _advance(self, method: str, arguments: Arguments) -> dict[int, Reply]:
        """Make a call that changes the copies. If it fails in any share, all copies must be reset."""
        if self._recording:
            self._recording.open(self)
        self._is_intact = False
        replies: dict[int, Reply] = self._call(method, arguments)
        self._is_intact = True
        self._latest |= {number: (reply.result[0], reply.result[-1]) for number, reply in replies.items()}
        self._follow_schedules(replies)
        return replies

    def _follow_schedules(self, replies: dict[int, Reply]) -> None:
        """A new worker can then go on with the episodes of one that was closed or lost."""
        if changed := {number: reply.schedule for number, reply in replies.items() if reply.schedule}:
            state = self._engine.schedule.get_state()
            for number, own in changed.items():
                for whole, part in zip(state, own, strict=True):
                    whole[self._slices[number]] = part
            self._engine.schedule.set_state(state)

    def _join_resets(self, began: dict[int, Reply]) -> ResetResult:
        latest = [self._latest[number] for number in range(len(self._slices))]
        infos = [info if n in began else {"time": info["time"]} for n, (_, info) in enumerate(latest)]
        return self._join([observations for observations, _ in latest]), self._join(infos)

    def _join(self, parts: Sequence[Any]) -> Any:
        """One array, or dict of arrays, from each share's. Where a share has None, it is zero or false."""
        given = [part for part in parts if part is not None]
        if isinstance(given[0], dict):
            keys = dict.fromkeys(key for part in given for key in part)
            return {key: self._join([(part or {}).get(key) for part in parts]) for key in keys}
        if len(given) == len(parts):
            return np.concatenate(parts)
        shape, dtype = (self.num_envs, *given[0].shape[1:]), given[0].dtype
        joined = np.full(shape, None) if dtype.hasobject else np.zeros(shape, dtype)
        for copies, part in zip(self._slices, parts, strict=True):
            if part is not None:
                joined[copies] = part
        return joined


class SeparateVectorEnv(SplitVectorEnv):
    """Each share is a batch of one copy in this process. They step one after another."""

    def __init__(self, settings: VectorSettings, num_envs: int, recording: RowSink | None) -> None:
        super().__init__(settings, num_envs, recording, num_envs)
        is_recorded = recording is not None
        self._shares = [Share(BatchedVectorEnv, settings, copies, is_recorded) for copies in self._slices]

    def _start_shares(self) -> None:
        """They are always ready."""

    def _call(self, method: str, arguments: Arguments) -> dict[int, Any]:
        return {number: getattr(self._shares[number], method)(*own) for number, own in arguments.items()}

    def _close_shares(self) -> None:
        with ExitStack() as closing:
            for share in self._shares:
                closing.callback(share.close)


class WorkerVectorEnv(SplitVectorEnv):
    """Each worker holds one share, whose env it makes with `make`. The shares step at the same time."""

    def __init__(
        self,
        make: MakeEnv,
        settings: VectorSettings,
        num_envs: int,
        recording: RowSink | None,
        workers: int,
        cluster: Any,
    ) -> None:
        super().__init__(settings, num_envs, recording, workers)
        arguments = [(copies, recording is not None) for copies in self._slices]
        self._group = WorkerGroup(partial(Share, make, settings), arguments, cluster, self.plan)

    def __getstate__(self) -> _Pickled:
        return vars(self), self.snapshot() if self._is_running() else None

    def __setstate__(self, state: _Pickled) -> None:
        """A copy has workers of its own, which start at once if the original's episodes are under way."""
        attributes, snapshot = state
        vars(self).update(attributes)
        if snapshot is not None:
            self.restore(snapshot)

    def _is_running(self) -> bool:
        return super()._is_running() and self._group.is_complete()

    def _send_schedule(self) -> None:
        if self._group.is_complete():  # otherwise they get it when they start
            super()._send_schedule()

    def _start_shares(self) -> None:
        if not self._group.is_complete():
            self._is_intact = False
            self._group.start()
            self._send_schedule()

    def _call(self, method: str, arguments: Arguments) -> dict[int, Any]:
        return self._group.call(method, arguments)

    def _close_shares(self) -> None:
        self._group.close()
