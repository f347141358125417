"""Each controller's worst day and worst instance, over all episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any

import numpy as np

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.report.panels import Panel
from cosimgym_env.rollout.traces import Trace


@dataclass(frozen=True)
class Case:
    """A cell of the table of worst cases, and what the plots show when it is clicked."""

    text: str
    episode: int
    seconds: tuple[float, float]
    #: The instance to show, by the number of instances.
    instances: dict[int, int]


def worst_cases(drawn: Sequence[Panel], traces: Sequence[Trace]) -> dict[str, Case | None]:
    """By the heading of its column. None says that the band was never left."""
    by_day = [(number, *day) for number, trace in enumerate(traces) for day in days(trace)]
    step_seconds, hours = traces[0].layout.step_seconds, traces[0].layout.interval_hours

    def sums(by_step: Sequence[FloatArray]) -> FloatArray:
        return np.array([by_step[number][steps].sum(axis=0) for number, _, steps in by_day])

    def case(day: Any, text: str, instances: dict[int, int]) -> Case:
        number, when, steps = by_day[day]
        seconds = steps.start * step_seconds, steps.stop * step_seconds
        return Case(text.format(f"{when:%a %Y-%m-%d}"), number, seconds, instances)

    returns = sums([trace.rewards for trace in traces])
    cases: dict[str, Case | None] = {
        "day with the lowest return": case(returns.argmin(), f"{{}}: {returns.min():z.4g}", {})
    }
    for panel in (each for each in drawn if each.bands):
        size = len(panel.names)
        by_step = [panel.outside(each).reshape(len(each.rewards), -1, size).sum(axis=1) for each in traces]
        outside = sums(by_step) * hours
        day, instance = outside.sum(axis=1).argmax(), int(outside.sum(axis=0).argmax())
        text = f"{{}}: {outside[day].sum():.4g}"
        found = {"worst day": case(day, text, {size: int(outside[day].argmax())} if size > 1 else {})}
        if size > 1:
            text = f"no. {instance}: {outside[:, instance].sum():.4g}, most on {{}}"
            found["worst instance"] = case(outside[:, instance].argmax(), text, {size: instance})
        cases |= {f"{panel.title}: {what}": each if outside.any() else None for what, each in found.items()}
    return cases


def days(trace: Trace) -> Iterator[tuple[date, slice]]:
    layout, first = trace.layout, 0
    dates = (
        layout.plan.time(trace.start + n * layout.step_seconds).date() for n in range(len(trace.rewards))
    )
    for day, steps in groupby(dates):
        yield day, slice(first, first := first + len(list(steps)))
