"""The model energyplus, against EnergyPlus's own output files."""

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

KETTLE = ("ElectricEquipment", "Electricity Rate", "Kettle")


def test_copies_and_instances_of_an_env_each_follow_energyplus(make, reference):
    agent = AGENT | {"observations": ["hut.*/T"], "actions": ["hut.*/setpoint"]}
    envs = make(scenario(instances=2, agent=agent), num_envs=2)
    envs.reset(seed=0, options={"start_time": MIDNIGHT + timedelta(seconds=LATE * 900)})
    for step, setpoint in enumerate(SETPOINTS[:7]):
        seen = envs.step(np.array([[setpoint, 24], [24, setpoint]], np.float32))[0]
        assert seen[0, 0] == seen[1, 1] == np.float32(reference[LATE + step][0])
        assert seen[0, 1] == seen[1, 0] != seen[0, 0]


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
    outputs = [AIR, (energy, "Heater"), (rate, "Heater"), *parameters["meters"].values()]
    own = np.reshape(plain.run(HUT.read_text(), FIRST, LAST, outputs), (-1, 4, 5)).T
    assert list(frame["hut.0/T"]) == list(own[0, -1])
    hourly = own[1].sum(0), own[2].mean(0), own[3].sum(0) / 3600, own[4].sum(0) / 3600
    for port, values in zip(("E", "rate", "P", "P_elec"), hourly, strict=True):
        assert list(frame[f"hut.0/{port}"]) == pytest.approx(values, rel=1e-12)


def test_an_hvac_variable_is_the_mean_over_the_hvac_timesteps(driven, edited):
    """The room cools quickly when its setpoint falls, so EnergyPlus shortens the HVAC timestep."""
    path, air = edited("Timestep, 4", "Timestep, 1"), ("Zone Air Temperature", "Room")
    hut = driven(dt=3600.0, path=path, variables={"T": variable(*air)}, meters={})
    hut.reset()
    own = plain.run(path.read_text(), FIRST, LAST, [air])[:24]
    assert np.array(hut.steps([nan] * 24)) == pytest.approx(np.array(own), rel=1e-12)


@pytest.mark.parametrize("timesteps", [0, 1])
def test_the_first_reset_has_what_energyplus_leaves_out_in_its_warm_up(driven, edited, timesteps):
    path = edited(added="ZoneInfiltration:DesignFlowRate, Gaps, Room, Workdays, Flow/Zone, 0.01;")
    outputs = [("Zone Infiltration Mass Flow Rate", "Room"), HEAT]
    own = np.array(plain.run(path.read_text(), FIRST, LAST, outputs)[:A_DAY]) / [1, 900]
    hut = driven(dt=3600.0, path=path, variables={"y": variable(*outputs[0])})
    expected = np.roll(own, 4 - timesteps, axis=0)[:4].mean(0)
    assert hut.reset(timesteps * 900) == pytest.approx(expected, rel=1e-12) and expected.all()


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


def test_an_epjson_file_gives_the_same_results(driven, reference, tmp_path):
    hut = driven(path=plain.as_epjson(HUT, tmp_path))
    hut.reset(LATE * 900)
    assert np.array(hut.steps(SETPOINTS)) == pytest.approx(np.array(reference[LATE : LATE + A_DAY]))


def test_a_schedule_file_is_found_beside_the_building_and_survives_resets(driven, edited, tmp_path):
    (tmp_path / "hours.csv").write_text("".join(f"{hour}\n" for hour in range(8760)))
    path = edited(added="Schedule:File, Hours, , hours.csv, 1, 0;")
    hut = driven(dt=3600.0, path=path, variables={"y": variable("Schedule Value", "Hours")}, meters={})
    for day in (2, 1):
        hut.reset(day * 86400)
        assert hut.steps([nan] * 2) == [[(4 + day) * 24], [(4 + day) * 24 + 1]]


def test_a_model_keeps_the_data_files_that_it_was_planned_with(driven, edited, tmp_path):
    path = edited(added="Schedule:File, Use, , data\\use.csv, 1, 0;")
    (tmp_path / "data").mkdir()
    huts = {}
    for value in (100, 7):
        (tmp_path / "data" / "use.csv").write_text(f"{value}\n" * 8760)
        huts[value] = driven(path=path, variables={"y": variable("Schedule Value", "Use")}, meters={})
    for value, hut in huts.items():
        assert hut.reset(900) == [value]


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
        (
            "Version, 25.2;",
            "Version, 9.4.0; DistrictHeating, Old, In, Out, 1000;",
            r"(?s)EnergyPlus 25.2 stopped.*is for EnergyPlus 9.4,.*IDFVersionUpdater.*`installation`",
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


def test_severe_errors_and_a_wrong_version_are_logged_once(driven, edited, warned):
    path = edited("0.5, 0.5, MinimalShadowing, 6, 1", "1e-9, 1e-9, MinimalShadowing, 2, 1")
    path.write_text(path.read_text().replace("25.2", "24.1"))
    for hut in (driven(path=path), driven(path=path)):
        hut.reset(900)
        hut.steps([nan])
    assert sum('Version: in IDF="24.1"' in each for each in warned()) == 1
    assert sum('Zone="ROOM" did not converge after 2 warmup days' in each for each in warned()) == 1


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
    assert rows("mass flow rate setpoint") == ["Nothing in hut.idf has all of: mass flow rate setpoint"]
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
def test_a_reference_building_follows_energyplus_also_after_a_reset_and_a_restore(driven, name, zone):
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
    days = date(2023, 7, 6), date(2023, 7, 8)
    # A schedule is in daylight saving time, an hour ahead.
    values = [0] * 33 * count + np.repeat(setpoints, count).tolist() + [0]
    added = plain.program(cooling, "BeginTimestepBeforePredictor", days[0], values, count)
    rows = plain.run(
        (plain.DATA / "model" / name).read_text("latin-1") + added, *days, [air, "Electricity:HVAC"]
    )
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
