"""What the tests of workers share: a scenario with files of its own, and a comparison of whole runs."""

import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil

FILES = {
    "site/scenario.yaml": """
start_time: 2024-01-01T00:00:00
end_time: 2024-01-01T20:00:00
real_period: 1h
federate_configs:
  rain: {model: timeseries, parameters: {path: ../data/rain.csv}}
  tank:
    model: tank.py:Tank
    parameters: {sizes: sizes}
    subscribes: [{key: rain, targets: [rain.0/mm]}]
agent:
  observations: [tank.0/level, rain.0/mm]
  actions: [tank.0/drain]
  reward: [{term: rewards.py:height, uses: [tank.0/level]}]
  terminate: [{topic: tank.0/level, above: 9}]
  episode: {length: 5, reset: random, align: 1h}
""",
    "site/tank.py": """
from pathlib import Path
from cosimgym_env import Model, Port

class Tank(Model):
    inputs = {"rain": Port(), "drain": Port(low=0, high=1)}
    outputs = {"level": Port()}

    def __init__(self, sizes: Path):
        self.area = float((sizes / "area.txt").read_text())

    def reset(self, episode):
        self.level = episode.rng.uniform(0, 5)
        return {"level": self.level}

    def step(self, inputs, clock):
        from constants import LEAK
        self.level += inputs["rain"] * self.area - inputs["drain"] - LEAK
        return {"level": self.level}
""",
    "site/constants.py": "LEAK = 0.125",
    "site/sizes/area.txt": "0.75",
    "site/rewards.py": "def height(step):\n    return -step.values['tank.0/level']",
    "data/rain.csv": "time,mm\n" + "".join(f"2024-01-01T{hour:02}:00,{hour * 7 % 6}\n" for hour in range(24)),
}


def write_site(folder):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder / "site/scenario.yaml"


def valid(info):
    """The values of an info that its masks declare valid."""
    found = {}
    for key, value in info.items():
        if not key.startswith("_"):
            mask = info[f"_{key}"]
            found[key] = mask, valid(value) if isinstance(value, dict) else list(value[mask])
    return found


def trajectory(envs, steps=14, seed=3):
    """Everything that the env gives."""
    observations, info = envs.reset(seed=seed)
    return [(observations, valid(info)), *continuation(envs, steps)]


def continuation(envs, steps=7):
    """Ended copies are reset by a mask if autoreset is disabled."""
    seen = []
    envs.action_space.seed(0)
    for _ in range(steps):
        observations, rewards, terminated, truncated, info = envs.step(envs.action_space.sample())
        seen.append((observations, rewards, terminated, truncated, valid(info)))
        if envs.metadata["autoreset_mode"].value == "Disabled" and (terminated | truncated).any():
            observations, info = envs.reset(options={"reset_mask": terminated | truncated})
            seen.append((observations, valid(info)))
    return seen


def worker_processes(parent=None):
    found = []
    for each in psutil.Process(parent).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "cosimgym_env.env.workers.program" in each.cmdline():
                found.append(each)
    return found


DASK = [sys.executable, "-m", "dask"]
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def running(command, **options):
    with subprocess.Popen(command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def dask_worker_command(scheduler, host):
    return [*DASK, "worker", scheduler, "--host", host, "--nthreads", "1", "--no-nanny", *NO_DASHBOARD]


@contextmanager
def dask_cluster(host, start_worker):
    """A scheduler's address, and the two Dask workers that `start_worker(address, number)` starts."""
    from distributed import LocalCluster

    options = {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=0, host=host, scheduler_port=0, **options) as cluster, ExitStack() as stack:
        workers = [stack.enter_context(start_worker(cluster.scheduler_address, n)) for n in range(2)]
        cluster.wait_for_workers(2, timeout=120)
        yield cluster.scheduler_address, workers
