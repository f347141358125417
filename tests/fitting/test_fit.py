"""`cosimgym fit`, and the model `surrogate`."""

import json
from contextlib import closing
from dataclasses import replace
from datetime import datetime
from functools import cache

import numpy as np
import pandas as pd
import pytest
import yaml
from cabins import START, TEST, Cabin, Dice, scenario, thermostat

from cosimgym_env import Port, ScenarioError, check_model
from cosimgym_env.cli import main
from cosimgym_env.errors import CosimError
from cosimgym_env.fitting.regression import Structure
from cosimgym_env.fitting.selection import fit_structure
from cosimgym_env.fitting.setpoints import with_exact_setpoints
from cosimgym_env.fitting.task import Task
from cosimgym_env.fitting.unaffected import recorded_days
from cosimgym_env.fitting.windows import Windows
from cosimgym_env.models.surrogate.dynamics import Setpoint
from cosimgym_env.models.surrogate.fit import Fit
from cosimgym_env.plan.build import build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.rollout import policies
from cosimgym_env.rollout.episodes import Rollouts
from cosimgym_env.rollout.logged_segments import read_segments
from cosimgym_env.rollout.surrogates import excite, fit_surrogate, measure, with_surrogates


@cache
def data():
    return excite(build(scenario()), ["cabin"])["cabin"]


@cache
def fitted():
    return fit_surrogate(build(scenario()), "cabin", data())[0]


@pytest.fixture
def path(tmp_path):
    (tmp_path / "cabin.json").write_text(fitted().to_json())
    return tmp_path / "cabin.json"


@pytest.fixture
def fit_command(tmp_path, capsys):
    def run(*options, model="cabins:Cabin"):
        config = scenario({"model": model}, evaluation={})
        (tmp_path / "cabin.yaml").write_text(yaml.safe_dump(config))
        output = ["-o", str(tmp_path / "fit.json")]
        code = main(["fit", str(tmp_path / "cabin.yaml"), "--federate", "cabin", *output, *map(str, options)])
        printed = capsys.readouterr()
        return Fit.read(tmp_path / "fit.json") if code == 0 else None, printed.out + printed.err

    return run


def temperatures(compiled, episodes, action=0.5):
    with closing(Rollouts(compiled)) as rollouts:
        traces = rollouts.traces(episodes, policies.controlled(policies.Constant, {"cabin.*/u": action}))
    return np.array([each.observations[:, 0] for each in traces])


def test_a_fit_finds_the_weather_and_what_is_not_linear():
    fit = fitted()
    assert fit.unaffected.names == ["T_ext"]
    assert "gains that follow the signals" in fit.structure and "inputs with bends" in fit.structure
    assert fit.errors["T"].rmse < 0.05 and fit.errors["P"].rmse < 10
    assert fit.why_not_to_plan_on is None


def test_a_small_power_does_not_decide_whether_a_fit_is_good_enough():
    fit = fitted()
    errors = {"T": replace(fit.errors["T"], relative=0.9), "P": fit.errors["P"]}
    assert "90% for T" in replace(fit, errors=errors).why_not_to_plan_on
    powers = replace(fit.dynamics, has_floor=[True, True])
    assert (
        replace(
            fit, errors=errors, dynamics=powers, outputs=fit.outputs | {"T": fit.outputs["P"]}
        ).why_not_to_plan_on
        is None
    )


def test_excitation_keeps_near_the_band_without_a_rule_and_away_from_test_days():
    first, last = (pd.Timestamp(TEST[each]).timestamp() for each in ("start", "end"))
    assert all(each.start + 3600 * each.steps <= first or each.start >= last for each in data())
    values = np.concatenate([each.outputs["T"] for each in data()[:-6]])
    assert 16 < values.min() < 20 and 23 < values.max() < 28


class Oversized(Cabin):
    """At full power, it would be at about 70 degC within one step."""

    def step(self, inputs, clock):
        outputs = super().step(inputs, clock)
        self.T = outputs["T_ext"] + 80 * inputs["u"] - 15 * inputs["u"] ** 3
        return outputs | {"T": self.T}


def test_excitation_keeps_a_quick_and_oversized_plant_near_its_band():
    segments = excite(build(scenario({"model": Oversized})), ["cabin"])["cabin"]
    coldest, warmest = np.percentile([each.outputs["T"] for each in segments if each.steps > 24], [5, 95])
    assert 5 < coldest < 20 and 24 < warmest < 40


def test_excitation_turns_back_before_a_large_step_ends_the_episode():
    config = scenario(real_period="3h")
    config["agent"]["reward"].pop()
    config["agent"]["terminate"] = [{"topic": "cabin.0/T", "below": 17, "above": 25}]
    assert sum(each.steps for each in excite(build(config), ["cabin"])["cabin"]) > 0.9 * 60 * 8


@pytest.mark.slow
def test_the_command_gives_the_same_file_whatever_the_test_days_hold(fit_command, tmp_path):
    fit, printed = fit_command("--set", "federate_configs.cabin.parameters.frost=[20, 21.9]")
    assert fit.to_json() == fitted().to_json()
    assert "is good enough to plan on" in printed and f"{fit.errors['T'].rmse:.4g}" in printed
    assert json.loads((tmp_path / "fit.json").read_text())["format"] == 1
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_command_says_when_a_fit_is_poor(fit_command):
    _, printed = fit_command(model=f"cabins:{Dice.__name__}")
    assert "is not good enough to plan on" in printed and "% for P" in printed


@pytest.mark.slow
def test_run_shows_an_episode_of_the_mpc(tmp_path, capsys):
    (tmp_path / "cabin.yaml").write_text(yaml.safe_dump(scenario({"model": "cabins:Cabin"}, evaluation={})))
    assert main(["run", str(tmp_path / "cabin.yaml"), "--baseline", "mpc", "--seed", "0"]) == 0
    assert -3 < float(capsys.readouterr().out.partition("Return of the mpc: ")[2]) < 0


def test_the_surrogate_has_the_ports_and_follows_the_real_federate(path):
    real, replaced = build(scenario()), build(scenario({"model": "surrogate", "parameters": {"path": path}}))
    assert replaced.plan.federates["cabin"].inputs == Cabin.inputs
    assert replaced.plan.federates["cabin"].outputs == Cabin.outputs
    episodes = [{"seed": 0, "options": {"start_time": real.plan.time(data()[3].start)}}]
    assert temperatures(replaced, episodes) == pytest.approx(temperatures(real, episodes), abs=0.1)


@pytest.mark.parametrize("period", ["1h", "20min"])
def test_the_surrogate_keeps_the_rules_of_a_model_and_its_constraints_are_its_steps(path, period):
    check_model("surrogate", {"path": path, "uncertainty": 1}, real_period=period)


def test_its_uncertainty_is_drawn_for_each_episode_and_only_on_request():
    compiled = build(scenario())
    episodes = [{"seed": seed, "options": {"start_time": datetime(2024, 1, 21)}} for seed in (0, 1, 0)]
    plain, drawn = (
        temperatures(with_surrogates(compiled, {"cabin": fitted()}, each), episodes) for each in (0, 1)
    )
    assert (plain[0] == plain[1]).all() and (drawn[0] == drawn[2]).all()
    assert 0 < abs(drawn[0] - drawn[1]).max() < 2


class Office(Cabin):
    outputs = Cabin.outputs | {"people": Port()}

    def reset(self, episode):
        return super().reset(episode) | {"people": 0.0}

    def step(self, inputs, clock):
        day, hour = np.divmod((clock.timestamp - START) / 3600, 24)
        return super().step(inputs, clock) | {"people": (day % 7 < 5) * (hour >= 8) * (hour < 18)}


def test_under_uncertainty_a_few_workdays_of_a_simulators_own_schedule_are_holidays():
    compiled = build(scenario({"model": Office}), {"agent.observations": ["cabin.*/people"]})
    fits = {"cabin": fit_surrogate(compiled, "cabin", excite(compiled, ["cabin"])["cabin"])[0]}
    tuesdays = [{"seed": seed, "options": {"start_time": datetime(2024, 1, 9)}} for seed in range(200)]
    holidays = []
    for uncertainty in (0, 1):
        with closing(Rollouts(with_surrogates(compiled, fits, uncertainty))) as rollouts:
            traces = rollouts.traces(tuesdays, policies.at_random(rollouts, tuesdays))
        hours = [each.observations.sum() for each in traces]
        assert set(hours) <= {0, 10}
        holidays.append(hours.count(0))
    assert holidays[0] == 0 and 3 < holidays[1] < 20


@pytest.mark.parametrize(
    ("text", "period", "message"),
    [
        ("[]", "1h", "not a file that"),
        ('{"format": 2}', "1h", "later release"),
        (None, "2h", "steps of 3600 s"),
    ],
)
def test_a_file_that_does_not_suit_is_refused(path, text, period, message):
    path.write_text(text or path.read_text())
    with pytest.raises(ScenarioError, match=f"parameters.path.*{message}"):
        build(scenario({"model": "surrogate", "parameters": {"path": path}}, real_period=period))


@pytest.mark.parametrize("damage", [{"period": 0}, {"start_times": []}, {"dynamics": {}}])
def test_a_damaged_file_is_refused(path, damage):
    path.write_text(json.dumps(json.loads(path.read_text()) | damage))
    with pytest.raises(ScenarioError, match=r"parameters.path.*damaged"):
        build(scenario({"model": "surrogate", "parameters": {"path": path}}))


def test_measuring_a_controller_gives_what_the_federate_read_and_gave():
    compiled = build(scenario())
    (segment,) = measure(
        compiled, ["cabin"], policies.controlled(thermostat, {}), listed(compiled.plan, "train", 1)
    )["cabin"]
    before = np.append(segment.initial["T"], segment.outputs["T"][:-1])
    assert segment.inputs["u"][:, 0] == pytest.approx(np.clip(20.6 - before, 0, 1), abs=1e-5)
    assert segment.outputs["P"] == pytest.approx(1500 * segment.inputs["u"])


@pytest.mark.slow
def test_a_recording_and_a_noisy_file_with_gaps_are_fitted(make, fit_command, tmp_path):
    overrides = {"agent.episode": {"length": 24 * 30}}
    env = make(
        scenario(),
        overrides=overrides,
        record=tmp_path / "log",
        record_topics=["cabin.0/T", "cabin.0/P", "cabin.0/T_ext"],
    )
    rng, rows = np.random.default_rng(0), []
    observation, info = env.reset(seed=0)
    for _ in range(24 * 30):
        row = {"time": info["time"], "T": observation[0] + rng.normal(0, 0.05)}
        observation, _, _, _, info = env.step([(22 - observation[0]) / 4 + rng.uniform(-0.8, 0.8)])
        rows.append(row | {"u": info["action"][0], "P": 1500 * info["action"][0]})
    env.close()
    assert fit_command("--data", tmp_path / "log")[0].errors["T"].rmse < 0.4

    log = pd.DataFrame(rows)
    log.loc[rng.random(len(log)) < 0.1, "T"] = np.nan
    log.loc[log["time"].between(TEST["start"], TEST["end"], "left"), "T"] = 1000
    log.drop(range(100, 130)).to_csv(tmp_path / "log.csv", index=False)
    fit, _ = fit_command("--data", tmp_path / "log.csv")
    assert fit.errors["T"].by_lead[0] < 0.15 and fit.why_not_to_plan_on is None
    log.drop(columns="u").to_csv(tmp_path / "other.csv", index=False)
    assert "no column for the input 'u'" in fit_command("--data", tmp_path / "other.csv")[1]


@pytest.fixture
def log():
    rng, times = np.random.default_rng(0), pd.date_range("2024-01-01", periods=200, freq="1h")
    u = rng.random(len(times)).round(2)
    return pd.DataFrame({"time": times, "u": u, "T": rng.uniform(19, 23, len(times)).round(1), "P": 1500 * u})


def segment_of(log, path, config=None):
    log.to_csv(path, index=False)
    return read_segments(build(config or scenario()), "cabin", path)[0]


def test_error_codes_in_a_log_are_gaps_and_real_peaks_are_not(log, tmp_path, caplog):
    log.loc[10, "T"], log.loc[20, "P"], log.loc[30, "P"] = 85, -99999, 9000
    outputs = segment_of(log, tmp_path / "log.csv").outputs
    assert np.nanmax(outputs["T"]) <= 23 and np.flatnonzero(np.isnan(outputs["P"][:200])).tolist() == [20]
    assert outputs["P"][30] == pytest.approx(9000) and "such as 85" in caplog.text


def test_a_log_is_read_as_a_timeseries_of_the_scenario_reads_it(log, tmp_path):
    path, expected = tmp_path / "log.csv", segment_of(log, tmp_path / "plain.csv").outputs["P"]
    log = log.assign(kW=log.pop("P") / 1000).astype({"T": object})
    log.loc[10, "T"] = "Err"
    with pytest.raises(CosimError, match=r"line 12.*Err.*timeseries"):
        segment_of(log, path)
    columns, config = {"P": {"source": "kW", "scale": 1000}}, scenario()
    parameters = {"path": path, "fill": "hold", "missing_values": ["Err"], "columns": columns}
    config["federate_configs"]["log"] = {"model": "timeseries", "parameters": parameters}
    outputs = segment_of(log, path, config).outputs
    assert np.isnan(outputs["T"][9]) and outputs["P"][:200] == pytest.approx(expected[:200])


def test_a_log_in_which_an_action_never_changes_is_refused(log, tmp_path):
    with pytest.raises(CosimError, match=r"'u' is 0\.5 in all training rows"):
        segment_of(log.assign(u=0.5), tmp_path / "log.csv")


@pytest.mark.parametrize(("shortfall", "expected"), [(0.0, 1.0), (0.05, 0.95)])
def test_a_setpoint_removes_all_of_its_error_if_the_output_often_lies_at_it(shortfall, expected):
    task = Task(build(scenario()).plan, "cabin", data()[-10:], 86400)
    dynamics, samples = fit_structure(task, Structure((Setpoint(0, 0, -1, 4.0, 20.0),)), 2), task.samples
    dynamics.weights.share[:, 0] = 0.95
    outputs = samples.outputs.copy()
    outputs[::5, :, :1] = dynamics.targets(samples.inputs)[::5] - shortfall
    exact = with_exact_setpoints(dynamics, replace(samples, outputs=outputs))
    assert exact.coefficients(samples.features).share == pytest.approx(expected)


def test_a_small_power_counts_less_than_a_large_one():
    class WithPump(Cabin):
        outputs = Cabin.outputs | {"P_pump": Port("W")}

    config = scenario({"model": WithPump})
    config["agent"]["reward"].append(
        config["agent"]["reward"][0] | {"name": "pump", "power": "cabin.*/P_pump"}
    )
    segments = [
        replace(
            each,
            outputs={**each.outputs, "P_pump": each.outputs["P"] / 2},
            initial={**each.initial, "P_pump": each.initial["P"]},
        )
        for each in data()
    ]
    assert Task(build(config).plan, "cabin", segments, 86400).importance == pytest.approx([1, 1, 0.25])


def test_a_part_of_a_day_that_the_data_lack_comes_from_a_day_of_its_kind():
    hours = np.arange(21 * 24)  # from a Thursday on
    is_workday = (hours // 24 + 3) % 7 < 5
    kept = hours != 9 * 24 + 23  # the end of a Saturday
    values = 1.0 * is_workday[kept, None, None]
    days = recorded_days(["open"], values, 3600.0 * hours[kept], np.arange(kept.sum()), 3600, 24)
    assert days.values.ravel().tolist() == is_workday.tolist()


@pytest.mark.parametrize("setpoints", [[], [Setpoint(0, 0, -1, 4.0, 20.0)]])
def test_the_gradient_is_that_of_the_error(setpoints):
    task, rng = (
        Task(build(scenario()).plan, "cabin", data()[-10:], 86400),
        np.random.default_rng(0),
    )
    dynamics = fit_structure(task, Structure(tuple(setpoints), gains=True, bends=True), 2)
    share = 0 * dynamics.weights.share
    share[:, 0] = 0.5
    dynamics = replace(dynamics, low=dynamics.low - 9, weights=replace(dynamics.weights, share=share))
    windows = Windows(task.samples, dynamics, 6, 20, held_out=False)
    loss, gradient = windows.loss(dynamics, np.ones(2))
    for name, weights in vars(dynamics.weights).items():
        change = 1e-8 * rng.normal(size=weights.shape)
        moved = replace(dynamics, weights=replace(dynamics.weights, **{name: weights + change}))
        expected = (getattr(gradient, name) * change).sum()
        assert windows.loss(moved, np.ones(2))[0] - loss == pytest.approx(expected, rel=0.02, abs=1e-14), name
