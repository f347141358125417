"""Runs listed episodes in workers. The controller or the policy runs there too."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cosimgym_env.env.workers.group import WorkerGroup, check_workers, shares
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.rollout.episodes import BatchPolicy, ResetArguments, Rollouts
from cosimgym_env.rollout.traces import Trace


class WorkerRollouts(Rollouts):
    """Each worker has an ordinary `Rollouts`, and gets a share of the episodes."""

    def __init__(self, compiled: CompiledScenario, workers: int | None, cluster: Any) -> None:
        check_workers(workers, cluster, compiled.plan)
        assert workers
        super().__init__(compiled)
        self._workers = workers
        self._group = WorkerGroup(partial(_EpisodeShare, compiled), [()] * workers, cluster, compiled.plan)

    def merits(self, episodes: Sequence[ResetArguments], policy: BatchPolicy) -> FloatArray:
        return np.concatenate(self._run("merits", episodes, policy))

    def traces(self, episodes: Sequence[ResetArguments], policy: BatchPolicy) -> list[Trace]:
        parts = self._run("traces", episodes, policy)
        return [replace(trace, layout=self.layout) for traces in parts for trace in traces]

    def close(self) -> None:
        self._group.close()

    def _run(self, method: str, episodes: Sequence[ResetArguments], policy: BatchPolicy) -> list[Any]:
        self._group.start()
        arguments = {
            number: (method, episodes[share], share.start, self.batched)
            for number, share in enumerate(shares(len(episodes), self._workers))
        }
        return list(self._group.call("run", arguments, shared=(policy,)).values())


class _EpisodeShare:
    """What runs in a worker."""

    def __init__(self, compiled: CompiledScenario) -> None:
        self._rollouts = Rollouts(compiled)

    def run(
        self, policy: BatchPolicy, method: str, episodes: Sequence[ResetArguments], first: int, batched: bool
    ) -> FloatArray | list[Trace]:
        """`first` is the number by which the policy knows the first of these episodes."""
        self._rollouts.batched = batched
        return getattr(self._rollouts, method)(
            episodes, lambda engine, numbers: policy(engine, first + numbers)
        )

    def close(self) -> None:
        self._rollouts.close()
