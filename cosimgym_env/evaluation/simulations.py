"""Runs all rows of a comparison on the same episodes, which may differ in length."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.evaluation.baselines import Baselines
from cosimgym_env.evaluation.evaluator import Controller, Evaluator
from cosimgym_env.evaluation.policies import batch_policy, is_one_function
from cosimgym_env.evaluation.targets import named
from cosimgym_env.evaluation.termination import charged, cost_of_worst_step
from cosimgym_env.evaluation.tuning import Tuner
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.cache import Cache
from cosimgym_env.progress import Progress
from cosimgym_env.rollout.batches import most_copies
from cosimgym_env.rollout.declared import DECLARED, Replan
from cosimgym_env.rollout.episodes import BatchPolicy, ResetArguments
from cosimgym_env.rollout.independence import IndependenceCheck
from cosimgym_env.rollout.policies import at_random, predicted
from cosimgym_env.rollout.traces import Trace
from cosimgym_env.runners.episode_clock import episode_clock_observations
from cosimgym_env.training.policy import load_policy
from cosimgym_env.training.runs import Run

#: Each episode with its steps.
Episodes = list[tuple[ResetArguments, int]]
Traces = dict[str, list[Trace]]


class Simulations:
    """The baselines are rows from the start. Adding any other row checks it, and starts no federation."""

    def __init__(self, compiled: CompiledScenario, replan: Replan, cache: Cache, progress: Progress) -> None:
        self._compiled, self._resized = compiled, partial(Evaluator, compiled, replan, progress)
        #: For episodes of the scenario's own length.
        self.evaluator = self._resized()
        self._tuner, length = Tuner(self.evaluator, cache), self.evaluator.rollouts.agent.length
        self._own_baselines = Baselines(self.evaluator, self._tuner, cache)
        self._cache = cache
        self._evaluators, self._baselines = {length: self.evaluator}, {length: self._own_baselines}
        self.controllers: dict[str, Controller] = {}
        self._policies: dict[str, BatchPolicy] = {}
        self._one_at_a_time: set[str] = set()

    def add_controller(self, name: str, code: Callable[..., Any]) -> None:
        self.controllers[name] = self.evaluator.controller(code)

    def add_policy(self, name: str, policy: Any) -> None:
        self._policies[name] = batch_policy(policy, self.evaluator.rollouts)
        if is_one_function(policy):
            self._one_at_a_time.add(name)

    def add_run(self, name: str, run: Run, checkpoint: str) -> None:
        trained = load_policy(run, checkpoint)
        trained.check(self._compiled.plan)
        self._policies[name] = predicted(trained.predict)

    def baselines(self, steps: int) -> Baselines:
        """Those for episodes of that length, with the notes and parameters of their last run."""
        if steps not in self._baselines:
            self._baselines[steps] = Baselines(self._evaluator_for(steps), self._tuner, self._cache)
        return self._baselines[steps]

    def checked_traces(self, episodes: Episodes) -> tuple[Traces, list[str]]:
        """The traces, and a note if the episodes could not run side by side."""
        if most_copies(self._compiled) == 1 or (len(episodes) == 1 and not self._own_baselines.need_copies):
            return self._traces(episodes), []
        shortest = self._evaluator_for(min(steps for _, steps in episodes))
        check = IndependenceCheck(shortest.compiled, [episode for episode, _ in episodes])
        problem = check.problem
        self._set_batched(problem is None)
        traces = self._traces(episodes)
        if check.advice and not problem and (name := self._differs_alone(episodes, traces)):
            self._set_batched(False)
            traces, fix = self._traces(episodes), " ".join(dict.fromkeys(check.advice.values()))
            found = f"The actions of {name} earn other rewards alone than beside other env copies"
            problem = f"{found}: check {', '.join(check.advice)}. {fix}"
        return traces, [f"{problem} So the episodes ran one at a time, as with gym.make."] if problem else []

    def _set_batched(self, batched: bool) -> None:
        for evaluator in self._evaluators.values():
            evaluator.rollouts.batched = batched

    def _evaluator_for(self, steps: int) -> Evaluator:
        if steps not in self._evaluators:
            self._evaluators[steps] = self._resized(steps)
            self._evaluators[steps].rollouts.batched = self.evaluator.rollouts.batched
        return self._evaluators[steps]

    def _differs_alone(self, episodes: Episodes, traces: Traces) -> str | None:
        """Random actions may not reach the state that copies share, so each row's real ones are tried too."""
        lengths = [steps for _, steps in episodes]
        for number, (episode, steps) in enumerate(episodes):
            if lengths.count(steps) > 1:  # any other has run alone
                with closing(self._evaluator_for(steps)) as evaluator:
                    rows = traces.items()
                    return next(
                        (name for name, own in rows if not evaluator.repeats_alone(episode, own[number])),
                        None,
                    )
        return None

    def _traces(self, episodes: Episodes) -> Traces:
        """Of the rows that have run in all episodes."""
        found: dict[str, dict[int, Trace]] = {}
        for steps, numbers in _by_length(episodes).items():
            with closing(self._evaluator_for(steps)):
                traces = self._traces_of_one_length(steps, [episodes[number][0] for number in numbers])
            for name, own in traces.items():
                found.setdefault(name, {}).update(zip(numbers, own, strict=True))
        return {
            name: [own[n] for n in sorted(own)] for name, own in found.items() if len(own) == len(episodes)
        }

    def _traces_of_one_length(self, steps: int, episodes: list[ResetArguments]) -> Traces:
        evaluator, traces = self._evaluator_for(steps), {}
        for name, controller in self.controllers.items():
            with named(name):
                traces[name] = evaluator.controller_traces(name, episodes, controller, {})
        for name, policy in self._policies.items():
            with named(name):
                traces[name] = evaluator.traces(name, episodes, policy, name not in self._one_at_a_time)
        self.baselines(steps).run(episodes, traces)
        return self.baselines(steps).traces | traces

    def with_charges(self, traces: Traces, episodes: Episodes) -> tuple[Traces, list[str]]:
        """With the charge for the steps that were missed by terminating, and notes on it."""
        ended = [name for name, own in traces.items() if any(trace.terminated for trace in own)]
        if not ended:
            return traces, []
        seen, notes = [trace for own in traces.values() for trace in own], []
        for steps, numbers in _by_length(episodes).items() if "random" not in traces else ():
            own = [episodes[number][0] for number in numbers]
            with closing(self._evaluator_for(steps)) as evaluator:
                try:
                    seen += evaluator.traces("random", own, at_random(evaluator.rollouts, own))
                except CosimError as error:
                    notes.append(f"Random actions failed, and so do not count for the worst step: {error}")
        cost = cost_of_worst_step(seen)
        notes.append(
            f"{', '.join(ended)} ended episodes early. The penalty is then at least {cost:.4g} for each step "
            "that was missed, which is what the worst step of any row or of random actions cost. "
            "Such an episode also earns no more than under any row that completed it."
        )
        return charged(traces, cost), notes

    def episode_clocks(self, names: list[str]) -> dict[str, list[str]]:
        """For each row, those of its observations that follow the episode's clock."""
        of_agent = episode_clock_observations(self._compiled)
        found = {name: of_agent if name in self._policies else [] for name in names}
        controllers = dict(self.controllers)
        if "rule" in names and (rule := self._own_baselines.rule):
            controllers["rule"] = self.evaluator.controller(rule)
        for name, controller in controllers.items():
            found[name] = of_agent
            if controller.compiled:
                own = episode_clock_observations(controller.compiled)[len(of_agent) :]
                found[name] = [each.removeprefix(DECLARED) for each in own]
        return found


def _by_length(episodes: Episodes) -> dict[int, list[int]]:
    """The numbers of the episodes of each length."""
    found: dict[int, list[int]] = {}
    for number, (_, steps) in enumerate(episodes):
        found.setdefault(steps, []).append(number)
    return found
