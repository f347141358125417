"""Runs several variants of a scenario without an agent, as the copies of one federation where they can be."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace

import numpy as np

from cosimgym_env.calibration.replay import Topic
from cosimgym_env.env.engine import Engine
from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Port
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.plan.agent.recorded_topics import with_recording_agent
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import EACH_COPY, FederatePlan, Plan, Value
from cosimgym_env.processes.cores import usable_cores
from cosimgym_env.runners.episodes import single_episode

#: For each topic, the output of each step of its federate.
Outputs = dict[Topic, FloatArray]

_MOST_COPIES = 128


def step_edges(plan: Plan, federate: str, start: float, ticks: int) -> FloatArray:
    """The times at which a federate's steps begin, and at which the last one ends."""
    first, period = plan.federates[federate].first_tick, plan.federates[federate].period
    edges: FloatArray = start + plan.seconds(np.arange(first, ticks + period, period))
    return edges


def is_vectorised(compiled: CompiledScenario) -> bool:
    """Whether many variants take hardly longer than one."""
    return all(each.takes_arrays and not each.needs_cold_reset for each in compiled.plan.federates.values())


def run_all(
    variants: Sequence[CompiledScenario], topics: Sequence[Topic], start: float, ticks: int
) -> list[Outputs | CosimError]:
    """The outputs of each variant, or the error that it raises when it runs alone. All have one seed."""
    alike = defaultdict(list)
    for index, variant in enumerate(variants):
        alike[_structure(variant.plan)].append(index)
    size = _most_copies(variants[0]) if variants else 1
    results: dict[int, Outputs | CosimError] = {}
    pending = [
        group[first : first + size] for group in alike.values() for first in range(0, len(group), size)
    ]
    while pending:
        batch = pending.pop()
        outcomes: Sequence[Outputs | CosimError]
        try:
            outcomes = _run_together([variants[index] for index in batch], topics, start, ticks)
        except CosimError as error:
            if len(batch) > 1:
                pending += [batch[: len(batch) // 2], batch[len(batch) // 2 :]]
                continue
            outcomes = [error]
        results.update(zip(batch, outcomes, strict=True))
    return [results[index] for index in range(len(variants))]


def _most_copies(compiled: CompiledScenario) -> int:
    federates = compiled.plan.federates
    if any(each.needs_cold_reset for each in federates.values()):
        return 1
    has_processes = any(
        each.one_per_process or compiled.models[name].concurrent for name, each in federates.items()
    )
    return usable_cores() if has_processes else _MOST_COPIES


def _structure(plan: Plan) -> str:
    """All that the copies of a federation must share. The bounds of ports do not act on any value."""

    def unbounded(ports: Mapping[str, Port]) -> dict[str, Port]:
        return {key: replace(port, low=None, high=None) for key, port in ports.items()}

    return repr(
        [
            replace(
                each,
                parameters=dict.fromkeys(each.parameters, Value(None)),
                init_state=dict.fromkeys(each.init_state, Value(None)),
                inputs=unbounded(each.inputs),
                outputs=unbounded(each.outputs),
            )
            for each in plan.federates.values()
        ]
    )


def _merged(variants: Sequence[FederatePlan]) -> FederatePlan:
    first = variants[0]

    def by_copy(values: list[Value]) -> Value:
        distinct = {repr(each): each for each in values}
        if len(distinct) == 1:
            return values[0]
        options: list[object] = []
        for each in (distinct[repr(value)] for value in values):
            options += each.given if each.kind == "per_instance" else [each.given] * first.n_instances
        return Value(options, "choice", group=EACH_COPY)

    return replace(
        first,
        parameters={key: by_copy([each.parameters[key] for each in variants]) for key in first.parameters},
        init_state={key: by_copy([each.init_state[key] for each in variants]) for key in first.init_state},
    )


def _run_together(
    variants: Sequence[CompiledScenario], topics: Sequence[Topic], start: float, ticks: int
) -> list[Outputs]:
    plan, copies = variants[0].plan, len(variants)
    federates = {name: _merged([each.plan.federates[name] for each in variants]) for name in plan.federates}
    ports = {(topic.federate, topic.port) for topic in topics}
    recording = with_recording_agent(replace(plan, federates=federates), ports)
    with closing(Engine(replace(variants[0], plan=recording), copies)) as engine:
        engine.begin(np.repeat(single_episode(0, start, ticks), copies))
        recorded, no_action = engine.recorded, np.empty((copies, 0))
        tables = [np.empty((ticks, copies, len(each.names))) for each in recorded.topics]
        for row in range(ticks):
            for table, mean in zip(tables, recorded.means(engine.advance(no_action)), strict=True):
                table[row] = mean
    columns = {
        name: table[..., instance]
        for each, table in zip(recorded.topics, tables, strict=True)
        for instance, name in enumerate(each.names)
    }
    by_step = {}
    for topic in topics:
        federate = federates[topic.federate]
        rows = np.arange(federate.first_tick, ticks, federate.period)
        if federate.is_published_at_end(topic.port):
            rows = np.minimum(rows + federate.period, ticks) - 1
        by_step[topic] = columns[str(topic)][rows]
    return [{topic: steps[:, copy] for topic, steps in by_step.items()} for copy in range(copies)]
