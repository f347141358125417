"""What benchmarks/run.py measures. `python benchmarks/cases.py NAME` runs one case and prints JSON.

A case is a function without arguments that returns a dict, as `timed` does: `rate` is what it does in a
second, and `cpu_rate` what it does in a second of this process's CPU time. `start` is optional.
The cases of `AGAINST` use only the public API, so that they also run on an earlier revision.
"""

import json
import os
import resource
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import gymnasium as gym
import numpy as np
import slow_model
import trivial

import cosimgym_env

# isort: split
import rivals  # it imports helics, which must come after cosimgym_env

#: The folder from which the package was imported.
TREE = Path(cosimgym_env.__file__).resolve().parents[1]

LAUNCH = """
import gymnasium, cosimgym_env, time
env = gymnasium.make("CosimGym-v0", scenario="house")
env.reset(seed=0)
env.step(env.action_space.sample())
print(time.process_time(), flush=True)
env.close()
"""


def timed(work, seconds=1.0):
    """Calls `work` once to warm up, and then for that long. `work` returns how many steps it took."""
    work()
    steps, began, cpu_began = 0, perf_counter(), process_time()
    while (elapsed := perf_counter() - began) < seconds:
        steps += work()
    return {"rate": steps / elapsed, "cpu_rate": steps / (process_time() - cpu_began)}


def single(scenario, steps=96, **overrides):
    """Runs of so many steps after a reset each. The time of the resets is included."""
    began = perf_counter()
    with gym.make("CosimGym-v0", scenario=scenario, overrides=overrides) as env:
        env.reset(seed=0)
        start = perf_counter() - began
        action = env.action_space.sample() * 0

        def episode():
            env.reset()
            for _ in range(steps):
                env.step(action)
            return steps

        return timed(episode) | {"start": start}


def resets():
    with gym.make("CosimGym-v0", scenario=trivial.chain(3)) as env:

        def reset():
            env.reset()
            return 1

        return timed(reset)


def batch(scenario, copies, mode="vector_entry_point", **options):
    """Steps of all copies. A step in which a copy resets is timed, and not counted."""
    with closing(gym.make_vec("CosimGym-v0", copies, mode, scenario=scenario, **options)) as envs:
        envs.reset(seed=0)
        actions, running = envs.action_space.sample() * 0, copies

        def step():
            nonlocal running
            stepped = running
            _, _, terminated, truncated, _ = envs.step(actions)
            running = copies - int(np.count_nonzero(terminated | truncated))
            return stepped

        return timed(step, seconds=2.0)


def office_surrogate(copies):
    """The fit is not timed."""
    from cosimgym_env.plan.build import build
    from cosimgym_env.rollout.surrogates import surrogates_of, with_surrogates

    office = build("office")
    return batch(with_surrogates(office, surrogates_of(office)), copies)


def restores(copies=None):
    """A snapshot of `house` in mid-episode, restored in the same env or in so many copies.

    A step follows each, so that the next has something to undo. Its time is included.
    """
    with gym.make("CosimGym-v0", scenario="house") as env, ExitStack() as stack:
        env.reset(seed=0)
        for _ in range(40):
            env.step(env.action_space.sample() * 0)
        state, target = env.unwrapped.snapshot(), env
        if copies:
            target = stack.enter_context(closing(gym.make_vec("CosimGym-v0", copies, scenario="house")))
        action = target.action_space.sample() * 0

        def restore():
            env.unwrapped.snapshot()
            target.unwrapped.restore(state)
            target.step(action)
            return copies or 1

        return timed(restore)


def district(houses):
    return single(
        "district", **{f"federate_configs.{name}.n_instances": houses for name in ("heat_pump", "building")}
    )


def launch():
    """From the start of Python to the end of the first step of `house`. The median of three."""
    seconds, cpu_seconds = [], []
    for _ in range(3):
        began = perf_counter()
        with subprocess.Popen([sys.executable, "-P", "-c", LAUNCH], stdout=subprocess.PIPE) as process:
            cpu_seconds.append(float(process.stdout.readline()))
            seconds.append(perf_counter() - began)
    return {"rate": 1 / median(seconds), "cpu_rate": 1 / median(cpu_seconds), "start": median(seconds)}


def train():
    """Half a million steps of `home` with derived settings for 256 copies, and one evaluation."""
    import stable_baselines3  # noqa: F401
    import torch._dynamo  # noqa: F401  # PyTorch's optimisers would import it inside the timed part

    settings = {"steps": 500_000, "n_envs": 256, "imitate": "none", "evaluations": 1}
    with TemporaryDirectory() as folder:
        wall, cpu = perf_counter(), process_time()
        run = cosimgym_env.train("home", {"training": settings}, folder=folder, progress=False)
        steps = run.curve["steps"].max()
        return {"rate": steps / (perf_counter() - wall), "cpu_rate": steps / (process_time() - cpu)}


def baseline(scenario, name):
    """One evaluation of that baseline on the test days. The rate is of episodes."""
    wall, cpu = perf_counter(), process_time()
    comparison = cosimgym_env.evaluate(scenario, overrides={"evaluation.baselines": [name]}, progress=False)
    episodes = len(comparison.traces[name])
    return {"rate": episodes / (perf_counter() - wall), "cpu_rate": episodes / (process_time() - cpu)}


CASES = {
    "bare callback ring": lambda: {"rate": rivals.callback_ring(20_000)},
    "trivial env": partial(single, trivial.chain(3), 5000),
    "trivial env, resets": resets,
    "mosaik": lambda: {"rate": rivals.mosaik_ring(3000)},
    "bare ZMQ ring": lambda: {"rate": rivals.zmq_ring(1500)},
    "trivial env in processes": partial(single, trivial.chain(3, placement="process"), 500),
    "house": partial(single, "house"),
    "house x 1024": partial(batch, "house", 1024),
    "house, restores": restores,
    "house x 1024, restores": partial(restores, 1024),
    "house x 8, SyncVectorEnv": partial(batch, "house", 8, "sync"),
    "house x 8, AsyncVectorEnv": partial(batch, "house", 8, "async"),
    "home": partial(single, "home"),
    "home x 1024": partial(batch, "home", 1024),
    "solar_battery": partial(single, "solar_battery"),
    "solar_battery x 1024": partial(batch, "solar_battery", 1024),
    "feeder x 256": partial(batch, "feeder", 256),
    # One week, so that no reset has to simulate the weeks before its day.
    "office": partial(single, "office", 48, **{"end_time": "2023-06-08", "agent.episode.test": []}),
    "office's surrogate x 1024": partial(office_surrogate, 1024),
    "1 ms model x 64": partial(batch, slow_model.scenario(), 64),
    "1 ms model x 64, 2 workers": partial(batch, slow_model.scenario(), 64, workers=2),
    "1 ms model x 8": partial(batch, slow_model.scenario(), 8),
    "1 ms model x 8, 2 workers": partial(batch, slow_model.scenario(), 8, workers=2),
    "launch": launch,
    "training": train,
    "home, optimum": partial(baseline, "home", "optimum"),
    "home, mpc": partial(baseline, "home", "mpc"),
    "district of 10,000": partial(district, 10_000),
    "district of 100,000": partial(district, 100_000),
    **{f"bare ring of {n}": lambda n=n: {"rate": rivals.callback_ring(400, n + 1)} for n in (50, 200)},
    **{f"chain of {n}": partial(single, trivial.chain(n), 200) for n in (50, 200)},
    "chain of 200, 4 links each": partial(single, trivial.chain(200, links=4), 50),
    **{f"star of {n}": partial(single, trivial.star(n), 100) for n in (50, 200)},
}

#: How many times as fast the first is as the second.
RATIOS = [
    ("trivial env", "bare callback ring"),
    ("trivial env", "bare ZMQ ring"),
    ("trivial env", "mosaik"),
    ("trivial env", "trivial env, resets"),
    ("trivial env in processes", "bare ZMQ ring"),
    ("house x 1024", "house"),
    ("house", "house, restores"),
    ("house x 1024", "house x 1024, restores"),
    ("house x 1024", "house x 8, SyncVectorEnv"),
    ("house x 1024", "house x 8, AsyncVectorEnv"),
    ("office's surrogate x 1024", "office"),
    ("1 ms model x 64, 2 workers", "1 ms model x 64"),
    ("1 ms model x 8, 2 workers", "1 ms model x 8"),
    ("house", "district of 10,000"),
    ("district of 10,000", "district of 100,000"),
    ("bare ring of 50", "bare ring of 200"),
    ("chain of 50", "chain of 200"),
    ("chain of 200", "chain of 200, 4 links each"),
    ("star of 50", "star of 200"),
]

#: What `--against` measures, unless `--only` names other cases.
AGAINST = [
    "trivial env",
    "house",
    "house x 1024",
    "home",
    "home x 1024",
    "feeder x 256",
    "launch",
    "training",
]

if __name__ == "__main__":
    result = CASES[sys.argv[1]]()
    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(json.dumps(result | {"megabytes": peak * 1024 / 1e6, "tree": str(TREE)}), flush=True)
    os._exit(0)  # the bare callback ring is still running
