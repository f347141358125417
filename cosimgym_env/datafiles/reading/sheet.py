"""Find the header among the rows of a CSV file or worksheet, and give the cells below it in chunks.

Only one chunk is in memory as text, so a large file takes little more than its numbers do.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice, zip_longest
from typing import NamedTuple

import numpy as np

from cosimgym_env.datafiles.reading.numbers import parse_numbers
from cosimgym_env.datafiles.reading.stamps import DATE
from cosimgym_env.datafiles.table import Array
from cosimgym_env.errors import ParameterError, suggest

#: The header is looked for in this many rows, and a reader's first batch has as many.
SAMPLE_ROWS = 200
_NUMBER = re.compile(r"[-+]?[.,]?\d[-+\d.,:/eET ]*")
_START_OF_A_TIME = re.compile(r"\d+[-/.:]+\d")

#: Text, or the numbers of a file that stores them as such.
Cells = Sequence[str] | Array
#: Line numbers, and rows of text or an array of records.
Batch = tuple[Array, list[list[str]] | Array]
#: Reads a file from its start. Given the type of each column, float or object, it may yield records.
Rows = Callable[[Sequence[type]], Iterator[Batch]]


class Chunk(NamedTuple):
    """Some rows, by column."""

    lines: Array
    columns: list[Cells]

    def take(self, keep: Array) -> "Chunk":
        if keep.all():
            return self
        rows = np.flatnonzero(keep).tolist()
        columns: list[Cells] = [
            cells[keep] if isinstance(cells, np.ndarray) else [cells[row] for row in rows]
            for cells in self.columns
        ]
        return Chunk(self.lines[keep], columns)

    def text(self, column: int) -> Sequence[str]:
        cells = self.columns[column]
        if not isinstance(cells, np.ndarray):
            return cells
        return ["" if np.isnan(cell) else str(cell).removesuffix(".0") for cell in cells.tolist()]

    def row(self, row: int) -> list[str]:
        return [tidy(str(cells[row])) for cells in self.columns]


@dataclass(frozen=True)
class Sheet:
    """A table whose cells are not yet read as times and numbers. Its column names may repeat."""

    name: str
    header: list[str]
    #: Reads the rows below the header from their start. The columns that it is given may come as numbers.
    read: Callable[[Collection[int]], Iterator[Chunk]]
    above: Sequence[list[str]] = ()
    header_line: int = 0
    #: Empty unless the file is text.
    separator: str = ""
    #: The units of columns, where the file gives them apart from the header.
    units: Mapping[str, str] = field(default_factory=dict)

    def chunks(self) -> Iterator[Chunk]:
        return self.read(())

    @property
    def line_word(self) -> str:
        return "line" if self.separator else "row"

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first twenty rows that are not blank, by column."""
        rows: list[tuple[str, ...]] = []
        for chunk in self.chunks():
            columns = [map(tidy, chunk.text(at)) for at in range(len(self.header))]
            rows += islice(filter(any, zip(*columns, strict=True)), 20)
            if len(rows) >= 20:
                break
        return [[row[at] for row in rows[:20]] for at in range(len(self.header))]

    def find(self, header: str, parameter: str) -> int:
        header = header if header in self.header else tidy(header)
        if header not in self.header:
            advice = suggest(header, filter(None, self.header))
            raise ParameterError(parameter, f"{self.name} has no column '{header}'. {advice}")
        return self.header.index(header)

    def place(self, line: int) -> str:
        return f"{self.name}, {self.line_word} {line}"


def tidy(cell: str) -> str:
    return " ".join(cell.split())


def find_table(rows: Rows, name: str, header_row: int | None, separator: str = "") -> Sheet:
    lines: list[int] = []
    head: list[list[str]] = []
    for numbers, batch in rows(()):
        lines += numbers.tolist()
        head += [[tidy(cell) for cell in row] for row in batch]
        if lines[-1] > (header_row or 0):
            break
    word = "line" if separator else "row"
    if sum(map(any, head)) < 2:
        raise ParameterError(
            "path", f"{name} holds no rows of data. It needs a header, then rows of a timestamp and numbers"
        )
    if header_row is None:
        first = _find_first_row(head)
        at = _find_header(head, first)
        if at is None:
            raise ParameterError(
                "path",
                f"{name} has no header above {word} {lines[first]}. Add a {word} that names the columns or, "
                "if there is one, give its number as header_row",
            )
    else:
        at = lines.index(header_row) if header_row in lines else None
        if at is None or not any(head[at]):
            raise ParameterError(
                "header_row", f"{word} {header_row} of {name} names no columns. The first {word} is number 1"
            )
        first = at + 1
    chunks = partial(chunks_below, rows, lines[first - 1], len(head[at]))
    return Sheet(name, head[at], chunks, head[:at], lines[at], separator)


def chunks_below(rows: Rows, after_line: int, width: int, numeric: Collection[int]) -> Iterator[Chunk]:
    for lines, batch in rows([float if at in numeric else object for at in range(width)]):
        first = lines.searchsorted(after_line, side="right")
        if first == len(lines):
            continue
        columns: list[Cells]
        if isinstance(batch, np.ndarray):
            fields = (batch[name][first:] for name in batch.dtype.names or ())
            columns = [cells.tolist() if cells.dtype == object else cells for cells in fields]
        else:
            columns = list(zip_longest(*batch[first:], fillvalue=""))
            columns += [[""] * (len(lines) - first)] * (width - len(columns))
        yield Chunk(lines[first:], columns)


def _find_first_row(rows: list[list[str]]) -> int:
    """Data has its dates, or failing those its first numbers, in the column where most rows have them."""
    for matches in (DATE.match, _NUMBER.fullmatch):
        places = [next((at for at, cell in enumerate(row) if matches(cell)), None) for row in rows]
        found = [at for at in places if at is not None]
        if len(found) > min(sum(map(any, rows)) / 4, 10):
            usual = max(found[::-1], key=found.count)
            data = [at for at, row in enumerate(rows) if places[at] == usual and sum(map(bool, row)) > 1]
            # A line such as "From, 2024-01-12" may have its date in that column too, but nothing after it.
            followed = [at for at in data if any(rows[at][usual + 1 :])]
            if usual and len(followed) > len(data) / 2:
                data = followed
            first = data[0] if data else places.index(usual)
            # A first row with a faulty time is no header.
            while first > 1 and _START_OF_A_TIME.match("".join(rows[first - 1][usual : usual + 1])):
                first -= 1
            return first if matches == DATE.match else _with_incomplete_rows(rows, first)
    return 1


def _with_incomplete_rows(rows: list[list[str]], first: int) -> int:
    """Rows without times take their time from their place, so one that begins with a gap counts too."""
    width = sum(map(bool, rows[first]))
    for at in reversed(range(first)):
        cells = list(filter(None, rows[at]))
        if cells and parse_numbers([cell.replace(",", "") for cell in cells], ".", ())[1].all():
            return at + 1 if len(cells) >= width else first
    return first


def _find_header(rows: list[list[str]], first: int) -> int | None:
    """A title or a row of units names fewer of the columns than the header does."""
    filled = {at for row in rows[first:] for at, cell in enumerate(row) if cell}

    def names(row: int) -> int:
        return len({cell for at, cell in enumerate(rows[row]) if cell and at in filled})

    header = max(reversed(range(first)), key=names, default=None)
    is_alone = header is not None and filled == {0} and names(header) == 1
    return header if header is not None and (is_alone or any(rows[header][1:])) else None
