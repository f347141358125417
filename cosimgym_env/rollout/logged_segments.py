"""A federate's segments from a recording, or from a file of measurements."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cosimgym_env.errors import CosimError, ParameterError
from cosimgym_env.fitting.data import Segment, filled
from cosimgym_env.fitting.selection import surrogate_period
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.models.timeseries import TimeSeries
from cosimgym_env.optimisation.forecasts import source_values
from cosimgym_env.optimisation.predictor import Predictor, at_start
from cosimgym_env.optimisation.scope import read_outputs
from cosimgym_env.optimisation.surrogates import observed_sources
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, Link, Plan
from cosimgym_env.results.recording import load_recording
from cosimgym_env.results.states import is_state
from cosimgym_env.rollout.measurements import fed_inputs

#: An input holds through a gap of so many steps. A longer gap divides the data.
_STEPS_TO_HOLD = 2


@dataclass(frozen=True)
class _Rows:
    """Row i lasts from `edges[i]` to `edges[i + 1]`, and has the states of the time `stamps[i]`."""

    edges: FloatArray
    stamps: FloatArray
    columns: Mapping[str, FloatArray]

    def only_within(self, start: float, end: float) -> "_Rows":
        is_within = (self.edges[1:] > start) & (self.edges[:-1] < end)
        return _Rows(
            self.edges,
            self.stamps,
            {key: np.where(is_within, each, np.nan) for key, each in self.columns.items()},
        )

    def means(self, column: str, edges: FloatArray) -> FloatArray:
        """NaN for a step of which less than half is measured."""
        values, lengths = self.columns[column], np.diff(self.edges)
        covered, total = (
            np.diff(np.interp(edges, self.edges, np.append(0, np.cumsum(each * lengths))))
            for each in (np.isfinite(values), np.nan_to_num(values))
        )
        return total / np.where(covered > np.diff(edges) / 2, covered, np.nan)

    def instants(self, column: str, times: FloatArray) -> FloatArray:
        """NaN where the nearest measurement is more than half a step away."""
        values = self.columns[column]
        stamps, values = self.stamps[np.isfinite(values)], values[np.isfinite(values)]
        if not len(stamps):
            return np.full(len(times), np.nan)
        nearest = stamps[np.searchsorted((stamps[1:] + stamps[:-1]) / 2, times)]
        is_near = abs(nearest - times) <= (times[1] - times[0]) / 2
        return np.where(is_near, np.interp(times, stamps, values), np.nan)


def read_segments(compiled: CompiledScenario, name: str, path: Path) -> list[Segment]:
    """Only rows of the training periods count. An input that a source feeds needs no column."""
    plan = compiled.plan
    assert plan.agent
    federate, period = plan.federates[name], plan.seconds(surrogate_period(plan, name))
    segments = []
    for rows in _of_recording(plan, path) if path.is_dir() else [_of_file(plan, path)]:
        for start, end in plan.agent.train:
            first = np.ceil((max(start, rows.edges[0]) - plan.start) / period - 1e-6)
            last = np.floor((min(end, rows.edges[-1]) - plan.start) / period + 1e-6)
            if last > first:
                edges = plan.start + np.arange(first, last + 1) * period
                segments.append(_segment(compiled, name, rows.only_within(start, end), edges, path))
    if not segments:
        raise CosimError(
            f"{path} has no rows in the training periods of '{plan.name}'. Check start_time and end_time."
        )
    measured = [
        key for key in segments[0].outputs if any(np.isfinite(each.outputs[key]).any() for each in segments)
    ]
    for key in read_outputs(plan, name) or list(federate.outputs)[:1]:
        if key not in measured:
            raise CosimError(
                f"{path} has no values of the output '{key}'. Name its column {key} or {name}.0/{key}."
            )
    return [
        Segment(each.start, each.inputs, {key: each.outputs[key] for key in measured}, each.initial)
        for each in segments
    ]


def _segment(compiled: CompiledScenario, name: str, rows: _Rows, edges: FloatArray, path: Path) -> Segment:
    federate = compiled.plan.federates[name]
    instances = range(federate.n_instances)

    def column(key: str, instance: int) -> str | None:
        names = [f"{name}.{instance}/{key}", *([f"{name}/{key}", key] if len(instances) == 1 else [])]
        return next((each for each in names if each in rows.columns), None)

    def of_link(link: Link, instance: int) -> FloatArray | None:
        source = compiled.plan.federates[link.source]
        own = instance if link.instance == "each" else link.instance
        topic = (
            f"action/{name}.{instance}/{key}" if source.name == AGENT else f"{link.source}.{own}/{link.port}"
        )
        times = edges - compiled.plan.seconds(link.lag)
        if topic in rows.columns:
            values = rows.means(topic, times)
        elif source.is_source and own != "all":
            values = _of_source(compiled, link, times)[:, int(own)]
        else:
            return None
        return values * link.scale + link.offset

    inputs, outputs, initial = {}, {}, {}
    for key in fed_inputs(federate):
        found = []
        for instance in instances:
            links = [each for each in federate.links[key] if each.reader_instance in (None, instance)]
            header = column(key, instance)
            values = (
                rows.means(header, edges)
                if header
                else of_link(links[0], instance)
                if len(links) == 1
                else None
            )
            if values is None:
                raise CosimError(
                    f"{path} has no column for the input '{key}'. Name it {key} or {name}.{instance}/{key}."
                )
            is_near = np.convolve(np.isfinite(values), np.ones(_STEPS_TO_HOLD + 1))[: len(values)] > 0
            found.append(np.where(is_near, filled(values), np.nan))
        inputs[key] = np.column_stack(found)
    for key, port in federate.outputs.items():
        headers = [header for instance in instances if (header := column(key, instance))]
        if port.is_number and len(headers) == len(instances):
            if is_state(federate, key):
                values = np.column_stack([rows.instants(each, edges) for each in headers])
            else:
                values = np.column_stack([np.append(np.nan, rows.means(each, edges)) for each in headers])
            initial[key], outputs[key] = values[0], values[1:]
    for key, link in observed_sources(compiled.plan, name).items():
        outputs[key] = np.tile(np.asarray(of_link(link, 0))[:, None], len(instances))
    return Segment(edges[0], inputs, outputs, initial)


def _of_source(compiled: CompiledScenario, link: Link, edges: FloatArray) -> FloatArray:
    """Steps by instances."""
    plan, source = compiled.plan, compiled.plan.federates[link.source]
    ticks = np.rint((edges[:-1] - plan.start) / plan.seconds(1)).astype(np.int64).clip(0)
    current = at_start(plan, plan.start, plan.ticks_within(plan.end - plan.start))
    with closing(Predictor(plan, source, compiled.models[link.source], 1)) as predictor:
        predictor.follow(current, hides_draws=False)
        return source_values(predictor, link.port, ticks - ticks % source.period, current, None)[:, 0]


def _of_recording(plan: Plan, path: Path) -> Iterator[_Rows]:
    """One for each episode. A recording has each state as it is at the end of its row."""
    frame = load_recording(path)
    period = plan.seconds(plan.federates[AGENT].period)
    for _, part in frame.groupby([each for each in ("env", "copy", "episode") if each in frame]):
        times = part.index.to_numpy("datetime64[us]").astype(np.int64) / 1e6
        if len(times) > 1 and not np.allclose(np.diff(times), period):
            raise CosimError(
                f"{path} was not recorded in steps of {period:g} s, which are those of the agent."
            )
        edges = np.append(times, times[-1] + period)
        yield _Rows(
            edges, edges[1:], {str(key): part[key].to_numpy(float) for key in part.select_dtypes("number")}
        )


def _of_file(plan: Plan, path: Path) -> _Rows:
    try:
        timeline = TimeSeries(path=path).load(plan.setting(plan.federates[AGENT]), fills=True)
    except ParameterError as error:
        raise CosimError(error.message) from None
    table, columns = timeline.table, {}
    for key in table.columns.keys() - table.faults.keys():
        columns[key] = np.where(timeline.rows < 0, np.nan, table.columns[key][timeline.rows])
    return _Rows(timeline.edges, timeline.stamps, columns)
