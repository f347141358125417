"""The measurements are computed here with NumPy and SciPy, so that no shift in time can cancel out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm

import fmus
from cosimgym_env import CosimError, Model, Port, ScenarioError, ScenarioManager, calibrate
from cosimgym_env.cli import main
from cosimgym_env.scenario.writer import to_yaml

START = pd.Timestamp("2024-01-01")
MONTH = 30 * 24


def logged(folder, columns, units=None, period="1h", name="log", **parameters):
    """The federate of a file with these columns. A row without any value is left out."""
    frame = pd.DataFrame(columns)
    frame.index = pd.date_range(START, periods=len(frame), freq=period, name="time")
    frame.dropna(how="all").to_csv(folder / f"{name}.csv")
    listed = {key: {"units": (units or {}).get(key)} for key in columns}
    path = str(folder / f"{name}.csv")
    return {"model": "timeseries", "parameters": {"path": path, "columns": listed} | parameters}


def scenario(hours, **federates):
    end = (START + pd.Timedelta(hours=hours)).isoformat()
    return {"start_time": "2024-01-01", "end_time": end, "real_period": "1h", "federate_configs": federates}


def reads(*keys):
    return [{"key": key, "targets": [f"log/{key}"]} for key in keys]


def keyed(federate, values):
    return {f"federate_configs.{federate}.parameters.{key}": value for key, value in values.items()}


def with_gaps(rng, columns, measured):
    """A logger that is off for two days in the fitted days and for one in the held-out ones."""
    frame = pd.DataFrame(columns)
    frame.loc[rng.random(len(frame)) < 0.1, measured] = np.nan
    frame.loc[[100, 400], measured] += 50
    frame.iloc[np.r_[200:250, 620:645]] = np.nan
    return dict(frame)


@pytest.mark.slow
def test_a_noisy_month_with_gaps_gives_the_parameters_of_a_building(tmp_path):
    true = {
        "heat_loss": 140,
        "mass_coupling": 1200,
        "air_capacity": 7e6,
        "mass_capacity": 25e6,
        "solar_aperture": 6,
        "solar_to_air": 0.5,
    }
    rng, hours = np.random.default_rng(0), np.arange(MONTH)
    inputs = {
        "T_ext": 3 - 4 * np.cos(hours * np.pi / 12) + np.repeat(rng.normal(0, 2, 30), 24),
        "ghi": np.maximum(-np.cos(hours * np.pi / 12), 0) * np.repeat(rng.uniform(50, 600, 30), 24),
        "modulation": np.repeat(rng.choice([0, 0.1, 0.6], MONTH // 4), 4),
    }
    slopes = np.zeros((5, 5))
    slopes[:2] = np.array([[-1340, 1200, 140, 3, 10_000], [1200, -1200, 0, 3, 0]]) / [[7e6], [25e6]]
    step, states = expm(slopes * 3600)[:2], [np.array([17.0, 12.0])]
    for values in zip(*inputs.values(), strict=True):
        states.append(step @ np.r_[states[-1], values])
    room = 32 + 1.8 * (np.array(states)[:-1, 0] + rng.normal(0, 0.1, MONTH))
    house = scenario(
        MONTH,
        log=logged(tmp_path, with_gaps(rng, inputs | {"T_room": room}, "T_room"), {"T_room": "degF"}, fill=0),
        pump={"model": "heat_pump", "subscribes": reads("T_ext", "modulation")},
        building={
            "model": "building",
            "parameters": {"heat_loss": {"uniform": [200, 300]}},
            "subscribes": [*reads("T_ext", "ghi"), {"key": "Q_heat", "targets": ["pump/Q_heat"]}],
        },
    )
    bounds = [(50, 400), (300, 10_000), (1e6, 2e7), (5e6, 1e8), (0, 15), (0, 1)]
    idle = keyed("pump", {"carnot_fraction": (0.3, 0.7)})
    result = calibrate(
        house,
        parameters=keyed("building", dict(zip(true, bounds, strict=True))) | idle,
        match={"building.0/T_indoor": "log.0/T_room"},
        starts=2,
    )

    for key, value in keyed("building", true).items():
        assert result.values[key] == pytest.approx(value, rel=0.1)
        low, high = result.intervals[key]
        assert 0.8 * value < low < result.values[key] < high < 1.2 * value
    assert result.undetermined == dict.fromkeys(idle, "it has no effect on the matched topics")
    assert result.values[next(iter(idle))] == pytest.approx(0.45, abs=1e-3)
    assert result.initial_state == pytest.approx(
        {"building.0/T_indoor": 17, "building.0/T_mass": 12}, abs=0.3
    )
    assert 0.08 < result.rmse["building.0/T_indoor"] < 0.15
    samples = result.samples["building.0/T_indoor"]
    assert samples["2024-01-09 09:00":"2024-01-11 09:00"].empty
    assert samples.index[samples.held_out][0] > samples.index[~samples.held_out][-1]
    assert "log.0/T_room is far off in 2 of its values" in str(result)
    ScenarioManager(house, result.values)


@pytest.mark.slow
def test_a_noisy_month_with_gaps_gives_the_parameters_of_an_fmu(tmp_path):
    rng, resistance, capacity = np.random.default_rng(1), 0.02, 5e6
    heat, temperatures = np.repeat(rng.choice([0.0, 1500.0], MONTH // 6), 6), [288.0]
    for hour, power in enumerate(heat):
        steady = 283.15 - 10 * np.cos(2 * np.pi * hour / 8760) + resistance * power
        temperatures.append(steady + (temperatures[-1] - steady) * np.exp(-3600 / resistance / capacity))
    columns = {"Q": heat / 1000, "T": np.array(temperatures[:-1]) - 273.15 + rng.normal(0, 0.2, MONTH)}
    room = scenario(
        MONTH,
        log=logged(tmp_path, with_gaps(rng, columns, "T"), {"Q": "kW", "T": "degC"}, fill="hold"),
        room={"model": "fmu", "parameters": {"path": str(fmus.room(2))}, "subscribes": reads("Q")},
    )
    bounds = {"wall.R": (0.002, 0.1), "C": (5e5, 5e7), "T_start": (275, 305), "end": (1e11, 1e13)}
    bounds = keyed("room", {f"start_values.{key}": each for key, each in bounds.items()})
    result = calibrate(room, parameters=bounds, match={"room.0/T": "log.0/T"}, starts=1)

    assert list(result.values.values())[:2] == pytest.approx([resistance, capacity], rel=0.02)
    assert list(result.undetermined) == ["federate_configs.room.parameters.start_values.end"]
    assert result.rmse["room.0/T"] < 0.25
    ScenarioManager(room, result.values)


@dataclass
class Device(Model):
    gain: float = 1.0
    factor: float = 1.0
    offset: float = 0.0
    frequency: float = 1.0
    fails_above: float = np.inf

    vectorised = True
    inputs = {"x": Port()}
    outputs = {"P": Port("W"), "small": Port(), "wave": Port()}

    def reset(self, episode):
        return dict.fromkeys(self.outputs, 0.0)

    def step(self, inputs, clock):
        if np.any(self.gain > self.fails_above):
            raise ValueError("the solver diverged")
        return {
            "P": self.gain * self.factor * inputs["x"] + self.offset,
            "small": 1e-6 * self.factor * inputs["x"],
            "wave": np.sin(self.frequency * inputs["x"]),
        }


X = np.random.default_rng(2).uniform(0, 10, 48)
NOISE = np.random.default_rng(3).normal(0, 0.05, 48)


def device(folder, measured, model=Device, **parameters):
    config = {"model": model, "parameters": parameters, "subscribes": reads("x")}
    return scenario(48, log=logged(folder, {"x": X} | measured), device=config)


def fit(given, bounds, match="P", **options):
    """The result, and its values and reasons by their last names."""
    pairs = {f"device.0/{key}": f"log.0/{key}" for key in match.split()}
    result = calibrate(given, parameters=keyed("device", bounds), match=pairs, **{"starts": 1} | options)
    short = (
        {key.rpartition(".")[2]: each for key, each in by_key.items()}
        for by_key in (result.values, result.undetermined)
    )
    return result, *short


@pytest.mark.parametrize("noise", [0, 1])
def test_parameters_that_act_only_together_are_named(tmp_path, noise):
    given = device(tmp_path, {"P": 6 * X + 2 + noise * NOISE})
    _, values, reasons = fit(given, {"gain": (0.5, 8), "factor": (1, 3), "offset": (-5, 5)})
    assert values["gain"] * values["factor"] == pytest.approx(6, rel=0.01)
    assert "only in combination with federate_configs.device.parameters.factor" in reasons["gain"]
    assert reasons.keys() == {"gain", "factor"}


def test_a_topic_of_a_tiny_scale_counts_as_much_as_a_large_one(tmp_path):
    given = device(tmp_path, {"P": 6 * X + NOISE, "small": 1e-6 * (2 * X + NOISE[::-1])})
    result, values, reasons = fit(given, {"gain": (0.5, 8), "factor": (1, 3)}, "P small")
    assert values == pytest.approx({"gain": 3, "factor": 2}, rel=0.01) and not reasons
    assert result.rmse == pytest.approx({"device.0/P": 0.05, "device.0/small": 5e-8}, rel=0.6)


def test_a_bound_that_holds_a_parameter_back_is_named(tmp_path):
    _, values, reasons = fit(device(tmp_path, {"P": 2.1 * X + NOISE}), {"gain": (1, 2), "offset": (0, 1e-3)})
    assert values["gain"] == pytest.approx(2, abs=2e-3)
    assert reasons == {
        "gain": "it rests on its upper bound",
        "offset": "its effect is smaller than the noise",
    }


def test_the_interval_holds_the_truth_although_errors_last_for_hours(tmp_path):
    lasting = np.repeat([0.9, 0.6, 1.1, -0.8, 0.7, -0.3, 0.0, 0.0], 6)
    result, *_ = fit(device(tmp_path, {"P": X + lasting}), {"offset": (-5, 5)})
    ((low, high),) = result.intervals.values()
    assert low < 0 < high < 2


class Plain(Device):
    vectorised = False


def test_values_at_which_the_simulator_fails_are_avoided_and_reported(tmp_path):
    given = device(tmp_path, {"P": 3 * X + NOISE}, Plain, gain=7, fails_above=3.002)
    result, values, reasons = fit(given, {"gain": (0.5, 8)})
    assert values["gain"] == pytest.approx(3, rel=0.01) and not reasons
    assert "could not be simulated" in str(result) and "the solver diverged" in str(result)


def test_a_simulator_that_always_fails_gives_its_error(tmp_path):
    with pytest.raises(CosimError, match=r"(?s)No values within the bounds.*the solver diverged"):
        fit(device(tmp_path, {"P": X}, Plain, fails_above=0), {"gain": (0.5, 8)})


def test_several_starts_leave_a_local_minimum(tmp_path):
    given, bounds = device(tmp_path, {"wave": np.sin(4 * X) + NOISE}), {"frequency": (0, 6)}
    assert fit(given, bounds, "wave")[1]["frequency"] != pytest.approx(4, rel=0.1)
    assert fit(given, bounds, "wave", starts=2)[1]["frequency"] == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize(
    ("period", "values", "timestamps"),
    [
        ("3h", X.reshape(-1, 3).mean(axis=1), "begin"),
        ("3h", np.r_[99, X.reshape(-1, 3).mean(axis=1)], "end"),
        ("20min", (X[:, None] + [-1, 3, -2]).ravel(), "begin"),
    ],
)
def test_a_mean_is_compared_over_the_interval_of_its_measurement(tmp_path, period, values, timestamps):
    given = device(tmp_path, {})
    meter = logged(tmp_path, {"P": 3e-3 * values}, {"P": "kW"}, period, "meter", timestamps=timestamps)
    given["federate_configs"]["meter"] = meter
    result = calibrate(
        given, parameters=keyed("device", {"gain": (1, 9)}), match={"device/P": "meter/P"}, starts=1
    )
    assert result.rmse["device/P"] < 1e-3


@dataclass
class Store(Model):
    gain: float = 1.0
    inputs, outputs = {"x": Port()}, {"P": Port()}

    def reset(self, episode):
        self.total = 0.0
        return {"P": 0.0}

    def step(self, inputs, clock):
        self.total += self.gain * inputs["x"]
        return {"P": self.total}


def test_a_state_is_compared_at_the_time_of_its_measurement(tmp_path):
    given = device(tmp_path, {"P": 3 * np.r_[0, X.cumsum()[:-1]]}, Store)
    assert fit(given, {"gain": (1, 9)}, states=["device.0/P"])[0].rmse["device.0/P"] < 0.01
    assert fit(given, {"gain": (1, 9)})[0].rmse["device.0/P"] > 1


def test_instances_that_differ_are_fitted_each_by_itself(tmp_path):
    given = device(
        tmp_path, {"a": 2 * X + 1, "b": 5 * X + 1}, gain={"uniform": [1, 3]}, factor={"uniform": [0.5, 1.5]}
    )
    federates = given["federate_configs"]
    federates["log"]["parameters"]["columns"] = {"x": {}, "P": {"source": ["a", "b"]}}
    federates["log"]["n_instances"] = federates["device"]["n_instances"] = 2
    bounds = keyed("device", {"gain": (1, 9), "offset": (0, 3)})
    result = calibrate(given, parameters=bounds, match={"device.*/P": "log.*/P"}, starts=1)
    gains, offset = result.values.values()
    assert gains["per_instance"] == pytest.approx([2, 5], rel=1e-3) and offset == pytest.approx(1, rel=0.01)
    assert "fixed at their middle: device.parameters.factor." in str(result)


def test_a_key_of_a_link_is_fitted_and_another_model_may_give_the_measurements(tmp_path):
    given = device(tmp_path, {})
    given["federate_configs"]["real"] = {"model": Device, "parameters": {"gain": 3}, "subscribes": reads("x")}
    key = "federate_configs.device.subscribes.0.scale"
    result = calibrate(given, parameters={key: (1, 9)}, match={"device/P": "real/P"}, starts=1)
    assert result.values[key] == pytest.approx(3, rel=1e-3)


def test_a_log_of_changes_has_no_gaps_where_it_holds(tmp_path):
    changes = pd.Series(X).where(np.isin(np.arange(48), [0, 1, 3, 6, 19, 21, 25, 44]))
    given = device(tmp_path, {"P": 3 * changes.ffill()})
    given["federate_configs"]["changes"] = logged(tmp_path, {"x": changes}, name="changes", fill="hold")
    result, *_ = fit(given, {"gain": (1, 9)}, inputs={"device.0/x": "changes.0/x"})
    assert len(result.samples["device.0/P"]) == 48 and result.rmse["device.0/P"] < 1e-3


def test_the_simulation_starts_where_the_log_does(tmp_path):
    given = device(tmp_path, {})
    late = {key: np.r_[[np.nan] * 10, each[10:]] for key, each in {"x": X, "P": 3 * X}.items()}
    given["federate_configs"]["log"] = logged(tmp_path, late, fill=0)
    result, *_ = fit(given, {"gain": (1, 9)}, warmup="2h")
    assert "starts at 2024-01-01 10:00" in str(result)
    assert result.samples["device.0/P"].index[0] == START + pd.Timedelta("12h")


def test_logged_inputs_replace_the_agent_and_test_periods_are_not_fitted(tmp_path):
    given = device(tmp_path, {"P": np.where(np.arange(48) < 24, 5, 3) * X})
    given["federate_configs"]["device"]["subscribes"] = [{"key": "x"}]
    given["federate_configs"]["battery"] = {"model": "battery"}
    given["agent"] = {
        "observations": ["device.0/P"],
        "actions": [{"topic": "device.0/x", "low": 0, "high": 10}, "battery.0/P_set"],
        "episode": {"test": [{"start": "2024-01-01", "end": "2024-01-02"}]},
    }
    with pytest.raises(CosimError, match=r"The agent sets device\.0/x, on which"):
        fit(given, {"gain": (1, 9)})
    result, values, _ = fit(given, {"gain": (1, 9)}, inputs={"device.0/x": "log.0/x"})
    assert values["gain"] == pytest.approx(3, rel=1e-4) and "The fit of device.0/P is poor" in str(result)
    assert result.rmse["device.0/P"] == pytest.approx(2 * np.sqrt(np.mean(X[:24] ** 2)), rel=1e-3)


@pytest.mark.parametrize(
    ("bounds", "options", "error", "words"),
    [
        ({"gain": (2, 1)}, {}, CosimError, "the lower one first"),
        ({"gain": 2}, {}, CosimError, "two finite numbers"),
        ({"gian": (1, 2)}, {}, ScenarioError, "Did you mean 'gain'"),
        ({"gain": (1, 2)}, {"match": "wave"}, CosimError, "log has no output 'wave'"),
        ({"gain": (1, 2)}, {"warmup": "3d"}, CosimError, "no measurement to compare"),
        ({"gain": (1, 2)}, {"warmup": "47h"}, CosimError, "too few"),
        ({"gain": (1, 2)}, {"states": ["device.0/wave"]}, CosimError, "no simulated topic"),
        ({"gain": (1, 2)}, {"starts": 0}, CosimError, "at least 1"),
    ],
)
def test_what_cannot_be_calibrated_is_refused(tmp_path, bounds, options, error, words):
    with pytest.raises(error, match=words):
        fit(device(tmp_path, {"P": X}), bounds, **options)


@dataclass
class Lamp(Model):
    power: float = 1.0

    inputs = {"on": Port(type="boolean")}
    outputs = {"P": Port()}

    def step(self, inputs, clock):
        return {"P": self.power * inputs["on"]}


def test_a_switch_that_changes_within_a_step_is_refused(tmp_path):
    on = np.random.default_rng(0).integers(0, 2, 96)
    log = logged(tmp_path, {"on": on, "P": 3 * on}, period="15min")
    given = scenario(24, log=log, lamp={"model": Lamp, "subscribes": reads("on")})
    options = {"parameters": keyed("lamp", {"power": (1, 9)}), "match": {"lamp.0/P": "log.0/P"}, "starts": 1}
    with pytest.raises(CosimError, match=r"lamp/on takes only on or off.*real_period"):
        calibrate(given, **options)
    (power,) = calibrate(given, {"real_period": "15min"}, **options).values.values()
    assert power == pytest.approx(3, rel=1e-3)


def test_the_command_writes_a_scenario_that_runs_from_another_folder(tmp_path, capsys):
    log = logged(tmp_path, {"T_ext": X, "modulation": X / 10, "heat": 0.7 * X}, {"heat": "kW"})
    log["parameters"]["path"] = "log.csv"
    pump = {"model": "heat_pump", "subscribes": reads("T_ext", "modulation")}
    source, output = tmp_path / "pump.yaml", tmp_path / "results" / "fitted.yaml"
    source.write_text(text := to_yaml(scenario(48, log=log, pump=pump)))
    output.parent.mkdir()
    command = ["calibrate", str(source), "--match", "pump.0/Q_heat=log.0/heat", "--starts", "1"]
    command += ["--parameter", "federate_configs.pump.parameters.max_heat=1e3,2e4"]

    assert main([*command, "-o", str(output)]) == 0
    assert "pump.parameters.max_heat  7000" in capsys.readouterr().out
    assert ScenarioManager(output).run().frame["pump.0/Q_heat"].tolist() == pytest.approx(700 * X, rel=1e-4)
    assert main([*command, "-o", str(source)]) == 1
    assert "this file exists" in capsys.readouterr().err and source.read_text() == text
