"""The original CosimGym's CSV readers, which count rows and ignore timestamps."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from cosimgym_env.datafiles import Array
from cosimgym_env.datafiles.reading.delimited import read_csv_by_names
from cosimgym_env.datafiles.reading.numbers import find_decimal, parse_numbers
from cosimgym_env.datafiles.reading.sheet import tidy
from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import Clock, Episode, Model, Port, Setting, Values
from cosimgym_env.model_api.arrays import FloatOrArray
from cosimgym_env.model_api.elementwise import plain, whole
from cosimgym_env.model_api.quantities import OUTDOOR_TEMPERATURE

_TITLE_LINES = 50


@dataclass(kw_only=True)
class RowReader(Model):
    """The row follows from the time since `start_time`, so that a later episode starts at a later row."""

    csv_path: Path
    skip_rows: Annotated[int, Field(ge=0)] = 0
    decimal: Literal[".", ","] | None = None
    encoding: str = "utf-8"

    vectorised = True
    states = ()

    def _load(self, setting: Setting, headers: dict[str, str]) -> None:
        """For `prepare`. `headers` has the name of each output's column."""
        path, least, most = self.csv_path, int(np.min(self.skip_rows)), np.max(self.skip_rows)
        if not path.is_file():
            raise ParameterError(
                "csv_path",
                f"there is no file {path}. Put it there, or give csv_path as an absolute path "
                "or one that starts at the scenario file.",
            )
        try:
            version = path.stat().st_mtime_ns, path.stat().st_size
            lines, columns = _read(path, tuple(headers.values()), least, self.decimal, self.encoding, version)
        except OSError as error:
            raise ParameterError("csv_path", f"cannot read {path}: {error}") from error
        except ParameterError as error:
            name = "csv_path" if error.parameter == "path" else error.parameter
            raise ParameterError(name, error.message) from None
        if not (lines > most + 1).any():
            skipped = f" once {most} are skipped" if most else ""
            raise ParameterError("csv_path", f"{path.name} has no rows of data{skipped}")
        self._columns = dict(zip(headers, columns, strict=True))
        self._first = plain(lines.searchsorted(self.skip_rows + 1, side="right"))
        self._count = len(lines) - self._first
        self._start, self._dt = setting.span[0], setting.dt

    def reset(self, episode: Episode) -> Values:
        return self._at(episode.timestamp)

    def step(self, inputs: Values, clock: Clock) -> Values:
        return self._at(clock.timestamp)

    def forecast(self, output: str, clock: Clock, lead: FloatOrArray) -> FloatOrArray:
        return self._at(clock.timestamp + np.asarray(lead))[output]

    def _at(self, timestamp: FloatOrArray) -> Values:
        steps = whole((timestamp - self._start + 5e-7) / self._dt)  # half a microsecond, against rounding
        row = self._first + steps % self._count
        return {key: plain(column[row]) for key, column in self._columns.items()}


@dataclass(kw_only=True)
class WeatherCSVReader(RowReader):
    """The original CosimGym's outdoor temperature: a row of a CSV file each step, wrapping round."""

    column: Annotated[str, Field(coerce_numbers_to_str=True)] = "T_ext"

    outputs = {"T_ext": replace(OUTDOOR_TEMPERATURE, known_ahead=True)}

    def prepare(self, setting: Setting) -> None:
        self._load(setting, {"T_ext": self.column})


@dataclass(kw_only=True)
class BaseCSVReader(RowReader):
    """The original CosimGym's table reader: a row of a CSV file each step, wrapping round."""

    #: The units, if any, of each column to publish.
    columns: Annotated[dict[str, str | None], Field(min_length=1)]

    def prepare(self, setting: Setting) -> None:
        self.outputs = {key: Port(units, known_ahead=True) for key, units in self.columns.items()}
        self._load(setting, {key: key for key in self.columns})


@lru_cache(maxsize=16)
def _read(
    path: Path,
    names: tuple[str, ...],
    skip: int,
    decimal: str | None,
    encoding: str,
    version: tuple[int, int],
) -> tuple[Array, list[Array]]:
    """The line numbers and the columns of the rows below both the header and line `skip` + 1.

    So `skip` counts lines above the header, or rows below it.
    """
    sheet, rows = read_csv_by_names(path, encoding, names, skip + _TITLE_LINES), {}
    for chunk in sheet.chunks():
        for line, *row in zip(chunk.lines.tolist(), *chunk.columns, strict=True):
            if line > skip + 1 and "".join(row).strip():
                rows[line] = row
                if "".join(row[len(sheet.header) :]).strip():
                    raise ParameterError("path", f"{sheet.place(line)}: more cells than the header has names")
    lines, places = np.array(list(rows), int), [sheet.header.index(tidy(name)) for name in names]
    cells = [[row[at] for row in rows.values()] for at in places]
    decimal = decimal or find_decimal(cells, sheet.separator, path.name)
    columns = [parse_numbers(each, decimal, ())[0] for each in cells]
    for name, written, values in zip(names, cells, columns, strict=True):
        if sheet.header.count(tidy(name)) > 1:
            raise ParameterError("path", f"{path.name} has two columns named '{name}'; rename one")
        if np.isnan(values).any():
            at = int(np.isnan(values).argmax())
            raise ParameterError(
                "path",
                f"{sheet.place(lines[at])}: '{written[at]}' in column '{name}' is not a number. "
                "Every row is a step, so correct it, or pass over leading rows with skip_rows",
            )
    return lines, columns
