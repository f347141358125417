"""Named columns of a CSV file that need not have timestamps."""

import csv
import io
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cosimgym_env.datafiles import Array
from cosimgym_env.datafiles.reading.numbers import find_decimal, parse_numbers
from cosimgym_env.errors import ParameterError, suggest

_TITLE_LINES = 50


def read_rows(
    path: Path, names: tuple[str, ...], skip: Any, decimal: str | None
) -> tuple[Array, list[Array]]:
    """The line numbers and the columns of the rows below both the header and line `skip` + 1.

    So `skip`, a number or one for each instance, counts lines above the header or rows below it.
    """
    if not path.is_file():
        raise ParameterError(
            "csv_path",
            f"there is no file {path}. Put it there, or give csv_path as an absolute path "
            "or one that starts at the scenario file.",
        )
    status = path.stat()
    lines, columns = _read(path, names, int(np.min(skip)), decimal, (status.st_mtime_ns, status.st_size))
    if not (lines > np.max(skip) + 1).any():
        skipped = f" once {np.max(skip)} are skipped" if np.max(skip) else ""
        raise ParameterError("csv_path", f"{path.name} has no rows of data{skipped}")
    return lines, columns


@lru_cache(maxsize=16)
def _read(
    path: Path, names: tuple[str, ...], skip: int, decimal: str | None, version: tuple[int, int]
) -> tuple[Array, list[Array]]:
    try:
        text = path.read_text("utf-8-sig")
        separator, header, header_line = _find_header(text, names, skip, path.name)
        reader = _reader(text, separator)
        first = max(header_line, skip + 1)
        numbered = ((reader.line_num, row) for row in reader)
        rows = {line: row for line, row in numbered if line > first and "".join(row).strip()}
    except (OSError, UnicodeError, csv.Error) as error:
        raise ParameterError("csv_path", f"cannot read {path} as UTF-8 CSV: {error}") from error
    for line, row in rows.items():
        if "".join(row[len(header) :]).strip():
            raise ParameterError(
                "csv_path", f"{path.name}, line {line}: more cells than the header has names"
            )
    table = pd.DataFrame(list(rows.values()), list(rows), dtype=object).reindex(columns=range(len(header)))
    cells = [table[header.index(name)].fillna("").astype(object) for name in names]
    decimal = decimal or find_decimal(cells, separator, path.name)
    columns = [parse_numbers(each, decimal, ())[0] for each in cells]
    for name, written, values in zip(names, cells, columns, strict=True):
        if header.count(name) > 1:
            raise ParameterError("csv_path", f"{path.name} has two columns named '{name}'; rename one")
        wrong = written[np.isnan(values)]
        if len(wrong):
            raise ParameterError(
                "csv_path",
                f"{path.name}, line {wrong.index[0]}: '{wrong.iloc[0]}' in column '{name}' is not a number. "
                "Every row is a step, so correct it, or pass over leading rows with skip_rows",
            )
    return table.index.to_numpy(int), columns


def _find_header(text: str, names: tuple[str, ...], skip: int, file: str) -> tuple[str, list[str], int]:
    """The separator, the cells and the number of the first line that names all the columns."""
    seen: list[list[str]] = []
    # The comma comes last, because in a file of one column it is a decimal mark.
    for separator in "\t;|,":
        reader = _reader(text, separator)
        for row in islice(reader, skip + _TITLE_LINES):
            seen.append([cell.strip() for cell in row])
            if set(names) <= set(seen[-1]):
                return separator, seen[-1], reader.line_num
    nearest = max(
        seen, key=lambda row: (len(set(names) & set(row)), sum(c[:1].isalpha() for c in row)), default=[]
    )
    absent = next(name for name in names if name not in nearest)
    raise ParameterError("csv_path", f"{file} has no column '{absent}'. {suggest(absent, nearest)}")


def _reader(text: str, separator: str) -> Any:
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
