"""Makes a job's actuators win over the controls in its file, and refuses those that could have no effect."""

import logging
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache

from cosimgym_env.errors import ParameterError
from cosimgym_env.models.simulators.energyplus.contents import Contents, describe
from cosimgym_env.models.simulators.energyplus.input_file import Fields, InputFile, parse
from cosimgym_env.models.simulators.energyplus.process import (
    NODE,
    PLANT_COMPONENT,
    Drive,
    Job,
    MixedAir,
    Names,
    Pretreat,
    Schedules,
    capitals,
    temperature_setpoint,
    upper,
)
from cosimgym_env.models.simulators.energyplus.schedules import warn_of_schedule

logger = logging.getLogger("cosimgym_env")

_EMS = "EnergyManagementSystem:"
_EMS_FIELDS = [f"actuated_component_{part}" for part in ("type", "control_type", "unique_name")]
_PROGRAM = "CosimGymInputs"
_NO_SWITCH = re.compile(
    r"(SUPPLY|DEMAND) SIDE (HALF LOOP|BRANCH)"
    r"|PLANT COMPONENT (PIPE|PUMP|HEADEREDPUMPS|WATERUSE|WATERHEATER):.*"
)
_SETPOINT_SCHEMES = [
    f"PlantEquipmentOperation:{each}" for each in ("ComponentSetpoint", "ThermalEnergyStorage")
]
_SUPPLEMENTAL_STAGE = "UNITARY SYSTEM SUPPLEMENTAL COIL STAGE LEVEL"
_FROST = ("FROST HEATING CAPACITY MULTIPLIER", "FROST HEATING INPUT POWER MULTIPLIER")
#: The actuator's control for each control variable of a setpoint manager.
_CONTROLS = {
    "TEMPERATURE": "TEMPERATURE SETPOINT",
    "HUMIDITYRATIO": "HUMIDITY RATIO SETPOINT",
    "MAXIMUMHUMIDITYRATIO": "HUMIDITY RATIO MAXIMUM SETPOINT",
    "MINIMUMHUMIDITYRATIO": "HUMIDITY RATIO MINIMUM SETPOINT",
}


def why_not_usable(names: Names) -> str | None:
    """For a kind of actuator that has no effect on the steps of any building."""
    component, control, _ = capitals(names)
    if component.startswith("SIZING:") or "AUTOSIZED" in control:
        return "EnergyPlus reads it only while it sizes the equipment, before the first step. Edit the file."
    if component == NODE and control.startswith("MASS FLOW RATE"):
        return (
            "EnergyPlus's solver sets the flows of nodes itself. "
            "Use the flow of a Fan, a Pump or an Outdoor Air Controller."
        )
    if component.startswith(PLANT_COMPONENT) and "FLUIDCOOLER:" in component:
        return (
            "A fluid cooler that is switched off goes on cooling the water, and only reports no power. "
            "Use the Plant Loop Overall, or the schedule of the loop's setpoint."
        )
    if _NO_SWITCH.fullmatch(component):
        return (
            "EnergyPlus does not switch this part of a plant off. Use a Plant Loop Overall, a chiller, "
            "boiler, tower or coil, a Pump's mass flow rate, or a water heater's setpoint schedule."
        )
    return None


def with_actuators(job: Job, drives: dict[str, Drive], contents: Contents) -> Job:
    """`drives` are by the names of their ports."""
    if contents.expanded:  # it has the managers that the templates stand for
        job = replace(job, building=contents.expanded, needs_expanding=False)
    if not drives and not contents.open_setpoints:
        return job
    return _with_actuators(job, tuple(drives.items()), contents.open_setpoints, contents.unset_setpoints)


@lru_cache(maxsize=8)  # once, and not for each object
def _with_actuators(
    job: Job, ports: tuple[tuple[str, Drive], ...], needed: frozenset[Names], unset: frozenset[Names]
) -> Job:
    building = parse(job.name, job.building)
    places = {drive.names: f"actuators.{port}" for port, drive in ports}
    programmed = set(map(_target, building.objects(f"{_EMS}Actuator")))
    if missing := needed - places.keys():
        _, control, node = min(missing)
        raise ParameterError(
            "path",
            f"nothing in the file sets the {control.lower()} of the node '{node}'. Add a setpoint manager, "
            f"or the actuator {{component: System Node Setpoint, control: {control.title()}, key: {node}}}.",
        )
    for names, place in places.items():
        if reason := why_not_usable(names):
            raise ParameterError(place, f"this actuator would have no effect. {reason}")
        if names not in programmed and names in unset - needed:
            raise _not_needed(names, place)
        if names[1] in _FROST and any(
            (names[0], each, names[2]) not in places.keys() | programmed for each in _FROST
        ):
            raise ParameterError(
                place, f"this actuator would have no effect by itself. Set both {' and '.join(_FROST)}."
            )
        _check_plant_setpoint(building, names, place)
        _check_equipment(building, names, place)
        if names[0].startswith("SCHEDULE:"):
            warn_of_schedule(job.name, building, place, names[2], programmed - places.keys())
    managers = tuple(_deriving_managers(building, places, programmed))
    for names, place in places.items():
        if names[0] == NODE and names not in programmed and not _is_needed(job, names, managers):
            raise _not_needed(names, place)
    drives = [drive for _, drive in ports]
    for drive in drives:
        if drive.names in needed and drive.default is None:
            logger.warning(
                f"{job.name}: only {places[drive.names]} gives the node '{drive.names[2]}' a setpoint, so "
                "its equipment has none in the warm-up and before an episode. Give that actuator a `default`."
            )
    if places.keys() & programmed:
        drives = _overrule_programs(building, drives)
    return replace(job, building=building.content(), actuators=tuple(drives), managers=managers)


def _target(ems_actuator: Fields) -> Names:
    component, control, key = (ems_actuator.get(field, "") for field in _EMS_FIELDS)
    return capitals((component, control, key))


def _not_needed(names: Names, place: str) -> ParameterError:
    return ParameterError(
        place,
        f"this actuator would have no effect, since no component controls to the {names[1].lower()} of the "
        f"node '{names[2]}'. Use the node that a coil or its controller names. For a unitary system that "
        "follows a zone's load, use that zone's Zone Temperature Control.",
    )


def _is_needed(job: Job, names: Names, managers: tuple[MixedAir | Pretreat, ...]) -> bool:
    """Files often give an air loop setpoints that nothing reads. Without their managers, EnergyPlus tells."""
    building = parse(job.name, job.building)
    own = building.with_lists("NodeList", {names[2]})
    if names != temperature_setpoint(names[2]) or not any(
        own.intersection(each) for each in building.values("AirLoopHVAC")
    ):
        return True
    nodes = {names[2]}
    for manager in managers:
        if manager.reference in nodes:
            nodes.update(manager.nodes)
    building.remove_with("SetpointManager:", building.with_lists("NodeList", nodes))
    needed = describe(replace(job, building=building.content())).open_setpoints
    return any(temperature_setpoint(node) in needed for node in nodes)


def _check_equipment(building: InputFile, names: Names, place: str) -> None:
    """For actuators that EnergyPlus obeys only with some equipment or controls."""
    component, control, key = names
    if component.startswith(PLANT_COMPONENT):
        equipment = {component.removeprefix(PLANT_COMPONENT), key}
        schemes = (each for kind in _SETPOINT_SCHEMES for each in building.values(kind))
        if scheme := next(filter(equipment.issubset, schemes), None):
            raise ParameterError(
                place,
                f"this actuator would have no effect, since the operation scheme '{scheme[0]}' runs "
                f"'{key}' by its setpoint. Use that setpoint or its schedule, or the Plant Loop Overall.",
            )
    if control == _SUPPLEMENTAL_STAGE and not any(
        each[0] == key and "COIL:HEATING:ELECTRIC:MULTISTAGE" in each
        for each in building.values("AirLoopHVAC:UnitarySystem")
    ):
        raise ParameterError(
            place,
            f"this actuator would have no effect, since '{key}' has no Coil:Heating:Electric:MultiStage as "
            "its supplemental coil. Use a coil's availability schedule.",
        )


def _check_plant_setpoint(building: InputFile, names: Names, place: str) -> None:
    """A plant loop copies its setpoint right after the managers, and no calling point lies between."""
    loops = [each.get("loop_temperature_setpoint_node_name", "") for each in building.objects("PlantLoop")]
    loops += [
        each.get("condenser_loop_temperature_setpoint_node_name", "")
        for each in building.objects("CondenserLoop")
    ]
    if names not in (temperature_setpoint(upper(node)) for node in loops):
        return
    written = building.with_lists("NodeList", {names[2]})
    if any(written.intersection(each) for each in building.values("SetpointManager:")):
        advice = "Remove that manager from the file, and give this actuator a `default`."
        for manager in building.objects("SetpointManager:Scheduled"):
            if names[2] in _nodes(building, manager):
                advice = f"Use the Schedule Value of the manager's schedule, '{manager['schedule_name']}'."
        raise ParameterError(
            place,
            f"this actuator would have no effect, since the plant loop takes the setpoint of '{names[2]}' "
            f"straight from its setpoint manager. {advice}",
        )


def _nodes(building: InputFile, manager: Fields) -> tuple[str, ...]:
    name = upper(manager["setpoint_node_or_nodelist_name"])
    for each in building.objects("NodeList"):
        if upper(each["name"]) == name:
            return tuple(upper(node["node_name"]) for node in each["nodes"] if node["node_name"])
    return (name,)


def _deriving_managers(
    building: InputFile, places: dict[Names, str], programmed: set[Names]
) -> Iterator[MixedAir | Pretreat]:
    """The managers that pass a driven setpoint on to other nodes, in the order in which they run."""
    sources = dict(places)
    for kind in ("SetpointManager:MixedAir", "SetpointManager:OutdoorAirPretreat"):
        for manager in building.objects(kind):
            variable = (manager.get("control_variable") or "Temperature").upper()
            reference = upper(manager.get("reference_setpoint_node_name", ""))
            control = _CONTROLS[variable]
            if not (place := sources.get((NODE, control, reference))):
                continue
            nodes = _nodes(building, manager)
            derived = {(NODE, control, node) for node in nodes}
            if (
                variable != "TEMPERATURE"
                or manager.get("cooling_coil_inlet_node_name")
                or derived & programmed
            ):
                if derived <= places.keys():
                    continue
                raise ParameterError(
                    place,
                    f"the equipment controls to the setpoint of {', '.join(nodes)}, which the file would not "
                    f"take from this actuator. See its {kind} '{manager['name']}', and drive that setpoint.",
                )
            sources |= dict.fromkeys(derived - sources.keys(), place)
            if kind.endswith("MixedAir"):
                fan = (manager[f"fan_{end}_node_name"] for end in ("inlet", "outlet"))
                yield MixedAir(reference, nodes, *fan)
            else:
                mixed, outdoor, returned = (
                    manager[f"{air}_air_stream_node_name"] for air in ("mixed", "outdoor", "return")
                )
                limits = {"minimum_setpoint_temperature": -99, "maximum_setpoint_temperature": 99}
                low, high = (float(str(manager.get(field, "")) or limits[field]) for field in limits)
                yield Pretreat(reference, nodes, mixed, outdoor, returned, low, high)


def _overrule_programs(building: InputFile, drives: list[Drive]) -> list[Drive]:
    """EnergyPlus writes the file's own EMS actuators after every callback, also those that are Null.

    So those are pointed at a spare schedule. A program that runs after each of the file's passes their
    value on, or else the input's, which it reads from schedules.
    """
    actuators, schedules, sensors, lines = building.objects(f"{_EMS}Actuator"), [], [], []
    for number, drive in enumerate(drives):
        theirs = [each for each in actuators if _target(each) == drive.names]
        if not theirs:
            continue
        ours, spare, is_driven, value = (
            f"CosimGym{n}{number}" for n in ("Input", "Spare", "Driven", "Value")
        )
        for each in theirs:
            each.update(zip(_EMS_FIELDS, _schedule(spare), strict=True))
        actuators.append({"name": ours, **dict(zip(_EMS_FIELDS, drive.names, strict=True))})
        schedules += [{"name": name, "hourly_value": 0} for name in (spare, is_driven, value)]
        sensors += [
            {
                "name": name,
                "output_variable_or_output_meter_index_key_name": name,
                "output_variable_or_output_meter_name": "Schedule Value",
            }
            for name in (is_driven, value)
        ]
        lines += [
            f"SET {ours} = {theirs[-1]['name']}",
            f"IF {is_driven} == 1",
            f"SET {ours} = {value}",
            "ENDIF",
        ]
        drives[number] = replace(drive, schedules=Schedules(_schedule(is_driven), _schedule(value)))
    first = {
        "name": f"{_PROGRAM}First",
        "energyplus_model_calling_point": "BeginZoneTimestepBeforeSetCurrentWeather",
    }
    managers = [*building.objects(f"{_EMS}ProgramCallingManager"), first]
    for manager in managers:
        programs = [each for each in manager.get("programs", []) if each["program_name"]]
        manager["programs"] = [*programs, {"program_name": _PROGRAM}]
    building.replace(f"{_EMS}Actuator", actuators)
    building.replace(f"{_EMS}ProgramCallingManager", managers)
    building.add(f"{_EMS}Program", [{"name": _PROGRAM, "lines": [{"program_line": line} for line in lines]}])
    building.add(f"{_EMS}Sensor", sensors)
    building.add("Schedule:Constant", schedules)
    return drives


def _schedule(name: str) -> Names:
    return capitals(("Schedule:Constant", "Schedule Value", name))
