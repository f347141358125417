"""The rows of a CSV file, and its separator."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cosimgym_env.datafiles.reading.numbers import to_number
from cosimgym_env.datafiles.reading.sheet import SAMPLE_ROWS, Batch, Sheet, chunks_below, find_table, tidy
from cosimgym_env.datafiles.reading.stamps import DATE, is_stamp
from cosimgym_env.datafiles.table import Array, ReadOptions
from cosimgym_env.errors import ParameterError, suggest

if TYPE_CHECKING:
    from _csv import Reader

# The comma comes last, because it may be a decimal mark.
_SEPARATORS = "\t;|,"
_BATCH_ROWS, _BATCH_CHARACTERS = 3000, 2_000_000
_ONE_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*)"[\t;,]*\s*')


def read_csv(path: Path, options: ReadOptions, errors: str = "strict") -> Sheet:
    """`errors` says what to do with bytes that are not of the encoding, as for `open`."""
    options.refuse(["sheet"], path.name)
    return split_lines(text_lines(path, options.encoding, errors), path.name, options)


def read_csv_by_names(path: Path, encoding: str, names: Collection[str], header_within: int) -> Sheet:
    """For a file that need not have times. The header is the first row that has all of those names."""
    lines, wanted = text_lines(path, encoding, "strict"), set(map(tidy, names))
    seen: list[list[str]] = []
    for separator in _SEPARATORS:
        batches = partial(_batches, lines, separator, path.name)
        rows = (each for numbers, batch in batches(()) for each in zip(numbers.tolist(), batch, strict=True))
        for line, row in islice(rows, header_within):
            seen.append(header := [tidy(cell) for cell in row])
            if wanted <= set(header):
                return Sheet(
                    path.name, header, partial(chunks_below, batches, line, len(header)), (), line, separator
                )
    nearest = max(
        seen, key=lambda row: (len(wanted & set(row)), sum(c[:1].isalpha() for c in row)), default=[]
    )
    absent = next(name for name in names if tidy(name) not in nearest)
    raise ParameterError("path", f"{path.name} has no column '{absent}'. {suggest(absent, nearest)}")


def text_lines(path: Path, encoding: str, errors: str) -> Callable[[], Iterator[str]]:
    def lines() -> Iterator[str]:
        try:
            with path.open(encoding=encoding, errors=errors) as file:
                yield file.readline().removeprefix("\ufeff")
                yield from file
        except (UnicodeError, LookupError) as error:
            raise ParameterError(
                "encoding",
                f"cannot read {path.name} as {encoding} text ({error}). Save it as UTF-8 CSV, "
                "or give its encoding, as encoding: cp1252 or encoding: utf-16",
            ) from error

    # A spreadsheet that expects another separator keeps each line in one cell, and saves that in quotes.
    sample = [line for line in islice(lines(), SAMPLE_ROWS) if line.strip()]
    is_quoted = sum(bool(_ONE_QUOTED_CELL.fullmatch(line)) for line in sample) > len(sample) / 2
    return (lambda: map(_unquote, lines())) if is_quoted else lines


def split_lines(lines: Callable[[], Iterator[str]], name: str, options: ReadOptions) -> Sheet:
    start = (options.header_row or 1) - 1
    sample = list(islice(lines(), start, start + SAMPLE_ROWS)) or list(islice(lines(), SAMPLE_ROWS))
    separator = options.separator or _find_separator(sample, name)
    return find_table(partial(_batches, lines, separator, name), name, options.header_row, separator)


def _unquote(line: str) -> str:
    cell = _ONE_QUOTED_CELL.fullmatch(line)
    return cell[1].replace('""', '"') + "\n" if cell else line


def _find_separator(sample: list[str], name: str) -> str:
    rows = [line for line in sample if re.search(r"\d", line)]
    if not rows:
        return ","
    unquoted = [re.sub(r'"[^"]*"', "0", row) for row in rows]
    counts = {separator: sum(separator in row for row in unquoted) for separator in _SEPARATORS}
    words = [line for line in sample if line.strip() and to_number(line) is None]
    if sum(row in words for row in rows) <= len(rows) / 2 and not re.search("[,;\t|]", "".join(words)):
        return ";"  # one column of numbers, in which a comma is a decimal mark
    if not any(counts.values()):
        raise ParameterError(
            "separator",
            f"{name} has no commas, semicolons, tabs or bars between its cells. It needs a column of times "
            "and one of numbers. If it has them, give what is between them, as separator: ' '",
        )
    common = [separator for separator, count in counts.items() if count > max(counts.values()) / 2]
    # A cell may contain one of the others, as BZN|DE-LU does.
    middle = rows[len(rows) // 2 :][:1]
    fitting = (each for each in common if any(map(is_stamp, next(_reader(middle, each)))))
    return next(fitting, common[0])


def _reader(lines: Iterable[str], separator: str) -> "Reader":
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _batches(
    lines: Callable[[], Iterator[str]], separator: str, name: str, types: Sequence[type] = ()
) -> Iterator[Batch]:
    remaining, first, size = lines(), 1, SAMPLE_ROWS
    record = np.dtype([("", kind) for kind in types])
    while batch := list(islice(remaining, size)):
        records = _read_records(batch, separator, record) if float in types else None
        if records is not None:
            yield np.arange(first, first + len(batch)), records
            first += len(batch)
        else:
            # A quoted cell may go on beyond the batch.
            reader = _reader(chain(batch, remaining), separator)
            yield _read_rows(reader, len(batch), first, name)
            first += reader.line_num
        size = min(max(_BATCH_CHARACTERS // max(*map(len, batch[-10:]), 1), SAMPLE_ROWS), _BATCH_ROWS)


def _read_records(batch: list[str], separator: str, record: np.dtype[np.void]) -> Array | None:
    """Ten times as fast as reading text, but only for full rows of plain numbers without quotes."""
    if batch[0].isspace() or any('"' in line for line in batch):
        return None
    try:
        records = np.loadtxt(batch, record, delimiter=separator, comments=None, ndmin=1)
    except ValueError:
        return None
    return records if len(records) == len(batch) else None


def _read_rows(reader: "Reader", count: int, first: int, name: str) -> Batch:
    rows: list[list[str]] = []
    try:
        rows.extend(islice(reader, count))
    except csv.Error as error:
        raise _unclosed_quote(name, first + len(rows)) from error
    numbers = np.arange(first, first + len(rows))
    if reader.line_num > len(rows):
        breaks = np.array(["".join(row).count("\n") for row in rows])
        numbers += breaks.cumsum() - breaks
        for at in np.flatnonzero(breaks):
            if any(_holds_rows(cell, reader.dialect.delimiter) for cell in rows[at]):
                raise _unclosed_quote(name, numbers[at])
    return numbers, rows


def _holds_rows(cell: str, separator: str) -> bool:
    later_lines = (line.split(separator) for line in cell.split("\n")[1:])
    return any(len(cells) > 1 and any(map(DATE.match, cells)) for cells in later_lines)


def _unclosed_quote(name: str, line: int) -> ParameterError:
    return ParameterError("path", f"{name}, line {line}: a quotation mark is never closed. Remove it")
