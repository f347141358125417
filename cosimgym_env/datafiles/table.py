"""What every reader gives: a file's timestamps, its columns of numbers, and what it says about them."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields
from datetime import datetime, tzinfo
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import ParameterError, suggest
from cosimgym_env.model_api import Port

Array = NDArray[Any]
#: Where a row's timestamp lies in the interval to which the row applies.
StampPosition = Literal["begin", "middle", "end"]


@dataclass(frozen=True)
class ReadOptions:
    """What a scenario says about how a file is written, and which of its rows to take."""

    time_column: tuple[str, ...] = ()
    time_format: str | None = None
    decimal: str | None = None
    missing_values: tuple[float | str, ...] = ()
    encoding: str = "utf-8"
    separator: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    records: str | None = None
    start: datetime | None = None
    #: The offset of `start`. Two times in different zones may be equal, but give other tables.
    start_offset: str = ""
    interval: float | None = None
    row_per_day: bool | None = None
    #: Columns, each with the values that a row may have in it.
    where: tuple[tuple[str, tuple[str, ...]], ...] = ()

    def refuse(self, parameters: Iterable[str], name: str) -> None:
        """Raise if one of these is set, for a file on which it has no effect."""
        for parameter in parameters:
            if getattr(self, parameter) != getattr(ReadOptions, parameter):
                raise ParameterError(parameter, f"the format of {name} settles this; remove {parameter}")

    def refuse_all_but(self, parameters: Collection[str], name: str) -> None:
        self.refuse((each.name for each in fields(self) if each.name not in parameters), name)


@dataclass(frozen=True)
class Site:
    latitude: float
    longitude: float
    altitude: float


@dataclass(frozen=True)
class Metadata:
    """What a file's format, its header and the lines above it say about its rows."""

    #: The zone of timestamps without an offset. A name such as CET may mean either of two.
    zones: tuple[tzinfo, ...] = ()
    site: Site | None = None
    provider: Literal["NSRDB", "Open-Meteo", "PVGIS"] | None = None
    #: The times have no daylight saving, though the file may not say in which zone.
    is_standard_time: bool = False
    #: The default of the parameter `timestamps`, if the file states one.
    timestamps: StampPosition | None = None
    #: Columns whose timestamps end their intervals, in a file where those of the others do not.
    preceding: frozenset[str] = frozenset()
    #: The names of the columns that give the times.
    time_columns: tuple[str, ...] = ()
    #: The time from which the rows count, if they do. They then ignore later clock changes.
    start: float | None = None
    has_day_rows: bool = False
    #: The units that the file gives apart from the names of its columns.
    units: tuple[tuple[str, str], ...] = ()
    #: The rows are of no particular year, and repeat yearly by default.
    is_typical_year: bool = False
    #: If irradiance is that of an instant and no mean, the seconds from the timestamp to that instant.
    sun_offset: float | None = None
    #: A second column of times, and the seconds by which it is ahead, if neither column names a zone.
    other_clock: tuple[str, float] | None = None


class Labels(NamedTuple):
    """A column with few different values, such as the name of a sensor. Row i has `names[codes[i]]`."""

    names: list[str]
    codes: Array


@dataclass(frozen=True, eq=False)
class Table:
    """Rows in the file's order. A missing value is NaN."""

    name: str
    #: The timestamps as written, in seconds since 1970 on the file's own clock.
    wall: Array
    #: The seconds by which each is ahead of UTC, if the file says so.
    offsets: Array | None
    lines: Array
    columns: Mapping[str, Array]
    #: Why a column cannot be used. That is an error only for a scenario that asks for it.
    faults: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, Labels] = field(default_factory=dict)
    #: The seconds that each row lasts, if the file gives its times as ranges.
    durations: Array | None = None
    #: The seconds since midnight, if the file numbers a day's hours or intervals.
    counted: Array | None = None
    metadata: Metadata = Metadata()
    #: The units and bounds of the columns, if the file's format fixes them.
    ports: Mapping[str, Port] = field(default_factory=dict)
    #: The columns that hold the value at the timestamp, and not the mean over the row's interval.
    instants: frozenset[str] = frozenset()
    line_word: str = "line"

    @property
    def is_weather(self) -> bool:
        return bool(self.instants)

    def column(self, name: str) -> Array:
        if name not in self.columns:
            raise ParameterError(
                "columns", f"{self.name} has no column '{name}'. {suggest(name, self.columns)}"
            )
        if name in self.faults:
            raise ParameterError("path", self.faults[name])
        return self.columns[name]

    def place(self, row: int) -> str:
        return f"{self.name}, {self.line_word} {self.lines[row]}"


def show(wall: float) -> str:
    """A wall-clock time as a message gives it."""
    return str(np.datetime64(round(wall), "s")).replace("T", " ").removesuffix(":00")
