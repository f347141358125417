"""Each kind of actuator acts in its own step as the file itself would, or is refused."""

import re
from math import nan

import numpy as np
import pytest

import plain_energyplus as plain
from cosimgym_env.errors import CosimError, ParameterError
from cosimgym_env.models.simulators.energyplus.messages import Messages
from energyplus_hut import A_DAY, AIR, FIRST, HEAT, HEATING, HUT, LAST, SETPOINTS, actuator, variable

SYSTEMS = HUT.with_name("systems.idf").read_text()
SUPPLY_MANAGER = "SetpointManager:Scheduled, Supply Manager, Temperature, Supply Air, Fan Out;"
WATER_MANAGER = "SetpointManager:Scheduled, Water Manager, Temperature, Hot Water, Water Out;"
LAMP = ("Lights", "Electricity Rate", "Lamp")
SWITCH = "On/Off Supervisory"
THERMOSTAT = ("Zone Temperature Control", "Heating Setpoint", "Room")
BY_UA = "UFactorTimesAreaAndDesignWaterFlowRate"


def setpoint(node, control="Temperature Setpoint"):
    return "System Node Setpoint", control, node


def temperature(node):
    return "System Node Temperature", node


def ports(outputs, names, **more):
    variables = {f"y{number}": variable(*each) for number, each in enumerate(outputs)}
    return {"variables": variables, "meters": {}, "actuators": {"u": actuator(*names, **more)}}


@pytest.mark.parametrize(
    ("names", "output", "value", "effect"),
    [
        (HEATING, ("Zone Thermostat Heating Setpoint Temperature", "Room"), 12.5, 12.5),
        (LAMP, ("Lights Electricity Rate", "Lamp"), 77, 77),
        (("Weather Data", "Outdoor Dry Bulb", "Environment"), temperature("Outdoors"), 31, 31),
        (setpoint("Coil Out"), temperature("Coil Out"), 33, 33),
        (("AirLoopHVAC", "Availability Status", "Air Loop"), ("System Node Mass Flow Rate", "Fan Out"), 1, 0),
        (("Plant Component Boiler:HotWater", SWITCH, "Boiler"), ("Boiler Heating Rate", "Boiler"), 0, 0),
    ],
    ids=lambda each: each[0] if isinstance(each, tuple) else "",
)
def test_an_impulse_shows_in_its_own_step_and_nan_gives_the_actuator_back(
    driven, edited, names, output, value, effect
):
    hut = driven(path=edited(added=SYSTEMS), checkpoint_memory=0, **ports([output], names))
    hut.reset(3600)
    (before,), (during,), (after,) = hut.steps([nan, value, nan])
    assert during == pytest.approx(effect, abs=1e-9) and min(abs(before - effect), abs(after - effect)) > 0.1


@pytest.mark.parametrize("kind", ["managed", "left to the agent", "epJSON"])
def test_a_supply_setpoint_reaches_the_coils_as_that_of_a_manager_does(driven, edited, tmp_path, kind):
    outputs = [temperature(node) for node in ("Fan Out", "Coil Out", "Preheated")]
    values = [each + 8 for each in SETPOINTS[:20]]
    planned = plain.schedule("Supply Air", FIRST, [22] * A_DAY + values + [22])
    text = HUT.read_text() + SYSTEMS.replace("Schedule:Constant, Supply Air, , 22;", planned)
    own = plain.run(text, FIRST, LAST, outputs)[A_DAY : A_DAY + 23]
    is_open = kind == "left to the agent"
    path = edited(added=SYSTEMS.replace(SUPPLY_MANAGER, "") if is_open else SYSTEMS)
    if kind == "epJSON":
        path = plain.as_epjson(path, tmp_path)
    hut = driven(path=path, **ports(outputs, setpoint("Fan Out"), default=22 if is_open else None))
    hut.reset(86400)
    # A default begins after the warm-up's first timestep, and epJSON has another order of objects.
    assert np.array(hut.steps(values + [nan] * 3)) == pytest.approx(
        np.array(own), abs=1e-9 if kind == "managed" else 1e-3
    )


def test_a_setpoint_that_is_left_to_the_agent_is_unset_again_by_nan(driven, edited, warned):
    path = edited(added=SYSTEMS.replace(WATER_MANAGER, ""))
    outputs = [("System Node Setpoint Temperature", "Water Out"), temperature("Water Out")]
    hut = driven(path=path, **ports(outputs, setpoint("Water Out")))
    assert "Give that actuator a `default`" in warned()[0]
    hut.reset()
    during, after = hut.steps([25, nan])
    assert during == pytest.approx([25, 25], abs=0.05) and after[0] == -999
    with pytest.raises(
        ParameterError, match="nothing in the file sets the temperature setpoint of the node 'WATER OUT'"
    ):
        driven(path=path)


def test_driven_weather_reaches_the_heat_balance_as_from_a_program(driven):
    outdoors = ("Weather Data", "Outdoor Dry Bulb", "Environment")
    added = plain.program(
        outdoors, "BeginZoneTimestepBeforeSetCurrentWeather", FIRST, [0] * A_DAY + SETPOINTS + [0]
    )
    # At that calling point, a schedule still has the value of the timestep before.
    own = plain.run(HUT.read_text() + added, FIRST, LAST, [AIR, HEAT])[A_DAY + 1 : 2 * A_DAY]
    hut = driven(actuators={"u": actuator(*outdoors)})
    hut.reset(86400 + 900)
    assert hut.steps(SETPOINTS[:-1]) == [[air, joules / 900] for air, joules in own]


@pytest.mark.parametrize(
    ("names", "output", "calling_point", "is_json"),
    [
        (LAMP, ("Lights Electricity Rate", "Lamp"), "BeginZoneTimestepBeforeInitHeatBalance", False),
        (setpoint("Coil Out"), temperature("Coil Out"), "InsideHVACSystemIterationLoop", True),
    ],
)
def test_an_input_overrules_the_files_program_and_nan_gives_it_back(
    driven, edited, tmp_path, names, output, calling_point, is_json
):
    added = SYSTEMS + plain.program(names, calling_point, FIRST, [31, 32, 33, 0, 0, 34])
    own = plain.run(HUT.read_text() + added, FIRST, FIRST, [output])
    path = edited(added=added)
    hut = driven(path=plain.as_epjson(path, tmp_path) if is_json else path, **ports([output], names))
    hut.reset()
    seen = np.ravel(hut.steps([nan, 40, nan, 41, nan, nan]))
    assert seen == pytest.approx([31, 40, 33, 41, own[4][0], 34]) and own[4][0] not in (33, 41)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (("Fan", "Fan Autosized Air Flow Rate", "Fan"), "only while it sizes"),
        (setpoint("Fan Out", "Mass Flow Rate Maximum Available Setpoint"), "sets the flows of nodes itself"),
        (("Plant Component Pump:VariableSpeed", SWITCH, "Pump"), "a Pump's mass flow rate"),
        (("Supply Side Branch", SWITCH, "Boiler Branch"), "does not switch this part"),
        (setpoint("Return In"), "no component controls to the temperature setpoint"),
        (setpoint("Hall In"), "no component controls to the temperature setpoint"),
        (setpoint("Fan Out", "Humidity Ratio Setpoint"), "no component controls to the humidity ratio"),
        (setpoint("Water Out"), "the manager's schedule, 'Hot Water'"),
    ],
)
def test_an_actuator_without_effect_is_refused(driven, tmp_path_factory, names, message):
    path = tmp_path_factory.getbasetemp() / "systems.idf"  # one path, so that EnergyPlus describes it once
    path.write_text(
        f"{HUT.read_text()}{SYSTEMS}SetpointManager:Scheduled, Unread, Temperature, On, Return In;"
    )
    with pytest.raises(ParameterError, match=f"(?s)actuators.u.*no effect.*{message}"):
        driven(path=path, actuators={"u": actuator(*names)})


def test_a_setpoint_that_would_not_reach_the_coil_is_refused(driven, edited):
    added = SYSTEMS + plain.program(setpoint("Coil Out"), "AfterPredictorAfterHVACManagers", FIRST, [30])
    with pytest.raises(ParameterError, match="controls to the setpoint of MIXED, COIL OUT"):
        driven(path=edited(added=added), actuators={"u": actuator(*setpoint("Fan Out"))})


def test_a_setpoint_that_a_component_overwrites_is_an_error(driven, edited):
    """A boiler without a setpoint manager of its own copies the loop's setpoint to its outlet."""
    added = (
        SYSTEMS.replace(
            "Boiler In, Water Out;", "Boiler In, Boiler Out, Pipe:Adiabatic, Pipe, Boiler Out, Water Out;"
        ).replace("Water Out, 95, ConstantFlow;", "Boiler Out, 95, LeavingSetpointModulated;")
    ) + "Pipe:Adiabatic, Pipe, Boiler Out, Water Out;"
    hut = driven(path=edited(added=added), actuators={"u": actuator(*setpoint("Boiler Out"))})
    hut.reset()
    with pytest.raises(CosimError, match="was set to 50, but the building has changed it to 60"):
        hut.steps([50])


def cooled_by(kind, fields):
    """The water loop with a load that heats, and this equipment in the boiler's place."""
    text = re.sub("(?m)^Boiler:HotWater,.*", f"{kind}, Boiler, Boiler In, Water Out, {fields};", SYSTEMS)
    for old, new in [("Boiler:HotWater", kind), ("HeatingLoad", "CoolingLoad"), (", , 2000", ", , -2000")]:
        text = text.replace(old, new)
    return text.replace("Hot Water, , 60", "Hot Water, , 25")


@pytest.mark.parametrize(
    ("kind", "fields"),
    [("DistrictCooling", "50000"), ("CoolingTower:SingleSpeed", f"0.001, 2, 300, 500, 0, , 0, , {BY_UA}")],
)
def test_equipment_that_cools_works_again_when_it_is_switched_on(driven, edited, kind, fields):
    switch = f"Plant Component {kind}", SWITCH, "Boiler"
    hut = driven(path=edited(added=cooled_by(kind, fields)), **ports([temperature("Water Out")], switch))
    hut.reset(3600)
    (before,), (off,), (on,) = hut.steps([1, 0, 1])
    assert [before, on] == pytest.approx([25, 25]) and off > 25.5


def test_a_switch_that_energyplus_ignores_is_refused(driven, edited):
    cooler = cooled_by("FluidCooler:SingleSpeed", f"{BY_UA}, 500, , 51, 35, 25, 0.001, 2, 300")
    by_setpoint = SYSTEMS.replace("HeatingLoad", "ComponentSetpoint").replace(
        "0, 1000000, Boilers", "Boiler:HotWater, Boiler, Boiler In, Water Out, 0.001, Heating"
    )
    for added, kind, message in [
        (cooler, "FluidCooler:SingleSpeed", "goes on cooling"),
        (by_setpoint, "Boiler:HotWater", "scheme 'SCHEME' runs 'BOILER' by its setpoint"),
    ]:
        with pytest.raises(ParameterError, match=message):
            driven(path=edited(added=added), **ports([], (f"Plant Component {kind}", SWITCH, "Boiler")))


def test_the_stage_of_a_supplemental_coil_acts_only_if_it_has_stages(driven, edited):
    def heated(kind, fields):
        path = edited(
            "ZoneHVAC:IdealLoadsAirSystem, Heater, 1, 1;\nZoneHVAC:IdealLoadsAirSystem, Heater, , Supply;",
            f"""AirLoopHVAC:UnitarySystem, Heater, 1, 1;
            AirLoopHVAC:UnitarySystem, Heater, Load, Room, None, , Exhaust, Supply, Fan:OnOff, Fan,
                BlowThrough, Workdays, Coil:Heating:Electric, Main, , , , , , , {kind}, Backup, , , , , ,
                SupplyAirFlowRate, 0.2, , , , SupplyAirFlowRate, 0.2;
            Fan:OnOff, Fan, , 0.7, 100, 0.2, 0.9, 1, Exhaust, Fan Out;
            Coil:Heating:Electric, Main, , 1, 10, Fan Out, Main Out;
            {kind}, Backup, , {fields};""",
        )
        path.write_text(path.read_text().replace("Supply, , Air", "Supply, Exhaust, Air"))
        stage = "Coil Speed Control", "Unitary System Supplemental Coil Stage Level", "Heater"
        return driven(path=path, **ports([("Heating Coil Heating Rate", "Backup")], stage))

    hut = heated("Coil:Heating:Electric:MultiStage", "Main Out, Supply, , 2, 1, 40, 1, 90")
    hut.reset(7 * 3600)
    assert np.ravel(hut.steps([1, 2, 1])) == pytest.approx([40, 90, 40])
    with pytest.raises(ParameterError, match="has no Coil:Heating:Electric:MultiStage"):
        heated("Coil:Heating:Electric", "1, 90, Main Out, Supply")


@pytest.mark.parametrize(
    ("schedule", "programmed", "message"),
    [
        (("Schedule:Compact", "Workdays"), LAMP, "electricity rate of 'LAMP', in place of the schedule"),
        (("Schedule:Compact", "Heating"), THERMOSTAT, "control: Heating Setpoint, key: ROOM"),
        (("Schedule:Constant", "Supply Air"), setpoint("Fan Out"), "temperature setpoint of 'FAN OUT'"),
        (("Schedule:Constant", "Spare"), LAMP, "no object uses the schedule 'SPARE'"),
        (("Schedule:Constant", "Cooling"), THERMOSTAT, None),
    ],
)
def test_a_schedule_that_the_building_does_not_follow_is_warned_of(
    driven, edited, warned, schedule, programmed, message
):
    program = plain.program(programmed, "BeginTimestepBeforePredictor", FIRST, [18])
    path = edited(added=f"{SYSTEMS}{program}Schedule:Constant, Spare, , 1;")
    driven(path=path, actuators={"u": actuator(schedule[0], "Schedule Value", schedule[1])})
    assert [message in each for each in warned()] == ([True] if message else [])


def test_a_plugins_actuator_is_known_by_energyplus_warning():
    """The extra's EnergyPlus runs no plugins. These are the lines of getActuatorHandle in its source."""
    messages = Messages()
    messages.add(
        2, b"Data Exchange API: You seem to already have tried to get an Actuator Handle on this one."
    )
    messages.add(0, b"Occurred for componentType='LIGHTS', controlType='ELECTRICITY RATE', uniqueKey='LAMP'.")
    assert messages.shared_actuators == {("LIGHTS", "ELECTRICITY RATE", "LAMP")}
