"""Reads an IDF or epJSON file and an EPW file, and writes the copies of them that are simulated.

IDF and epJSON are not converted to each other, since that changes the order of objects and so the results.
"""

import json
import re
from abc import ABC, abstractmethod
from calendar import isleap
from codecs import BOM_UTF8
from collections.abc import Iterable
from datetime import date
from typing import Any

from cosimgym_env.errors import ParameterError

Fields = dict[str, Any]

# The objects that are read or written, with the epJSON names of their fields in IDF's order.
_FIELDS = {
    "Version": "version_identifier",
    "SimulationControl": """do_zone_sizing_calculation do_system_sizing_calculation
        do_plant_sizing_calculation run_simulation_for_sizing_periods
        run_simulation_for_weather_file_run_periods do_hvac_sizing_simulation_for_sizing_periods
        maximum_number_of_hvac_sizing_simulation_passes""",
    "RunPeriod": """name begin_month begin_day_of_month begin_year end_month end_day_of_month end_year
        day_of_week_for_start_day use_weather_file_holidays_and_special_days
        use_weather_file_daylight_saving_period apply_weekend_holiday_rule use_weather_file_rain_indicators
        use_weather_file_snow_indicators treat_weather_as_actual first_hour_interpolation_starting_values""",
    "Output:Variable": "key_value variable_name reporting_frequency",
    "Output:VariableDictionary": "key_field",
    "EnergyManagementSystem:Actuator": """name actuated_component_unique_name actuated_component_type
        actuated_component_control_type""",
}
# Nobody would see these reports. They take time, and forks would write them into the same files.
_REPORTS = re.compile(
    r"output:(meter|table:|sqlite|json|surfaces:|constructions|schedules|energymanagementsystem|variabledict)"
    r"|outputcontrol:(files|table:)"
)
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_FEBRUARY_28 = re.compile(rb"(?m)^(\d+, *0?2, *)28(,.*\n)")
_FEBRUARY_29 = re.compile(rb"(?m)^\d+, *0?2, *29,")


class InputFile(ABC):
    """The objects of a building. A type's name may be in any case."""

    suffix: str

    @abstractmethod
    def types(self) -> set[str]:
        """The types of its objects, in lower case."""

    @abstractmethod
    def objects(self, kind: str) -> list[Fields]: ...

    @abstractmethod
    def replace(self, kind: str, objects: list[Fields]) -> None:
        """Put these in the place of all objects of that type."""

    @abstractmethod
    def content(self) -> bytes: ...

    def set_run_period(self, first: date, last: date) -> None:
        """Simulate these days and no others. The sizing, and the rules for holidays, stay the file's."""
        control = next(iter(self.objects("SimulationControl")), {})
        control["run_simulation_for_sizing_periods"] = "No"
        control["run_simulation_for_weather_file_run_periods"] = "Yes"
        self.replace("SimulationControl", [control])
        period = next(iter(self.objects("RunPeriod")), {"name": "Scenario"})
        period |= {"begin_year": first.year, "begin_month": first.month, "begin_day_of_month": first.day}
        period |= {"end_year": last.year, "end_month": last.month, "end_day_of_month": last.day}
        period["day_of_week_for_start_day"] = _WEEKDAYS[first.weekday()]
        self.replace("RunPeriod", [period])

    def set_reports(self, variables: Iterable[str]) -> None:
        """Report nothing but the names of what there is, and these variables once.

        EnergyPlus computes some variables only if the file asks for them. A request through its API would
        read 0 for those. For that reason the file's own requests stay too, since its programs may read them.
        """
        for kind in filter(_REPORTS.match, self.types()):
            self.replace(kind, [])
        requests = self.objects("Output:Variable")
        requests += [{"key_value": "*", "variable_name": name} for name in variables]
        self.replace("Output:Variable", [each | {"reporting_frequency": "RunPeriod"} for each in requests])
        self.replace("Output:VariableDictionary", [{"key_field": "regular"}])


class IDF(InputFile):
    """Objects that are not replaced stay on their lines, so that EnergyPlus's messages fit the original."""

    suffix = ".idf"

    def __init__(self, content: bytes) -> None:
        # Bytes that are not UTF-8, such as an accent in an old file, pass through unchanged.
        text = content.decode("utf-8-sig", "surrogateescape")
        *objects, self._rest = re.sub(r"!.*", "", re.sub(r"\r\n?", "\n", text)).split(";")
        self._objects = [(each.partition(",")[0].strip().lower(), f"{each};") for each in objects]

    def types(self) -> set[str]:
        return {kind for kind, _ in self._objects}

    def objects(self, kind: str) -> list[Fields]:
        found = (text[:-1].split(",")[1:] for each, text in self._objects if each == kind.lower())
        return [dict(zip(_FIELDS[kind].split(), map(str.strip, values), strict=False)) for values in found]

    def replace(self, kind: str, objects: list[Fields]) -> None:
        for index, (each, text) in enumerate(self._objects):
            if each == kind.lower():
                self._objects[index] = "", "\n" * text.count("\n")
        for fields in objects:
            values = ",".join(str(fields.get(name, "")) for name in _FIELDS[kind].split())
            self._objects.append((kind.lower(), f"\n{kind},{values.rstrip(',')};"))

    def content(self) -> bytes:
        text = "".join(text for _, text in self._objects) + self._rest + "\n"
        return text.encode("utf-8", "surrogateescape")


class EpJSON(InputFile):
    """A mapping from each type to its objects by name."""

    suffix = ".epJSON"

    def __init__(self, content: bytes) -> None:
        self._data = json.loads(content)
        groups = self._data.values() if isinstance(self._data, dict) else [None]
        if not all(isinstance(g, dict) and all(isinstance(o, dict) for o in g.values()) for g in groups):
            raise ValueError("it must map each type to its objects by name")

    def types(self) -> set[str]:
        return {kind.lower() for kind in self._data}

    def objects(self, kind: str) -> list[Fields]:
        return [{"name": name, **fields} for name, fields in self._data.get(kind, {}).items()]

    def replace(self, kind: str, objects: list[Fields]) -> None:
        self._data = {each: group for each, group in self._data.items() if each.lower() != kind.lower()}
        for number, fields in enumerate(objects):
            name = fields.get("name", f"Added {kind} {number}")
            self._data.setdefault(kind, {})[name] = {key: fields[key] for key in fields if key != "name"}

    def content(self) -> bytes:
        return json.dumps(self._data, ensure_ascii=False).encode()


def parse(name: str, content: bytes) -> InputFile:
    """`name` is the file's, and gives its format."""
    if not name.lower().endswith((".idf", ".epjson", ".json")):
        raise ParameterError("path", f"{name} must be an .idf or .epJSON file")
    try:
        building = IDF(content) if name.lower().endswith(".idf") else EpJSON(content)
    except ValueError as error:
        raise ParameterError("path", f"{name} is not a valid epJSON file: {error}") from None
    if "building" not in building.types():
        raise ParameterError(
            "path", f"{name} has no Building object. It must be an input file of EnergyPlus, saved as UTF-8."
        )
    return building


def utc_offset(name: str, content: bytes) -> float:
    """The seconds by which an EPW file's standard time is ahead of UTC."""
    try:
        fields = content.removeprefix(BOM_UTF8).partition(b"\n")[0].split(b",")
        if fields[0].strip().upper() == b"LOCATION":
            return float(fields[8]) * 3600
    except (IndexError, ValueError):
        pass
    raise ParameterError(
        "weather", f"{name} is not an EPW file: its first line must be LOCATION, with a time zone in field 9"
    )


def weather_for_days(content: bytes, first: date, last: date) -> bytes:
    """An EPW file, with a 29 February if those days include one. If it has none, the 28th is repeated.

    EnergyPlus would otherwise skip that day, and be a day ahead from then on.
    """
    content = content.removeprefix(BOM_UTF8)
    if not any(
        isleap(year) and first <= date(year, 2, 29) <= last for year in range(first.year, last.year + 1)
    ):
        return content
    rows = list(_FEBRUARY_28.finditer(content))
    if rows and not _FEBRUARY_29.search(content):
        leap_day, end = b"".join(row[1] + b"29" + row[2] for row in rows), rows[-1].end()
        content = content[:end] + leap_day + content[end:]
    return re.sub(rb"(?im)^(HOLIDAYS/DAYLIGHT SAVINGS?,)[^,]*", rb"\1Yes", content, count=1)
