"""The outcome of an evaluation, and its forms: text, LaTeX, CSV, JSON, a DataFrame and HTML."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from math import floor, log10
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from pydantic import TypeAdapter

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.evaluation.kpis import RETURN
from cosimgym_env.model_api import require
from cosimgym_env.results.picture import with_units
from cosimgym_env.results.tables import Rows, frame_csv, notebook_html, table_html, table_latex, table_text
from cosimgym_env.rollout.traces import Trace

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
#: The return minus the rule's in the same episode. Pairing takes the weather out of its interval.
GAIN = "gain_over_rule"
_GAP = "gap_closed"


@dataclass(frozen=True)
class Estimate:
    """The mean of one figure, with its uncertainty. `str` gives it as `mean ± ci`."""

    #: The mean of `values`.
    mean: float
    #: Half the width of the 95 % confidence interval of the mean, by Student's t. None for a single value.
    ci: float | None
    #: The figure in each episode, in the order of `Comparison.starts`. Over seeds, the mean of each run.
    values: list[float]

    @staticmethod
    def of(values: Sequence[float]) -> "Estimate":
        """The estimate from one or more independent values."""
        count, ci = len(values), None
        if count > 1:
            quantile = require("scipy.special", "train").stdtrit(count - 1, 0.975)
            ci = float(quantile * np.std(np.subtract(values, values[0]), ddof=1) / count**0.5)
        return Estimate(float(np.mean(values)), ci, list(values))

    def __str__(self) -> str:
        digits = _decimals(max(abs(self.mean), self.ci or 0))
        return f"{self.mean:z.{digits}f}" + ("" if self.ci is None else f" ± {self.ci:.{digits}f}")


@dataclass(frozen=True)
class Score:
    """One row of a comparison."""

    #: "policy" is a run, and "controller" is any of the user's `controllers` and `policies`. "seeds" is the
    #: joint row of runs that differ only in their seed.
    kind: Literal["baseline", "controller", "policy", "seeds"]
    #: By name: "return", "gain_over_rule" if the rule ran, the figures of each reward term, and the KPIs.
    figures: dict[str, Estimate]
    #: 0 is as good as the rule, and 1 as good as the optimum. Over seeds, it is the median. It is None for a
    #: baseline, without the rule or the optimum, and if the optimum is no better than the rule.
    gap_closed: float | None = None
    #: A baseline's parameters, with the values that tuning found.
    parameters: dict[str, Any] = field(default_factory=dict)
    #: The names of the runs in a joint row.
    members: list[str] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `evaluate` gives: the scores of several controllers on the same episodes.

    It prints as a table, and a notebook shows it as one. It holds no env, so there is nothing to close.
    """

    #: The scenario's name.
    scenario: str
    #: The time at which each episode starts.
    starts: list[datetime]
    #: Whether the episodes are those of test periods. If not, training and tuning used the same days.
    held_out: bool
    #: By the name of the row. Baselines come first.
    scores: dict[str, Score]
    #: The units of each figure, or None if it has none.
    units: dict[str, str | None]
    #: What a reader must know to trust the scores, such as that forecasts were exact.
    notes: list[str]
    #: Every step of each episode, by the name of the row. A joint row has none.
    traces: dict[str, list[Trace]]

    @property
    def frame(self) -> "pd.DataFrame":
        """A new table with a row for each score: each figure's mean and, as `figure/ci`, its interval."""
        import pandas as pd

        rows: dict[str, dict[str, float | None]] = {}
        for name, score in self.scores.items():
            rows[name] = {_GAP: score.gap_closed}
            for figure, estimate in score.figures.items():
                rows[name] |= {figure: estimate.mean, f"{figure}/ci": estimate.ci}
        frame = pd.DataFrame.from_dict(rows, orient="index", dtype=float).rename_axis("controller")
        frame.attrs["units"] = self.units
        return frame

    @property
    def title(self) -> str:
        """One line that names the scenario and counts the episodes."""
        count, kind = len(self.starts), "test" if self.held_out else "training"
        return f"{self.scenario}: {count} {kind} episode{'s' if count > 1 else ''}, mean ± 95 % interval"

    @property
    def without_members(self) -> dict[str, Score]:
        """The scores, but for those of runs that have a joint row."""
        members = {name for score in self.scores.values() for name in score.members}
        return {name: score for name, score in self.scores.items() if name not in members}

    @property
    def tables(self) -> list[Rows]:
        """The summary and the details, as rows of text. The first row of each is its heading."""
        return self._tables(())

    def to_text(self, figures: Sequence[str] = ()) -> str:
        """The tables and the notes. The summary also has a column for each of `figures`.

        Raises:
            CosimError: One of `figures` is not among the keys of `units`.
        """
        return "\n\n".join(
            [self.title, *map(table_text, self._tables(figures)), "\n".join(self.notes)]
        ).rstrip()

    def to_latex(self, figures: Sequence[str] = ()) -> str:
        """The summary as a `tabular` for the package booktabs, with the notes as comments. See `to_text`."""
        columns = summary_columns([self], figures)
        rows = [[name, *summary_cells(score, columns)] for name, score in self.without_members.items()]
        return table_latex(["controller", *columns.values()], [rows], 1, [self.title, *self.notes])

    def to_csv(self) -> str:
        """`frame`, which has every figure and every run."""
        return frame_csv(self.frame)

    def to_json(self) -> str:
        """All but the traces, with the figures of every episode. Later releases read it too."""
        data = {
            "format": FORMAT,
            "scenario": self.scenario,
            "starts": [start.isoformat() for start in self.starts],
            "held_out": self.held_out,
            "units": self.units,
            "scores": {name: asdict(score) for name, score in self.scores.items()},
            "notes": self.notes,
        }
        return json.dumps(data, indent=2, default=str)

    @staticmethod
    def from_json(text: str) -> "Comparison":
        """The comparison that `to_json` wrote, without its traces.

        Raises:
            CosimError: The text is something else, or has the format of a later release.
        """
        try:
            return Comparison._from_data(json.loads(text))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise CosimError(
                f"This is not the JSON text of one comparison, as `to_json` writes it ({error!r})."
            ) from None

    @staticmethod
    def _from_data(data: dict[str, Any]) -> "Comparison":
        if data.get("format", FORMAT) != FORMAT:
            raise CosimError(f"The comparison has format {data['format']}, which needs a later cosimgym-env.")
        scores = TypeAdapter(dict[str, Score]).validate_python(data["scores"])
        starts = [datetime.fromisoformat(start) for start in data["starts"]]
        return Comparison(
            data["scenario"], starts, data["held_out"], scores, data["units"], data["notes"], {}
        )

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return notebook_html(self.title, [table_html(rows) for rows in self.tables], self.notes)

    def _tables(self, figures: Sequence[str]) -> list[Rows]:
        columns, shown = summary_columns([self], figures), self.without_members
        summary = [[name, *summary_cells(score, columns)] for name, score in self.scores.items()]
        details = [
            [with_units(figure, units), *(str(score.figures[figure]) for score in shown.values())]
            for figure, units in self.units.items()
            if figure not in (RETURN, GAIN)
        ]
        return [[["", *columns.values()], *summary]] + [[["", *shown], *details]] * bool(details)


def summary_columns(comparisons: Sequence[Comparison], figures: Sequence[str]) -> dict[str, str]:
    """The heading of each column: the return, the gain and the gap where there is one, and the figures."""
    units = {figure: units for each in comparisons for figure, units in each.units.items()}
    columns = {figure: figure.replace("_", " ") for figure in (RETURN, GAIN) if figure in units}
    if any(score.gap_closed is not None for each in comparisons for score in each.scores.values()):
        columns[_GAP] = "gap closed"
    for figure in [figures] if isinstance(figures, str) else figures:
        if figure not in units:
            raise CosimError(f"There is no figure '{figure}'. {suggest(figure, units)}")
        columns.setdefault(figure, with_units(figure, units[figure]))
    return columns


def summary_cells(score: Score, columns: Mapping[str, str]) -> list[str]:
    cells = {figure: str(estimate) for figure, estimate in score.figures.items()}
    if score.gap_closed is not None:
        cells[_GAP] = f"{'median ' * bool(score.members)}{100 * score.gap_closed:z.1f} %"
    return [cells.get(column, "") for column in columns]


def _decimals(size: float) -> int:
    if size >= 1:
        return max(0, 3 - floor(log10(size)))
    return 6 if 1e-6 <= size < 0.01 else 3
