"""The copies in worker processes, on this machine or on a Dask cluster."""

from functools import partial
from typing import Any

from cosimgym_env.env.recorder import RowSink
from cosimgym_env.env.snapshot import Snapshot
from cosimgym_env.env.vector.base import VectorSettings
from cosimgym_env.env.vector.share import MakeEnv, Share
from cosimgym_env.env.vector.split import SplitVectorEnv
from cosimgym_env.env.workers.group import Arguments, WorkerGroup

_Pickled = tuple[dict[str, Any], Snapshot | tuple[Snapshot, ...] | None]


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
