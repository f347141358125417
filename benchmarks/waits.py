"""How long a user waits for a large file, for a refusal, and to hear of a death: python benchmarks/waits.py

It needs the extra dev. The worker is left out if redis-server is not installed.
"""

import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import gymnasium as gym
import numpy as np
import pandas as pd
import psutil

from cosimgym_env import FederateError, ScenarioError

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "scenario"))
from test_scenario_files import TOO_LARGE


@contextmanager
def timed(what, error=None):
    """The time that the block takes, or takes to raise that error."""
    began = perf_counter()
    with suppress(*[error] if error else []):
        yield
        assert not error, f"{what}: no {error.__name__}"
    print(f"{what:50}{perf_counter() - began:6.2f} s", flush=True)


def load_a_year_of_minutes(folder):
    times = pd.date_range("2023-01-01", periods=525_600, freq="min", name="time")
    pd.DataFrame({"P": np.random.default_rng(0).random(len(times)).round(4)}, times).to_csv(folder / "m.csv")
    scenario = {
        "start_time": "2023-01-01",
        "end_time": "2024-01-01",
        "real_period": 60,
        "federate_configs": {
            "meter": {
                "model": "timeseries",
                "parameters": {"path": str(folder / "m.csv")},
                "n_instances": 10,
            },
            "battery": {"model": "battery"},
        },
        "agent": {"observations": ["meter.*/P"], "actions": ["battery.0/P_set"]},
    }
    with timed("a year of minutes: make and reset 64 copies"):
        envs = gym.make_vec("CosimGym-v0", 64, scenario=scenario)
        envs.reset()
    envs.close()


def refuse(folder):
    for case, (content, copies) in TOO_LARGE.items():
        (folder / "large.yaml").write_text(content)
        with timed(f"refusing too many: {case}", ScenarioError):
            gym.make_vec("CosimGym-v0", copies, scenario=folder / "large.yaml")


def hear_of_a_kill(what, victim, **overrides):
    with gym.make("CosimGym-v0", overrides=overrides) as env:
        env.reset()
        victim().kill()
        with timed(f"kill -9 of {what}", FederateError):
            while True:
                if any(env.step([0])[2:4]):
                    env.reset()


def kill_a_child():
    def child():
        children = psutil.Process().children()
        return next(each for each in children if "cosimgym_env.federation.launch.program" in each.cmdline())

    hear_of_a_kill("a local federate", child, **{"federate_configs.building.placement": "process"})


def kill_a_worker(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"redis://127.0.0.1:{port}/0"
    with ExitStack() as stack:
        for command in (
            ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""],
            [sys.executable, "-m", "cosimgym_env", "worker", "--redis", url],
        ):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            last = stack.enter_context(subprocess.Popen(command, cwd=folder, **quiet))
            stack.callback(last.kill)
            sleep(2)
        remote = {"federate_configs.building.placement": "remote", "redis_url": url}
        hear_of_a_kill("a worker", lambda: last, **remote)


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        load_a_year_of_minutes(Path(name))
        refuse(Path(name))
        kill_a_child()
        if shutil.which("redis-server"):
            kill_a_worker(name)
