"""The outcome of an evaluation over a grid, as one table."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cosimgym_env.evaluation.scores import (
    FORMAT,
    Comparison,
    month_table,
    months_latex,
    summary_cells,
    summary_columns,
)
from cosimgym_env.results.tables import Rows, frame_csv, notebook_html, table_html, table_latex, table_text

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, repr=False)
class GridComparison:
    """What `evaluate_grid` gives. It prints as one table, and a notebook shows it as one."""

    #: The names of the grid's entries, in their order.
    axes: list[str]
    #: The comparison of each case, without its traces. A key has a label for each of `axes`: the name of the
    #: case, or the value as text, as in `("cold", "48")`.
    cases: dict[tuple[str, ...], Comparison]

    @property
    def units(self) -> dict[str, str | None]:
        """The units of each figure of any case, or None if it has none."""
        return {figure: units for each in self.cases.values() for figure, units in each.units.items()}

    @property
    def frame(self) -> "pd.DataFrame":
        """The frames of all cases, with the axes as further levels of the index."""
        import pandas as pd

        frame = pd.concat({labels: each.frame for labels, each in self.cases.items()}, names=self.axes)
        frame.attrs["units"] = self.units
        return frame

    @property
    def notes(self) -> list[str]:
        """The notes of all cases. One that does not hold for all of them names its case."""
        first, *others = (each.notes for each in self.cases.values())
        common = [note for note in first if all(note in notes for notes in others)]
        return common + [
            f"{describe_case(self.axes, labels)}: {note}"
            for labels, each in self.cases.items()
            for note in each.notes
            if note not in common
        ]

    @property
    def title(self) -> str:
        """The titles of the cases, each once."""
        return "; ".join(dict.fromkeys(each.title for each in self.cases.values()))

    def to_text(self, figures: Sequence[str] = ()) -> str:
        """The table of returns, with a column for each of `figures` too, any months, and the notes.

        Raises:
            CosimError: One of `figures` is not among the keys of `units`.
        """
        tables = [table_text(rows, len(self.axes) + 1) for rows in self._tables(figures)]
        return "\n\n".join([self.title, *tables, "\n".join(self.notes)]).rstrip()

    def to_latex(self, figures: Sequence[str] = ()) -> str:
        """Each table as a `tabular` for the package booktabs, with the notes as comments."""
        labels = len(self.axes) + 1
        summary = table_latex(*self._table(figures), labels, [self.title, *self.notes])
        return summary + months_latex(self._months(), labels)

    def to_csv(self) -> str:
        """`frame`, which has every figure and every run."""
        return frame_csv(self.frame)

    def to_json(self) -> str:
        """Under "cases", the JSON of each comparison, with its labels as "case"."""
        cases = [
            {"case": dict(zip(self.axes, labels, strict=True))} | json.loads(each.to_json())
            for labels, each in self.cases.items()
        ]
        return json.dumps({"format": FORMAT, "cases": cases}, indent=2)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        tables = [table_html(rows, len(self.axes) + 1) for rows in self._tables(())]
        return notebook_html(self.title, tables, self.notes)

    def _tables(self, figures: Sequence[str]) -> list[Rows]:
        heading, groups = self._table(figures)
        tables = [[heading, *(row for rows in groups for row in rows)], self._months()]
        return [rows for rows in tables if len(rows) > 1]

    def _months(self) -> Rows:
        return month_table(self.cases, [*map(_shortened, self.axes)])

    def _table(self, figures: Sequence[str]) -> tuple[list[str], list[Rows]]:
        """The heading, and the rows of each case. Only a case's first row has its labels."""
        columns = summary_columns(list(self.cases.values()), figures)
        groups = [
            [
                [
                    *(labels if number == 0 else [""] * len(labels)),
                    each.label(name),
                    *summary_cells(score, columns),
                ]
                for number, (name, score) in enumerate(each.without_members.items())
            ]
            for labels, each in self.cases.items()
        ]
        return [*map(_shortened, self.axes), "controller", *columns.values()], groups


def describe_case(axes: Sequence[str], labels: Sequence[str]) -> str:
    return ", ".join(f"{_shortened(axis)} = {label}" for axis, label in zip(axes, labels, strict=True))


def _shortened(key: str) -> str:
    return key.removeprefix("federate_configs.").replace(".parameters.", ".", 1)
