"""The rows of an Excel workbook, as text that reads the same in every locale."""

import warnings
from collections.abc import Iterator
from datetime import datetime, time, timedelta
from decimal import Decimal
from itertools import islice
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from cosimgym_env.datafiles.reading.delimited import split_lines
from cosimgym_env.datafiles.reading.sheet import SAMPLE_ROWS, Batch, Sheet, find_table
from cosimgym_env.datafiles.reading.stamps import DATE
from cosimgym_env.datafiles.table import ReadOptions
from cosimgym_env.errors import ParameterError, suggest
from cosimgym_env.model_api import require

_BATCH_ROWS = 10_000


def read_workbook(path: Path, options: ReadOptions) -> Sheet:
    options.refuse(["encoding"], path.name)
    openpyxl = require("openpyxl", "excel")
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and extensions
        try:
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            pages = {page.title: page for page in book.worksheets}
            for page in pages.values():
                page.reset_dimensions()  # some programs state too few rows
            visible = {
                title: [[_to_text(cell) for cell in row] for row in islice(page.values, SAMPLE_ROWS)]
                for title, page in pages.items()
                if page.sheet_state == "visible"
            }
            title = options.sheet or _choose_sheet(visible, path.name)
            if title not in pages:
                raise ParameterError("sheet", f"{path.name} has no sheet '{title}'. {suggest(title, pages)}")
            rows = [[_to_text(cell) for cell in row] for row in pages[title].values]
        except (BadZipFile, KeyError, ValueError, SyntaxError, OSError) as error:
            raise ParameterError(
                "path",
                f"{path.name} is not a valid Excel workbook ({error}). If it is an archive, unpack it. "
                "If it is another kind of spreadsheet, save it as .xlsx or CSV",
            ) from error
    # A spreadsheet that expects another separator keeps each line of a CSV file in one cell.
    if not any(any(row[1:]) for row in rows):
        return split_lines(lambda: ("".join(row) + "\n" for row in rows), path.name, options)
    if rows[0][:1] == ["LOCATION"] and any(row[:1] == ["DATA PERIODS"] for row in rows[:8]):
        raise ParameterError("path", f"{path.name} is an EPW file in a workbook. Save it as CSV")
    options.refuse(["separator"], path.name)
    return find_table(lambda types: _batches(rows), path.name, options.header_row)


def _choose_sheet(heads: dict[str, list[list[str]]], name: str) -> str:
    """The only sheet that has rows with dates, or failing that the only one with any rows."""
    dated = [title for title, rows in heads.items() if sum(any(map(DATE.match, row)) for row in rows) > 2]
    titles = dated or [title for title, rows in heads.items() if any(map(any, rows))] or list(heads)[:1]
    if len(titles) != 1:
        raise ParameterError(
            "sheet",
            f"{name} has data on the sheets {', '.join(titles)}. Choose one, as sheet: {titles[0]!r}",
        )
    return titles[0]


def _batches(rows: list[list[str]]) -> Iterator[Batch]:
    first, size = 0, SAMPLE_ROWS
    while batch := rows[first : first + size]:
        yield np.arange(len(batch)) + first + 1, batch
        first, size = first + size, _BATCH_ROWS


def _to_text(cell: object) -> str:
    if cell is None:
        return ""
    if isinstance(cell, float):
        if cell.is_integer():
            return str(int(cell))
        # Without a point, which could be taken to group thousands: 1.234 becomes 1234e-3.
        sign, digits, exponent = Decimal(repr(cell)).as_tuple()
        return f"{'-' if sign else ''}{''.join(map(str, digits))}e{exponent}"
    if isinstance(cell, datetime):
        if cell.year <= 1900:  # a time of day, of which 24:00 is stored as day 1
            return _time_of_day(cell - datetime(1899, 12, 31))
        midnight = datetime.combine(cell.date(), time())
        moment = midnight + timedelta(seconds=_without_drift(cell - midnight))
        return moment.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(cell, time):
        return _time_of_day(datetime.combine(datetime.min, cell) - datetime.min)
    return _time_of_day(cell) if isinstance(cell, timedelta) else str(cell)


def _time_of_day(since_midnight: timedelta) -> str:
    minutes, seconds = divmod(_without_drift(since_midnight), 60)
    return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")


def _without_drift(duration: timedelta) -> float:
    """Times that a formula adds up from fractions of a day miss the second by some milliseconds."""
    seconds = duration.total_seconds()
    return round(seconds) if abs(seconds - round(seconds)) < 0.01 else seconds
