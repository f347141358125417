"""Runs, baselines, and users' controllers and policies on the same episodes."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from cosimgym_env.errors import CosimError, ScenarioError
from cosimgym_env.evaluation import caveats
from cosimgym_env.evaluation.baselines import Baselines
from cosimgym_env.evaluation.cache import Cache, code_hashes
from cosimgym_env.evaluation.episodes import continuous_episodes, held_out_episodes, in_place_of_test_episodes
from cosimgym_env.evaluation.evaluator import Evaluator
from cosimgym_env.evaluation.kpis import with_stores
from cosimgym_env.evaluation.policies import batch_policy, is_one_function
from cosimgym_env.evaluation.scores import Comparison, ScoreKind
from cosimgym_env.evaluation.scoring import Scoring
from cosimgym_env.evaluation.targets import BASELINES, Target, named_code, named_runs, scenario_and_runs
from cosimgym_env.evaluation.termination import charged, cost_of_worst_step
from cosimgym_env.evaluation.tuning import Tuner
from cosimgym_env.model_api import require
from cosimgym_env.plan.agent.recorded_topics import READ, STORES
from cosimgym_env.plan.build import CompiledScenario, build
from cosimgym_env.plan.references import find_code
from cosimgym_env.progress import Progress
from cosimgym_env.rollout.batches import most_copies
from cosimgym_env.rollout.declared import DECLARED
from cosimgym_env.rollout.episodes import ResetArguments
from cosimgym_env.rollout.independence import IndependenceCheck
from cosimgym_env.rollout.policies import at_random, predicted
from cosimgym_env.rollout.traces import Trace
from cosimgym_env.runners.episode_clock import episode_clock_observations
from cosimgym_env.scenario.evaluation import AUTO
from cosimgym_env.scenario.load import ScenarioLike, load
from cosimgym_env.training.policy import load_policy
from cosimgym_env.user_code import absolute, users_code
from cosimgym_env.user_code import load as load_code
from cosimgym_env.user_code.hashing import file_hash

logger = logging.getLogger("cosimgym_env")


class _Runner(NamedTuple):
    """What runs the episodes of one length."""

    evaluator: Evaluator
    baselines: Baselines


Episodes = list[tuple[ResetArguments, _Runner]]
Traces = dict[str, list[Trace]]


def evaluate(
    *targets: Target | Sequence[Target],
    controllers: Sequence[Any] | Mapping[str, Any] = (),
    policies: Sequence[Any] | Mapping[str, Any] = (),
    overrides: Mapping[str, Any] | None = None,
    checkpoint: str = "best",
    cache: bool = True,
    progress: bool = True,
) -> Comparison:
    """Compare runs, controllers and policies with a scenario's baselines, on its test episodes.

    All of them run the same episodes with the same seeds. A scenario without test periods is evaluated on
    training episodes, and a note says so. A baseline that fails is left out, and a note gives the reason.
    With the override `evaluation.continuous`, each test period is one episode, and figures are for a day.

    Args:
        targets: Runs, the folders of runs or of studies, and at most one scenario. A list of these counts
            as its members. Without a scenario, that of the first run is used.
        controllers: Code that gets observations by name and gives actions by name, in physical units. Each
            is a function, a class or a `file.py:Name`. A mapping also gives each the name of its row.
        policies: Code that gets the env's observation and gives the env's action, such as a model with
            `predict`. They are given as `controllers` are. A relative path starts at the working directory.
        overrides: Values by dotted key, for the scenario that is evaluated.
        checkpoint: Which policy of each run is used: "best" or "last".
        cache: Read the tuned baselines from the user's cache folder, and keep new ones there.
        progress: Show on standard error how far long work has come.

    Returns:
        The scores and the episodes of every baseline, controller, policy and run.

    Raises:
        ScenarioError: The scenario cannot run as written.
        CosimError: A run cannot be read or does not fit the scenario, a controller or policy fails, or there
            is nothing to evaluate.
    """
    with each_warning_once():
        shown = Progress(progress)
        return PlannedEvaluation(
            targets, controllers, policies, overrides, checkpoint, Cache(cache), shown
        ).run()


class PlannedEvaluation:
    """Making one checks the scenario and all that is to be compared. No federation starts before `run`."""

    def __init__(
        self,
        targets: Sequence[Target | Sequence[Target]],
        controllers: Sequence[Any] | Mapping[str, Any],
        policies: Sequence[Any] | Mapping[str, Any],
        overrides: Mapping[str, Any] | None,
        checkpoint: str,
        cache: Cache,
        progress: Progress,
    ) -> None:
        require("scipy", "train")
        scenario, runs = scenario_and_runs(targets)
        source = runs[0].scenario if scenario is None else scenario
        self._compiled = compiled = _compiled(source, overrides)
        self._checkpoint, self._cache = checkpoint, cache

        def replan(more: Mapping[str, Any]) -> CompiledScenario:
            return build(source, {**(overrides or {}), **more}, list(evaluator.rollouts.layout.topic_names))

        self._evaluator = evaluator = Evaluator(compiled, replan, progress)
        config, tuner = compiled.loaded.scenario.evaluation, Tuner(evaluator, cache)
        self._own = _Runner(evaluator, Baselines(evaluator, tuner))
        #: Each episode, and what runs it. Without test periods, choosing the episodes may take a simulation.
        self._episodes: list[tuple[ResetArguments, _Runner]] = []
        self._runners, self._tuner = {0: self._own}, tuner
        self._resized = partial(Evaluator, compiled, replan, progress)
        if config.continuous:
            for episode, steps in continuous_episodes(compiled.plan, config.episodes):
                self._episodes.append((episode, self._runner(steps)))
        elif evaluator.rollouts.agent.test:
            self._episodes = [(each, self._own) for each in held_out_episodes(compiled.plan, config.episodes)]
        controllers = named_code(controllers)
        policies = named_code(policies, list(controllers))
        self._references = controllers | policies
        self._runs = named_runs(runs, list(self._references))

        self._controllers, self._policies, self._one_at_a_time = {}, {}, set()
        for name, reference in controllers.items():
            code = _find_controller(reference)
            with named(name):
                self._controllers[name] = evaluator.controller(code)
        for name, reference in policies.items():
            with named(name):
                policy = _find_policy(reference)
                self._policies[name] = batch_policy(policy, evaluator.rollouts)
            if is_one_function(policy):
                self._one_at_a_time.add(name)
        for name, run in self._runs.items():
            with named(name):
                trained = load_policy(run, checkpoint)
                trained.check(compiled.plan)
            self._policies[name] = predicted(trained.predict)

    def key(self) -> str | None:
        """The cache's key for the whole comparison."""
        loaded = self._compiled.loaded
        config = loaded.scenario.evaluation
        baselines = {"rule": config.rule and config.rule.controller, "optimum": config.optimum}
        baselines = {name: each for name, each in baselines.items() if each != AUTO}
        return self._cache.key(
            self._compiled,
            config.model_dump(exclude={"workers", "cluster"}),
            [
                code_hashes(each, loaded.folder)
                for name, each in baselines.items()
                if name in config.baselines
            ],
            {name: code_hashes(each, Path.cwd()) for name, each in self._references.items()},
            {name: file_hash(run.checkpoint(self._checkpoint)) for name, run in self._runs.items()},
        )

    def run(self, most: int | None = None) -> Comparison:
        """On all episodes, or on the first `most`."""
        compiled, config = self._compiled, self._compiled.loaded.scenario.evaluation
        if not self._episodes:
            with closing(self._evaluator):
                found = in_place_of_test_episodes(self._evaluator, config.episodes)
            self._episodes = [(each, self._own) for each in found]
        episodes = self._episodes[:most]
        traces, first_notes = self._checked_traces(episodes)
        baselines = [runner.baselines for _, runner in episodes]
        last_notes = list(dict.fromkeys(note for each in baselines for note in each.notes))
        if not traces:
            raise CosimError(
                " ".join(last_notes) or "There is nothing to evaluate: name a run or a baseline."
            )
        traces, of_charges = self._charged(traces, episodes)
        first_traces = next(iter(traces.values()))
        scoring = Scoring(traces, with_stores(config.kpis, first_traces[0]), config.continuous)
        clocks, scores = self._episode_clocks(list(traces)), {}
        for name in traces:
            kind: ScoreKind = (
                "baseline" if name in BASELINES else "policy" if name in self._runs else "controller"
            )
            parameters = baselines[0].parameters.get(name, {})
            scores[name] = replace(
                scoring.score(name, kind), parameters=parameters, episode_clock=clocks[name]
            )
        trained = {name: build(run.scenario) for name, run in self._runs.items()}
        scores |= scoring.over_seeds(trained, scores)
        notes = [
            *first_notes,
            *caveats.of_episodes(first_traces),
            *caveats.of_runs(self._runs, trained, compiled, traces),
            *(
                note
                for name, each in self._controllers.items()
                for note in caveats.of_controller(name, each.code, compiled)
            ),
            *caveats.of_episode_clocks(clocks),
            *(caveats.of_periods(compiled.plan) if config.continuous else caveats.of_stores(traces)),
            *of_charges,
            *last_notes,
        ]
        return Comparison(
            compiled.plan.name,
            [episode["options"]["start_time"] for episode, _ in episodes],
            bool(self._evaluator.rollouts.agent.test),
            scores,
            scoring.units,
            notes,
            traces,
            [day.date for day in scoring.days],
            [day.length for day in scoring.days],
        )

    def mean_returns(self, episodes: list[ResetArguments], steps: int) -> dict[str, float]:
        """Of each row in other episodes, of `steps` each, scaled to the length of the scenario's own."""
        traces, _ = self._checked_traces([(each, self._runner(steps)) for each in episodes])
        share = self._evaluator.rollouts.agent.length / steps
        return {name: share * fmean(each.rewards.sum() for each in own) for name, own in traces.items()}

    def _runner(self, steps: int) -> "_Runner":
        if steps not in self._runners:
            resized = self._resized(steps)
            self._runners[steps] = _Runner(resized, Baselines(resized, self._tuner))
        return self._runners[steps]

    def _checked_traces(self, episodes: Episodes) -> tuple[Traces, list[str]]:
        """The traces, and a note if the episodes could not run side by side."""
        if most_copies(self._compiled) == 1 or (len(episodes) == 1 and not self._own.baselines.need_copies):
            return self._traces(episodes), []
        shortest = min(
            (runner.evaluator for _, runner in episodes), key=lambda each: each.rollouts.agent.length
        )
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
        for runner in self._runners.values():
            runner.evaluator.rollouts.batched = batched

    def _differs_alone(self, episodes: Episodes, traces: Traces) -> str | None:
        """Random actions may not reach the state that copies share, so each row's real ones are tried too."""
        runners = [runner for _, runner in episodes]
        for number, (episode, runner) in enumerate(episodes):
            if runners.count(runner) > 1:  # any other has run alone
                with closing(runner.evaluator) as evaluator:
                    rows = traces.items()
                    return next(
                        (name for name, own in rows if not evaluator.repeats_alone(episode, own[number])),
                        None,
                    )
        return None

    def _traces(self, episodes: Episodes) -> Traces:
        """Of the rows that have run in all episodes."""
        found: dict[str, dict[int, Trace]] = {}
        for runner, numbers in _by_runner(episodes).items():
            with closing(runner.evaluator):
                traces = self._traces_of_one_length(runner, [episodes[number][0] for number in numbers])
            for name, own in traces.items():
                found.setdefault(name, {}).update(zip(numbers, own, strict=True))
        return {
            name: [own[n] for n in sorted(own)] for name, own in found.items() if len(own) == len(episodes)
        }

    def _traces_of_one_length(self, runner: _Runner, episodes: list[ResetArguments]) -> Traces:
        evaluator, traces = runner.evaluator, {}
        for name, controller in self._controllers.items():
            with named(name):
                traces[name] = evaluator.controller_traces(name, episodes, controller, {})
        for name, policy in self._policies.items():
            with named(name):
                traces[name] = evaluator.traces(name, episodes, policy, name not in self._one_at_a_time)
        runner.baselines.run(episodes, traces)
        return runner.baselines.traces | traces

    def _charged(self, traces: Traces, episodes: Episodes) -> tuple[Traces, list[str]]:
        """With the charge for the steps that were missed by terminating, and notes on it."""
        ended = [name for name, own in traces.items() if any(trace.terminated for trace in own)]
        if not ended:
            return traces, []
        seen, notes = [trace for own in traces.values() for trace in own], []
        for runner, numbers in _by_runner(episodes).items() if "random" not in traces else ():
            own = [episodes[number][0] for number in numbers]
            with closing(runner.evaluator) as evaluator:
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

    def _episode_clocks(self, names: list[str]) -> dict[str, list[str]]:
        """For each row, those of its observations that follow the episode's clock."""
        of_agent = episode_clock_observations(self._compiled)
        found = {name: of_agent if name in self._policies else [] for name in names}
        controllers = dict(self._controllers)
        if "rule" in names and (rule := self._own.baselines.rule):
            controllers["rule"] = self._evaluator.controller(rule)
        for name, controller in controllers.items():
            found[name] = of_agent
            if controller.compiled:
                own = episode_clock_observations(controller.compiled)[len(of_agent) :]
                found[name] = [each.removeprefix(DECLARED) for each in own]
        return found


def _by_runner(episodes: Episodes) -> dict[_Runner, list[int]]:
    """The numbers of the episodes of each length."""
    found: dict[_Runner, list[int]] = {}
    for number, (_, runner) in enumerate(episodes):
        found.setdefault(runner, []).append(number)
    return found


def _compiled(source: ScenarioLike, overrides: Mapping[str, Any] | None) -> CompiledScenario:
    kpis = load(source, overrides).scenario.evaluation.kpis
    try:
        return build(source, overrides, [READ, STORES, *(kpi.topic for kpi in kpis.values())])
    except ScenarioError as error:
        build(source, overrides)
        raise ScenarioError(f"{error}\nThat topic is named under evaluation.kpis.") from None


def _find_controller(reference: object) -> Callable[..., Any]:
    if hasattr(reference, "predict") and not hasattr(reference, "act"):
        raise CosimError(
            f"A {type(reference).__name__} acts on the env's observation, so list it under `policies`."
        )
    return find_code(reference, Path.cwd())


def _find_policy(reference: Any) -> Any:
    if not isinstance(reference, str):
        return reference
    if ":" not in reference:
        raise CosimError("Write file.py:name or module:name, for code that loads or defines the policy.")
    with users_code(f"loading {reference}"):
        return load_code(absolute(reference, Path.cwd()))


@contextmanager
def named(name: str) -> Iterator[None]:
    """Put the name before the message of an error in the block."""
    try:
        yield
    except CosimError as error:
        error.args = (f"{name}: {error}",)
        raise


@contextmanager
def each_warning_once() -> Iterator[None]:
    """An evaluation plans its scenario several times, and each time gives the same warnings."""
    seen: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeated = record.getMessage() in seen
        seen.add(record.getMessage())
        return not is_repeated

    logger.addFilter(is_new)
    try:
        yield
    finally:
        logger.removeFilter(is_new)
