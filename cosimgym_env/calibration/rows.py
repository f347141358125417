"""The rows of a logged topic as they were measured, before any gap is filled."""

from dataclasses import dataclass

import numpy as np

from cosimgym_env.calibration.replay import Replay, Topic
from cosimgym_env.calibration.runs import run_all, step_edges
from cosimgym_env.datafiles.resampling import Method
from cosimgym_env.errors import CosimError
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.models.timeseries import TimeSeries
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.results.states import is_state
from cosimgym_env.rollout.logs import timeseries_of


@dataclass(frozen=True)
class Rows:
    """Row i applies from `edges[i]` to `edges[i + 1]`, and has the time `stamps[i]`. A gap is NaN."""

    edges: FloatArray
    stamps: FloatArray
    values: FloatArray
    method: Method | None = None
    #: The rows come at irregular times and are held, as in a log of changes. The rows that hold are not gaps.
    held: FloatArray | None = None
    is_repeated: bool = False


def is_file(compiled: CompiledScenario, topic: Topic) -> bool:
    return compiled.models.get(topic.federate) is TimeSeries


def rows_of(replay: Replay, topic: Topic) -> Rows:
    """Those of a data file. Any other federate is simulated, and has a row for each step."""
    compiled = replay.compiled({}, [topic])
    if is_file(compiled, topic):
        return _from_file(compiled, topic)
    plan = compiled.plan
    ticks = plan.ticks_within(plan.end - plan.start)
    (outputs,) = run_all([compiled], [topic], plan.start, ticks)
    if isinstance(outputs, CosimError):
        raise outputs
    edges = step_edges(plan, topic.federate, plan.start, ticks)
    stamps = edges[1:] if is_state(plan.federates[topic.federate], topic.port) else edges[:-1]
    return Rows(edges, stamps, outputs[topic])


def _from_file(compiled: CompiledScenario, topic: Topic) -> Rows:
    federate = compiled.plan.federates[topic.federate]
    model, setting = timeseries_of(compiled.plan, federate, topic.instance), compiled.plan.setting(federate)
    timeline, values, method = model.measured(topic.port, topic.instance, setting)
    column, is_row = model.columns.get(topic.port), timeline.rows >= 0
    is_regular = np.abs(np.diff(timeline.stamps[is_row]) / timeline.interval - 1) < 0.1
    held = None
    if (model.fill if column is None or column.fill is None else column.fill) == "hold" and (
        is_regular.sum() < len(is_regular) / 2
    ):
        held = values[np.maximum.accumulate(np.where(is_row, np.arange(len(values)), 0))]
    return Rows(timeline.edges, timeline.stamps, values, method, held, model.repeat is not None)
