"""The original CosimGym's CSV readers, which count rows and ignore timestamps."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from cosimgym_env.importers.cosimgym.models.rows import read_rows
from cosimgym_env.model_api import Clock, Episode, Model, Port, Setting, Values
from cosimgym_env.model_api.elementwise import plain, whole
from cosimgym_env.model_api.quantities import OUTDOOR_TEMPERATURE


@dataclass(kw_only=True)
class RowReader(Model):
    """The row follows from the time since `start_time`, so that a later episode starts at a later row."""

    csv_path: Path
    skip_rows: Annotated[int, Field(ge=0)] = 0
    decimal: Literal[".", ","] | None = None

    vectorised = True
    states = ()

    def _load(self, setting: Setting, headers: dict[str, str]) -> None:
        """For `prepare`. `headers` has the name of each output's column."""
        lines, columns = read_rows(self.csv_path, tuple(headers.values()), self.skip_rows, self.decimal)
        self._columns = dict(zip(headers, columns, strict=True))
        self._first = plain(lines.searchsorted(self.skip_rows + 1, side="right"))
        self._count = len(lines) - self._first
        self._start, self._dt = setting.span[0], setting.dt

    def reset(self, episode: Episode) -> Values:
        return self._at(episode.timestamp)

    def step(self, inputs: Values, clock: Clock) -> Values:
        return self._at(clock.timestamp)

    def forecast(self, output: str, clock: Clock, lead: Any) -> Any:
        return self._at(clock.timestamp + np.asarray(lead))[output]

    def _at(self, timestamp: Any) -> Values:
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
