"""A federation for each copy, for scenarios whose copies cannot share one."""

from contextlib import ExitStack
from typing import Any

from cosimgym_env.env.recorder import RowSink
from cosimgym_env.env.vector.base import VectorSettings
from cosimgym_env.env.vector.batched import BatchedVectorEnv
from cosimgym_env.env.vector.share import Share
from cosimgym_env.env.vector.split import SplitVectorEnv
from cosimgym_env.env.workers.group import Arguments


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
