"""The report's days: the figures of each, and each controller's worst day and instance in all episodes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cosimgym_env.evaluation.days import Day, days_of, worst_day
from cosimgym_env.evaluation.estimates import rounded
from cosimgym_env.evaluation.scores import Comparison
from cosimgym_env.report.panels import Panel
from cosimgym_env.report.series import plain
from cosimgym_env.results.picture import with_units
from cosimgym_env.rollout.traces import Trace


@dataclass(frozen=True)
class Case:
    """A cell of the table of worst cases, and what the plots show when it is clicked."""

    text: str
    episode: int
    seconds: tuple[float, float]
    #: The instance to show, by the number of instances.
    instances: dict[int, int]


def by_day(comparison: Comparison) -> dict[str, Any] | None:
    """The days of a continuous comparison, and the values of each figure by controller."""
    if not comparison.continuous:
        return None
    traces = next(iter(comparison.traces.values()))
    days = [
        {"date": day.date.isoformat(), "episode": number, "seconds": _seconds(traces[number], day)}
        for number, day in _days(traces)
    ]
    scores = [comparison.scores[name] for name in comparison.traces]
    figures = [
        {"name": with_units(name, units), "values": [plain(each.figures[name].values) for each in scores]}
        for name, units in comparison.units.items()
    ]
    return {"days": days, "figures": figures}


def worst_cases(drawn: Sequence[Panel], traces: Sequence[Trace]) -> dict[str, Case | None]:
    """By the heading of its column. None says that the band was never left."""
    days = _days(traces)

    def case(position: int | np.intp, words: str, instances: dict[int, int]) -> Case:
        number, day = days[position]
        return Case(f"{day.date:%a %Y-%m-%d}: {words}", number, _seconds(traces[number], day), instances)

    lowest = worst_day([day for _, day in days])
    cases: dict[str, Case | None] = {"lowest return": case(lowest, rounded(days[lowest][1].reward), {})}
    for panel in (each for each in drawn if each.bands):
        size, hours = len(panel.names), traces[0].layout.interval_hours
        by_step = [panel.outside(each).reshape(len(each.rewards), -1, size).sum(axis=1) for each in traces]
        outside = hours * np.array([by_step[number][day.steps].sum(axis=0) for number, day in days])
        worst, instance = outside.sum(axis=1).argmax(), int(outside.sum(axis=0).argmax())
        shown = {size: int(outside[worst].argmax())} if size > 1 else {}
        found = {"worst day": case(worst, rounded(outside[worst].sum()), shown)}
        if size > 1:
            its_day = case(outside[:, instance].argmax(), "", {size: instance})
            text = f"no. {instance}: {rounded(outside[:, instance].sum())}"
            found["worst instance"] = replace(its_day, text=text)
        cases |= {f"{panel.title}: {what}": each if outside.any() else None for what, each in found.items()}
    return cases


def _days(traces: Sequence[Trace]) -> list[tuple[int, Day]]:
    """Each after the number of its episode."""
    return [(number, day) for number, trace in enumerate(traces) for day in days_of(trace, {})]


def _seconds(trace: Trace, day: Day) -> tuple[float, float]:
    return day.steps.start * trace.layout.step_seconds, day.steps.stop * trace.layout.step_seconds
