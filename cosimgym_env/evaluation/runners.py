"""Runs the episodes of an evaluation, with one federation at a time, since a scenario may fix its port."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.env.controllers import DeclaredObservations
from cosimgym_env.env.engine import Engine
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.progress import Progress
from cosimgym_env.rollout.action_sources import Act, controlled, scripted
from cosimgym_env.rollout.declared import Replan, declared_by, with_observations
from cosimgym_env.rollout.episode_runner import ActionSource, EpisodeRunner, Mask, ResetArguments
from cosimgym_env.rollout.in_workers import WorkerEpisodeRunner
from cosimgym_env.rollout.traces import Array, Trace


@dataclass(frozen=True)
class Controller:
    """A user's controller and, if it declares observations, the scenario that has them."""

    code: Any
    compiled: CompiledScenario | None = None
    declared: DeclaredObservations | None = None

    def source(
        self, parameters: Mapping[str, Any], varying: Mapping[str, Array] | None = None
    ) -> ActionSource:
        return controlled(self.code, parameters, varying, self.declared)


class Runners:
    """`main` runs the evaluated scenario. A controller that declares observations gets another runner."""

    def __init__(self, compiled: CompiledScenario, replan: Replan, progress: Progress) -> None:
        self.compiled, self._replan, self.progress = compiled, replan, progress
        self.main = _new_runner(compiled)

    def close(self) -> None:
        self.main.close()

    def controller(self, code: Any) -> Controller:
        if entries := declared_by(code):
            return Controller(code, *with_observations(self.compiled, entries, self._replan))
        return Controller(code)

    @contextmanager
    def runner_for(self, controller: Controller) -> Iterator[EpisodeRunner]:
        if controller.compiled is None:
            yield self.main
            return
        self.main.close()
        with closing(_new_runner(controller.compiled)) as runner:
            runner.batched = self.main.batched
            yield runner

    def controller_traces(
        self,
        name: str,
        episodes: Sequence[ResetArguments],
        controller: Controller,
        parameters: Mapping[str, Any],
    ) -> list[Trace]:
        """They hold the agent's observations, as those of every other row do."""
        with self.runner_for(controller) as runner:
            traces = self._traces(runner, name, episodes, controller.source(parameters))
        layout = self.main.layout
        columns = slice(len(layout.observation_names))
        return [replace(each, layout=layout, observations=each.observations[:, columns]) for each in traces]

    def traces(
        self, name: str, episodes: Sequence[ResetArguments], source: ActionSource, side_by_side: bool = True
    ) -> list[Trace]:
        batched = self.main.batched
        self.main.batched = batched and side_by_side
        try:
            return self._traces(self.main, name, episodes, source)
        finally:
            self.main.batched = batched

    def repeats_alone(self, episode: ResetArguments, trace: Trace) -> bool:
        """Whether the trace's actions earn the same rewards in an env without other copies."""
        missing = self.main.agent.length - len(trace.actions)
        actions = self.main.actions.from_physical(np.pad(trace.actions, ((0, missing), (0, 0)), "edge"))
        (alone,) = self.main.traces([episode], scripted(actions[None]))
        same_length = len(alone.rewards) == len(trace.rewards)
        return same_length and np.allclose(alone.rewards, trace.rewards, rtol=1e-6, atol=1e-9)

    def _traces(
        self, runner: EpisodeRunner, name: str, episodes: Sequence[ResetArguments], source: ActionSource
    ) -> list[Trace]:
        if isinstance(runner, WorkerEpisodeRunner):  # the steps are taken in other processes
            return runner.traces(episodes, source)

        def begin(engine: Engine, numbers: NDArray[np.intp]) -> Act:
            act = source(engine, numbers)

            def act_and_count(live: Mask) -> Any:
                actions = act(live)
                advance(int(live.sum()))
                return actions

            return act_and_count

        with self.progress.task(name, len(episodes) * runner.agent.length, "steps") as advance:
            return runner.traces(episodes, begin)


def _new_runner(compiled: CompiledScenario) -> EpisodeRunner:
    config = compiled.loaded.scenario.evaluation
    if config.workers is None and config.cluster is None:
        return EpisodeRunner(compiled)
    return WorkerEpisodeRunner(compiled, config.workers, config.cluster)
