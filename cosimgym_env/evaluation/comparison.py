"""Runs, baselines, and users' controllers and policies on the same episodes."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import fmean, median
from typing import Any

from cosimgym_env.errors import CosimError, ScenarioError
from cosimgym_env.evaluation import caveats
from cosimgym_env.evaluation.baselines import Baselines, evaluation_episodes
from cosimgym_env.evaluation.cache import Cache, code_hashes
from cosimgym_env.evaluation.evaluator import Evaluator
from cosimgym_env.evaluation.kpis import RETURN, figures
from cosimgym_env.evaluation.policies import batch_policy, is_one_function
from cosimgym_env.evaluation.scores import GAIN, Comparison, Estimate, Score
from cosimgym_env.evaluation.targets import BASELINES, Target, named_code, named_runs, scenario_and_runs
from cosimgym_env.model_api import require
from cosimgym_env.plan.agent.recorded_topics import READ
from cosimgym_env.plan.build import CompiledScenario, build
from cosimgym_env.plan.draft import unused
from cosimgym_env.plan.references import find_code
from cosimgym_env.progress import Progress
from cosimgym_env.rollout.batches import most_copies
from cosimgym_env.rollout.episodes import ResetArguments
from cosimgym_env.rollout.independence import IndependenceCheck
from cosimgym_env.rollout.policies import predicted
from cosimgym_env.rollout.traces import Trace
from cosimgym_env.scenario.evaluation import AUTO, Kpi
from cosimgym_env.scenario.load import ScenarioLike, load
from cosimgym_env.training.policy import load_policy
from cosimgym_env.user_code import absolute, users_code
from cosimgym_env.user_code import load as load_code
from cosimgym_env.user_code.hashing import file_hash

logger = logging.getLogger("cosimgym_env")

Figures = dict[str, Estimate]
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
        self._episodes = evaluation_episodes(compiled.plan, compiled.loaded.scenario.evaluation.episodes)
        self._baselines = Baselines(evaluator, cache)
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
        episodes, compiled = self._episodes[:most], self._compiled
        with closing(self._evaluator):
            traces, problem = self._checked_traces(episodes)
        if not traces:
            raise CosimError(
                " ".join(self._baselines.notes) or "There is nothing to evaluate: name a run or a baseline."
            )
        estimates, units = _estimates(traces, compiled.loaded.scenario.evaluation.kpis)
        scores = {}
        for name, own in estimates.items():
            if name in BASELINES:
                scores[name] = Score("baseline", own, parameters=self._baselines.parameters.get(name, {}))
            else:
                scores[name] = Score(
                    "policy" if name in self._runs else "controller", own, _gap(own, estimates)
                )
        trained = {name: build(run.scenario) for name, run in self._runs.items()}
        scores |= _over_seeds(trained, scores)
        notes = [
            *([f"{problem} So the episodes ran one at a time, as with gym.make."] if problem else []),
            *caveats.of_episodes(next(iter(traces.values()))),
            *caveats.of_runs(self._runs, trained, compiled, traces),
            *(
                note
                for name, each in self._controllers.items()
                for note in caveats.of_controller(name, each.code)
            ),
            *self._baselines.notes,
        ]
        starts = [episode["options"]["start_time"] for episode in episodes]
        held_out = bool(self._evaluator.rollouts.agent.test)
        return Comparison(compiled.plan.name, starts, held_out, scores, units, notes, traces)

    def mean_returns(self, episodes: list[ResetArguments]) -> dict[str, float]:
        """Of each row, on other episodes than the evaluation's own."""
        with closing(self._evaluator):
            traces, _ = self._checked_traces(episodes)
        return {name: fmean(each.rewards.sum() for each in own) for name, own in traces.items()}

    def _checked_traces(self, episodes: list[ResetArguments]) -> tuple[Traces, str | None]:
        """The traces, and the reason if the episodes could not run side by side."""
        evaluator = self._evaluator
        if most_copies(self._compiled) == 1:
            return self._traces(episodes), None
        check = IndependenceCheck(self._compiled, self._episodes)
        evaluator.rollouts.batched = check.problem is None
        traces = self._traces(episodes)
        if check.problem or not check.advice:
            return traces, check.problem
        # Random actions may not reach the state that copies share, so the real ones are tried too.
        for name, own in traces.items():
            if not evaluator.repeats_alone(episodes[0], own[0]):
                evaluator.rollouts.batched = False
                fix = " ".join(dict.fromkeys(check.advice.values()))
                found = f"The actions of {name} earn other rewards alone than beside other env copies"
                return self._traces(episodes), f"{found}: check {', '.join(check.advice)}. {fix}"
        return traces, None

    def _traces(self, episodes: list[ResetArguments]) -> Traces:
        evaluator, traces = self._evaluator, {}
        for name, controller in self._controllers.items():
            with named(name):
                traces[name] = evaluator.controller_traces(name, episodes, controller, {})
        for name, policy in self._policies.items():
            with named(name):
                traces[name] = evaluator.traces(name, episodes, policy, name not in self._one_at_a_time)
        self._baselines.run(episodes, traces)
        return self._baselines.traces | traces


def _compiled(source: ScenarioLike, overrides: Mapping[str, Any] | None) -> CompiledScenario:
    kpis = load(source, overrides).scenario.evaluation.kpis
    try:
        return build(source, overrides, [READ, *(kpi.topic for kpi in kpis.values())])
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


def _estimates(
    traces: dict[str, list[Trace]], kpis: Mapping[str, Kpi]
) -> tuple[dict[str, Figures], dict[str, str | None]]:
    estimates, units = {}, {}
    for name, episodes in traces.items():
        values = {}
        for column in zip(*(figures(trace, kpis) for trace in episodes), strict=True):
            values[column[0].name], units[column[0].name] = [each.value for each in column], column[0].units
        if "rule" in traces:
            pairs = zip(values[RETURN], traces["rule"], strict=True)
            values[GAIN], units[GAIN] = [own - float(rule.rewards.sum()) for own, rule in pairs], None
        estimates[name] = {figure: Estimate.of(each) for figure, each in values.items()}
    return estimates, units


def _gap(own: Figures, estimates: dict[str, Figures]) -> float | None:
    """The share closed of the gap from rule to optimum, if there is one."""
    gap = estimates["optimum"][GAIN].mean if {"rule", "optimum"} <= estimates.keys() else 0.0
    return own[GAIN].mean / gap if gap > 1e-6 else None


def _over_seeds(trained: dict[str, CompiledScenario], scores: dict[str, Score]) -> dict[str, Score]:
    """A score for each set of runs that differ in nothing but their seed."""
    groups: dict[str, dict[int, str]] = {}
    for name, compiled in trained.items():
        scenario = compiled.loaded.scenario
        settings = scenario.model_dump(
            exclude={"training": {"seed", "workers", "cluster"}, "evaluation": True}
        )
        # A seed counts once: its repeats are not independent, and would narrow the interval.
        groups.setdefault(repr(settings), {}).setdefault(scenario.training.seed, name)
    found: dict[str, Score] = {}
    for names in (list(seeds.values()) for seeds in groups.values() if len(seeds) > 1):
        members = [scores[name] for name in names]
        means = {
            figure: Estimate.of([each.figures[figure].mean for each in members])
            for figure in members[0].figures
        }
        gaps = [each.gap_closed for each in members if each.gap_closed is not None]
        study = names[0].rpartition("/")[0]
        label = f"{study or trained[names[0]].loaded.scenario.training.algorithm}, {len(names)} seeds"
        found[unused(label, [*scores, *found])] = Score(
            "seeds", means, median(gaps) if gaps else None, members=names
        )
    return found
