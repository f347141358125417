"""The FMU model, driven directly, on FMUs that are compiled here."""

import logging
import math
import pickle
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from zipfile import ZipFile
from zoneinfo import ZoneInfo

import fmpy
import numpy as np
import pytest

import fmus
from cosimgym_env.errors import CosimError, ParameterError
from cosimgym_env.model_api import Clock, Episode, Port, Setting
from cosimgym_env.model_api.timezones import to_timestamp
from cosimgym_env.models.simulators.fmu.model import FMU
from cosimgym_env.plan.units import conversion
from fmus import room

DT, DAY = 900.0, 86400.0
JULY = datetime(2023, 7, 1)
YEAR = Setting(datetime(2023, 1, 1), datetime(2024, 1, 1), DT)
HEATING = {"Q": 1500.0, "on": True, "stage": 1}

both_versions = pytest.mark.parametrize("fmi", [2, 3])


@pytest.fixture
def make():
    models = []

    def prepared(path, setting=YEAR, **parameters):
        models.append(FMU(path, **parameters))
        models[-1].prepare(setting)
        return models[-1]

    yield prepared
    for model in models:
        model.close()


def run(model, inputs, start=JULY, **init_state):
    """The initial outputs, then those of each step."""
    episode = Episode(to_timestamp(start), init_state=init_state)
    initial = model.reset(episode)
    return [initial] + [model.step(each, Clock(episode, k * DT, DT)) for k, each in enumerate(inputs)]


@both_versions
def test_ports_come_from_the_model_description(make, fmi):
    model = make(room(fmi))
    assert model.inputs == {
        "Q": Port(units="W", low=0, high=5000, default=100.0, description="heating"),
        "stage": Port(type="integer", low=1, high=2, default=1),
        "on": Port(type="boolean", low=0, high=1, default=True),
    }
    assert model.outputs == {
        "T": Port(units="K", low=200, high=400),
        "energy": Port(units="J", low=0, default=0.0),
        "steps": Port(type="integer"),
        "warm": Port(type="boolean", low=0, high=1),
    }


@both_versions
def test_agrees_with_simulate_fmu(make, fmi):
    rng, n, start = np.random.default_rng(0), 48, 181 * DAY
    inputs = [
        {"Q": rng.uniform(0, 900), "on": rng.random() < 0.7, "stage": rng.integers(1, 3)} for _ in range(n)
    ]
    start_values = {"wall.R": 0.02, "T_start": 290.0}
    ours = run(make(room(fmi), start_values=start_values), inputs)

    # Two rows a step make FMPy hold each input rather than interpolate it.
    rows = [(start + (k + end) * DT, *each.values()) for k, each in enumerate(inputs) for end in (0, 1)]
    signals = np.array(rows, [("time", float), ("Q", float), ("on", bool), ("stage", int)])
    theirs = fmpy.simulate_fmu(
        room(fmi),
        start_time=start,
        stop_time=start + n * DT,
        output_interval=DT,
        start_values=start_values,
        input=signals,
    )
    for name in ("T", "energy", "steps", "warm"):
        assert [each[name] for each in ours] == theirs[name].tolist()
    assert {each["warm"] for each in ours} == {False, True}


@both_versions
@pytest.mark.parametrize(("step_size", "error"), [(None, 1e-3), (5.0, 1e-5)])
def test_the_mean_of_a_power_closes_the_fmus_energy_balance(make, fmi, step_size, error):
    capacity = 1e5  # a time constant of about one step, so that the step's end says little of its mean
    model = make(room(fmi), expose=["loss"], start_values={"C": capacity}, step_size=step_size)
    rows = run(model, [HEATING | {"Q": power} for power in (3000.0, 0.0, 5000.0, 1000.0)])
    lost = np.diff([row["energy"] - capacity * row["T"] for row in rows])
    assert [row["loss"] * DT for row in rows[1:]] == pytest.approx(lost, rel=error)


def test_mean_names_the_outputs_that_are_averaged(make):
    model = make(room(3), expose=["loss", "time", "zones"], mean=["time", "zones"], time_origin="episode")
    _, row = run(model, [HEATING])
    assert row["time"] == pytest.approx(DT / 2) and model.outputs["time"].is_state is False
    assert row["zones"] == pytest.approx([(293.15 + row["T"]) / 2] * 3, abs=0.01)
    assert row["loss"] == pytest.approx((row["T"] - 273.15) / 0.01, abs=0.01)


VARIABLE_STEP = 'canHandleVariableCommunicationStepSize="true"'


@pytest.mark.parametrize(
    ("interface", "stated", "parameters", "steps"),
    [
        (VARIABLE_STEP, 900, {}, 15),
        (VARIABLE_STEP, 900, {"mean": []}, 1),
        (f'{VARIABLE_STEP} fixedInternalStepSize="300"', 900, {}, 3),
        ("", 25, {}, 18),
        ("", 0.001, {}, 15),
        ("", 7, {"step_size": 450}, 2),
    ],
)
def test_communication_steps_suit_the_fmu(make, tmp_path, interface, stated, parameters, steps):
    experiment = f'<DefaultExperiment stepSize="{stated}"/><ModelVariables>'
    path = fmus.edited(
        room(3), tmp_path / "x.fmu", {VARIABLE_STEP: interface, "<ModelVariables>": experiment}
    )
    assert run(make(path, expose=["loss"], **parameters), [HEATING])[1]["steps"] == steps


def test_a_mean_needs_the_step_of_an_fmu_with_a_fixed_one(make, tmp_path):
    with pytest.raises(ParameterError, match=r"step_size: the mean of 'loss' .* `step_size: 900`"):
        make(fmus.edited(room(2), tmp_path / "x.fmu", {VARIABLE_STEP: ""}), expose=["loss"])


@pytest.mark.parametrize(
    ("origin", "seconds"),
    [("year", 181 * DAY), ("episode", 0), (datetime(2023, 6, 30, 12), DAY / 2)],
)
def test_time_counts_from_the_origin(make, origin, seconds):
    outputs = run(make(room(2), time_origin=origin, expose=["time", "weather.T[1]"]), [HEATING])
    assert [each["time"] for each in outputs] == [seconds, seconds + DT]
    assert outputs[0]["weather.T[1]"] == pytest.approx(
        283.15 - 10 * math.cos(2 * math.pi * seconds / (365 * DAY))
    )


def test_time_runs_evenly_through_daylight_saving_and_new_year(make):
    rome = ZoneInfo("Europe/Rome")
    setting = Setting(datetime(2023, 3, 1, tzinfo=rome), datetime(2024, 3, 1, tzinfo=rome), DT)
    model = make(room(2), setting, expose=["time"])
    assert run(model, [], JULY.replace(tzinfo=rome))[0]["time"] == 181 * DAY - 3600
    assert run(model, [], datetime(2024, 1, 2, tzinfo=rome))[0]["time"] == 366 * DAY


@both_versions
@pytest.mark.parametrize("reuse", [False, True])
def test_reset_is_exact_at_any_start(make, fmi, reuse):
    used = make(room(fmi), reuse_instance=reuse, expose=["resets"])
    run(used, [HEATING] * 5, datetime(2023, 11, 5), T_start=300.0, energy=7.0)
    again = run(used, [HEATING] * 5)
    assert {each.pop("resets") > 0 for each in again} == {reuse}
    assert again == run(make(room(fmi)), [HEATING] * 5)


@pytest.mark.parametrize("flaw", ["IDLE_RESET", "GLOBAL_STATE"])
def test_reset_is_exact_for_an_fmu_that_keeps_its_state(make, flaw):
    model = make(room(2, flaw))
    assert run(model, [HEATING] * 3) == run(model, [HEATING] * 3)


@both_versions
def test_an_fmu_that_refuses_to_reset_gets_new_instances(make, fmi, caplog):
    model = make(room(fmi, "NO_RESET"), reuse_instance=True)
    assert run(model, [HEATING]) == run(model, [HEATING]) == run(model, [HEATING])
    (warning,) = caplog.messages
    assert "reset is not implemented" in warning


@both_versions
def test_init_state_overrides_start_values(make, fmi):
    model = make(room(fmi), start_values={"T_start": 280, "label": "Küche", "Q": 7}, expose=["label"])
    assert model.inputs["Q"].default == 7
    assert run(model, [])[0]["label"] == "Küche"
    assert run(model, [], T_start=300.0)[0]["T"] == 300
    assert run(model, [])[0]["T"] == 280


@both_versions
def test_an_exposed_tunable_parameter_is_an_input(make, fmi):
    model = make(room(fmi), expose=["T_mean", "weather.T[1]"])
    cold, warm = (run(model, [HEATING | {"T_mean": mean}])[1]["weather.T[1]"] for mean in (270.0, 275.0))
    assert warm - cold == pytest.approx(5)


def test_arrays_are_vector_ports(make):
    model = make(room(3), expose=["zones", "shares"], start_values={"shares": [1.0, 2.0, 3.0]})
    assert model.outputs["zones"] == Port(units="K", type="vector", size=3)
    first, second = run(model, [HEATING | {"shares": np.array([0.5, 1, 0])}])
    assert first["zones"].tolist() == [293.15, 2 * 293.15, 3 * 293.15]
    assert second["zones"].tolist() == [second["T"] / 2, second["T"], 0]
    with pytest.raises(CosimError, match="'shares' has 3 elements, but got 2"):
        run(model, [HEATING | {"shares": np.ones(2)}])


def with_unit(fmi, folder, name, base=None, relative=False):
    """The room, with that unit for its output `energy`."""
    definition = "" if base is None else f"<BaseUnit {base}/>"
    edits = {
        '<Unit name="K"/>': "",
        '<Unit name="J"/>': f'<Unit name="{name}">{definition}</Unit>',
        'unit="J"': f'unit="{name}" relativeQuantity="{str(relative).lower()}"',
    }
    return fmus.edited(room(fmi), folder / "x.fmu", edits)


FAHRENHEIT = 'K="1" factor="0.5555555555555556" offset="255.3722222222222"'
PRESSURE = 'kg="1" m="-1" s="-2"'


@pytest.mark.parametrize(
    ("name", "base"),
    [
        ("kW", 'kg="1" m="2" s="-3" factor="1000"'),
        ("degF", FAHRENHEIT),
        ("degC", 'K="1"'),
        ("Ohm", 'kg="1" m="2" s="-3" A="-2"'),
        ("m.s-1", 'm="1" s="-1"'),
        ("rpm", 's="-1" rad="1" factor="0.10472"'),
        ("rpm", 's="-1" factor="0.10471975511965977"'),
        ("rpm", 's="-1" factor="0.016666666666666666"'),
        ("Hz", 's="-1"'),
        ("Hz", 's="-1" rad="1" factor="6.283185307179586"'),
        ("%", 'factor="0.01"'),
        ("EUR/kWh", 'kg="-1" m="-2" s="2" factor="2.777777777777778e-7"'),
        ("people", ""),
        ("people", None),
    ],
)
def test_a_unit_keeps_its_name_where_the_definition_agrees(make, tmp_path, caplog, name, base):
    assert make(with_unit(2, tmp_path, name, base)).outputs["energy"].units == name
    assert not caplog.messages


@both_versions
@pytest.mark.parametrize(
    ("name", "base", "relative", "target", "ten_is"),
    [
        ("degF", FAHRENHEIT, True, "K", 50 / 9),
        ("degF", None, True, "degC", 50 / 9),
        ("Grad F", FAHRENHEIT, True, "degC", 50 / 9),
        ("Grad F", FAHRENHEIT, False, "degC", -110 / 9),
        ("K", 'K="1"', True, "degC", 10),
        ("mK", None, True, "degF", 0.018),
        ("atü", f'{PRESSURE} factor="98066.5" offset="101325"', False, "bar", 10.8199),
        ("atü", f'{PRESSURE} factor="98066.5" offset="101325"', True, "bar", 9.80665),
        ("U/min", 's="-1" rad="1" factor="0.10471975511965977"', False, "Hz", 1 / 6),
        ("U/min", 's="-1" factor="0.016666666666666666"', False, "rpm", 10),
        ("Promille", 'factor="0.001"', False, "%", 1),
    ],
)
def test_a_unit_converts_as_the_fmu_defines_it(make, tmp_path, fmi, name, base, relative, target, ten_is):
    units = make(with_unit(fmi, tmp_path, name, base, relative)).outputs["energy"].units
    scale, offset = conversion(units, target)
    assert 10 * scale + offset == pytest.approx(ten_is, rel=1e-9)


@pytest.mark.parametrize(
    ("name", "base", "units"),
    [("C", 'K="1" offset="273.15"', "1 K + 273.15"), ("gal", 'm="3" factor="0.00454609"', "0.00454609 m^3")],
)
def test_the_definition_wins_over_a_name_that_means_something_else(make, tmp_path, caplog, name, base, units):
    assert make(with_unit(3, tmp_path, name, base)).outputs["energy"].units == units
    assert f"defines its unit '{name}' as {units}" in caplog.text


def test_a_variable_overrides_its_types_relative_quantity(make, tmp_path):
    edits = {
        '<Real unit="K"': '<Real relativeQuantity="true" unit="K"',
        'start="283.15"': 'relativeQuantity="false" start="283.15"',
    }
    model = make(fmus.edited(room(2), tmp_path / "x.fmu", edits), expose=["T_mean"])
    assert (model.outputs["T"].units, model.inputs["T_mean"].units) == ("delta_degC", "K")


def with_default_experiment(folder, attributes):
    edits = {"<ModelVariables>": f"<DefaultExperiment {attributes}/><ModelVariables>"}
    return fmus.edited(room(2), folder / "x.fmu", edits)


@pytest.mark.parametrize(
    ("attributes", "origin", "warnings"),
    [
        ('startTime="0" stopTime="10"', "year", 1),
        ('startTime="0"', "year", 1),
        ('stopTime="31536000"', "year", 0),
        ('tolerance="1e-6"', "year", 0),
        ('stopTime="10"', "episode", 0),
        ('stopTime="10"', datetime(2023, 1, 1), 0),
    ],
)
def test_a_start_outside_the_default_experiment_warns_once(
    make, tmp_path, caplog, attributes, origin, warnings
):
    path = with_default_experiment(tmp_path, attributes)
    models = [make(path, time_origin=origin) for _ in range(2)]
    run(models[0], [], YEAR.start_time)
    assert not caplog.messages
    for model in models * 2:
        run(model, [], JULY)
    assert len(caplog.messages) == warnings


def test_a_scenario_that_starts_outside_the_default_experiment_warns_in_planning(make, tmp_path, caplog):
    make(with_default_experiment(tmp_path, 'stopTime="10"'), Setting(JULY, YEAR.end_time, DT))
    assert "`time_origin: episode`" in caplog.text


@both_versions
@pytest.mark.parametrize(("origin", "start"), [("year", 181 * DAY), ("episode", 0)])
@pytest.mark.parametrize(("hours", "days"), [(6, 1), (24, 2)])
def test_the_stop_time_is_whole_days_away_and_allows_a_step_beyond_the_end(
    make, fmi, origin, start, hours, days
):
    setting = Setting(YEAR.start_time, JULY + timedelta(hours=hours), DT)
    outputs = run(make(room(fmi), setting, time_origin=origin, expose=["stop"]), [HEATING] * (4 * hours + 1))
    assert {each["stop"] for each in outputs} == {start + days * DAY}


@both_versions
def test_each_instance_has_a_name_of_its_own_in_all_episodes(make, fmi):
    models = [make(room(fmi), expose=["name"]) for _ in range(2)]
    first, second, first_again = (run(model, [])[0]["name"] for model in [*models, models[0]])
    assert first == first_again != second


@both_versions
@pytest.mark.parametrize("reuse", [False, True])
def test_the_initial_state_follows_the_first_steps_inputs(make, fmi, reuse):
    model = make(room(fmi), start_values={"steady": True}, expose=["T_mean"], reuse_instance=reuse)
    _, first, second = run(model, [HEATING | {"T_mean": 273.15}, HEATING | {"Q": 0, "T_mean": 273.15}])
    assert first["T"] == pytest.approx(283.15 + 15, abs=0.01)
    assert second["T"] == pytest.approx(283.15 + 15 * math.exp(-DT / 2e4), abs=0.01)
    assert (first["steps"], second["steps"]) == (1, 2)


def test_an_input_with_a_start_value_keeps_it_and_the_fmu_initialises_once(make):
    model = make(room(2), start_values={"steady": True}, expose=["resets"], reuse_instance=True)
    _, first = run(model, [HEATING], Q=0.0)
    assert first["T"] == pytest.approx(293.15 + 15 * (1 - math.exp(-DT / 2e4)), abs=0.01)
    assert first["resets"] == 0


@pytest.mark.parametrize(
    ("fmi", "fmi_type", "fits", "too_large"),
    [
        (2, "Integer", 2**31 - 1, 2**31),
        (3, "Int8", 127, 300),
        (3, "Int8", -128, math.nan),
        (3, "Float32", 2**99, 1e39),
    ],
)
def test_a_number_that_its_type_cannot_hold_is_refused(make, tmp_path, fmi, fmi_type, fits, too_large):
    edits = {
        '<Enumeration declaredType="Stage"': f"<{fmi_type}",
        '<Enumeration name="stage" valueReference="9" causality="input" declaredType="Stage"': (
            f'<{fmi_type} name="stage" valueReference="9" causality="input"'
        ),
    }
    model = make(fmus.edited(room(fmi), tmp_path / "x.fmu", edits))
    assert run(model, [HEATING | {"stage": fits, "Q": 1 / fits}])[1]["energy"] == pytest.approx(DT)
    with pytest.raises(CosimError, match=f"'stage' has the type {fmi_type}, which holds"):
        run(model, [HEATING, HEATING | {"stage": too_large}])
    with pytest.raises(ParameterError, match="start_values: 'stage'"):
        make(model.path, start_values={"stage": too_large})


@both_versions
def test_a_failed_step_quotes_the_fmu_and_the_next_reset_works(make, fmi, capfd):
    model = make(room(fmi), reuse_instance=True)
    before = run(model, [HEATING])
    with pytest.raises(CosimError, match=r"(?s)room.fmu failed .* 15638400 s.*says: cannot cool with -5 W"):
        run(model, [HEATING | {"Q": -5.0}])
    assert run(model, [HEATING]) == before
    assert capfd.readouterr() == ("", "")


@both_versions
@pytest.mark.parametrize(("steps", "warnings"), [(2, 0), (1.5, 1)])
def test_an_fmu_may_end_the_simulation_in_its_last_step(make, fmi, caplog, steps, warnings):
    model = make(room(fmi), time_origin="episode", start_values={"end": steps * DT})
    assert run(model, [HEATING] * 2)[-1]["energy"] == 1500 * steps * DT
    assert len(caplog.messages) == warnings
    with pytest.raises(CosimError, match=f"asked to end the simulation at its time {steps * DT:g} s"):
        run(model, [HEATING] * 3)


@both_versions
def test_only_problems_are_logged_if_the_fmu_has_categories_for_them(make, fmi, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "cosimgym_env")
    run(make(room(fmi)), [HEATING])
    assert not caplog.messages
    without = fmus.edited(room(fmi), tmp_path / "x.fmu", {'<Category name="logStatusError"/>': ""})
    with pytest.raises(CosimError, match="cannot cool"):
        run(make(without), [HEATING | {"Q": -5.0}])
    assert "FMU: a step of 900 s" in caplog.messages


@both_versions
@pytest.mark.parametrize("saved_at", [0, 2])
def test_a_state_continues_in_the_same_and_in_another_object(make, fmi, saved_at):
    episode, inputs = Episode(to_timestamp(JULY)), [HEATING | {"Q": 300.0 * k} for k in range(1, 6)]

    def steps(model, first, last):
        return [model.step(inputs[k], Clock(episode, k * DT, DT)) for k in range(first, last)]

    model, other = (make(room(fmi), start_values={"steady": True}) for _ in range(2))
    expected = run(other, inputs)[1 + saved_at :]
    assert model.can_save_state
    model.reset(episode)
    steps(model, 0, saved_at)
    state = pickle.dumps(model.get_state())
    assert steps(model, saved_at, 5) == expected
    other.reset(episode)
    for each in (model, other, model):
        each.set_state(pickle.loads(state))
        assert steps(each, saved_at, 5) == expected


@both_versions
def test_a_state_holds_whether_the_fmu_has_ended(make, fmi):
    model, episode = (
        make(room(fmi), time_origin="episode", start_values={"end": DT}),
        Episode(to_timestamp(JULY)),
    )
    model.reset(episode)
    before = model.get_state()
    outputs = model.step(HEATING, Clock(episode, 0.0, DT))
    after = model.get_state()
    model.set_state(before)
    assert model.step(HEATING, Clock(episode, 0.0, DT)) == outputs
    model.reset(episode)
    model.set_state(after)
    with pytest.raises(CosimError, match="asked to end"):
        model.step(HEATING, Clock(episode, DT, DT))


@both_versions
def test_saving_and_restoring_frees_every_state_of_the_fmu(make, fmi):
    model = make(room(fmi), expose=["states"])
    run(model, [HEATING])
    for _ in range(10):
        model.set_state(model.get_state())
    assert model.step(HEATING, Clock(Episode(to_timestamp(JULY)), DT, DT))["states"] == 0


@both_versions
@pytest.mark.parametrize("ability", ["canGetAndSet", "canSerialize"])
def test_an_fmu_without_state_functions_cannot_save_its_state(make, fmi, tmp_path, ability):
    edits = {f'{ability}FMUstate="true"': "", f'{ability}FMUState="true"': ""}
    model = make(fmus.edited(room(fmi), tmp_path / "x.fmu", edits))
    assert not model.can_save_state
    run(model, [HEATING])
    with pytest.raises(CosimError, match="cannot save its state"):
        model.get_state()


@both_versions
def test_warnings_of_the_fmu_are_logged(make, fmi, caplog):
    run(make(room(fmi)), [HEATING | {"Q": 3e4}])
    assert caplog.record_tuples == [("cosimgym_env", logging.WARNING, "FMU: 30000 W is a lot")]


def test_instances_share_one_folder_that_planning_never_makes(make, tmp_path, monkeypatch):
    path = fmus.edited(room(2), tmp_path / "room.fmu", {})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    models = [make(path), make(path)]
    assert not list(tmp_path.glob("cosimgym-*"))
    hot, cold = run(models[0], [HEATING]), run(models[1], [HEATING | {"on": False}])
    assert hot[1]["T"] > cold[1]["T"]
    for model in models:
        assert len(list(tmp_path.glob("cosimgym-*"))) == 1
        model.close()
    assert not list(tmp_path.glob("cosimgym-*"))


def test_an_fmu_that_allows_one_instance_a_process_says_so(make):
    assert make(room(2, "GLOBAL_STATE")).one_per_process
    assert not make(room(2)).one_per_process


@pytest.mark.parametrize(
    ("fmi", "edits", "message"),
    [
        (2, {f"binaries/{fmpy.platform}": "binaries/win32"}, f"built for win32.*is {fmpy.platform}"),
        (3, {fmpy.platform_tuple: "x86-windows"}, "built for x86-windows"),
        (2, {f"binaries/{fmpy.platform}": "sources"}, "fmpy compile x.fmu"),
        (2, {"<CoSimulation": "<ModelExchange"}, "model exchange only"),
        (3, {"<CoSimulation": "<ModelExchange"}, "model exchange only"),
        (2, {"modelDescription.xml": "room/modelDescription.xml"}, "no modelDescription.xml at its top"),
        (2, {"</ModelVariables>": ""}, "cannot read x.fmu's modelDescription.xml"),
    ],
)
def test_an_unusable_fmu_says_why(make, tmp_path, fmi, edits, message):
    with pytest.raises(ParameterError, match=f"^path: .*{message}"):
        make(fmus.edited(room(fmi), tmp_path / "x.fmu", edits))


def test_fmi_1_is_refused(make, tmp_path):
    root = '<fmiModelDescription fmiVersion="1.0" numberOfContinuousStates="0" numberOfEventIndicators="0">'
    with ZipFile(tmp_path / "x.fmu", "w") as archive:
        archive.writestr("modelDescription.xml", f"{root}<ModelVariables/></fmiModelDescription>")
    with pytest.raises(ParameterError, match=r"is FMI 1\.0"):
        make(tmp_path / "x.fmu")


def test_a_file_that_is_no_fmu_says_why(make, tmp_path):
    with pytest.raises(ParameterError, match="there is no file"):
        make(tmp_path / "x.fmu")
    (tmp_path / "x.fmu").write_text("version 1 of a large-file pointer")
    with pytest.raises(ParameterError, match="not a zip archive"):
        make(tmp_path / "x.fmu")


def test_a_library_that_does_not_load_leaves_the_working_directory(make, tmp_path):
    with ZipFile(tmp_path / "x.fmu", "w") as archive:
        archive.write(fmus.HERE / "room2.xml", "modelDescription.xml")
        archive.writestr(f"binaries/{fmpy.platform}/room{fmpy.sharedLibraryExtension}", "not a library")
    model, here = make(tmp_path / "x.fmu"), Path.cwd()
    with pytest.raises(CosimError, match=r"x\.fmu could not start.*Failed to load shared library"):
        run(model, [])
    assert Path.cwd() == here


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"start_values": {"wall.r": 1}}, "start_values: .*Did you mean 'wall.R'"),
        ({"start_values": {"T": 300}}, "does not let 'T' .output. be set"),
        ({"start_values": {"T_start": 20}}, "must be at least 200 K, not 20"),
        ({"start_values": {"C": "big"}}, "takes double values, not 'big'"),
        ({"start_values": {"C": [1.0, 2.0]}}, "not a list"),
        ({"start_values": {"stage": 1.5}}, "takes integer values"),
        ({"start_values": {"label": 3}}, "takes string values"),
        ({"start_values": {"shares": [1.0]}}, "has 3 elements, but got 1"),
        ({"mean": ["steps"]}, "mean: 'steps' is no output of a real type"),
        ({"step_size": 400}, "step_size: .*900 s must be a whole multiple of 400 s"),
        ({"expose": ["zone"]}, "expose: .*Did you mean 'zones'"),
    ],
)
def test_bad_parameters_are_refused(make, parameters, message):
    with pytest.raises(ParameterError, match=message):
        make(room(3), **parameters)
