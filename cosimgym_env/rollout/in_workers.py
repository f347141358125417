"""Runs listed episodes in workers. The controller or the policy runs there too."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cosimgym_env.env.workers.group import WorkerGroup, check_workers, shares
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.rollout.episode_runner import ActionSource, EpisodeRunner, ResetArguments
from cosimgym_env.rollout.traces import Array, Trace


class WorkerEpisodeRunner(EpisodeRunner):
    """Each worker has an ordinary `EpisodeRunner`, and gets a share of the episodes."""

    def __init__(self, compiled: CompiledScenario, workers: Any, cluster: Any) -> None:
        check_workers(workers, cluster, compiled.plan)
        super().__init__(compiled)
        self._workers = workers
        self._group = WorkerGroup(partial(_EpisodeShare, compiled), [()] * workers, cluster, compiled.plan)

    def returns(self, episodes: Sequence[ResetArguments], source: ActionSource) -> Array:
        return np.concatenate(self._run("returns", episodes, source))

    def traces(self, episodes: Sequence[ResetArguments], source: ActionSource) -> list[Trace]:
        parts = self._run("traces", episodes, source)
        return [replace(trace, layout=self.layout) for traces in parts for trace in traces]

    def close(self) -> None:
        self._group.close()

    def _run(self, method: str, episodes: Sequence[ResetArguments], source: ActionSource) -> list[Any]:
        self._group.start()
        arguments = {
            number: (method, episodes[share], share.start, self.batched)
            for number, share in enumerate(shares(len(episodes), self._workers))
        }
        return list(self._group.call("run", arguments, shared=(source,)).values())


class _EpisodeShare:
    """What runs in a worker."""

    def __init__(self, compiled: CompiledScenario) -> None:
        self._runner = EpisodeRunner(compiled)

    def run(
        self, source: ActionSource, method: str, episodes: Sequence[ResetArguments], first: int, batched: bool
    ) -> Any:
        """`first` is the number by which the source knows the first of these episodes."""
        self._runner.batched = batched
        return getattr(self._runner, method)(
            episodes, lambda engine, numbers: source(engine, first + numbers)
        )

    def close(self) -> None:
        self._runner.close()
