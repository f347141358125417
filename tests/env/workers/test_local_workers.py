"""Copies and episodes in worker processes on this machine."""

import gc
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pandas as pd
import psutil
import pytest
from numpy.testing import assert_equal
from spread import trajectory, valid, worker_processes, write_site

import cosimgym_env
from children import end_soon
from cosimgym_env import CosimError, FederateError, load_recording
from faulty import faulty
from paths import TESTS
from toys import Echo, counter, driving, scenario
from training_toys import TINY, target


@pytest.mark.parametrize("mode", ["NextStep", "SameStep", pytest.param("Disabled", marks=pytest.mark.slow)])
def test_workers_change_no_result_and_no_recording(make, tmp_path, mode):
    options = {"scenario": write_site(tmp_path), "num_envs": 5, "autoreset_mode": mode}
    here, spread = make(record=tmp_path / "a", **options), make(record=tmp_path / "b", workers=2, **options)
    expected = trajectory(here)
    assert any(0 < step[2].sum() < 5 for step in expected if len(step) == 5)
    assert_equal(trajectory(spread), expected)
    processes = worker_processes()
    here.close()
    spread.close()
    assert len(processes) == 2 and not any(each.is_running() for each in processes)
    pd.testing.assert_frame_equal(load_recording(tmp_path / "b"), load_recording(tmp_path / "a"))


def test_resets_take_masks_seeds_and_starts_and_bad_arguments_change_nothing(make):
    overrides = {"agent.observation_format": "dict"}
    results = []
    for envs in (make(num_envs=4, overrides=overrides), make(num_envs=4, overrides=overrides, workers=2)):
        actions, last = np.zeros(envs.action_space.shape), np.array([False, False, False, True])
        with pytest.raises(CosimError, match="all copies must reset"):
            envs.reset(options={"reset_mask": last})
        starts = ["2024-01-05", "2024-01-06", "2024-01-07", "2024-01-08"]
        seen = [envs.reset(seed=[5, 1, 5, 2], options={"start_time": starts}), envs.step(actions)]
        for bad in (np.where(last[:, None], np.nan, actions), actions[:3]):
            with pytest.raises(CosimError, match="The action"):
                envs.step(bad)
        with pytest.raises(CosimError, match="3 seeds"):
            envs.reset(seed=[1, 2, 3])
        seen += [envs.reset(seed=9, options={"reset_mask": last}), envs.step(actions), envs.reset()]
        results.append([(*each[:-1], valid(each[-1])) for each in seen])
    assert_equal(*results)


@pytest.mark.slow
def test_copies_that_need_a_federation_each_are_spread_too(make):
    federates = {"plant": {"model": Echo}, "a": counter(real_period=120)}
    given = scenario(federates, driving("a.0/y", "plant.0/y", episode={"length": 3}))
    options = {"num_envs": 3, "render_mode": "rgb_array"}
    here, spread = make(given, **options), make(given, workers=2, **options)
    assert_equal(trajectory(spread), trajectory(here))
    assert_equal(spread.render(), here.render())
    assert spread.get_attr("action_names") == here.get_attr("action_names")


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"workers": 0}, "at least 1"),
        ({"workers": 2.0}, "whole number"),
        ({"workers": True}, "whole number"),
        ({"cluster": "tcp://127.0.0.1:8786"}, "needs `workers`"),
        ({"workers": 2, "overrides": {"broker.port": 23500}}, "broker.port"),
    ],
)
def test_what_cannot_work_is_refused_at_once(make, options, says):
    with pytest.raises(CosimError, match=says):
        make(faulty(), num_envs=2, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("raises", r"'plant' failed(.|\n)*ZeroDivisionError(.|\n)*Worker 1 \(process"),
        ("segfaults", r"Worker 1 \(process \d+\) died.*Segmentation fault(.|\n)*faulty\.py"),
        pytest.param("holds", r"Worker 1 .* no heartbeat", marks=pytest.mark.slow),
    ],
)
def test_a_worker_that_fails_is_named_and_the_next_reset_works(make, fault, says):
    envs = make(faulty(fault, step_timeout=1 if fault == "holds" else 60), num_envs=2, workers=2)
    envs.reset()
    with pytest.raises(FederateError, match=says):
        envs.step([[1], [13]])
    with pytest.raises(CosimError, match="Call reset"):
        envs.step([[1], [2]])
    assert_equal(envs.reset()[0], [[-2], [-2]])
    assert_equal(envs.step([[1], [2]])[0], [[1], [2]])
    assert len(worker_processes()) == 2


def test_warnings_come_back_once_and_a_dropped_env_ends_its_workers(warned):
    envs = gym.make_vec("CosimGym-v0", num_envs=2, scenario=faulty(), workers=5)
    envs.reset(options={"colour": "red"})
    assert len(warned()) == 1 and "colour" in warned()[0]
    processes = worker_processes()
    del envs
    gc.collect()
    assert len(processes) == 2 and end_soon(processes)


#: It has no main guard, a model of its own, and a federate that makes each worker start a child.
SCRIPT = """
import sys, gymnasium as gym, cosimgym_env
from faulty import faulty
from toys import Echo, reads

class Double(Echo):
    def step(self, inputs, clock):
        return {"y": 2 * inputs["x"]}

given = faulty()
given["federate_configs"]["plant"]["placement"] = "process"
given["federate_configs"]["double"] = {"model": Double, "subscribes": [reads("plant.0/y")]}
given["agent"]["observations"] = ["double.0/y"]
envs = gym.make_vec("CosimGym-v0", num_envs=2, scenario=given, workers=2)
envs.reset()
print(envs.step([[1], [2]])[0].tolist(), flush=True)
input()
"""


@pytest.mark.slow
def test_no_process_outlives_a_script_that_never_closes(tmp_path):
    (tmp_path / "script.py").write_text(f"import sys; sys.path.append({str(TESTS)!r})\n{SCRIPT}")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, text=True, **pipes) as parent:
        assert parent.stdout.readline() == "[[2.0], [4.0]]\n", parent.stderr.read()
        descendants = psutil.Process(parent.pid).children(recursive=True)
        assert len(descendants) == 8  # for each worker: itself, its federate, and their watchdogs
        assert parent.communicate("\n")[1] == ""
        assert end_soon(descendants)


@pytest.mark.slow
def test_training_and_evaluation_give_the_same_with_workers(tmp_path):
    given = target(**TINY | {"n_envs": 4}) | {"evaluation": {"episodes": 5, "tuning_episodes": 2}}
    here = cosimgym_env.train(given, folder=tmp_path / "here", progress=False)
    spread = cosimgym_env.train(given, {"training.workers": 2}, folder=tmp_path / "spread", progress=False)
    assert_equal(spread.curve["eval_return"].to_numpy(), here.curve["eval_return"].to_numpy())
    expected = cosimgym_env.evaluate(here)
    got = cosimgym_env.evaluate(here, overrides={"evaluation.workers": 2})
    assert got.traces.keys() == expected.traces.keys() == {"random", "constant", "here"}
    for name, traces in expected.traces.items():
        rewards = [[trace.rewards for trace in each] for each in (got.traces[name], traces)]
        np.testing.assert_allclose(*rewards, rtol=1e-5)  # a network rounds by the size of its batch
    assert worker_processes() == []
