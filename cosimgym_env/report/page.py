"""A comparison as one HTML file that needs no network."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from cosimgym_env.evaluation.kpis import with_stores
from cosimgym_env.evaluation.scores import Comparison
from cosimgym_env.model_api import require
from cosimgym_env.passwords import without_passwords
from cosimgym_env.report import explanations
from cosimgym_env.report.curves import curves
from cosimgym_env.report.days import by_day
from cosimgym_env.report.episodes import episodes
from cosimgym_env.results.graph import federation_svg, link_rows
from cosimgym_env.results.tables import table_html
from cosimgym_env.scenario.load import ScenarioLike, load
from cosimgym_env.training.runs import Run

# Each of these can be seen on both a light and a dark page. Grey is kept for what all controllers share.
_BASELINE_COLOURS = {
    "random": "#e0567a",
    "constant": "#a3873a",
    "rule": "#e07b1a",
    "mpc": "#8a6fe8",
    "search": "#76a022",
    "optimum": "#1b9e77",
}
_COLOURS = ("#3b7dd8", "#c04fc4", "#14a3bd", "#d9413a", "#b9a400", "#a5673f")
_SCRIPTS = (
    "dom",
    "series",
    "saving",
    "touch",
    "figure",
    "clock",
    "curves",
    "panel",
    "episodes",
    "days",
    "report",
)


def report_html(
    comparison: Comparison,
    runs: Sequence[Run],
    scenario: ScenarioLike,
    overrides: Mapping[str, Any],
    checkpoint: str,
) -> str:
    """The other arguments are those from which `comparison` was made, with `runs` in their order."""
    policies = [name for name, score in comparison.scores.items() if score.kind == "policy"]
    named_runs = dict(zip(policies, runs, strict=True))
    trace = next(iter(comparison.traces.values()))[0]
    plan, kpis = trace.layout.plan, with_stores(load(scenario, overrides).scenario.evaluation.kpis, trace)
    best, verdict = explanations.best(comparison)
    data = {
        "scenario": comparison.scenario,
        "controllers": _controllers(comparison, best),
        "best": best,
        "rows": list(comparison.scores),
        "byDay": by_day(comparison),
        "figures": _figures(comparison),
        "curves": curves(comparison, named_runs, scenario, overrides, checkpoint),
        **episodes(comparison.traces),
    }
    summary, *details = map(table_html, comparison.tables)
    months = details.pop() if any(score.months for score in comparison.scores.values()) else ""
    folder = files(__package__)
    return Template((folder / "report.html").read_text("utf-8")).substitute(
        name=escape(comparison.scenario),
        title=escape(comparison.title),
        summary=summary,
        verdict=escape(verdict),
        lengths=escape(explanations.of_episodes(comparison)),
        summary_meanings=_definitions(explanations.of_summary(comparison, named_runs)),
        months=months,
        details="".join(details),
        details_meanings=_definitions(explanations.of_details(comparison, plan, kpis)),
        notes="".join(f"<li>{escape(note)}</li>" for note in comparison.notes),
        settings=_definitions(_settings(comparison, named_runs, scenario, overrides, checkpoint)),
        graph=federation_svg(plan),
        links=table_html(link_rows(plan), labels=5),
        style=(folder / "report.css").read_text("utf-8"),
        # Without a "<", nothing in a name can end the script element that holds the data.
        data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        plotly=require("plotly.offline", "train").get_plotlyjs(),
        script="\n".join((folder / "scripts" / f"{name}.js").read_text("utf-8") for name in _SCRIPTS),
    )


def _controllers(comparison: Comparison, best: str | None) -> list[dict[str, Any]]:
    names = list(comparison.traces)
    own = [name for name in names if name not in _BASELINE_COLOURS]
    colours = _BASELINE_COLOURS | {name: _COLOURS[n % len(_COLOURS)] for n, name in enumerate(own)}
    # These two would stretch the axes until the others look alike.
    hidden = {"random", "constant"} - {best} if set(names) - {"random", "constant"} else set()
    return [{"name": name, "colour": colours[name], "shown": name not in hidden} for name in names]


def _figures(comparison: Comparison) -> list[list[Any]]:
    """The tables' numbers before rounding, as the rows of a CSV file."""
    frame = comparison.frame
    units = [
        comparison.units.get(column) or comparison.units.get(column.removesuffix("/ci")) for column in frame
    ]
    header = [f"{column} [{each}]" if each else column for column, each in zip(frame, units, strict=True)]
    numbers = frame.astype(object).where(frame.abs() < float("inf"), None)
    return [["controller", *header], *map(list, numbers.itertuples())]


def _settings(
    comparison: Comparison,
    runs: Mapping[str, Run],
    scenario: ScenarioLike,
    overrides: Mapping[str, Any],
    checkpoint: str,
) -> Iterator[tuple[str, str]]:
    yield "scenario", str(scenario) if isinstance(scenario, str | os.PathLike) else comparison.scenario
    shown = without_passwords(overrides)
    listed = [f"{key}={json.dumps(value, ensure_ascii=False, default=str)}" for key, value in shown.items()]
    yield "overrides", "\n".join(listed) or "none"
    for name, run in runs.items():
        versions = ", ".join(f"{library} {version}" for library, version in run.versions.items())
        yield name, f"Checkpoint '{checkpoint}' of {run.folder}, trained with seed {run.seed} and {versions}."


def _definitions(entries: Iterable[tuple[str, str]]) -> str:
    return "".join(f"<dt>{escape(name)}</dt><dd>{escape(meaning)}</dd>" for name, meaning in entries)
