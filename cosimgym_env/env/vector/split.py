"""The vector env that divides each call among shares of the copies, in this process or in workers."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from cosimgym_env.env.recorder import RowSink
from cosimgym_env.env.snapshot import Snapshot
from cosimgym_env.env.vector.base import CosimVectorEnv, Frame, ResetResult, StepResult, VectorSettings
from cosimgym_env.env.vector.share import MakeEnv, Reply, Share, with_fingerprint
from cosimgym_env.env.workers.group import Arguments, WorkerGroup, shares
from cosimgym_env.model_api.arrays import Mask

_Pickled = tuple[dict[str, Any], Snapshot | tuple[Snapshot, ...] | None]


class SplitVectorEnv(CosimVectorEnv):
    """Joins the results of its shares, whose envs `make` makes. Without `workers`, each copy is a share.

    Arguments are checked before any share is called, since an error in one would leave the others a step
    ahead.
    """

    def __init__(
        self,
        make: MakeEnv,
        settings: VectorSettings,
        num_envs: int,
        recording: RowSink | None,
        workers: int | None = None,
        cluster: Any = None,
    ) -> None:
        super().__init__(settings, num_envs)
        #: The copies of each share.
        self._slices = shares(num_envs, workers or num_envs)
        if self._is_batched:
            self._federation_sizes = [copies.stop - copies.start for copies in self._slices]
        self._recording, self._is_intact = recording, False
        #: Each share's latest observations and info.
        self._latest: dict[int, ResetResult] = {}
        make_share = partial(Share, make, settings, recording is not None)
        self._group: WorkerGroup | _LocalGroup
        if workers:
            self._group = WorkerGroup(make_share, [(each,) for each in self._slices], cluster, self.plan)
        else:
            self._group = _LocalGroup([make_share(each) for each in self._slices])

    def __getstate__(self) -> _Pickled:
        needs_snapshot = isinstance(self._group, WorkerGroup) and self._is_running()
        return vars(self), self.snapshot() if needs_snapshot else None

    def __setstate__(self, state: _Pickled) -> None:
        """A copy has workers of its own, which start at once if the original's episodes are under way."""
        attributes, snapshot = state
        vars(self).update(attributes)
        if snapshot is not None:
            self.restore(snapshot)

    @property
    def granted_time(self) -> float:
        return self._group.call("granted_time", {0: ()})[0] if self._is_running() else 0.0

    def close_extras(self, **_options: Any) -> None:
        self._is_intact = False
        try:
            self._group.close()
        finally:
            if self._recording:
                self._recording.flush()

    def _is_running(self) -> bool:
        return self._is_intact and self._group.is_complete()

    def _send_schedule(self) -> None:
        if self._group.is_complete():  # otherwise the workers get it when they start
            state = self._engine.schedule.get_state()
            parts = {n: (state.of(copies),) for n, copies in enumerate(self._slices)}
            self._group.call("set_schedule", parts)

    def _reset(self, mask: Mask, seeds: list[int | None] | None, options: dict[str, Any]) -> ResetResult:
        starts, arguments = options.get("start_time"), {}
        for number, copies in enumerate(self._slices):
            if mask[copies].any():
                own = {"reset_mask": mask[copies], "start_time": starts and starts[copies]}
                arguments[number] = seeds and seeds[copies], options | own
        return self._begin("reset", arguments)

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
        return self._begin("restore", arguments)

    def _times(self) -> tuple[datetime, ...]:
        return self._collect("times")

    def _render(self) -> tuple[Frame, ...]:
        return self._collect("render")

    def _collect(self, method: str) -> tuple[Any, ...]:
        """The tuples that all shares give, as one."""
        return tuple(chain(*self._group.call(method, dict.fromkeys(range(len(self._slices)), ())).values()))

    def _advance(self, method: str, arguments: Arguments) -> dict[int, Reply]:
        """Make a call that changes the copies. If it fails in any share, all copies must be reset."""
        if self._recording:
            self._recording.open(self)
        self._is_intact = False
        replies: dict[int, Reply] = self._group.call(method, arguments)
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

    def _begin(self, method: str, arguments: Arguments) -> ResetResult:
        """Reset or restore, after starting the workers that are not running."""
        if isinstance(self._group, WorkerGroup) and not self._group.is_complete():
            self._is_intact = False
            self._group.start()
            self._send_schedule()
        began = self._advance(method, arguments)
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


@dataclass(frozen=True)
class _LocalGroup:
    """Stands in for a `WorkerGroup`. Its shares are in this process, and step one after another."""

    shares: list[Share]

    def is_complete(self) -> bool:
        return True

    def call(self, method: str, arguments: Arguments) -> dict[int, Any]:
        return {number: getattr(self.shares[number], method)(*own) for number, own in arguments.items()}

    def close(self) -> None:
        with ExitStack() as stack:  # every one is closed, whichever raises
            for share in self.shares:
                stack.callback(share.close)
