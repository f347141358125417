"""The model gridlabd, against plain runs of GridLAB-D in which a player or a schedule sets the inputs."""

import subprocess
import sys
import tempfile
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from cosimgym_env.errors import CosimError, ParameterError, ScenarioError
from cosimgym_env.models.simulators.gridlabd.model import GridLabD
from cosimgym_env.plan.units import conversion
from model_driver import start

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the model runs only on Linux")

HOUR = 3600.0
JULY = datetime(2024, 7, 1)
CLOCK = """\
clock {
    timezone PST+8PDT;
    starttime '%s 00:00:00';
    stoptime '%s 09:00:00';
}
module tape;
"""
HOUSES = """\
module residential {
    implicit_enduses NONE;
}
object house {
    name h1;
    floor_area 1500;
    air_temperature 74;
    mass_temperature 74;
    heating_setpoint 40;
    cooling_system_type ELECTRIC;
    heating_system_type GAS;
    cooling_setpoint INPUT;
}
object house {
    name h2;
    floor_area random.uniform(1000,3000);
}
"""
FEEDER = """\
module powerflow {
    solver_method FBS;
}
object line_configuration {
    name cable;
    z11 2+3j;
}
object meter {
    name head;
    phases AN;
    bustype SWING;
    nominal_voltage 7200;
}
object overhead_line {
    name main;
    phases AN;
    from head;
    to mill;
    length 10000;
    configuration cable;
}
object load {
    name mill;
    phases AN;
    nominal_voltage 7200;
    base_power_A INPUT;
    power_fraction_A 1;
    power_pf_A 0.9;
}
"""
RECORDER = """\
#set double_format=%%+.17g
#set complex_format=%%+.17g%%+.17g%%c
#set complex_output_format=RECT
object recorder {
    parent %s;
    property %s;
    interval %d;
    file plain.csv;
}
"""
PLAYER = """\
object player {
    parent h1;
    property cooling_setpoint;
    file set.player;
}
"""
SETPOINTS = [72, 66, 78, 75, 70, 61, 80, 68]
SETPOINT = {"setpoint": {"object": "h1", "property": "cooling_setpoint", "low": 60, "high": 80}}
T_AIR = {"T_air": {"object": "h1", "property": "air_temperature"}}


@pytest.fixture
def glm(tmp_path):
    def write(text=HOUSES, value="72"):
        """Its own clock shows another day than the tests' episodes."""
        (tmp_path / "street.glm").write_text(CLOCK % (("2001-01-01",) * 2) + text.replace("INPUT", value))
        return tmp_path / "street.glm"

    return write


@pytest.fixture
def started():
    """Gives a model after its reset, its initial outputs and its first clock."""
    models = []

    def started(path, inputs=SETPOINT, outputs=T_AIR, dt=HOUR, at=JULY, **episode):
        models.append(GridLabD(path, inputs, outputs))
        return models[-1], *start(models[-1], dt, at, **episode)

    yield started
    for model in models:
        model.close()


def schedule(values):
    return (
        "schedule plan {\n" + "".join(f"* {hour} * * * {each};\n" for hour, each in enumerate(values)) + "}\n"
    )


def plain_run(folder, text, name, recorded, interval=3600):
    """A property at each interval, from GridLAB-D's own `run` and recorder."""
    (folder / "plain.glm").write_text(
        CLOCK % (("2024-07-01",) * 2) + text + RECORDER % (name, recorded, interval)
    )
    program = "import gridlabd; g = gridlabd.DirectGridLabD(); g.load('plain.glm'); g.run(); g.exit_gld('')"
    subprocess.run([sys.executable, "-c", program], cwd=folder, check=True, capture_output=True)
    rows = [line for line in (folder / "plain.csv").read_text().splitlines() if not line.startswith("#")]
    return np.array([complex(row.split(",")[1]) for row in rows])


def run(model, clock, name, values):
    return [model.step({name: value}, clock.after(step * clock.dt)) for step, value in enumerate(values)]


def test_a_controlled_house_equals_a_plain_run_also_after_a_reset(glm, started, tmp_path):
    model, initial, clock = started(glm())
    first = run(model, clock, "setpoint", SETPOINTS)
    temperatures = [each["T_air"] for each in (initial, *first)]
    assert np.ptp(temperatures) > 8
    rows = [f"2024-07-01 0{hour}:00:0{min(hour, 1)},{each}\n" for hour, each in enumerate(SETPOINTS)]
    (tmp_path / "set.player").write_text("".join(rows))
    played = plain_run(tmp_path, HOUSES.replace("INPUT", "72") + PLAYER, "h1", "air_temperature")
    assert temperatures == pytest.approx(played.real[:9], abs=1e-9)
    text = schedule(SETPOINTS * 2) + HOUSES.replace("INPUT", "plan*1")
    assert temperatures == pytest.approx(
        plain_run(tmp_path, text, "h1", "air_temperature").real[:9], abs=0.02
    )
    assert model.reset(clock.episode) == initial
    assert run(model, clock, "setpoint", SETPOINTS) == first


def test_a_feeder_has_converged_at_the_end_of_the_step_in_which_its_load_is_set(glm, started, tmp_path):
    powers = [1e5, 9e5, 2e5, 6e5]
    model, _, clock = started(
        glm(FEEDER, "100000"),
        {"S": {"object": "mill", "property": "base_power_A"}},
        {
            "V": {"object": "mill", "property": "voltage_A.mag"},
            "phasor": {"object": "mill", "property": "voltage_A"},
            "E": {"object": "head", "property": "measured_real_energy"},
            "P": {"object": "head", "property": "measured_power.real"},
        },
    )
    steps = run(model, clock, "S", powers)
    expected = plain_run(tmp_path, schedule(powers) + FEEDER.replace("INPUT", "plan*1"), "mill", "voltage_A")[
        :4
    ]
    assert [each["phasor"] for each in steps] == pytest.approx(expected, rel=1e-7)
    assert [abs(each["phasor"]) for each in steps] == [each["V"] for each in steps]
    assert np.cumsum([each["P"] for each in steps]) == pytest.approx([each["E"] for each in steps])
    assert [port.units for port in model.outputs.values()] == ["V", "V", "Wh", "W"]


def test_a_power_counts_each_cycle_of_a_thermostat(glm, started, tmp_path):
    outputs = {
        "P": {"object": "h1", "property": "hvac_load"},
        "P_end": {"object": "h1", "property": "hvac_load", "mean": False},
    }
    model, _, clock = started(glm(), {}, outputs)
    steps = [model.step({}, clock.after(hour * HOUR)) for hour in range(3)]
    recorded = plain_run(tmp_path, HOUSES.replace("INPUT", "72"), "h1", "hvac_load", 10).real[:1080]
    assert 0 < recorded.mean() < recorded.max() / 2
    assert np.mean([each["P"] for each in steps]) == pytest.approx(recorded.mean(), rel=0.05)
    assert steps[0]["P_end"] == pytest.approx(recorded[360], rel=0.01)


def test_units_convert_as_their_properties_mean_them(glm, started):
    expected = {
        "horizontal_diffuse_solar_radiation": ("W/m^2", 3.1546),
        "envelope_UA": ("W/K", 0.52753),
        "total_thermal_mass_per_floor_area": ("kJ/K/m^2", 20.442),
    }
    model = started(glm(), outputs={name: {"object": "h1", "property": name} for name in expected})[0]
    for name, (units, factor) in expected.items():
        assert conversion(model.outputs[name].units, units)[0] == pytest.approx(factor, rel=1e-4)


def test_vectors_keywords_initial_values_and_the_seed(glm, started):
    inputs = {
        "setpoints": {"object": "h*", "property": "cooling_setpoint"},
        "control": {"object": "h1", "property": "thermostat_control", "values": ["NONE", "FULL"]},
    }
    outputs = T_AIR | {
        "set": {"object": ["h2", "h1"], "property": "cooling_setpoint"},
        "area": {"object": "h2", "property": "floor_area"},
        "mode": {"object": "h1", "property": "thermostat_control"},
        "cooling": {"object": "h1", "property": "system_mode", "values": ["OFF", "COOL"]},
    }
    model, initial, clock = started(glm(), inputs, outputs, dt=60.0, init_state={"T_air": 90}, seed=1)
    assert (initial["T_air"], initial["cooling"], model.outputs["area"].units) == (90, 1, "ft^2")
    after = model.step({"setpoints": np.array([np.nan, 79]), "control": 0}, clock)
    assert (list(after["set"]), after["mode"]) == ([79, 72], "NONE")
    with pytest.raises(CosimError, match="3 values for 2 objects"):
        model.step({"setpoints": np.ones(3), "control": 0}, clock)
    areas = [model.reset(type(clock.episode)(clock.timestamp, seed=seed))["area"] for seed in (1, 2)]
    assert areas[0] == initial["area"] != areas[1]


@pytest.mark.parametrize("at", [JULY.replace(hour=4), JULY.replace(hour=13, tzinfo=ZoneInfo("Europe/Rome"))])
def test_the_file_follows_the_episodes_calendar(glm, started, at):
    outputs = {"set": {"object": "h1", "property": "cooling_setpoint"}}
    model, initial, clock = started(glm(schedule(SETPOINTS) + HOUSES, "plan*1"), {}, outputs, at=at)
    assert [initial["set"], model.step({}, clock)["set"]] == SETPOINTS[4:6]


ROME = ZoneInfo("Europe/Rome")


@pytest.mark.parametrize(
    ("zone", "at", "hours"),
    [
        ("PST+8PDT", datetime(2024, 3, 10, 6), [6]),
        ("PST+8PDT", datetime(2024, 11, 3, 0, 30), [0, 1, 1, 2]),
        ("CET-1CEST", datetime(2024, 3, 31, 0, 30, tzinfo=ROME), [0, 1, 3]),
        ("CET-2CEST", datetime(2024, 10, 27, 1, 30, tzinfo=ROME), [1, 2, 2, 3]),
        ("EU/IT/Rome", datetime(2024, 7, 1, 4, tzinfo=ZoneInfo("UTC")), [6]),
        ("IST-5:30", datetime(2024, 7, 1, 0, 45, tzinfo=ZoneInfo("UTC")), [6]),
        ("AEST-10", datetime(2024, 1, 1, tzinfo=ZoneInfo("UTC")), [10]),
        ("AEST-10AEDT", datetime(2024, 1, 1, tzinfo=ZoneInfo("UTC")), [11]),
        ("ACST-9.5", datetime(2024, 7, 1, 6, 15, tzinfo=ZoneInfo("Australia/Darwin")), [6]),
        (None, datetime(2024, 4, 7, 1, 15, tzinfo=ZoneInfo("Australia/Adelaide")), [1, 2, 2, 3]),
    ],
)
def test_schedules_follow_the_local_clock_of_the_files_zone(tmp_path, started, zone, at, hours):
    text = schedule(range(60, 84)) + HOUSES.replace("INPUT", "plan*1")
    (tmp_path / "x.glm").write_text(f"clock {{\ntimezone {zone};\n}}\n{text}" if zone else text)
    outputs = {"set": {"object": "h1", "property": "cooling_setpoint"}}
    model, initial, clock = started(tmp_path / "x.glm", {}, outputs, at=at)
    rows = [initial, *(model.step({}, clock.after(n * HOUR)) for n in range(len(hours) - 1))]
    assert [row["set"] - 60 for row in rows] == hours


@pytest.mark.parametrize(
    ("at", "message"),
    [(JULY, "IST-2IDT are unknown"), (JULY.replace(tzinfo=ZoneInfo("Asia/Jerusalem")), "only on Sundays")],
)
def test_a_clock_that_gridlabd_cannot_follow_is_refused(tmp_path, started, at, message):
    (tmp_path / "x.glm").write_text("clock {\ntimezone IST-2IDT;\n}\n" + HOUSES.replace("INPUT", "72"))
    with pytest.raises(ParameterError, match=message):
        started(tmp_path / "x.glm", at=at)


def test_files_are_found_and_none_is_written(glm, started, tmp_path, monkeypatch):
    (tmp_path / "parts").mkdir()
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    houses = HOUSES.replace("INPUT", "72;\ndump_house_initialization_parameters true")
    (tmp_path / "parts" / "houses.glm").write_text(houses, newline="\r\n")
    (tmp_path / "parts" / "set.player").write_text("2024-07-01 00:00:00,71\n2024-07-01 00:30:00,77\n")
    (tmp_path / "system.json").write_text("an earlier result")
    path = glm(
        '#include "parts/houses.glm"\n'
        + FEEDER.replace("FBS", "NR;\nNR_matrix_file matrix.txt;\nNR_matrix_output_interval ONCE")
        + PLAYER.replace("set.player", "parts/set.player")
        + f"object recorder {{\nparent h1;\nproperty hvac_load;\ninterval 60;\nfile {tmp_path}/out.csv;\n}}\n"
        "object jsondump {\nwrite_system_info true;\nfilename_dump_system system.json;\n}\n"
        "object recorder {\nparent h1;\nproperty hvac_load;\ninterval 60;\nmultifile runs.csv;\n}\n"
        "object fault_check {\noutput_filename check.txt;\n}\n"
    )
    files = sorted(tmp_path.rglob("*"))
    model, initial, clock = started(path, {}, {"set": {"object": "h1", "property": "cooling_setpoint"}})
    assert [initial["set"], model.step({}, clock)["set"]] == [71, 77]
    model.close()
    assert sorted(tmp_path.rglob("*")) == files
    assert (tmp_path / "system.json").read_text() == "an earlier result"


def test_an_input_that_gridlabd_changes_is_noticed(glm, started, warned):
    model, _, clock = started(glm(), {"T": {"object": "h1", "property": "air_temperature"}})
    run(model, clock, "T", [65, 65])
    assert len(warned()) == 1 and "changed h1.air_temperature" in warned()[0]


def test_a_power_flow_that_fails_is_an_error_in_gridlabds_words(glm, started):
    model, _, clock = started(glm(FEEDER, "1000"), {"S": {"object": "mill", "property": "base_power_A"}}, {})
    with pytest.raises(CosimError, match=r"(?s)GridLAB-D.*convergence"):
        model.step({"S": 1e8}, clock)


@pytest.mark.parametrize(
    ("text", "entry", "message"),
    [
        (HOUSES.replace("floor_area 1500", "flor_area 1500"), {}, r"(?s)street.glm\(12\).*flor_area"),
        (schedule([70]) + HOUSES.replace("INPUT", "plan*1"), {}, "overwrites h1.cooling_setpoint"),
        (HOUSES + PLAYER, {}, "a player in street.glm sets h1.cooling_setpoint"),
        (HOUSES, {"object": "hh1"}, "Did you mean 'h1'"),
        (HOUSES, {"property": "cooling_setpont"}, "Did you mean 'cooling_setpoint'"),
        (HOUSES, {"property": "cooling_setpoint.real"}, "is not complex"),
        (HOUSES, {"property": "system_mode", "low": 0}, "list its keywords as `values`"),
        (HOUSES, {"property": "system_mode", "values": ["OFF", "KOOL"]}, "values: .*KOOL"),
    ],
    ids=range(8),
)
def test_what_cannot_work_is_refused(glm, started, text, entry, message):
    with pytest.raises(ParameterError, match=message):
        started(glm(text), {"a": {"object": "h1", "property": "cooling_setpoint"} | entry})


def test_an_ending_in_capitals_is_refused(glm, started, tmp_path):
    with pytest.raises(ParameterError, match=r"rename STREET\.GLM"):
        started(glm().rename(tmp_path / "STREET.GLM"))


def test_line_ends_that_gridlabd_cannot_read_are_named(glm, started):
    path = glm()
    path.write_bytes(path.read_bytes().replace(b"\n", b"\r"))
    with pytest.raises(ParameterError, match="end with CR alone"):
        started(path)


def scenario(path, **parameters):
    parameters = {"path": str(path), "inputs": SETPOINT, "outputs": T_AIR} | parameters
    return {
        "name": "street",
        "start_time": "2024-07-01T00:00:00",
        "end_time": "2024-07-01T03:00:00",
        "real_period": "1h",
        "federate_configs": {"homes": {"model": "gridlabd", "parameters": parameters}},
        "agent": {
            "observations": ["homes/T_air"],
            "actions": ["homes/setpoint"],
            "reward": [{"term": "band", "value": "homes/T_air", "high": 75}],
        },
    }


def test_each_copy_of_an_env_has_its_own_simulation(glm, make, started):
    envs = make(scenario(glm()), num_envs=2)
    envs.reset(seed=0)
    observations = envs.step(np.array([[-1], [1]], np.float32))[0]
    model, _, clock = started(glm())
    assert observations[0, 0] == pytest.approx(model.step({"setpoint": 60}, clock)["T_air"])
    assert observations[1, 0] > observations[0, 0] + 5


def test_a_scenario_names_the_key_that_is_wrong(glm, make):
    with pytest.raises(ScenarioError, match=r"outputs.T.property: .*air_temperature"):
        make(scenario(glm(), outputs={"T": {"object": "h1", "property": "air_temprature"}}))


@pytest.mark.slow
def test_after_a_restore_the_trajectory_is_that_of_a_plain_run(glm, make, tmp_path):
    rows = [f"2024-07-01 0{hour}:00:0{min(hour, 1)},{each}\n" for hour, each in enumerate(SETPOINTS)]
    (tmp_path / "set.player").write_text("".join(rows))
    plain = plain_run(tmp_path, HOUSES.replace("INPUT", "72") + PLAYER, "h1", "air_temperature").real
    env = make(scenario(glm()), overrides={"agent.normalize_actions": False})
    env.reset(seed=0)
    env.step([SETPOINTS[0]])
    state = env.unwrapped.snapshot()
    assert env.step([80])[0][0] > plain[2] + 1
    found = [env.unwrapped.restore(state)[0], *(env.step([each])[0] for each in SETPOINTS[1:3])]
    assert np.ravel(found) == pytest.approx(plain[1:4], abs=1e-4)
