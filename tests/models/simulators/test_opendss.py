"""The model opendss, against OpenDSS's own API."""

import os
import pickle
import subprocess
import sys
from datetime import datetime

import numpy as np
import opendssdirect
import pytest

from cosimgym_env.errors import CosimError, ParameterError, ScenarioError
from cosimgym_env.models.simulators.opendss.model import OpenDSS
from model_driver import start

HOUR = 3600.0
ELEMENTS = """\
Clear
New Circuit.village basekv=12.47 bus1=supply
New Transformer.reg phases=3 buses=[supply head] kvs=[12.47 12.47] kvas=[5000 5000] xhl=0.1
New RegControl.reg transformer=reg winding=2 vreg=122 band=2 ptratio=60 ctprim=200 R=5 X=5
New Line.main bus1=head bus2=middle r1=1.5 x1=2.5 r0=3 x0=6 length=1 normamps=200
New Line.spur phases=1 bus1=middle.2 bus2=17.2 r1=2 x1=2 r0=2 x0=2 length=1
New Load.House1 phases=1 bus1=middle.1 kv=7.2 kw=300 kvar=80
New Load.House2 phases=1 bus1=17.2 kv=7.2 kw=200 kvar=50
New Loadshape.day npts=24 interval=1 mult=[2 3 4 5 6 7 8 9 10 9 8 7 6 5 4 3 2 1 2 3 4 5 6 7]
New Load.mill bus1=middle kv=12.47 kw=100 pf=0.9 daily=day
New Capacitor.bank bus1=middle kv=12.47 kvar=300
New CapControl.bank capacitor=bank element=Line.main type=kvar onsetting=600 offsetting=-50
"""
BASES = "Set VoltageBases=[12.47] Tolerance=1e-10 MaxIterations=1000\nCalcVoltageBases\n"
ROOF = "New PVSystem.roof bus1=middle kv=12.47 kva=900 pmpp=800 irradiance=1\n"
VOLT_VAR = f"""{ROOF}New XYCurve.vv npts=4 xarray=[0.5 0.95 1.05 1.5] yarray=[1 1 -1 -1]
New InvControl.vv mode=voltvar vvc_curve1=vv deltaq_factor=0.3
Set MaxControlIter=100
"""
TURBINE = """\
New Generator.turbine bus1=middle kv=12.47 kw=500 model=3 vpu=1.01 maxkvar=3000 minkvar=-3000 pvfactor=0.5
Disable CapControl.bank
"""
HOMES = {"homes": {"load": "House*"}}
POWERS = np.array([[100, 50], [900, 700], [600, 450], [20, 10], [450, 400], [1000, 200], [-400, -300]], float)


@pytest.fixture
def script(tmp_path):
    def write(more="", elements=ELEMENTS, end=BASES):
        (tmp_path / "Master.dss").write_text(elements + more + end)
        return tmp_path / "Master.dss"

    return write


@pytest.fixture
def started():
    """Gives a model after its reset, its initial outputs and its first clock."""
    models = []

    def started(path, episode=None, **parameters):
        models.append(OpenDSS(path, **parameters))
        return models[-1], *start(models[-1], HOUR, **(episode or {}))

    yield started
    for model in models:
        model.close()


@pytest.fixture(scope="module")
def engine():
    return opendssdirect.NewContext()


@pytest.fixture
def own_api(engine, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # OpenDSS changes the directory

    def compile_script(path, *commands):
        engine(f'Compile "{path}"')
        for command in ("Set Mode=daily Number=1 StepSize=1h", *commands):
            engine(command)
        return engine

    return compile_script


def set_homes(dss, powers):
    for name, power in zip(("House1", "House2"), powers, strict=True):
        dss(f"Edit Load.{name} kW={power} kvar={power / 2}")


def run(model, clock, hours):
    return [
        model.step({"homes.P": POWERS[hour], "homes.Q": POWERS[hour] / 2}, clock.after(hour * HOUR))
        for hour in hours
    ]


@pytest.mark.parametrize("more", ["", VOLT_VAR, TURBINE], ids=["taps", "inverter", "generator"])
def test_a_controlled_trajectory_is_that_of_the_api(script, started, own_api, more):
    path = script(more)
    model, _, clock = started(path, groups=HOMES, buses=[17, "middle"])
    dss = own_api(path)
    set_homes(dss, [0, 0])
    dss.Solution.SolveSnap()
    steps = run(model, clock, range(len(POWERS)))
    for powers, outputs in zip(POWERS, steps, strict=True):
        set_homes(dss, powers)
        dss.Solution.Solve()
        voltage = dict(zip(dss.Circuit.AllNodeNames(), dss.Circuit.AllBusMagPu(), strict=True))
        dss.Lines.Name("main")
        expected = {
            "converged": True,
            "voltage_min": min(voltage.values()),
            "voltage_max": max(voltage.values()),
            "voltage.17": voltage["17.2"],
            "voltage.middle.3": voltage["middle.3"],
            "voltage.middle": np.mean([voltage[f"middle.{phase}"] for phase in (1, 2, 3)]),
            "P": -dss.Circuit.TotalPower()[0],
            "Q": -dss.Circuit.TotalPower()[1],
            "losses": dss.Circuit.Losses()[0] / 1000,
            "tap.reg": dss.RegControls.TapNumber(),
        }
        assert {name: outputs[name] for name in expected} == pytest.approx(expected, rel=1e-6)
        assert outputs["voltage"] == pytest.approx(list(voltage.values()), abs=1e-8)
        dss.Lines.Name("main")
        assert outputs["line_loading"][0] == pytest.approx(max(dss.CktElement.CurrentsMagAng()[:6:2]) / 2)
    assert len({outputs["tap.reg"] for outputs in steps}) > 1


@pytest.mark.parametrize("more", ["", VOLT_VAR], ids=["taps", "inverter"])
def test_a_reset_forgets_the_last_episode(script, started, more):
    model, initial, clock = started(script(more), groups=HOMES)
    first = run(model, clock, range(6))
    np.testing.assert_equal(model.reset(clock.episode), initial)
    np.testing.assert_equal(run(model, clock, range(6)), first)


def test_a_state_continues_exactly_in_any_model_object(script, started):
    model, _, clock = started(script(), groups=HOMES)
    other, _, _ = started(script(), groups=HOMES)
    run(model, clock, range(2))
    state = pickle.dumps(model.get_state())
    expected = run(model, clock, range(2, 7))
    forgetful = run(other, clock, range(2, 3))[0]
    assert (
        forgetful["steps.bank"] != expected[0]["steps.bank"] or forgetful["tap.reg"] != expected[0]["tap.reg"]
    )
    for each in (model, other, model):
        assert each.can_save_state
        each.set_state(pickle.loads(state))
        np.testing.assert_equal(run(each, clock, range(2, 7)), expected)


@pytest.mark.parametrize(
    "more",
    [VOLT_VAR, TURBINE, "New Storage.cell bus1=middle kv=12.47\n", "New Fuse.f monitoredobj=Line.main\n"],
)
def test_a_circuit_with_more_memory_than_taps_does_not_claim_to_save_it(script, started, more):
    assert not started(script(more))[0].can_save_state


def test_taps_and_capacitors_as_inputs_overrule_their_controls(script, started, own_api):
    model, _, clock = started(script(), regulators="*", capacitors="bank")
    assert (model.inputs["tap_set.reg"].low, model.inputs["tap_set.reg"].high) == (-16, 16)
    dss = own_api(script(), "Set ControlMode=off")
    for hour, (given, tap, steps) in enumerate([(-5, -5, 1), (2.6, 3, 0), (40, 16, 1)]):
        outputs = model.step({"tap_set.reg": given, "steps_set.bank": steps}, clock.after(hour * HOUR))
        dss(f"Edit Transformer.reg wdg=2 tap={1 + tap / 160}\nEdit Capacitor.bank states=[{steps}]\nSolve")
        assert (outputs["tap.reg"], outputs["steps.bank"]) == (tap, steps)
        assert outputs["voltage"] == pytest.approx(dss.Circuit.AllBusMagPu(), abs=1e-8)


@pytest.mark.parametrize(
    ("more", "choice"),
    [
        ("", {"load": "mill"}),
        (ROOF, {"pvsystem": "roof"}),
        (VOLT_VAR.replace("New InvControl", "! "), {"sgen": "roof"}),
        ("New Generator.wind bus1=middle kv=12.47 kw=50 daily=day\n", {"generator": "wind"}),
        ("New Storage.cell bus1=middle kv=12.47 kwrated=5\n", {"storage": "cell"}),
    ],
)
def test_every_kind_of_element_draws_what_it_is_given(script, started, more, choice):
    model, _, clock = started(script(more + "Set LoadMult=0\n"), groups={"a": choice, "b": choice})
    for power in (300.0, -200.0):
        outputs = model.step({"a.P": power, "b.P": 10.0}, clock)
        assert outputs["P"] - outputs["losses"] == pytest.approx(power + 10, abs=1e-2)


def test_a_generator_that_holds_its_voltage_has_no_reactive_input(script, started):
    model, _, clock = started(script(TURBINE + "Set LoadMult=0\n"), groups={"g": {"gen": "turbine"}})
    outputs = model.step({"g.P": -250.0}, clock)
    assert list(model.inputs) == ["g.P"]
    assert outputs["P"] - outputs["losses"] == pytest.approx(-250, abs=0.1)


@pytest.mark.parametrize(
    ("more", "mode", "at", "mill"),
    [
        ("", None, datetime(2024, 3, 5, 8), 1000),
        ("", "snapshot", datetime(2024, 3, 5, 8), 100),
        (
            "New Loadshape.y npts=7 interval=1 mult=[1 2 3 4 5 6 7]\nLoad.mill.yearly=y\n",
            None,
            datetime(2024, 1, 2),
            400,
        ),
    ],
)
def test_load_shapes_follow_the_calendar(script, started, more, mode, at, mill):
    model, _, clock = started(script(more), {"at": at}, groups=HOMES, mode=mode)
    outputs = model.step({"homes.P": np.zeros(2)}, clock)
    assert outputs["P"] - outputs["losses"] == pytest.approx(mill, abs=1e-2)


def test_after_a_failed_power_flow_the_next_one_is_right(script, started, warned):
    path = script("Batchedit Load.House.* vminpu=0 vlowpu=0\n")
    model, _, clock = started(path, groups=HOMES)
    expected = run(started(path, groups=HOMES)[0], clock, [1])
    for _ in range(2):
        failed = model.step({"homes.P": np.array([1e5, 1e5])}, clock)
        assert (failed["converged"], failed["voltage_min"], failed["P"]) == (False, 0, 0)
    assert len(warned()) == 1
    np.testing.assert_equal(run(model, clock, [1]), expected)


def test_a_script_from_windows_gives_the_same_result_and_its_folder_stays_as_it_is(script, started, tmp_path):
    _, expected, _ = started(script())
    folder = tmp_path / "my feeder"
    (folder / "Data").mkdir(parents=True)
    shape = ELEMENTS.split("mult=")[1].split("\n")[0]
    (folder / "Data" / "Day.CSV").write_text(shape.strip("[]").replace(" ", "\n"), newline="\r\n")
    (folder / "Data" / "Elements.DSS").write_text(
        "! Gr\xf6\xdfe\n" + ELEMENTS.replace(shape, "(file=day.csv)"), "cp1252", newline="\r\n"
    )
    master = f"/* old:\nRedirect gone.dss\n*/\nredir data\\elements.dss ! all\n{BASES}Show Voltages\n"
    (folder / "run.dss").write_text(master + "Export Currents\nBusCoords gone.csv\n", "utf-8-sig")
    files, directory = sorted(folder.rglob("*")), os.getcwd()
    _, initial, _ = started(folder / "run.dss")
    np.testing.assert_equal(initial, expected)
    assert initial["P"] - initial["losses"] == pytest.approx(500 + 700, abs=1e-2)
    assert (sorted(folder.rglob("*")), os.getcwd()) == (files, directory)


@pytest.mark.parametrize(
    ("text", "parameters", "message"),
    [
        ({"more": "New Load.x bus1=middle kilowatts=3\n"}, {}, "Master.dss, line 13: .*kilowatts"),
        (
            {"more": "Redirect Mastre.dss\n"},
            {},
            "line 13: 'Mastre.dss' was not found. Did you mean 'Master.dss'",
        ),
        ({"more": "Redirect master\n"}, {}, "run from within itself"),
        ({"end": ""}, {}, "has no base voltage"),
        ({"elements": "", "end": ""}, {}, "has no 'New Circuit'"),
        ({}, {"groups": {"a": {"load": "mil"}}}, "no enabled load 'mil'. Did you mean 'mill'"),
        ({}, {"groups": {"a": {"load": []}}}, "the group is empty"),
        ({}, {"groups": {"a": {}}}, "exactly one table"),
        ({}, {"buses": "midle"}, "Did you mean 'middle'"),
        ({}, {"regulators": "reg1"}, "no regulator 'reg1'"),
    ],
)
def test_what_cannot_work_is_refused(script, started, text, parameters, message):
    with pytest.raises(ParameterError, match=message):
        started(script(**text), **parameters)


def test_a_vector_of_the_wrong_length_is_refused(script, started):
    model, _, clock = started(script(), groups=HOMES)
    with pytest.raises(CosimError, match="3 values for 2 elements"):
        model.step({"homes.P": np.ones(3)}, clock)


def scenario(path, **parameters):
    return {
        "name": "village",
        "start_time": "2024-01-01T00:00:00",
        "end_time": "2024-01-01T03:00:00",
        "real_period": "1h",
        "federate_configs": {"grid": {"model": "opendss", "parameters": {"path": str(path), **parameters}}},
        "agent": {
            "observations": ["grid/voltage_min", "grid/tap.reg"],
            "actions": ["grid/tap_set.reg"],
            "reward": [{"term": "band", "value": "grid/voltage_min", "low": 0.95, "high": 1.05}],
        },
    }


def test_each_copy_of_an_env_has_its_own_circuit(script, make):
    envs = make(scenario(script(), regulators="reg"), num_envs=2)
    env = make(scenario(script(), regulators="reg"))
    envs.reset(seed=0)
    env.reset(seed=0)
    actions = np.float32([[-0.25], [0.5]])  # of 16 taps each way
    together = envs.step(actions)[0]
    np.testing.assert_array_equal(together[1], env.step(actions[1])[0])
    assert list(together[:, 1]) == [-4, 8] and together[0, 0] < together[1, 0]


def test_a_scenario_names_the_parameter_that_is_wrong(script, make):
    with pytest.raises(ScenarioError, match=r"(?s)grid.*regulators.*Did you mean 'reg'"):
        make(scenario(script(), regulators="rgeg"))


def homes_scenario(path):
    """The agent sets the power of both homes, and the taps and the capacitor follow their controls."""
    homes = {"first": {"load": "House1"}, "second": {"load": "House2"}}
    agent = {
        "observations": ["grid/voltage_min", "grid/P", "grid/tap.reg"],
        "actions": [{"topic": f"grid/{name}.P", "low": -1000, "high": 1000} for name in homes],
        "normalize_actions": False,
    }
    return scenario(path, groups=homes) | {"end_time": "2024-01-01T07:00:00", "agent": agent}


@pytest.mark.parametrize("more", ["", VOLT_VAR], ids=["by state", "by replay"])
def test_after_a_restore_the_trajectory_is_that_of_the_api(script, make, own_api, more):
    path = script(more)
    dss, expected = own_api(path, "Edit Load.House1 kW=0 kvar=0", "Edit Load.House2 kW=0 kvar=0"), []
    dss.Solution.SolveSnap()
    for powers in POWERS:
        for name, power in zip(("House1", "House2"), powers, strict=True):
            dss(f"Edit Load.{name} kW={power} kvar=0")
        dss.Solution.Solve()
        expected.append(
            [min(dss.Circuit.AllBusMagPu()), -dss.Circuit.TotalPower()[0], dss.RegControls.TapNumber()]
        )

    env, other = make(homes_scenario(path)), make(homes_scenario(path))
    env.reset(seed=0)
    for powers in POWERS[:2]:
        env.step(powers)
    state = pickle.loads(pickle.dumps(env.unwrapped.snapshot()))
    assert (state.federation_state is None) == bool(more)
    assert env.step([-1000, -1000])[0][2] != expected[1][2]
    other.reset(seed=1)
    for each in (env, other, env):
        found = [each.unwrapped.restore(state)[0], *(each.step(powers)[0] for powers in POWERS[2:])]
        np.testing.assert_allclose(found, expected[1:], rtol=1e-6)


MORE_VARIABLES = """
import os, threading
from cosimgym_env.models.simulators.opendss.engines import take_engine

os.environ |= {f"EARLY_{n}": "1" for n in range(200)}
import opendssdirect
os.environ |= {f"LATE_{n}": "1" for n in range(2000)}  # last, so that nothing reuses the freed array

thread = threading.Thread(target=lambda: print(take_engine().Basic.NumCircuits()))
thread.start()
thread.join()
"""


@pytest.mark.slow
def test_a_new_thread_can_use_the_library_after_environment_variables_were_added():
    spoil_freed_memory = os.environ | {"MALLOC_PERTURB_": "165"}
    assert subprocess.check_output([sys.executable, "-c", MORE_VARIABLES], env=spoil_freed_memory) == b"0\n"
