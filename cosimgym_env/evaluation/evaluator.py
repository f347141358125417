"""Runs the episodes of an evaluation, with one federation at a time, since a scenario may fix its port."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cosimgym_env.env.controllers import DeclaredObservations
from cosimgym_env.env.engine import Engine
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.progress import Progress
from cosimgym_env.rollout.batches import ChooseActions, EpisodeNumbers
from cosimgym_env.rollout.declared import Replan, declared_by, with_observations
from cosimgym_env.rollout.draws import depends_on_seed
from cosimgym_env.rollout.episodes import BatchPolicy, ResetArguments, Rollouts
from cosimgym_env.rollout.in_workers import WorkerRollouts
from cosimgym_env.rollout.measurements import with_measurements
from cosimgym_env.rollout.policies import controlled, scripted
from cosimgym_env.rollout.traces import Trace


@dataclass(frozen=True)
class Controller:
    """A user's controller and, if it declares observations, the scenario that has them."""

    code: Callable[..., Any]
    compiled: CompiledScenario | None = None
    declared: DeclaredObservations | None = None

    def policy(
        self, parameters: Mapping[str, Any], varying: Mapping[str, FloatArray] | None = None
    ) -> BatchPolicy:
        return controlled(self.code, parameters, varying, self.declared)


class Evaluator:
    """`rollouts` has the evaluated scenario. A controller that declares observations gets its own.

    With `steps`, episodes have that length in place of the scenario's.
    """

    def __init__(
        self, compiled: CompiledScenario, replan: Replan, progress: Progress, steps: int | None = None
    ) -> None:
        self._as_written, self._replan, self.progress, self._steps = compiled, replan, progress, steps
        self.compiled = self._resized(compiled)
        self.rollouts = _new_rollouts(self.compiled)

    def close(self) -> None:
        self.rollouts.close()

    @cached_property
    def depends_on_seed(self) -> bool:
        """Whether episodes with the same start and actions can differ. Finding out may take a simulation."""
        self.close()
        return depends_on_seed(self.compiled)

    def controller(self, code: Callable[..., Any]) -> Controller:
        if entries := declared_by(code):
            return Controller(code, *with_observations(self._as_written, entries, self._replan))
        return Controller(code)

    @contextmanager
    def rollouts_for(self, controller: Controller) -> Iterator[Rollouts]:
        if controller.compiled is None:
            yield self.rollouts
            return
        self.rollouts.close()
        with closing(_new_rollouts(self._resized(controller.compiled))) as rollouts:
            rollouts.batched = self.rollouts.batched
            yield rollouts

    def controller_traces(
        self,
        name: str,
        episodes: Sequence[ResetArguments],
        controller: Controller,
        parameters: Mapping[str, Any],
    ) -> list[Trace]:
        """They hold the agent's observations, as those of every other row do."""
        with self.rollouts_for(controller) as rollouts:
            traces = self._traces(rollouts, name, episodes, controller.policy(parameters))
        layout = self.rollouts.layout
        columns = slice(len(layout.observation_names))
        return [replace(each, layout=layout, observations=each.observations[:, columns]) for each in traces]

    def traces(
        self, name: str, episodes: Sequence[ResetArguments], policy: BatchPolicy, side_by_side: bool = True
    ) -> list[Trace]:
        batched = self.rollouts.batched
        self.rollouts.batched = batched and side_by_side
        try:
            return self._traces(self.rollouts, name, episodes, policy)
        finally:
            self.rollouts.batched = batched

    def measured_traces(
        self, name: str, episodes: Sequence[ResetArguments], policy: BatchPolicy, measured: Collection[str]
    ) -> list[Trace]:
        """For a policy that measures the ports of those federates."""
        compiled = with_measurements(self._as_written, measured) if measured else None
        with self.rollouts_for(Controller(policy, compiled)) as rollouts:
            traces = self._traces(rollouts, name, episodes, policy)
        return [replace(each, layout=self.rollouts.layout) for each in traces]

    def repeats_alone(self, episode: ResetArguments, trace: Trace) -> bool:
        """Whether the trace's actions earn the same rewards in an env without other copies."""
        actions = self.rollouts.actions.from_physical(
            np.pad(trace.actions, ((0, trace.missed), (0, 0)), "edge")
        )
        (alone,) = self.rollouts.traces([episode], scripted(actions[None]))
        same_length = len(alone.rewards) == len(trace.rewards)
        return same_length and np.allclose(alone.rewards, trace.rewards, rtol=1e-6, atol=1e-9)

    def _resized(self, compiled: CompiledScenario) -> CompiledScenario:
        return compiled.with_length(self._steps) if self._steps else compiled

    def _traces(
        self, rollouts: Rollouts, name: str, episodes: Sequence[ResetArguments], policy: BatchPolicy
    ) -> list[Trace]:
        if isinstance(rollouts, WorkerRollouts):  # the steps are taken in other processes
            return rollouts.traces(episodes, policy)

        def begin(engine: Engine, numbers: EpisodeNumbers) -> ChooseActions:
            act = policy(engine, numbers)

            def act_and_count(live: Mask) -> ArrayLike:
                actions = act(live)
                advance(int(live.sum()))
                return actions

            return act_and_count

        with self.progress.task(name, len(episodes) * rollouts.agent.length, "steps") as advance:
            return rollouts.traces(episodes, begin)


def _new_rollouts(compiled: CompiledScenario) -> Rollouts:
    config = compiled.loaded.scenario.evaluation
    if config.workers is None and config.cluster is None:
        return Rollouts(compiled)
    return WorkerRollouts(compiled, config.workers, config.cluster)
