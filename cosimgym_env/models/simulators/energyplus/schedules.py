"""Warns of a driven schedule that the building does not follow, as far as its file shows that."""

import logging
import re
from collections.abc import Collection

from cosimgym_env.models.simulators.energyplus.input_file import InputFile
from cosimgym_env.models.simulators.energyplus.process import NODE, Names, upper

logger = logging.getLogger("cosimgym_env")

#: How the types of the objects behind an actuator's component begin, where that is not the component itself.
_TYPES = {
    "EXTERIORLIGHTS": "Exterior:Lights",
    "ZONE INFILTRATION": "ZoneInfiltration:",
    "ZONE VENTILATION": "ZoneVentilation:",
}
#: The type and the field of each schedule that a control of a Zone Temperature Control replaces.
_THERMOSTATS = {
    f"{mode.upper()} SETPOINT": [
        ("ThermostatSetpoint:DualSetpoint", f"{mode.lower()}_setpoint_temperature_schedule_name"),
        (f"ThermostatSetpoint:Single{mode}", "setpoint_temperature_schedule_name"),
    ]
    for mode in ("Heating", "Cooling")
}


def warn_of_schedule(
    name: str, building: InputFile, place: str, schedule: str, programmed: Collection[Names]
) -> None:
    """`name` is the file's, and `programmed` are the actuators of its EMS programs."""
    text = upper(building.content().decode("utf-8", "surrogateescape"))
    if len(re.findall(rf'[,"]\s*{re.escape(schedule)}\s*(?=[,;"])', text)) == 1:
        logger.warning(
            f"{name}: no object uses the schedule '{schedule}', so {place} does not change the building. "
            "Use the schedule that a thermostat or a load names."
        )
    if overridden := sorted(each for each in programmed if schedule in _replaced_schedules(building, each)):
        component, control, key = overridden[0]
        others = f" and of {len(overridden) - 1} more" if overridden[1:] else ""
        logger.warning(
            f"{name}: an EMS program sets the {control.lower()} of '{key}'{others}, in place of the schedule "
            f"'{schedule}' that {place} drives. To overrule that program, use the actuator "
            f"{{component: {component.title()}, control: {control.title()}, key: {key}}}."
        )


def _replaced_schedules(building: InputFile, actuator: Names) -> set[str]:
    """It may hold other values too, of the objects that name those schedules."""
    component, control, key = actuator
    if component.startswith("SCHEDULE:"):
        return set()
    if component == NODE:
        nodes = building.with_lists("NodeList", {key})
        managers = building.values("SetpointManager:Scheduled")
        return {value for each in managers if nodes.intersection(each) for value in each[1:]}
    if component == "ZONE TEMPERATURE CONTROL":
        zones = building.with_lists("ZoneList", {key})
        thermostats = building.values("ZoneControl:Thermostat")
        setpoints = {value for each in thermostats if zones.intersection(each) for value in each[1:]}
        return {
            upper(each.get(field, ""))
            for kind, field in _THERMOSTATS.get(control, ())
            for each in building.objects(kind)
            if upper(each["name"]) in setpoints
        }
    # An object for a list of zones has each zone's name before its own.
    objects = building.values(_TYPES.get(component, component))
    return {value for each in objects if f" {key}".endswith(f" {each[0]}") for value in each[1:]}
