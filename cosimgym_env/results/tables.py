"""Rows of text as a table for a terminal, a web page or LaTeX, and a DataFrame as CSV.

The first row of a table is its heading. Its first `labels` columns hold names, and the others numbers.
"""

import re
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, TypeVar

from cosimgym_env.results.picture import with_units

if TYPE_CHECKING:
    import pandas as pd

Rows = list[list[str]]
_Cell = TypeVar("_Cell")

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, LaTeX would take these two for options of the line break before them.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
}
_NUMBER = re.compile(r"(-?\d+(?:\.\d+)?)(?: \$\\pm\$ ([\d.]+))?")


def table_text(rows: Rows, labels: int = 1) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "   ".join(
            [*map(str.ljust, row[:labels], widths), *map(str.rjust, row[labels:], widths[labels:])]
        ).rstrip()
        for row in rows
    )


def table_html(rows: Rows, labels: int = 1) -> str:
    def line(row: list[str], headings: int) -> str:
        tags = ["th"] * headings + ["td"] * (len(row) - headings)
        cells = "".join(f"<{tag}>{escape(cell)}</{tag}>" for tag, cell in zip(tags, row, strict=True))
        return f"<tr>{cells}</tr>"

    body = "".join(line(row, labels) for row in rows[1:])
    return f"<table><thead>{line(rows[0], len(rows[0]))}</thead><tbody>{body}</tbody></table>"


def notebook_html(title: str, tables: Sequence[str], notes: Sequence[str]) -> str:
    items = "".join(f"<li>{escape(note)}</li>" for note in notes)
    return f"<p>{escape(title)}</p>{''.join(tables)}<ul>{items}</ul>"


def table_latex(heading: list[str], groups: Sequence[Rows], labels: int, comments: Sequence[str]) -> str:
    """A `tabular` for the package booktabs, with a rule between the groups of rows."""

    def line(row: list[str], texts: int) -> str:
        cells = ["".join(_LATEX.get(each, each) for each in " ".join(cell.split())) for cell in row]
        return " & ".join([*cells[:texts], *(_NUMBER.sub(_as_math, cell) for cell in cells[texts:])]) + r" \\"

    lines = [f"% {' '.join(comment.split())}" for comment in comments]
    lines += [rf"\begin{{tabular}}{{{'l' * labels}{'r' * (len(heading) - labels)}}}", r"\toprule"]
    lines.append(line(heading, len(heading)))
    for rows in groups:
        lines += [r"\midrule", *(line(row, labels) for row in rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _as_math(match: re.Match[str]) -> str:
    return rf"${match[1]} \pm {match[2]}$" if match[2] else f"${match[1]}$"


def frame_csv(frame: "pd.DataFrame") -> str:
    """The units of `frame.attrs` stand in the heading."""
    units = frame.attrs["units"]
    named = frame.rename(columns=lambda name: with_units(name, units.get(name.removesuffix("/ci"))))
    named = named.rename(index=not_a_formula).reset_index().rename(columns=not_a_formula)
    return named.to_csv(index=False, lineterminator="\n")


def not_a_formula(cell: _Cell) -> _Cell | str:
    """A spreadsheet would run a name such as =1+1 as a formula."""
    if not isinstance(cell, str) or re.fullmatch(r"[+-]\d+\.?\d*(e[+-]?\d+)?", cell):
        return cell
    return f"'{cell}" if re.match(r"[\t\r]|\s*[-=+@]", cell) else cell
