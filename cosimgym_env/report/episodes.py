"""The episodes of a comparison as the data of the report's plots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, timedelta
from itertools import chain
from math import ceil, isfinite
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.report.panels import Panel, panels
from cosimgym_env.rollout.traces import Trace

#: What a browser still opens and draws at once. Half of the values may go to single instances.
_MOST_PANELS, _MOST_VALUES, _MOST_INSTANCES = 24, 2_000_000, 200
#: Clocks change only at multiples of so many seconds.
_QUARTER_HOUR = 900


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
    """An episode's `lines` go by panel, and then by controller."""
    every = [trace for own in traces.values() for trace in own]
    layout, steps = every[0].layout, sum(len(trace.rewards) for trace in every)
    *others, total = panels(layout)
    drawn = [*others[: _MOST_PANELS - 1], total]
    sizes = [len(panel.names) for panel in drawn if len(panel.names) > 1]
    room = min(_MOST_INSTANCES, _MOST_VALUES // 2 // max(1, len(sizes) * steps))

    by_episode = list(zip(*traces.values(), strict=True))
    rankings = [[[_rank(panel, trace) for trace in same] for panel in drawn] for same in by_episode]
    kept = [_kept(drawn, each, room) for each in rankings]
    lines = len(drawn) + sum(2 + max(len(each[size]) for each in kept) for size in sizes)
    merged = ceil(lines * steps / _MOST_VALUES)

    remarks = []
    if merged > 1:
        remarks.append(f"Each value is the mean of {merged} steps.")
    if any(len(instances) < size for each in kept for size, instances in each.items() if size > 1):
        remarks.append(
            "To keep this file small, only the worst and the most extreme instances can be chosen."
        )
    if left_out := len(others) + 1 - len(drawn):
        remarks.append(f"{left_out} more topics are not drawn.")
    return {
        "panels": [{"title": panel.title, "size": len(panel.names)} for panel in drawn],
        "interval": layout.step_seconds * merged,
        "remarks": " ".join(remarks),
        "episodes": [_episode(drawn, *each, merged) for each in zip(by_episode, rankings, kept, strict=True)],
    }


def plain(values: ArrayLike | Sequence[float | None]) -> list[float | None]:
    """Numbers for JSON: rounded to keep the page small, and with None for those that are not finite."""
    return [
        float(f"{value:.7g}") if isfinite(value) else None for value in np.asarray(values, float).tolist()
    ]


def _rank(panel: Panel, trace: Trace) -> _Ranking:
    if panel.bands:
        by_band = [band.outside(trace) for band in panel.bands]
        distance = np.sum([each.sum(axis=0) for each in by_band], axis=0)
        (furthest,) = plain([max(each.max() for each in by_band)])
        order, count = np.argsort(-distance, kind="stable"), int(np.count_nonzero(distance))
        return _Ranking(order, {"worst": int(order[0])} if count else {}, count, furthest)
    values = panel.values(trace)
    means = values.mean(axis=0)
    order, lowest = np.lexsort((-means, -values.max(axis=0))), np.lexsort((means, values.min(axis=0)))[0]
    differ = (values != values[:, :1]).any()
    return _Ranking(order, {"highest": int(order[0]), "lowest": int(lowest)} if differ else {})


def _kept(drawn: Sequence[Panel], rankings: list[list[_Ranking]], room: int) -> dict[int, list[int]]:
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
        by_rank = np.column_stack([each.order[:room] for each in own]).ravel().tolist()
        kept[size] = sorted(list(dict.fromkeys(chain(notable, by_rank)))[: max(room, len(set(notable)))])
    return kept | {1: []}


def _episode(
    drawn: Sequence[Panel],
    traces: Sequence[Trace],
    rankings: list[list[_Ranking]],
    kept: dict[int, list[int]],
    merged: int,
) -> dict[str, Any]:
    longest = max(traces, key=lambda trace: len(trace.rewards))
    start = longest.layout.plan.time(longest.start)
    plots = []
    for panel, row in zip(drawn, rankings, strict=True):
        instances = kept[len(panel.names)]
        lines = [
            _lines(panel.values(trace), trace, instances, merged)
            | {"notable": ranking.notable, "outside": ranking.outside, "furthest": ranking.furthest}
            for trace, ranking in zip(traces, row, strict=True)
        ]
        bands = [
            {end: _lines(limit, longest, instances, merged) for end, limit in band.limits(longest).items()}
            for band in panel.bands
        ]
        plots.append({"names": {n: panel.names[n] for n in instances}, "lines": lines, "bands": bands})
    return {
        "label": f"{start:%a} {start.isoformat(' ', 'auto' if start.second else 'minutes')}",
        "clocks": _clocks(longest),
        "seconds": len(longest.rewards) * longest.layout.step_seconds,
        "returns": plain([trace.rewards.sum() for trace in traces]),
        "terminated": [trace.terminated for trace in traces],
        "plots": plots,
    }


def _lines(values: FloatArray, trace: Trace, instances: Sequence[int], merged: int) -> dict[str, Any]:
    """The mean of the columns and, if there are several, their range and those of `instances`."""
    starts = np.arange(0, len(values), merged * len(values) // len(trace.rewards))

    def means(column: FloatArray) -> list[float | None]:
        return plain(np.add.reduceat(column, starts) / np.diff(starts, append=len(column)))

    if values.shape[1] == 1:
        return {"mean": means(values[:, 0])}
    return {
        "mean": means(values.mean(axis=1)),
        "min": plain(np.minimum.reduceat(values.min(axis=1), starts)),
        "max": plain(np.maximum.reduceat(values.max(axis=1), starts)),
        "instances": {index: means(values[:, index]) for index in instances if index < values.shape[1]},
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
