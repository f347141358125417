"""What a reader must know before trusting a comparison."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.evaluation.knowledge import forecaster_of
from cosimgym_env.plan.agent.recorded_topics import stores
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.plan.fingerprint import changed_files, task_differences
from cosimgym_env.rollout.costs import federates_to_replace
from cosimgym_env.rollout.declared import declared_by
from cosimgym_env.rollout.traces import Trace
from cosimgym_env.scenario.training import Training
from cosimgym_env.training.runs import Run


def of_episodes(traces: Sequence[Trace]) -> Iterator[str]:
    layout = traces[0].layout
    agent = layout.plan.agent
    assert agent
    if not agent.test:
        yield (
            "These episodes are not held out: training and tuning use the same days. "
            "Set days aside with agent.episode.test."
        )
    exact: list[str] = []
    inexact: list[str] = []
    first = 0
    for observed in agent.observations:
        times = observed.times
        columns = slice(first, first + len(observed.names) * times)
        first = columns.stop
        windows = [each.observations[:, columns].reshape(len(each.rewards), -1, times) for each in traces]
        if observed.leads and any(len(window) > observed.leads[0] for window in windows):
            is_exact = all(_came_true(window[..., observed.history :], observed.leads) for window in windows)
            (exact if is_exact else inexact).append(observed.link)
    if exact:
        yield f"Forecasts of {', '.join(exact)} were exact."
    if inexact:
        yield f"Forecasts of {', '.join(inexact)} had errors."


def _came_true(window: NDArray[np.float32], leads: Sequence[int]) -> bool:
    """`window` is steps by instances by the present value and its forecasts."""
    return all(
        np.allclose(window[:-ahead, :, column], window[ahead:, :, 0], rtol=1e-6)
        for column, ahead in enumerate(leads, 1)
    )


def of_controller(name: str, controller: Callable[..., Any], compiled: CompiledScenario) -> Iterator[str]:
    """One that declares observations may know more than the others do."""
    described = []
    for entry in declared_by(controller):
        settings = ", ".join(f"{key}: {value}" for key, value in entry.items() if key != "topic")
        if entry.get("forecast"):
            source, _, output = entry["topic"].partition("/")
            source = source if source in compiled.plan.federates else source.rpartition(".")[0]
            settings += f", forecaster: {forecaster_of(compiled, source, output)}"
        described.append(f"{entry['topic']} ({settings})" if settings else entry["topic"])
    if described:
        yield f"{name} has observations of its own: {', '.join(described)}."


def of_episode_clocks(clocks: Mapping[str, Sequence[str]]) -> Iterator[str]:
    """`clocks` has, for each row, its observations that follow the episode's clock."""
    rows: dict[str, list[str]] = defaultdict(list)
    for name, observations in clocks.items():
        if observations:
            rows[", ".join(observations[:3]) + ", ..." * (len(observations) > 3)].append(name)
    for observations, names in rows.items():
        yield (
            f"{', '.join(names)}: sees the episode's clock, in {observations}. A real plant has no such "
            "clock, so a controller that uses it does not carry over to continuous operation."
        )


def of_periods(plan: Plan) -> Iterator[str]:
    """For a continuous evaluation of a scenario with that plan."""
    assert plan.agent
    hours = plan.agent.length * plan.seconds(plan.federates[AGENT].period) / 3600
    for term in plan.agent.terms:
        if term.term == "peak":
            yield (
                f"The term '{term.name}' is charged once for each period, and shared equally among its days. "
                f"In training and tuning it is charged once in {hours:.4g} h."
            )


def of_stores(traces: Mapping[str, Sequence[Trace]]) -> Iterator[str]:
    """Which rows leave less energy in the stores than the rule does."""
    if "rule" not in traces:
        return
    layout = next(iter(traces.values()))[0].layout
    topics = [each for each in stores(layout.plan.federates).values() if layout.units[each] == "kWh"]
    changes = {
        name: np.mean(
            [sum(np.nansum(trace.topics[t][-1] - trace.initial[t]) for t in topics) for trace in own]
        )
        for name, own in traces.items()
        if name not in ("random", "constant")
    }
    lacks = {name: changes["rule"] - change for name, change in changes.items()}
    if listed := ", ".join(f"{name} {lack:.3g} kWh" for name, lack in lacks.items() if lack > 1e-3):
        yield (
            "These end an episode with less stored energy than the rule, "
            f"and do not pay for it: {listed}. A continuous evaluation makes this small."
        )


def of_runs(
    runs: Mapping[str, Run],
    trained: Mapping[str, CompiledScenario],
    evaluated: CompiledScenario,
    traces: Mapping[str, Sequence[Trace]],
) -> Iterator[str]:
    assert evaluated.plan.agent
    remarks: dict[str, list[str]] = defaultdict(list)
    for name, compiled in trained.items():
        if evaluated.plan.agent.test and (count := _trained_on(compiled.plan, traces[name])):
            remarks[f"not held out, since {count} of these episodes lie in its training periods"].append(name)
        if keys := task_differences(compiled.loaded.scenario, evaluated.loaded.scenario):
            remarks[f"trained with another {', '.join(keys[:5])}{', ...' if len(keys) > 5 else ''}"].append(
                name
            )
        if changed := changed_files(runs[name].fingerprints, compiled):
            remarks[f"these files have changed since training: {', '.join(changed)}"].append(name)
        config = compiled.loaded.scenario.training
        if config.surrogate is True:
            replaced = ", ".join(federates_to_replace(compiled))
            remarks[f"learnt on a surrogate of {replaced}, and is scored here on the real one"].append(name)
        if count := config.imitation_episodes or 0:
            most = "up to " if config.imitate == "mpc" and config.time_limit else ""
            remarks[f"began by imitating the {config.imitate} in {most}{count} training episodes"].append(
                name
            )
        if _is_unfinished(runs[name], config):
            remarks["training has not reached its steps or its time limit"].append(name)
    for remark, names in remarks.items():
        yield f"{', '.join(names)}: {remark}."


def _is_unfinished(run: Run, config: Training) -> bool:
    last = run.curve.tail(1)
    # The curve rounds its seconds.
    return bool(((last.steps < config.steps) & (last.seconds + 0.01 < (config.time_limit or np.inf))).any())


def _trained_on(plan: Plan, traces: Sequence[Trace]) -> int:
    """How many of the episodes reach into the plan's training periods."""
    assert plan.agent
    ends = [trace.start + len(trace.rewards) * trace.layout.step_seconds for trace in traces]
    return sum(
        any(trace.start < last and first < end for first, last in plan.agent.train)
        for trace, end in zip(traces, ends, strict=True)
    )
