"""The model energyplus, against EnergyPlus's own API and output files."""

import shutil
from datetime import date, datetime, timedelta
from math import inf, nan
from pathlib import Path

import numpy as np
import psutil
import pytest

import plain_energyplus as plain
from cosimgym_env import ScenarioManager
from cosimgym_env.cli import main
from cosimgym_env.errors import CosimError, ParameterError, ScenarioError
from cosimgym_env.models.simulators.energyplus.ports import pint_units
from energyplus_hut import (
    A_DAY,
    AGENT,
    AIR,
    FIRST,
    HEAT,
    HEATING,
    HUT,
    LAST,
    LATE,
    MIDNIGHT,
    SETPOINTS,
    actuator,
    scenario,
    variable,
)
from paths import TESTS

OUTDOORS = ("Weather Data", "Outdoor Dry Bulb", "Environment")
KETTLE = ("ElectricEquipment", "Electricity Rate", "Kettle")


@pytest.fixture
def edited(tmp_path):
    """The hut with some text replaced or added."""

    def edited(old="", new="", added=""):
        assert old in HUT.read_text()
        (tmp_path / "edited.idf").write_text(HUT.read_text().replace(old, new) + added)
        return tmp_path / "edited.idf"

    return edited


def test_copies_and_instances_of_an_env_each_follow_the_api(make, reference):
    agent = AGENT | {"observations": ["hut.*/T"], "actions": ["hut.*/setpoint"]}
    envs = make(scenario(instances=2, agent=agent), num_envs=2)
    envs.reset(seed=0, options={"start_time": MIDNIGHT + timedelta(seconds=LATE * 900)})
    for step, setpoint in enumerate(SETPOINTS[:7]):
        seen = envs.step(np.array([[setpoint, 24], [24, setpoint]], np.float32))[0]
        assert seen[0, 0] == seen[1, 1] == np.float32(reference[LATE + step][0])
        assert seen[0, 1] == seen[1, 0] != seen[0, 0]


@pytest.mark.parametrize(
    ("names", "output", "value"),
    [
        (HEATING, ("Zone Thermostat Heating Setpoint Temperature", "Room"), 12.5),
        (KETTLE, ("Zone Electric Equipment Electricity Rate", "Room"), 77.0),
        (OUTDOORS, ("Site Outdoor Air Drybulb Temperature",), 31.0),
    ],
)
def test_an_impulse_shows_in_its_own_step_and_nan_gives_the_actuator_back(driven, names, output, value):
    hut = driven(variables={"y": variable(*output)}, meters={}, actuators={"u": actuator(*names)})
    hut.reset()
    before, during, after = hut.steps([nan, value, nan])
    assert during == [value] and value not in before + after


def test_driven_weather_reaches_the_heat_balance_as_in_the_api(driven):
    meters = {"P": HEAT, "P_elec": "Electricity:Facility"}
    values = [[each] for each in SETPOINTS]
    rows = plain.run(HUT, FIRST, LAST, [AIR], list(meters.values()), [OUTDOORS], [[None], *values]).rows
    hut = driven(meters=meters, actuators={"u": actuator(*OUTDOORS)})
    hut.reset(900)
    assert hut.steps(SETPOINTS) == [[air, heat / 900, used / 900] for air, heat, used in rows[1 : A_DAY + 1]]


def test_an_action_shows_in_the_observation_of_its_step(make):
    parameters = {"variables": {"T": "Zone Thermostat Heating Setpoint Temperature"}}
    env = make(scenario(parameters, real_period="1h", agent=AGENT))
    env.reset(seed=0)
    assert [env.step(np.float32([each]))[0][0] for each in (15, 23, 15)] == [15, 23, 15]


def test_over_a_long_step_energy_adds_up_to_energyplus_own_totals():
    energy, rate = (f"Zone Ideal Loads Supply Air Total Heating {each}" for each in ("Energy", "Rate"))
    parameters = {
        "variables": {"T": variable(*AIR), "E": energy, "rate": rate},
        "meters": {"P": HEAT, "P_elec": "Electricity:Facility"},
    }
    frame = ScenarioManager(scenario(parameters, real_period="1h")).run(seed=0).frame
    own = plain.run(HUT, FIRST, LAST, [AIR])
    assert list(frame["hut.0/T"]) == [row[0] for row in own.rows[3::4]]
    for port, meter in parameters["meters"].items():
        assert frame[f"hut.0/{port}"].sum() * 3600 == pytest.approx(own.reported[meter][0], rel=1e-12)
    for port, name, combine in (("E", energy, np.sum), ("rate", rate, np.mean)):
        hourly = combine(np.reshape(own.reported[f"HEATER,{name}"], (-1, 4)), axis=1)
        assert list(frame[f"hut.0/{port}"]) == pytest.approx(hourly, rel=1e-12)


CALENDAR = {
    "variables": {
        "T": "Site Outdoor Air Drybulb Temperature",
        "workday": variable("Schedule Value", "Workdays"),
    },
    "meters": {},
}


def dry_bulb(month, day):
    """The weather file's temperature at the end of each hour of a day."""
    rows = [line.split(",") for line in plain.CHICAGO.read_text("latin-1").splitlines()[8:]]
    return [float(row[6]) for row in rows if (int(row[1]), int(row[2])) == (month, day)]


@pytest.mark.parametrize(
    ("start", "days", "workdays"),
    [
        (datetime(2024, 2, 28), [(2, 28), (2, 28), (3, 1), (3, 2)], [1, 1, 1, 0]),
        (datetime(2023, 12, 30), [(12, 30), (12, 31), (1, 1), (1, 2)], [0, 0, 1, 1]),
    ],
    ids=["leap day", "new year"],
)
def test_the_weather_and_the_weekdays_are_those_of_the_scenarios_calendar(driven, start, days, workdays):
    hut = driven(dt=3600.0, start=start, **CALENDAR)
    hut.reset()
    temperatures, schedule = np.transpose(hut.steps([nan] * 96))
    assert list(temperatures) == pytest.approx([each for day in days for each in dry_bulb(*day)])
    assert list(schedule) == list(np.repeat(workdays, 24))


def test_a_time_zone_is_converted_to_the_weathers_standard_time():
    times = {"start_time": "2023-07-03T06:00:00", "end_time": "2023-07-03T09:00:00", "real_period": "1h"}
    frame = ScenarioManager(scenario(CALENDAR, timezone="America/Chicago", **times)).run(seed=0).frame
    assert list(frame["hut.0/T"]) == pytest.approx(dry_bulb(7, 3)[5:8])


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("C", "degC"), ("W/m2-K", "W/m2/K"), ("kgWater/kgDryAir", "kg/kg"), ("ach", "1/h"), ("", None)],
)
def test_units_are_translated(theirs, ours):
    assert pint_units(theirs) == ours


def test_ports_have_energyplus_units(driven):
    hut = driven(actuators={"u": actuator(*KETTLE), "v": actuator(*HEATING, units="degC")}).model
    units = {name: port.units for name, port in (hut.inputs | hut.outputs).items()}
    assert units == {"u": "W", "v": "degC", "T": "degC", "P": "W"}


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: f"! Küche; 20 °C\n{text.upper()}".encode("latin-1"),
    ],
    ids=["Windows", "Latin-1 in capitals"],
)
def test_a_file_saved_otherwise_gives_the_same_results_and_is_not_touched(driven, reference, tmp_path, save):
    path, content = tmp_path / "my hut.IDF", save(HUT.read_text())
    path.write_bytes(content)
    hut = driven(path=path)
    hut.reset()
    assert hut.steps([nan] * 30) == reference[:30]
    assert list(tmp_path.iterdir()) == [path] and path.read_bytes() == content


def test_an_epjson_file_follows_the_api(driven, tmp_path):
    path = plain.as_epjson(HUT, tmp_path)
    rows = plain.run(path, FIRST, LAST, [AIR], [HEAT], [HEATING], [[each] for each in SETPOINTS]).rows
    hut = driven(path=path)
    hut.reset()
    assert hut.steps(SETPOINTS) == [[air, joules / 900] for air, joules in rows[:A_DAY]]


def test_a_schedule_file_is_found_beside_the_building_and_survives_resets(driven, edited, tmp_path):
    (tmp_path / "hours.csv").write_text("".join(f"{hour}\n" for hour in range(8760)))
    path = edited(added="Schedule:File, Hours, , hours.csv, 1, 0;")
    hut = driven(dt=3600.0, path=path, variables={"y": variable("Schedule Value", "Hours")}, meters={})
    for day in (2, 1):
        hut.reset(day * 86400)
        assert hut.steps([nan] * 2) == [[(4 + day) * 24], [(4 + day) * 24 + 1]]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"variables": {"T": variable(AIR[0], "Rom")}}, r"variables\.T\.key.*Did you mean 'ROOM'"),
        ({"variables": {"T": "Zone Mean Air Temprature"}}, "Did you mean 'Zone Mean Air Temperature'"),
        ({"variables": {"T": "Schedule Value"}}, "add the key.*WORKDAYS"),
        ({"variables": {"T": {"name": AIR[0], "units": "K"}}}, "EnergyPlus gives this in degC"),
        ({"variables": {"T": "a; Timestep, 1"}}, "no comma"),
        ({"meters": {"P": "Electricity:Facilty"}}, "Did you mean 'Electricity:Facility'"),
        ({"meters": {"T": HEAT}}, "another port has this name"),
        ({"actuators": {"u": actuator("Schedule:Compakt", *HEATING[1:])}}, "Did you mean 'Schedule:Compact'"),
        ({"actuators": {"u": actuator(*KETTLE[:2], "Ketle")}}, "Did you mean 'KETTLE'"),
        ({"actuators": {"u": actuator(*KETTLE), "v": actuator(*KETTLE)}}, "'u' is the same actuator"),
        ({"path": str(HUT.with_name("hat.idf"))}, "Did you mean 'hut.idf'"),
        ({"path": "pyenergyplus:RefBldgSmallOffice.idf"}, "Did you mean 'RefBldgSmallOfficeNew2004"),
        ({"path": str(plain.CHICAGO)}, "must be an .idf or .epJSON file"),
        ({"weather": str(HUT)}, "is not an EPW file"),
        ({"installation": str(TESTS)}, "has no pyenergyplus/api.py"),
    ],
)
def test_a_wrong_parameter_is_refused_when_the_scenario_is_planned(parameters, message):
    with pytest.raises(ScenarioError, match=f"(?s){message}"):
        ScenarioManager(scenario(parameters))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ({"real_period": "20min"}, "20 min is not a multiple of the timestep of hut.idf, 15 min"),
        ({"start_time": "2023-01-05T00:05:00"}, "lies between two of the building's timesteps"),
    ],
)
def test_times_must_fit_the_timestep(times, message):
    with pytest.raises(ScenarioError, match=message):
        ScenarioManager(scenario(**times))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Wall, Brick;", "Wall, Straw;", r"(?s)\*\* Severe.*STRAW.*Fatal"),
        (
            "Timestep, 4;",
            "HVACTemplate:Thermostat, T, , 20, , 26;",
            "only an installed EnergyPlus can expand",
        ),
        ("Building, Hut", "Bulding, Hut", "has no Building object"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(driven, edited, old, new, message):
    with pytest.raises(ParameterError, match=message):
        driven(path=edited(old, new))


def test_a_fatal_error_in_an_episode_is_quoted_and_the_next_episode_works(driven, reference):
    hut = driven()
    hut.reset(900)
    with pytest.raises(CosimError, match="infinite"):
        hut.steps([inf])
    with pytest.raises(CosimError, match=r"(?is)Severe.*heating set-?point higher.*Fatal"):
        hut.steps([35.0])
    hut.reset(900)
    assert hut.steps([nan] * 5) == reference[1:6]


def test_an_actuator_that_the_files_own_program_sets_is_warned_of(driven, edited, warned):
    driven(
        path=edited(added="EnergyManagementSystem:Actuator, Mine, Heating, Schedule:Compact, Schedule Value;")
    )
    assert "has its own actuator 'Mine'" in warned()[0]


def test_the_command_lists_what_a_file_has(capsys):
    def rows(*words):
        assert main(["energyplus", str(HUT), *words]) == 0
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    expected = {f"{AIR[0]} ROOM C", f"{HEAT} J", "ElectricEquipment Electricity Rate KETTLE W"}
    assert expected <= set(rows())
    assert rows("compact", "heating") == [
        "ACTUATOR COMPONENT CONTROL KEY UNITS",
        "Schedule:Compact Schedule Value HEATING",
    ]
    assert rows("sauna") == ["Nothing in hut.idf has all of: sauna"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "zone"),
    [
        ("RefBldgSmallOfficeNew2004_Chicago.idf", "Core_ZN"),
        ("RefBldgWarehouseNew2004_Chicago.idf", "Office"),
        ("ASHRAE901_RestaurantFastFood_STD2019_Denver.idf", "Dining"),
    ],
)
def test_a_reference_building_follows_the_api_also_after_a_reset_and_a_restore(driven, name, zone):
    air, cooling = (AIR[0], zone), ("Zone Temperature Control", "Cooling Setpoint", zone)
    building = driven(
        dt=3600.0,
        start=datetime(2023, 7, 6),
        days=3,
        path=f"pyenergyplus:{name}",
        variables={"T": variable(*air)},
        meters={"P": "Electricity:HVAC"},
        actuators={"u": actuator(*cooling)},
    )
    setpoints = np.random.default_rng(0).uniform(23, 28, 24)
    building.reset(32 * 3600)
    building.steps(setpoints[::-1])
    building.reset(32 * 3600)
    ours = building.steps(setpoints[:5])
    state = building.model.get_state()
    building.steps([30.0] * 20)
    building.model.set_state(state)
    ours += building.steps(setpoints[5:])

    count = building.model._job.timesteps_a_step
    values = [[None]] * 32 * count + [[each] for each in np.repeat(setpoints, count).tolist()]
    days = date(2023, 7, 6), date(2023, 7, 8)
    rows = plain.run(plain.DATA / "model" / name, *days, [air], ["Electricity:HVAC"], [cooling], values).rows
    hours = [rows[hour * count : (hour + 1) * count] for hour in range(32, 56)]
    assert ours == [[hour[-1][0], sum(row[1] for row in hour) / 3600] for hour in hours]


@pytest.mark.slow
def test_another_installation_is_used_and_gives_the_same_results(driven, tmp_path):
    package = plain.DATA.parent
    shutil.copytree(package, tmp_path / package.name, ignore=shutil.ignore_patterns("data"))
    for library in package.parent.glob("*energyplusapi*"):
        shutil.copy(library, tmp_path)
    packaged, installed = driven(), driven(installation=tmp_path)
    assert installed.reset() == packaged.reset()
    assert installed.steps(SETPOINTS[:8]) == packaged.steps(SETPOINTS[:8])
    loaded = {
        each.path for child in psutil.Process().children(recursive=True) for each in child.memory_maps()
    }
    assert any(Path(path).parent == tmp_path and "energyplusapi" in path for path in loaded)
