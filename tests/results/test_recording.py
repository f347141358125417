"""Recordings: what their rows hold, whose folder they are in, and what survives trouble."""

import gc
import json
import multiprocessing
import re
import signal
import subprocess
import sys
import tracemalloc
from contextlib import closing
from pathlib import Path
from textwrap import dedent

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from gymnasium.vector import AutoresetMode

from cosimgym_env import CosimError
from cosimgym_env.results import load_recording, recording
from paths import TESTS
from toys import Echo, act, counter, driving, scenario

SHORT = {"agent.episode.length": 6, "agent.terminate": [{"topic": "building.*/T_indoor", "above": 22.5}]}


def plant(units="kW", **more):
    """The agent acts every two minutes, and clock.0/y counts each of them."""
    federates = {"plant": {"model": Echo, "parameters": {"units": units}}, "clock": counter()}
    band = {"term": "band", "name": "over", "value": "plant.0/y", "low": 0, "high": 1, "weight": 30}
    agent = driving(real_period=120, reward=[band], episode={"length": 2}, normalize_actions=True)
    return scenario(federates, agent, **more)


def play(env, *actions):
    env.reset(seed=0)
    return [env.step(act(action)) for action in actions]


def record(make, folder, *actions, **more):
    with make(plant(**more), record=folder) as env:
        play(env, *actions)


def python(code, folder):
    begin = "import gymnasium as gym, cosimgym_env\nenv = gym.make('CosimGym-v0', record='out')\n"
    command = [sys.executable, "-c", begin + "env.reset(seed=0)\n" + dedent(code)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=100)


def test_a_row_is_the_interval_that_its_action_governed(make, tmp_path):
    with make(plant(), record=tmp_path, record_topics=["clock.0/y", "plant/y", "plant.*/y"]) as env:
        play(env, 0.5, 7)
        play(env, 0)
    frame = load_recording(tmp_path)
    assert frame.index.strftime("%F %R").tolist() == [f"2024-01-01 00:0{minute}" for minute in (0, 2, 0)]
    assert frame.to_dict("list") == {
        "env": [0, 0, 0],
        "episode": [0, 0, 1],
        "step": [0, 1, 0],
        "clock.0/y": [0.5, 2.5, 0.5],
        "plant.0/y": [50, 100, 0],
        "action/plant.0/x": [50, 100, 0],
        "reward": pytest.approx([-49, -99, 0]),
        "reward/over": pytest.approx([-49, -99, 0]),
        "terminated": [False, False, False],
        "truncated": [False, True, False],
    }
    assert frame.attrs["units"] == {"plant.0/y": "kW", "action/plant.0/x": "kW"}


def test_recording_changes_no_result_and_explains_the_reward(make, tmp_path):
    actions = np.linspace(-1, 0, 30)
    with make(record=tmp_path) as env:
        steps = play(env, *actions)
    np.testing.assert_equal(steps, play(make(), *actions))
    frame = load_recording(tmp_path)
    assert frame["reward"].tolist() == [step[1] for step in steps]
    cost = frame["heat_pump.0/P_elec"] / 1000 / 4 * frame["tariff.0/price"]
    np.testing.assert_allclose(frame["reward/energy"], -cost)


def test_nothing_is_written_unasked(make, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with make(plant()) as env:
        play(env, 0)
    assert not list(tmp_path.iterdir())


def test_the_warm_up_is_left_out(make, tmp_path):
    warmup = {"agent.episode.warmup": {"steps": 3, "controller": lambda observation, now: {"plant.0/x": 1}}}
    with make(plant(), overrides=warmup, record=tmp_path, record_topics=["clock.0/y"]) as env:
        time = env.reset()[1]["time"]
        env.step(act(0))
    assert load_recording(tmp_path)["clock.0/y"].to_dict() == {time: 6.5}


@pytest.mark.parametrize(
    ("zone", "times"),
    [("Europe/Rome", ["01:58+0100", "03:00+0200"]), ("-03:30", ["01:58-0330", "02:00-0330"])],
)
def test_times_keep_their_zone(make, tmp_path, zone, times):
    record(make, tmp_path, 0, 0, start_time="2024-03-31T01:58:00", end_time="2024-04-01", timezone=zone)
    assert load_recording(tmp_path).index.strftime("%R%z").tolist() == times


@pytest.mark.parametrize(
    ("name", "copies", "options"),
    [
        ("house", 1, {}),
        ("district", 3, {}),
        ("house", 3, {"autoreset_mode": AutoresetMode.SAME_STEP}),
        ("house", 2, {"render_mode": "rgb_array"}),  # a federation each
    ],
)
def test_a_copy_is_recorded_as_a_single_env_would_be(make, tmp_path, name, copies, options):
    with closing(make(name, num_envs=copies, overrides=SHORT, record=tmp_path / "all", **options)) as envs:
        envs.reset(seed=3)
        for _ in range(20):
            envs.step(np.full(envs.action_space.shape, 0.5))
    batch = load_recording(tmp_path / "all")
    assert batch["terminated"].any()
    assert batch["copy"].unique().tolist() == list(range(copies))
    for copy, rows in batch.groupby("copy"):
        with make(name, overrides=SHORT, record=tmp_path / str(copy)) as env:
            env.reset(seed=3 + copy)
            for _ in range(len(rows)):
                if any(env.step(np.full(env.action_space.shape, 0.5))[2:4]):
                    env.reset()
        pd.testing.assert_frame_equal(rows.drop(columns="copy"), load_recording(tmp_path / str(copy)))


def test_envs_that_share_a_folder_keep_their_own_rows(make, tmp_path):
    record(make, tmp_path, 0.5)
    with closing(make(plant(), num_envs=3, vectorization_mode="async", record=tmp_path)) as envs:
        envs.reset()
        envs.step(np.array([[0.0], [0.25], [1.0]]))
    frame = load_recording(tmp_path)
    assert frame["env"].tolist() == [0, 1, 2, 3]
    assert sorted(frame["plant.0/y"]) == [0, 25, 50, 100]
    assert load_recording(tmp_path / "env-0")["plant.0/y"].tolist() == [50]


def test_a_fork_that_ends_without_close_writes_its_own_rows_only(make, tmp_path):
    with make(plant(), record=tmp_path) as env:
        play(env, 0.5)
        child = multiprocessing.get_context("fork").Process(target=play, args=(env, 1))
        child.start()
        child.join()
    assert load_recording(tmp_path)[["env", "plant.0/y"]].values.tolist() == [[0, 50], [1, 100]]


def test_an_env_goes_on_recording_after_close_and_flushes_when_dropped(tmp_path):
    env = gym.make("CosimGym-v0", scenario=plant(), record=tmp_path)
    play(env, 0)
    env.close()
    play(env, 0)
    del env
    gc.collect()
    assert load_recording(tmp_path)["episode"].tolist() == [0, 1]


def test_a_slow_env_flushes_by_the_clock(make, tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "_MOST_SECONDS", -1)
    play(make(plant(), record=tmp_path), 0, 0)
    assert len(load_recording(tmp_path)) == 2


def test_memory_does_not_grow_with_a_wide_and_long_run(make, tmp_path):
    wide = plant()
    wide["federate_configs"]["plant"] = {"model": "building", "n_instances": 200}
    wide["federate_configs"]["plant"]["init_state"] = {"T_ext": 0}
    action = {"topic": "plant.*/Q_heat", "low": 0, "high": 1}
    wide["agent"] = {"observations": ["plant.*/T_indoor"], "actions": [action]}
    envs = make(wide, num_envs=100, record=tmp_path)
    envs.reset()
    tracemalloc.start()
    for _ in range(300):
        envs.step(np.zeros((100, 200)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6 < 300 * 100 * 400 * 8


def test_python_flushes_when_it_exits(tmp_path):
    ended = python("env.step([0]); env.step([0])", tmp_path)
    assert (ended.returncode, ended.stderr) == (0, "")
    assert len(load_recording(tmp_path / "out")) == 2


@pytest.mark.parametrize("name", ["SIGTERM", pytest.param("SIGHUP", marks=pytest.mark.slow)])
def test_a_signal_flushes_and_still_ends_the_process(tmp_path, name):
    code = f"""
        import signal
        signal.signal(signal.{name}, signal.SIG_DFL)
        envs = gym.make_vec("CosimGym-v0", 3, record="out")
        envs.reset()
        envs.step(envs.action_space.sample()); env.step([0])
        signal.raise_signal(signal.{name})
    """
    assert python(code, tmp_path).returncode == -signal.Signals[name]
    assert load_recording(tmp_path / "out")["env"].tolist() == [0, 1, 1, 1]


@pytest.mark.slow
def test_a_signal_in_mid_write_loses_and_repeats_no_row(tmp_path):
    code = """
        import signal, sys
        sent = []
        def terminate(event, arguments):
            if event == "os.rename" and not sent:
                sent.append(True)
                signal.raise_signal(signal.SIGTERM)
        env.step([0]); env.step([0])
        sys.addaudithook(terminate)
        env.close()
    """
    assert python(code, tmp_path).returncode == -signal.SIGTERM
    assert load_recording(tmp_path / "out")["step"].tolist() == [0, 1]


@pytest.mark.slow
def test_workers_that_python_ends_at_its_exit_write_their_rows(tmp_path):
    code = """
        envs = gym.make_vec("CosimGym-v0", 2, vectorization_mode="async", record="async")
        envs.reset()
        envs.step(envs.action_space.sample())
    """
    python(code, tmp_path)
    assert load_recording(tmp_path / "async")["env"].tolist() == [0, 1]


def test_a_programs_own_handler_is_left_alone(make, tmp_path):
    before = signal.signal(signal.SIGTERM, print)
    try:
        record(make, tmp_path, 0)
        assert signal.getsignal(signal.SIGTERM) is print
    finally:
        signal.signal(signal.SIGTERM, before)


def test_what_was_flushed_survives_a_kill_in_mid_write(tmp_path):
    code = """
        import os, sys
        envs = gym.make_vec("CosimGym-v0", 1024, record="out")
        envs.reset()
        def kill(event, arguments):
            if event == "os.rename" and str(arguments[1]).endswith("part-000001.parquet"):
                os.truncate(arguments[0], 1000)
                os.kill(os.getpid(), 9)
        sys.addaudithook(kill)
        for _ in range(200):
            envs.step(envs.action_space.sample() * 0)
    """
    assert python(code, tmp_path).returncode == -signal.SIGKILL
    rows_of_each_copy = load_recording(tmp_path / "out").groupby("copy").size()
    assert len(rows_of_each_copy) == 1024
    assert rows_of_each_copy.min() == rows_of_each_copy.max() > 0


def test_a_full_disk_is_an_error_that_loses_nothing(tmp_path):
    code = """
        import os, resource
        env.step([0]); env.close(); env.reset(); env.step([0]); env.step([0])
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (500, before[1]))
        try:
            env.close()
        except cosimgym_env.CosimError as error:
            print(error, os.listdir("out/env-0"))
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        env.close()
    """
    ended = python(code, tmp_path)
    assert re.search(r"out/env-0: File too large.* 2 rows .*\['part-000000.parquet'\]", ended.stdout)
    assert ended.stderr == ""
    assert load_recording(tmp_path / "out")["episode"].tolist() == [0, 1, 1]


def test_a_recording_of_format_1_opens():
    frame = load_recording(TESTS / "stored" / "recording-format-1")
    assert frame.index.strftime("%F %R%z").tolist() == ["2024-01-01 00:00+0100", "2024-01-01 00:02+0100"]
    assert frame[["step", "plant.0/y", "action/plant.0/x"]].values.tolist() == [[0, 50, 50], [1, 100, 100]]
    assert frame["reward/over"].tolist() == pytest.approx([-49, -99])
    assert frame.attrs["units"]["plant.0/y"] == "kW"


def test_what_cannot_be_loaded_says_why(make, tmp_path):
    def refused(why):
        with pytest.raises(CosimError, match=why):
            load_recording(tmp_path)

    refused("no recording in")
    record(make, tmp_path, 0)
    record(make, tmp_path, 0, units="W")
    refused("differ in the units of 'plant.0/y'")
    file = tmp_path / "env-1" / "part-000000.parquet"
    file.unlink()
    record(make, tmp_path, 0, timezone="Asia/Tokyo")
    refused("differ in the time zone")
    table = pq.read_table(tmp_path / "env-0")
    pq.write_table(table.replace_schema_metadata({"cosimgym": json.dumps({"format": 2})}), file)
    refused("format 2.*Upgrade")
    pq.write_table(table.replace_schema_metadata(), file)
    refused("is not a recording")
    file.write_text("cut short")
    refused("Cannot read .*env-1")


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"record_topics": ["plant.0/y"]}, "needs a folder"),
        ({"record": True}, "must name a folder"),
        ({"record": "out", "record_topics": "plant.0/y"}, "must be a list"),
        ({"record": "out", "record_topics": ["plan.0/y"]}, "Did you mean 'plant"),
        ({"record": "taken"}, "Cannot record in the folder .*taken"),
    ],
)
def test_bad_arguments_are_refused(make, tmp_path, monkeypatch, options, why):
    monkeypatch.chdir(tmp_path)
    Path("taken").touch()
    with pytest.raises(CosimError, match=why):
        make(plant(), **options).reset()
