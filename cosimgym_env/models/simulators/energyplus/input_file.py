"""Reads an IDF or epJSON file, and writes the copy of it that is simulated.

IDF and epJSON are not converted to each other, since that changes the order of objects and so the results.
"""

import json
import re
from abc import ABC, abstractmethod
from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import Any

from cosimgym_env.errors import ParameterError
from cosimgym_env.models.simulators.energyplus.process import upper

Fields = dict[str, Any]

# The objects that are read or written, with the epJSON names of their fields in IDF's order.
# Fields that follow those are kept as a list.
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
    "EnergyManagementSystem:Sensor": """name output_variable_or_output_meter_index_key_name
        output_variable_or_output_meter_name""",
    "EnergyManagementSystem:ProgramCallingManager": "name energyplus_model_calling_point",
    "EnergyManagementSystem:Program": "name",
    "RunPeriodControl:SpecialDays": "name start_date duration special_day_type",
    "RunPeriodControl:DaylightSavingTime": "start_date end_date",
    "NodeList": "name",
    "ZoneList": "name",
    "ThermostatSetpoint:DualSetpoint": """name heating_setpoint_temperature_schedule_name
        cooling_setpoint_temperature_schedule_name""",
    "ThermostatSetpoint:SingleHeating": "name setpoint_temperature_schedule_name",
    "ThermostatSetpoint:SingleCooling": "name setpoint_temperature_schedule_name",
    "SetpointManager:Scheduled": "name control_variable schedule_name setpoint_node_or_nodelist_name",
    "SetpointManager:MixedAir": """name control_variable reference_setpoint_node_name fan_inlet_node_name
        fan_outlet_node_name setpoint_node_or_nodelist_name cooling_coil_inlet_node_name""",
    "SetpointManager:OutdoorAirPretreat": """name control_variable minimum_setpoint_temperature
        maximum_setpoint_temperature minimum_setpoint_humidity_ratio maximum_setpoint_humidity_ratio
        reference_setpoint_node_name mixed_air_stream_node_name outdoor_air_stream_node_name
        return_air_stream_node_name setpoint_node_or_nodelist_name""",
    "Schedule:Constant": "name schedule_type_limits_name hourly_value",
    "Schedule:File": "name schedule_type_limits_name file_name",
    "Schedule:File:Shading": "file_name",
    "Construction:WindowDataFile": "name file_name",
    "Table:IndependentVariable": """name interpolation_method extrapolation_method minimum_value maximum_value
        normalization_reference_value unit_type external_file_name""",
    "Table:Lookup": """name independent_variable_list_name normalization_method normalization_divisor
        minimum_output maximum_output output_unit_type external_file_name""",
    "PlantLoop": """name fluid_type user_defined_fluid_type plant_equipment_operation_scheme_name
        loop_temperature_setpoint_node_name""",
    "CondenserLoop": """name fluid_type user_defined_fluid_type condenser_equipment_operation_scheme_name
        condenser_loop_temperature_setpoint_node_name""",
}
# The epJSON names of such a list and of the field in its entries, where they are used.
_LISTS = {
    "EnergyManagementSystem:ProgramCallingManager": ("programs", "program_name"),
    "EnergyManagementSystem:Program": ("lines", "program_line"),
    "NodeList": ("nodes", "node_name"),
    "ZoneList": ("zones", "zone_name"),
}
_OTHER_LIST = ("rest", "value")
#: The field that names a data file, for each type that has one.
_FILE_FIELDS = {
    kind: name for kind in _FIELDS for name in _FIELDS[kind].split() if name.endswith("file_name")
}
# Nobody would see these reports. They take time, and forks would write them into the same files.
_REPORTS = re.compile(
    r"output:(meter|table:|sqlite|json|surfaces:|constructions|schedules|energymanagementsystem|variabledict)"
    r"|outputcontrol:(files|table:)"
)


class InputFile(ABC):
    """The objects of a building. A type's name may be in any case."""

    suffix: str

    @abstractmethod
    def types(self) -> set[str]:
        """The types of its objects, in lower case."""

    @abstractmethod
    def objects(self, kind: str) -> list[Fields]: ...

    @abstractmethod
    def values(self, prefix: str) -> list[list[str]]:
        """For each object whose type begins so, its name and then the values of its fields, in capitals."""

    @abstractmethod
    def add(self, kind: str, objects: list[Fields]) -> None: ...

    @abstractmethod
    def remove(self, kind: str) -> None: ...

    @abstractmethod
    def remove_with(self, prefix: str, values: set[str]) -> None:
        """Remove the objects whose type begins so, and which have one of these `values`."""

    @abstractmethod
    def content(self) -> bytes: ...

    def replace(self, kind: str, objects: list[Fields]) -> None:
        """Put these in the place of all objects of that type."""
        self.remove(kind)
        self.add(kind, objects)

    def with_lists(self, kind: str, names: set[str]) -> set[str]:
        """These names in capitals, and those of the lists of that type that they are in."""
        group, field = _LISTS[kind]
        return names | {
            upper(each["name"])
            for each in self.objects(kind)
            if any(upper(entry[field]) in names for entry in each[group])
        }

    def version(self) -> str | None:
        """Such as 25.2."""
        stated = (str(each.get("version_identifier", "")) for each in self.objects("Version"))
        return ".".join(next(stated, "").split(".")[:2]) or None

    def data_files(self) -> list[str]:
        """The paths of the data files that it reads, as it writes them."""
        paths = (each.get(field) for kind, field in _FILE_FIELDS.items() for each in self.objects(kind))
        return sorted(set(filter(None, paths)))

    def rename_data_files(self, names: dict[str, str]) -> None:
        for kind, field in _FILE_FIELDS.items():
            objects = self.objects(kind)
            if named := [each for each in objects if each.get(field) in names]:
                for each in named:
                    each[field] = names[each[field]]
                self.replace(kind, objects)

    def set_reports(self, variables: Iterable[str]) -> None:
        """Report nothing but the names of what there is, and these variables once.

        EnergyPlus computes some variables only if the file asks for them. A request through its API would
        read 0 for those. For that reason the file's own requests stay too, since its programs may read them.
        """
        for kind in filter(_REPORTS.match, self.types()):
            self.remove(kind)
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
        names, (group, field) = _FIELDS[kind].split(), _LISTS.get(kind, _OTHER_LIST)
        found = (text[:-1].split(",")[1:] for each, text in self._objects if each == kind.lower())
        return [
            dict(zip(names, map(str.strip, values), strict=False))
            | {group: [{field: value.strip()} for value in values[len(names) :]]}
            for values in found
        ]

    def values(self, prefix: str) -> list[list[str]]:
        return [
            _values(text[:-1].split(",")[1:])
            for kind, text in self._objects
            if kind.startswith(prefix.lower())
        ]

    def add(self, kind: str, objects: list[Fields]) -> None:
        names, (group, field) = _FIELDS[kind].split(), _LISTS.get(kind, _OTHER_LIST)
        for each in objects:
            values = [each.get(name, "") for name in names] + [entry[field] for entry in each.get(group, [])]
            self._objects.append((kind.lower(), f"\n{kind},{','.join(map(str, values)).rstrip(',')};"))

    def remove(self, kind: str) -> None:
        for index, (each, text) in enumerate(self._objects):
            if each == kind.lower():
                self._objects[index] = "", "\n" * text.count("\n")

    def remove_with(self, prefix: str, values: set[str]) -> None:
        self._objects = [
            (kind, text)
            for kind, text in self._objects
            if not (
                kind.startswith(prefix.lower()) and values.intersection(_values(text[:-1].split(",")[1:]))
            )
        ]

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

    def values(self, prefix: str) -> list[list[str]]:
        kinds = (kind for kind in self._data if kind.lower().startswith(prefix.lower()))
        return [_values(each.values()) for kind in kinds for each in self.objects(kind)]

    def add(self, kind: str, objects: list[Fields]) -> None:
        for number, fields in enumerate(objects):
            name = fields.get("name", f"Added {kind} {number}")
            self._data.setdefault(kind, {})[name] = {key: fields[key] for key in fields if key != "name"}

    def remove(self, kind: str) -> None:
        self._data = {each: group for each, group in self._data.items() if each.lower() != kind.lower()}

    def remove_with(self, prefix: str, values: set[str]) -> None:
        for kind in [each for each in self._data if each.lower().startswith(prefix.lower())]:
            kept = [each for each in self.objects(kind) if values.isdisjoint(_values(each.values()))]
            self.replace(kind, kept)

    def content(self) -> bytes:
        return json.dumps(self._data, ensure_ascii=False).encode()


def _values(fields: Iterable[object]) -> list[str]:
    return [upper(str(value).strip()) for value in fields]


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
