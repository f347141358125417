"""The episodes of a comparison as the data of the report's plots."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, timedelta
from itertools import chain
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.report.days import worst_cases
from cosimgym_env.report.explanations import length_text
from cosimgym_env.report.panels import Panel, panels
from cosimgym_env.report.series import PackedSeries, Reference, extremes, plain
from cosimgym_env.rollout.traces import Trace

#: What a browser still opens and draws at once. A quarter of the values may go to single instances.
_MOST_PANELS, _MOST_VALUES, _MOST_INSTANCES = 24, 6_000_000, 200
#: Clocks change only at multiples of so many seconds.
_QUARTER_HOUR = 900

_Store = Callable[[FloatArray], Reference]


@dataclass(frozen=True)
class _Ranking:
    """The instances of a panel in one trace."""

    #: The worst first or, without a band, the one that reaches the highest value.
    order: NDArray[np.intp]
    #: The instances that the page points to, by what sets them apart.
    notable: dict[str, int]
    #: If there is a band: how many leave it, and the largest distance from it.
    outside: int | None = None
    furthest: float | None = None


def episodes(traces: Mapping[str, Sequence[Trace]]) -> dict[str, Any]:
    """An episode's `lines` go by panel, and then by controller. Their values are in `series`."""
    every = [trace for own in traces.values() for trace in own]
    first, steps = every[0], sum(len(trace.rewards) for trace in every)
    layout = first.layout
    *others, total = panels(layout)
    drawn = [*others[: _MOST_PANELS - 1], total]
    rows_a_step = [len(panel.values(first)) // len(first.rewards) for panel in drawn]
    sizes = [(len(panel.names), rows * steps) for panel, rows in zip(drawn, rows_a_step, strict=True)]
    room = min(_MOST_INSTANCES, _MOST_VALUES // 4 // max(1, sum(rows for size, rows in sizes if size > 1)))

    by_episode = list(zip(*traces.values(), strict=True))
    worst = [worst_cases(drawn, own) for own in traces.values()]
    pointed_to = [
        each for cases in worst for case in cases.values() if case for each in case.instances.items()
    ]
    rankings = [[[_rank(panel, trace) for trace in same] for panel in drawn] for same in by_episode]
    kept = [_kept(drawn, each, room, pointed_to) for each in rankings]
    count = sum(rows * (3 + max(len(each[size]) for each in kept) if size > 1 else 1) for size, rows in sizes)
    thinning = ceil(count / _MOST_VALUES)

    remarks = []
    if thinning > 1:
        span = length_text(layout, 2 * thinning)
        remarks.append(
            f"To keep this file small, it has only the lowest and the highest value of each {span}. "
            "So times and means are approximate."
        )
    if any(len(instances) < size for each in kept for size, instances in each.items() if size > 1):
        remarks.append(
            "To keep this file small, only the worst and the most extreme instances can be chosen."
        )
    if left_out := len(others) + 1 - len(drawn):
        remarks.append(f"{left_out} more topics are not drawn.")
    packed = PackedSeries()

    def store(values: FloatArray) -> Reference:
        return packed.add(extremes(values, 2 * thinning))

    return {
        "panels": [
            {
                "title": panel.title,
                "size": len(panel.names),
                "interval": layout.step_seconds / rows * thinning,
                "isState": panel.states(first) is not None,
                "isThinned": thinning > 1,
            }
            for panel, rows in zip(drawn, rows_a_step, strict=True)
        ],
        "interval": layout.step_seconds / layout.intervals_a_step,
        "remarks": " ".join(remarks),
        "worst": [{heading: case and asdict(case) for heading, case in each.items()} for each in worst],
        "episodes": [_episode(drawn, *each, store) for each in zip(by_episode, rankings, kept, strict=True)],
        "series": packed.text(),
    }


def _rank(panel: Panel, trace: Trace) -> _Ranking:
    if panel.bands:
        distance = panel.outside(trace).sum(axis=0)
        (furthest,) = plain([max(band.outside(trace).max() for band in panel.bands)])
        order, count = np.argsort(-distance, kind="stable"), int(np.count_nonzero(distance))
        return _Ranking(order, {"worst": int(order[0])} if count else {}, count, furthest)
    values = panel.values(trace)
    means = values.mean(axis=0)
    order, lowest = np.lexsort((-means, -values.max(axis=0))), np.lexsort((means, values.min(axis=0)))[0]
    differ = (values != values[:, :1]).any()
    return _Ranking(order, {"highest": int(order[0]), "lowest": int(lowest)} if differ else {})


def _kept(
    drawn: Sequence[Panel], rankings: list[list[_Ranking]], room: int, pointed_to: list[tuple[int, int]]
) -> dict[int, list[int]]:
    """For each number of instances, those with a line of their own: all notable ones, and more that fit."""
    kept = {}
    for size in {len(panel.names) for panel in drawn}:
        own = [
            each
            for panel, row in zip(drawn, rankings, strict=True)
            if len(panel.names) == size
            for each in row
        ]
        notable = [index for each in own for index in each.notable.values()]
        notable += [index for of_size, index in pointed_to if of_size == size]
        by_rank = np.column_stack([each.order[:room] for each in own]).ravel().tolist()
        kept[size] = sorted(list(dict.fromkeys(chain(notable, by_rank)))[: max(room, len(set(notable)))])
    return kept | {1: []}


def _episode(
    drawn: Sequence[Panel],
    traces: Sequence[Trace],
    rankings: list[list[_Ranking]],
    kept: dict[int, list[int]],
    store: _Store,
) -> dict[str, Any]:
    longest = max(traces, key=lambda trace: len(trace.rewards))
    start = longest.layout.plan.time(longest.start)
    length = length_text(longest.layout, len(longest.rewards) + longest.missed)
    plots = []
    for panel, row in zip(drawn, rankings, strict=True):
        instances = kept[len(panel.names)]
        values = [panel.drawn(trace) for trace in traces]
        lines = [
            _lines(own, instances, store)
            | {"notable": ranking.notable, "outside": ranking.outside, "furthest": ranking.furthest}
            | ({"marks": _marks(panel, trace, instances, store)} if ranking.outside else {})
            for own, trace, ranking in zip(values, traces, row, strict=True)
        ]
        bands = [
            {end: _lines(limit, instances, store) for end, limit in limits.items()}
            for band in panel.bands
            if (limits := band.limits(longest))
        ]
        whole = max(values, key=len)
        is_shared = len(values) > 1 and all(np.array_equal(own, whole[: len(own)], True) for own in values)
        names = {index: panel.names[index] for index in instances}
        plots.append({"names": names, "lines": lines, "bands": bands, "isShared": is_shared})
    return {
        "label": f"{start:%a} {start.isoformat(' ', 'auto' if start.second else 'minutes')}, {length}",
        "clocks": _clocks(longest),
        "seconds": len(longest.rewards) * longest.layout.step_seconds,
        "returns": plain([trace.rewards.sum() for trace in traces]),
        "terminated": [trace.terminated for trace in traces],
        "plots": plots,
    }


def _lines(values: FloatArray, instances: Sequence[int], store: _Store) -> dict[str, Any]:
    """The mean of the columns and, if there are several, their range and those of `instances`."""
    if values.shape[1] == 1:
        return {"mean": store(values[:, 0])}
    return {
        "mean": store(values.mean(axis=1)),
        "min": store(values.min(axis=1)),
        "max": store(values.max(axis=1)),
        "instances": {index: store(values[:, index]) for index in instances},
    }


def _marks(panel: Panel, trace: Trace, instances: Sequence[int], store: _Store) -> dict[str, Any]:
    """The values that are outside a band, and NaN for the others.

    They are series of their own, since a value outside a band that moves need not be an extreme.
    """
    outside = panel.outside(trace)
    values = np.where(outside > 0, panel.values(trace), np.nan)
    if panel.states(trace) is not None:  # no term judges the initial state
        outside, values = np.insert(outside, 0, 0, axis=0), np.insert(values, 0, np.nan, axis=0)
    return {
        "furthest": store(values[np.arange(len(values)), outside.argmax(axis=1)]),
        "instances": {index: store(values[:, index]) for index in instances},
    }


def _clocks(trace: Trace) -> list[dict[str, Any]]:
    """The local clock at the start, and after each change of its UTC offset.

    From `second` of the episode on, the clock shows `zero` plus the episode's seconds, read as UTC.
    """
    plan, end = trace.layout.plan, trace.start + len(trace.rewards) * trace.layout.step_seconds
    first = _QUARTER_HOUR * (int(trace.start // _QUARTER_HOUR) + 1)
    clocks: list[dict[str, Any]] = []
    for timestamp in [trace.start, *(range(first, int(end) + 1, _QUARTER_HOUR) if plan.timezone else ())]:
        local, second = plan.time(timestamp), timestamp - trace.start
        offset = f"{local:%z}"
        if not clocks or offset != clocks[-1]["offset"]:
            zero = local.replace(tzinfo=UTC) - timedelta(seconds=second)
            clocks.append({"second": second, "zero": zero.timestamp(), "offset": offset})
    return clocks
