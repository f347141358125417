"""FMUs as federates, through HELICS."""

import tempfile

import gymnasium as gym
import numpy as np
import pytest
from fmpy import simulate_fmu

import cosimgym_env
from cosimgym_env.errors import FederateError, ScenarioError
from fmus import edited, room
from fmus.usage import check_many_resets, episode, fmu, scenario
from training_toys import TINY

DAY = 86400


def heated(path, **keys):
    agent = {
        "observations": [{"topic": "room/T", "units": "degC"}, "room/warm", "room/steps"],
        "actions": ["room/Q"],
        "episode": {"length": 8, "reset": "random"},
    }
    return scenario({"room": fmu(path, **keys)}, agent, end="2023-12-01T00:00:00")


@pytest.mark.slow
def test_an_fmu_that_allows_one_instance_a_process_trains_and_scores_as_any_other(tmp_path):
    results = []
    for name, path in {"once": room(2, "GLOBAL_STATE"), "any": room(2)}.items():
        written = heated(path) | {"evaluation": {"baselines": [], "episodes": 2}}
        written["agent"]["reward"] = [{"term": "band", "value": "room/T", "low": 300, "high": 300}]
        written["training"] = TINY | {"steps": 16, "evaluations": 1}
        run = cosimgym_env.train(written, folder=tmp_path / name / "run", progress=False)
        comparison = cosimgym_env.evaluate(run, progress=False)
        returns = comparison.scores["run"].figures["return"].values
        results.append((list(run.curve["eval_return"]), returns, comparison.notes))
    assert results[0] == results[1] and len(set(results[0][1])) == 2


def test_a_warning_of_every_step_and_child_process_is_logged_once(warned, capfd):
    written = heated(room(2, "GLOBAL_STATE"), n_instances=2)
    written["agent"] |= {"observations": ["room.*/warm"], "actions": [{"topic": "room.*/Q", "high": 3e4}]}
    with gym.make("CosimGym-v0", scenario=written) as env:
        for seed in range(2):
            env.reset(seed=seed)
            env.step(np.ones(2, np.float32))
    assert warned().count("FMU: 30000 W is a lot") == 1 and "is a lot" not in capfd.readouterr().err


@pytest.mark.parametrize("fmi", [2, 3])
def test_a_run_agrees_with_simulate_fmu(fmi):
    federate = fmu(
        room(fmi), parameters={"start_values": {"wall.R": 0.02, "on": True}}, init_state={"Q": 800}
    )
    frame = cosimgym_env.ScenarioManager(scenario({"room": federate})).run().frame
    expected = simulate_fmu(
        room(fmi),
        start_time=181 * DAY,
        stop_time=181.25 * DAY,
        output_interval=900,
        start_values={"wall.R": 0.02, "Q": 800},
    )
    for name in ("T", "energy", "steps", "warm"):
        assert frame[f"room.0/{name}"].tolist() == expected[name][1:].tolist()


def test_a_thermostat_in_celsius_switches_an_fmu_in_kelvin():
    federates = {
        "thermostat": {
            "model": "thermostat",
            "init_state": {"setpoint": 25},
            "subscribes": [{"key": "measured", "targets": ["room/T"], "causality": "next_step"}],
        },
        "room": fmu(
            room(3), init_state={"Q": 2000}, subscribes=[{"key": "on", "targets": ["thermostat/control"]}]
        ),
    }
    frame = cosimgym_env.ScenarioManager(scenario(federates)).run().frame
    assert frame["room.0/T"].iloc[12:].to_numpy() == pytest.approx(298.15, abs=1.5)


def test_parameters_by_instance_and_arrays_reach_the_agent():
    federate = fmu(
        room(3),
        n_instances=2,
        parameters={"expose": ["zones", "weather.T[1]"], "start_values": {"shares": [1, 2, 3]}},
        init_state={"T_start": {"per_instance": [280, 300]}},
    )
    agent = {"observations": ["room.*/zones", "room.0/weather.T[1]"], "actions": ["room.*/Q"]}
    with gym.make("CosimGym-v0", scenario=scenario({"room": federate}, agent)) as env:
        assert env.reset(seed=0)[0] == pytest.approx([280, 560, 840, 300, 600, 900, 293.15], abs=0.01)


def test_a_unit_that_pint_cannot_read_matters_only_where_it_is_converted(tmp_path):
    path = edited(room(2), tmp_path / "x.fmu", {'"J"': '"Nm3{dry}"'})
    agent = {"observations": ["room/energy"], "actions": ["room/Q"]}
    with gym.make("CosimGym-v0", scenario=scenario({"room": fmu(path)}, agent)) as env:
        assert episode(env, 0)[-1] > 0
    agent["observations"] = [{"topic": "room/energy", "units": "kWh"}]
    with pytest.raises(ScenarioError, match="Nm3"):
        cosimgym_env.ScenarioManager(scenario({"room": fmu(path)}, agent))


def test_env_copies_match_single_envs():
    config = heated(room(2), init_state={"wall.R": {"uniform": [0.005, 0.02]}})
    envs = gym.make_vec("CosimGym-v0", num_envs=2, scenario=config)
    envs.reset(seed=3)
    together = envs.step(np.ones((2, 1), np.float32))[0]
    envs.close()
    with gym.make("CosimGym-v0", scenario=config) as env:
        for copy in range(2):
            env.reset(seed=3 + copy)
            assert env.step(np.ones(1, np.float32))[0].tolist() == together[copy].tolist()
    assert together[0, 0] != together[1, 0]


def test_a_misspelt_init_state_gets_the_nearest_name():
    with (
        gym.make("CosimGym-v0", scenario=heated(room(2), init_state={"T_strat": 290})) as env,
        pytest.raises(FederateError, match="Did you mean 'T_start'"),
    ):
        env.reset()


class Heater(cosimgym_env.Model):
    outputs = {"power": cosimgym_env.Port("kW")}

    def step(self, inputs, clock):
        return {"power": 2.0}


def test_a_linked_input_sets_a_steady_initial_state():
    federates = {
        "heater": {"model": Heater},
        "room": fmu(
            room(2),
            parameters={"start_values": {"steady": True}},
            subscribes=[{"key": "Q", "targets": ["heater/power"]}],
        ),
    }
    frame = cosimgym_env.ScenarioManager(scenario(federates)).run().frame
    assert frame["room.0/T"].to_numpy() == pytest.approx(293.15 + 20, abs=0.01)


def test_an_fmu_whose_first_step_is_delayed_starts_then():
    federate = fmu(room(3), parameters={"expose": ["time"]}, timing_configs={"time_offset": 2.5})
    frame = cosimgym_env.ScenarioManager(scenario({"room": federate})).run().frame
    assert frame[["room.0/time", "room.0/steps"]].iloc[-1].tolist() == [181.25 * DAY, 22]


@pytest.mark.parametrize("fmi", [2, 3])
def test_an_fmu_may_end_with_the_scenario(fmi):
    federate = fmu(room(fmi), parameters={"time_origin": "episode", "start_values": {"end": 6 * 3600}})
    frame = cosimgym_env.ScenarioManager(scenario({"room": federate})).run().frame
    assert frame["room.0/steps"].iloc[-1] == 24


@pytest.mark.parametrize("fmi", [2, 3])
def test_resets_leave_memory_and_temporary_files_flat(fmi, tmp_path, monkeypatch):
    config = heated(room(fmi))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    check_many_resets(config, 200)
