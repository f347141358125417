"""Files that hold several series, one below the other or row by row, and the choice of one by `where`."""

import json
import re
from collections.abc import Collection, Iterator

import numpy as np

from cosimgym_env.datafiles.reading.numbering import IN_AN_HOUR, length_of_intervals
from cosimgym_env.datafiles.reading.numbers import to_number
from cosimgym_env.datafiles.reading.sheet import Chunk, Sheet
from cosimgym_env.datafiles.table import Array, Labels, ReadOptions, Table
from cosimgym_env.errors import ParameterError, suggest
from cosimgym_env.model_api.clock import DAY

_THING = "entity|sensor|device|meter|station|location|site|house|building|customer|channel|series|metadata"
#: Names of columns that tell series apart, whether they hold numbers or text.
IDENTIFIER = re.compile(rf"(?:{_THING})[ _]?id", re.IGNORECASE)
_TEXT_IDENTIFIER = re.compile(
    rf"(?:{_THING}|statistic|variable|topic|_field|_measurement|register)(?:[ _]?(?:id|name))?|id",
    re.IGNORECASE,
)


def select(chunks: Iterator[Chunk], sheet: Sheet, options: ReadOptions) -> Iterator[Chunk]:
    """The rows that `where` asks for."""
    conditions = [(sheet.find(header, "where"), wanted) for header, wanted in options.where]
    seen: dict[int, dict[str, None]] = {at: {} for at, _ in conditions}
    is_empty = True
    for chunk in chunks:
        keep = np.ones(len(chunk.lines), bool)
        for at, wanted in conditions:
            cells = chunk.text(at)
            distinct = dict.fromkeys(cells)
            if len(seen[at]) < 10_000:
                seen[at] |= dict.fromkeys(map(str.strip, distinct))
            accepted = {cell for cell in distinct if any(_is_same(cell, value) for value in wanted)}
            keep &= np.fromiter(map(accepted.__contains__, cells), bool, len(cells))
        if keep.any():
            is_empty = False
            yield chunk.take(keep)
    for at, wanted in conditions:
        for value in wanted:
            if (is_empty or len(seen[at]) < 10_000) and not any(_is_same(cell, value) for cell in seen[at]):
                raise ParameterError(
                    "where",
                    f"no row of {sheet.name} has '{value}' in column '{sheet.header[at]}'. "
                    f"{suggest(value, filter(None, seen[at]))}",
                )
    if conditions and is_empty:
        raise ParameterError("where", f"no row of {sheet.name} meets all of these conditions; remove one")


def refuse_several(table: Table, chosen: Collection[str]) -> None:
    """Raise if a column that `where` does not name divides the rows into series of the same period."""
    for header, labels in table.labels.items():
        if header not in chosen and _divides(table, header, labels):
            names = [name for name in labels.names if name]
            shown = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
            raise ParameterError(
                "where",
                f"{table.name} holds {len(names)} series, which column '{header}' tells apart: {shown}. "
                f"Choose one, as {_where(header, names[0])}. If they are one series, list them all there",
            )


def advise_choice(table: Table, one: int, other: int) -> str | None:
    """The `where` that takes only the first of two rows with the same time, if a column labels them."""
    choices = [
        (len(labels.names), header, labels.names[labels.codes[one]])
        for header, labels in table.labels.items()
        if labels.codes[one] != labels.codes[other]
    ]
    same_time = int((table.wall == table.wall[one]).sum())
    # Where few times repeat, a column of a few whole numbers holds values, and does not name series.
    if len(table.wall) >= 1.5 * len(np.unique(table.wall)):
        for header, values in table.columns.items():
            is_whole = values[one].is_integer() and abs(values[one]) < 1e15
            if header not in table.labels and values[one] != values[other] and is_whole:
                count = len(np.unique(values))
                is_only_one = len(table.columns) == 1 and not table.metadata.has_day_rows
                if count <= same_time and len(values) >= 2 * count and not is_only_one:
                    choices.append((count, header, f"{values[one]:.0f}"))
    return _where(*min(choices)[1:]) if choices else None


def advise_numbering(table: Table, row: int) -> str | None:
    """The `time_column` that tells rows of the same time apart, if columns count through its hour or day."""
    same = table.wall == table.wall[row]
    counts, is_usual = {}, len(table.wall) >= 1.5 * len(np.unique(table.wall))
    for header, values in table.columns.items():
        numbers = np.unique(values[same])
        is_counter = numbers[0] in (0, 1) and len(numbers) > 1 and (np.diff(numbers) == 1).all()
        if is_counter and is_usual and not IDENTIFIER.fullmatch(header):
            counts[header] = len(numbers)
    are_days = not (table.wall % DAY).any()
    hours = [header for header, count in counts.items() if are_days and length_of_intervals(count)][:1]
    within = [header for header, count in counts.items() if count in IN_AN_HOUR and (hours or not are_days)]
    if not (hours or within) or not table.metadata.time_columns:
        return None
    headers = [*table.metadata.time_columns, *hours, *within[:1]]
    return f"time_column: {json.dumps(headers, ensure_ascii=False)}"


def repeats(times: Array) -> Array:
    """Marks each time that an earlier row has too."""
    marks = np.ones(len(times), bool)
    marks[np.unique(times, return_index=True)[1]] = False
    return marks


def _where(header: str, value: str) -> str:
    return f"where: {json.dumps({header: value}, ensure_ascii=False)}"


def _is_same(cell: str, value: str) -> bool:
    if cell.strip() == value or cell.strip().lower() == value.lower() in ("true", "false"):
        return True
    # Long identifiers differ in more digits than a float holds.
    return len(value) < 16 and to_number(value) is not None and to_number(cell) == to_number(value)


def _divides(table: Table, header: str, labels: Labels) -> bool:
    wall, codes = table.wall, labels.codes
    counts = np.bincount(codes, minlength=len(labels.names))
    common = [code for code in np.argsort(-counts, kind="stable")[:20] if labels.names[code]]
    common = [code for code in common if counts[code] > 1]
    if len(common) < 2 or len(labels.names) > len(wall) / 2:
        return False
    spans = np.array([_extremes(wall, codes == code) for code in common])
    spans = spans[spans[:, 0].argsort()]
    overlapping = spans[1:, 0] < np.maximum.accumulate(spans[:-1, 1])
    if not overlapping.any():
        return False
    if IDENTIFIER.fullmatch(header) or _TEXT_IDENTIFIER.fullmatch(header):
        return True
    changes = int((codes[1:] != codes[:-1]).sum())
    if changes < len(labels.names):
        # One below the other. Where such rows have the same times, they may be exports that overlap.
        return bool((wall == spans[1:, 0][overlapping][0]).sum() == 1)
    # Row by row, as a remark or a tariff's name might be too. But a remark does not predict the one value,
    # and a tariff has evenly spaced rows.
    numeric = [values for name, values in table.columns.items() if name not in table.faults]
    if changes < max(len(wall) / 3, 8) or len(numeric) != 1 or _is_even(wall[:1000]):
        return False
    one, other = (_extremes(numeric[0], (codes == code) & ~np.isnan(numeric[0])) for code in common[:2])
    return one[1] < other[0] or other[1] < one[0]


def _is_even(wall: Array) -> bool:
    steps = np.diff(wall)
    return bool((steps == np.median(steps)).mean() > 0.9)


def _extremes(values: Array, among: Array) -> tuple[float, float]:
    return values.min(where=among, initial=np.inf), values.max(where=among, initial=-np.inf)
