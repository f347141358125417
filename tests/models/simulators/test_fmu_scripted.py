"""FMUs from pythonfmu and pythonfmu3, and other C++ libraries beside HELICS.

A fault here hangs or crashes the interpreter, often only at its exit, and depends on what was imported
first. So each case is a function that a fresh process runs.
"""

import gc
import os
import pickle
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import fmus
from cosimgym_env import FederateError
from cosimgym_env.model_api import Clock, Episode, Setting
from cosimgym_env.models.simulators.fmu.model import FMU
from fmus.usage import check_many_resets, episode, fmu, scenario

both_tools = pytest.mark.parametrize("fmi", [2, 3], ids=["pythonfmu", "pythonfmu3"])


@pytest.fixture
def in_a_process(tmp_path_factory):
    """Calls a function of this file. Gives what it wrote to stderr, once it has exited with status 0."""

    def call(function, *paths, first="pass"):
        code = f"{first}; import sys, {__name__} as tests; tests.{function.__name__}(*sys.argv[1:])"
        settings = {"PYTHONPATH": os.pathsep.join(sys.path), "TMPDIR": str(tmp_path_factory.mktemp("empty"))}
        command = [sys.executable, "-X", "faulthandler", "-c", code, *paths]
        done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=90)
        assert done.returncode == 0, done.stderr
        return done.stderr

    return call


def filled(path, low=0, **keys):
    agent = {"observations": ["tank/level"], "actions": [{"topic": "tank/inflow", "low": low, "high": 0.004}]}
    return scenario({"tank": fmu(path, **keys)}, agent)


def make(path, **keys):
    return gym.make("CosimGym-v0", scenario=filled(path, **keys))


def use_helics():
    with gym.make("CosimGym-v0") as env:
        env.reset()


def agree_with_simulate_fmu(path):
    use_helics()
    levels = {}
    for placement in ("inprocess", "process"):
        with make(path, parameters={"start_values": {"area": 4}}, placement=placement) as env:
            episode(env, seed=0)
            levels[placement] = [env.reset()[0][0]] + [env.step(np.float32([0]))[0][0] for _ in range(8)]

    from fmpy import simulate_fmu

    result = simulate_fmu(
        path, stop_time=7200, output_interval=900, start_values={"area": 4, "inflow": 0.002}
    )
    assert levels["inprocess"] == levels["process"] == result["level"].astype(np.float32).tolist()
    os._exit(0)  # bare FMPy leaves the library in the state that can crash an exit


@pytest.mark.slow
@both_tools
def test_agrees_with_simulate_fmu_after_helics_has_run(in_a_process, fmi):
    assert in_a_process(agree_with_simulate_fmu, fmus.tank(fmi)) == ""


def live_through_envs_failures_and_the_exit(path):
    with make(path) as env:
        expected = episode(env, seed=0).tolist()
    assert not [each for each in sys.path if "cosimgym-fmu" in each]
    for reuse in (True, False) * 3:
        with make(path, parameters={"reuse_instance": reuse}) as env:
            for _ in range(10):
                assert episode(env, seed=0).tolist() == expected
        gc.collect()
    with make(path, low=-1) as env:
        env.reset()
        with pytest.raises(FederateError, match="the pump cannot run backwards"):
            env.step(np.float32([-1]))
        assert env.reset()[0] == [1]
    global never_closed
    never_closed = make(path)
    never_closed.reset()


@pytest.mark.slow
@both_tools
def test_many_envs_a_failure_and_a_clean_exit(in_a_process, fmi):
    assert in_a_process(live_through_envs_failures_and_the_exit, fmus.tank(fmi)) == ""


def save_and_restore(path):
    setting, episode = Setting(datetime(2023, 1, 1), datetime(2023, 1, 2), 900.0), Episode(1672531200.0)
    models = [FMU(Path(path)), FMU(Path(path))]
    for model in models:
        model.prepare(setting)
        model.reset(episode)
    models[0].step({"inflow": 0.002}, Clock(episode, 0.0, 900.0))
    state = pickle.dumps(models[0].get_state())
    expected = models[0].step({"inflow": 0.0}, Clock(episode, 900.0, 900.0))
    for model in models * 500:
        model.set_state(pickle.loads(state))
        assert pickle.dumps(model.get_state()) == state
        assert model.step({"inflow": 0.0}, Clock(episode, 900.0, 900.0)) == expected


@both_tools
def test_a_state_is_restored_many_times(in_a_process, fmi):
    assert in_a_process(save_and_restore, fmus.tank(fmi)) == ""


def reset_2000_times(path):
    check_many_resets(filled(path), 2000)


@pytest.mark.slow
@both_tools
def test_2000_resets_leave_memory_and_temporary_files_flat(in_a_process, fmi):
    assert in_a_process(reset_2000_times, fmus.tank(fmi)) == ""


def tell_builds_apart(old, new):
    envs = [make(old), make(new)]
    assert [env.reset()[0][0] for env in envs * 2] == [1, 7, 1, 7]


@pytest.mark.slow
@both_tools
def test_a_rebuilt_fmu_runs_its_new_code(in_a_process, fmi, tmp_path):
    script = tmp_path / fmus.TANKS[fmi].name
    script.write_text(fmus.TANKS[fmi].read_text().replace("0.0, 1.0, 2.0", "0.0, 7.0, 2.0"))
    rebuilt = fmus.build_with_pythonfmu(fmi, script, tmp_path)
    assert in_a_process(tell_builds_apart, fmus.tank(fmi), rebuilt) == ""


def read_parquet_after_helics(path):
    use_helics()
    import pandas as pd

    frame = pd.DataFrame({"P": [1.0]}, pd.DatetimeIndex(["2024-01-01"], tz="Europe/Rome"))
    frame.to_parquet(path)
    assert pd.read_parquet(path).equals(frame)


def test_pyarrow_works_after_helics_has_run(in_a_process, tmp_path):
    assert in_a_process(read_parquet_after_helics, tmp_path / "x.parquet") == ""


def start_or_say_why(path):
    try:
        assert make(path).reset()[0] == [1]
    except FederateError as error:
        print(error, file=sys.stderr)


def test_importing_helics_first_never_hangs_and_a_failure_is_explained(in_a_process):
    # Whether there is any damage depends on the builds of HELICS and libstdc++.
    said = in_a_process(start_or_say_why, fmus.tank(2), first="import helics")
    assert said == "" or ("Import cosimgym_env before helics" in said and "could not start" in said)
