"""Files of the original CosimGym give the trajectories of its equations."""

import shutil
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces

from cosimgym_env import ScenarioManager
from cosimgym_env.cli import main
from cosimgym_env.scenario.load import load
from cosimgym_env.scenario.problems import Problems
from cosimgym_env.scenario.reader import read_yaml

SAMPLES = Path(__file__).with_name("samples")
BARN = SAMPLES / "barn.yaml"
LEARNING = "reinforcement_learning_config"
OLDER = {LEARNING: read_yaml(SAMPLES / "barn_older.yaml", Problems(""))}
OUTDOOR = [2, 1.5, -3, -6.5, 4]
START = datetime(2024, 11, 4)


def by_hand(modulations, row=0, pen=12.0):
    """The observation and the reward of each step."""
    steps = []
    for step, modulation in enumerate(modulations):
        outdoor = OUTDOOR[(row + step) % 5]
        heat = modulation * 900 * min(4.2, 0.45 * 308.15 / (35 - outdoor))
        warming = 1200 * (heat - (pen - outdoor) / 0.01) / 2e6
        pen += warming
        steps.append([OUTDOOR[(row + step + 1) % 5], pen, warming * (step > 0) - 10.9 * modulation])
    return pytest.approx(np.array(steps), rel=1e-6)


def episode(env, actions):
    return np.array([[*seen, reward] for seen, reward, *_ in map(env.step, actions)])


def federate(model, period=600, instances=1, subscribes=(), publishes=(), **parameters):
    return {
        "timing_configs": {"real_period": period},
        "connections": {"subscribes": list(subscribes), "publishes": list(publishes)},
        "model_configs": {
            "instantiation": {"model_name": model, "n_instances": instances},
            "parameters": parameters,
        },
    }


def nested(**federates):
    span = {"start_time": "2024-11-04T00:00:00", "end_time": "2024-11-04T02:00:00", "folder": str(SAMPLES)}
    return span | {"federations": {"all": {"federate_configs": federates}}}


def test_the_newer_generation_follows_the_equations(make, warned):
    env = make(BARN)
    assert env.action_space == spaces.Box(0, 1, (1,))
    modulations = [1, 0.25, 0, 0.5, 1, 0.75]
    for _ in range(2):
        assert env.reset()[0].tolist() == [2, 12]
        assert episode(env, np.float32(modulations)[:, None]) == by_hand(modulations)
    assert warned() == []


def test_the_older_generation_rolls_on_past_end_time_and_round_the_file(make, warned):
    env = make(BARN, overrides=OLDER)
    assert env.action_space == spaces.Discrete(3)
    for number in range(51):
        seen, info = env.reset()
        assert info["time"] == START + number * timedelta(minutes=40)
        assert seen.tolist() == [OUTDOOR[2 * number % 5], 12]
        assert episode(env, [2, 0, 1, 1, 2, 0]) == by_hand([1, 0, 0.5, 0.5, 1, 0], row=2 * number)
    assert warned() == []


def test_episodes_get_room_on_the_day_that_loses_an_hour(make):
    night = {"start_time": "2024-03-31T00:00", "end_time": "2024-03-31T04:30", "timezone": "Europe/Rome"}
    env = make(BARN, overrides=night | {"agent.episode.length": 12})  # four hours, of which 3.5 are there
    env.reset()
    assert len(episode(env, np.zeros((12, 1), np.float32))) == 12


def test_a_soft_reset_lets_time_and_state_go_on(make):
    env = make(BARN, overrides=OLDER | {f"{LEARNING}.training.reset_mode": "soft"})
    env.reset()
    for number in range(1, 50):
        last = episode(env, [1] * 6)[-1]
        seen, info = env.reset()
        assert (seen.tolist(), info["time"]) == (last[:2].tolist(), START + timedelta(hours=2 * number))


def test_each_copy_of_a_vector_env_reads_its_own_row(make):
    envs = make(BARN, overrides=OLDER, num_envs=3)
    envs.reset(options={"start_time": [START + timedelta(minutes=20 * row) for row in (0, 3, 9)]})
    steps = [envs.step([0, 1, 2])[:2] for _ in range(5)]
    for copy, row in enumerate((0, 3, 9)):
        assert np.array([[*seen[copy], reward[copy]] for seen, reward in steps]) == by_hand(
            [copy / 2] * 5, row
        )


def test_the_agent_acts_as_often_as_the_federate_that_it_drives(make):
    env = make(BARN, overrides={"federations.farm.federate_configs.pen.timing_configs.real_period": 300})
    env.reset()
    assert env.step(np.float32([1]))[4]["time"] == START + timedelta(minutes=20)


def test_history_and_bounds_come_from_the_parallel_lists(make):
    lists = {"include_prev_obs": [1, 0], "action_boundaries": [[0.2, 0.6]]}
    env = make(BARN, overrides=OLDER | {f"{LEARNING}.agent.env.{key}": value for key, value in lists.items()})
    env.reset()
    seen, *_, info = env.step(1)
    assert (seen[:2].tolist(), info["action"][0]) == ([2, 1.5], pytest.approx(0.4))


def test_overrides_address_the_file_or_its_short_form(make):
    overrides = {"federations.farm.federate_configs.pen.model_configs.parameters.T_initial": [12, 9]}
    overrides |= {"federate_configs.pen.parameters.T_initial": 17, "agent.episode.length": 200}
    env = make(BARN, overrides=overrides)
    env.reset()
    assert episode(env, np.zeros((200, 1), np.float32)) == by_hand([0] * 200, pen=17)


def test_a_pid_loop_without_an_agent():
    weather = {"key": "T_ext", "targets": ["sky.0/T_ext"]}
    pairs = {
        key: {"key": key, "targets": {str(index): [f"{source}.{index}/{key}"] for index in range(2)}}
        for key, source in (("T_indoor", "room"), ("modulation", "pid"), ("Q_heat", "pump"))
    }
    lagged = pairs["T_indoor"] | {"causality": "next_step"}
    scenario = nested(
        sky=federate("weather_csv_reader", 1200, csv_path="barn.csv", column="outdoor"),
        pid=federate("simple_pid_controller", 600, 2, [lagged], T_setpoint=[20.5, 22], Ki=2e-4, Kd=30),
        pump=federate("simple_heatpump", 600, 2, [weather, pairs["modulation"]]),
        room=federate("simple_building", 600, 2, [weather, pairs["Q_heat"]]),
    )
    frame = ScenarioManager(scenario).run().frame
    for instance, setpoint in enumerate([20.5, 22]):
        room, integral, before, expected = 20.0, 0.0, 0.0, []
        for step in range(12):
            outdoor, error = OUTDOOR[step // 2 % 5], setpoint - room
            integral = np.clip(integral + 2e-4 * error * 600, 0, 1)
            modulation = np.clip(0.05 * error + integral + 30 * (error - before) / 600, 0, 1)
            heat = modulation * 5000 * 0.45 * 318.15 / (45 - outdoor)
            room, before = room + 600 * (heat - (room - outdoor) / 0.005) / 5e6, error
            expected.append(room)
        assert frame[f"room.{instance}/T_indoor"].tolist() == pytest.approx(expected)


@pytest.mark.parametrize(("handling", "share"), [(None, 1), ("average", 0.5), ({"0": "max", 1: "max"}, 0.5)])
def test_several_targets_go_whole_to_every_instance_in_its_units(handling, share):
    lamps = {"key": "Q_heat", "units": "W", "targets": ["lamps.0/lamps.kW", "lamps.1/lamps.kW"]}
    subscribes = [
        lamps | {"multi_input_handling": handling},
        {"key": "T_ext", "targets": ["lamps.0/outdoor"]},
    ]
    publishes = [{"key": "lamps.kW", "units": "kW"}, {"key": "outdoor", "units": "C"}]
    scenario = nested(
        lamps=federate("base_csv_reader", instances=2, publishes=publishes, csv_path="barn.csv"),
        room=federate("simple_building", 600, 2, subscribes),
    )
    first = ScenarioManager(scenario).run().frame.iloc[0]
    expected = 20 + 600 * (1000 * share - 18 / 0.005) / 5e6
    assert [first["room.0/T_indoor"], first["room.1/T_indoor"]] == pytest.approx([expected] * 2)


def test_the_heat_pump_gives_its_lowest_cop_without_a_lift():
    weather = [{"key": "T_ext", "targets": ["sky.0/T_ext"]}]
    scenario = nested(
        sky=federate("weather_csv_reader", csv_path="barn.csv", column="outdoor"),
        pump=federate("simple_heatpump", subscribes=weather, T_supply=1.5, COP_min=1.25),
    )
    assert ScenarioManager(scenario).run().frame["pump.0/COP"].tolist()[:3] == [1.25, 1.25, 6]


@pytest.mark.parametrize(
    ("text", "skip", "expected"),
    [
        ("T_ext\n1\n2\n3\n", 1, [2, 3, 2]),
        ("exported today\nT_ext\n1\n2\n", 1, [1, 2, 1]),
        ("t,T_ext\n,degC\n0,1\n\n1,2\n", 1, [1, 2, 1]),
        ("\ufeffT_ext\r\n1,5\r\n-2\r\n", 0, [1.5, -2, 1.5]),
        ('A title\nt; "T_ext"\n0; 1,5\n1; 2\n;\n', 0, [1.5, 2, 1.5]),
    ],
)
def test_a_reader_finds_its_rows(tmp_path, text, skip, expected):
    (tmp_path / "w.csv").write_bytes(text.encode())
    sky = federate("weather_csv_reader", csv_path=str(tmp_path / "w.csv"), skip_rows=skip)
    assert ScenarioManager(nested(sky=sky)).run().frame["sky.0/T_ext"].tolist()[:3] == expected


def test_instances_of_a_reader_have_their_own_rows_or_columns():
    scenario = nested(
        rows=federate(
            "weather_csv_reader", instances=2, csv_path="barn.csv", column="outdoor", skip_rows=[0, 3]
        ),
        columns=federate("weather_csv_reader", instances=2, csv_path="barn.csv", column=["hour", "outdoor"]),
    )
    frame = ScenarioManager(scenario).run().frame
    topics = ["rows.0/T_ext", "rows.1/T_ext", "columns.0/T_ext", "columns.1/T_ext"]
    assert frame[topics][:3].T.values.tolist() == [[2, 1.5, -3], [-6.5, 4, -6.5], [0, 1, 2], [2, 1.5, -3]]


def test_a_reader_is_observed_by_a_key_with_dots_and_can_be_forecast(make):
    scenario = nested(
        lamps=federate("base_csv_reader", publishes=[{"key": "lamps.kW"}], csv_path="barn.csv"),
        pump=federate("simple_heatpump"),
    )
    environment = {"observations": {"all.lamps.0.lamps.kW": None}, "actions": {"all.pump.0.modulation": None}}
    env = make(
        scenario | {LEARNING: {"environment": environment}}, overrides={"agent.observations.0.forecast": 2}
    )
    assert env.reset()[0].tolist() == [0.5, 0.25, 0]
    assert env.step(np.float32([0]))[0].tolist() == [0.25, 0, 1]


def test_agent_settings_become_the_training_and_evaluation_blocks():
    newer, older = load(BARN).data, load(BARN, OLDER).data
    buffer = {"buffer_size": 500, "learning_starts": 12}
    tuned = {"gamma": 0.9, "train_freq": 2, "policy_kwargs": {"net_arch": [16, 16]}} | buffer
    assert newer["training"] == {"algorithm": "SAC", "steps": 30, "seed": 3, "hyperparameters": tuned}
    tuned = {
        "learning_rate": 0.001,
        "max_grad_norm": 5,
        "exploration_final_eps": 0.1,
        "exploration_fraction": 0.5,
    }
    assert older["training"] == {"algorithm": "DQN", "steps": 300, "seed": 3, "hyperparameters": tuned}
    assert (newer["evaluation"], older["evaluation"]) == ({"episodes": 2}, {"episodes": 3})


def test_files_are_found_where_a_checkout_of_the_original_keeps_them(tmp_path, make):
    data = tmp_path / "models/model_catalog/physical_models"
    data.mkdir(parents=True)
    (tmp_path / "scenarios").mkdir()
    shutil.copy(SAMPLES / "barn.csv", data)
    shutil.copy(SAMPLES / "barn_rewards.py", tmp_path / "models")
    reward = {f"{LEARNING}.environment.reward": "models.barn_rewards.thrift"}
    env = make(shutil.copy(BARN, tmp_path / "scenarios"), overrides=reward)
    env.reset()
    assert episode(env, np.ones((3, 1), np.float32)) == by_hand([1, 1, 1])


@pytest.mark.parametrize("output", [None, "beside.yaml", "../elsewhere.yaml"])
def test_a_converted_file_gives_the_same_trajectory(tmp_path, make, capsys, output):
    source = Path(shutil.copytree(SAMPLES, tmp_path / "project"), "barn.yaml")
    target = source.parent / (output or "../printed.yaml")
    rolling = f"--set={LEARNING}.environment.reset={{mode: rolling, rolling_window: 3}}"
    assert main(["convert", str(source), rolling, *(["-o", str(target)] if output else [])]) == 0
    if not output:
        target.write_text(capsys.readouterr().out)
    assert "federations" not in target.read_text()
    assert ("folder" in target.read_text()) == (output != "beside.yaml")
    env = make(target)
    for number in range(5):
        env.reset()
        assert episode(env, np.ones((6, 1), np.float32)) == by_hand([1] * 6, row=3 * number)


def test_convert_overwrites_nothing(tmp_path, capsys):
    (tmp_path / "mine.yaml").write_text("mine")
    assert main(["convert", str(BARN), "-o", str(tmp_path / "mine.yaml")]) == 1
    assert "this file exists" in capsys.readouterr().err
    assert (tmp_path / "mine.yaml").read_text() == "mine"
