"""Measures the env against bare HELICS and the alternatives, interleaved, each time in a new process.

    python benchmarks/run.py [--rounds 5] [--only WORD ...]
    python benchmarks/run.py --soak

Absolute rates wander with the machine, so read the ratios: each is the median of the rounds' ratios.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
from functools import partial
from statistics import median
from time import perf_counter

import gymnasium as gym
import psutil
import trivial

import cosimgym_env  # noqa: F401

# isort: split
import rivals  # it imports helics, which must come after cosimgym_env


def timed(step, seconds=1.0):
    """Calls of `step` a second."""
    step()
    calls, began = 0, perf_counter()
    while (elapsed := perf_counter() - began) < seconds:
        step()
        calls += 1
    return calls / elapsed


def single(scenario, steps=96, **overrides):
    """Steps a second, in runs of so many steps after a reset each; the time of the resets is included."""
    began = perf_counter()
    with gym.make("CosimGym-v0", scenario=scenario, overrides=overrides) as env:
        env.reset(seed=0)
        start = perf_counter() - began
        action = env.action_space.sample() * 0

        def episode():
            env.reset()
            for _ in range(steps):
                env.step(action)

        return {"rate": steps * timed(episode), "start": start}


def resets():
    with gym.make("CosimGym-v0", scenario=trivial.chain(3)) as env:
        return {"rate": timed(env.reset)}


def batch(copies, mode):
    """Env steps a second. The step in which the copies reset is timed, and not counted."""
    envs = gym.make_vec("CosimGym-v0", copies, vectorization_mode=mode)
    envs.reset(seed=0)
    actions = envs.action_space.sample() * 0
    rate = copies * 96 * timed(lambda: [envs.step(actions) for _ in range(97)])
    envs.close()
    return {"rate": rate}


def district(houses):
    return single(
        "district", **{f"federate_configs.{name}.n_instances": houses for name in ("heat_pump", "building")}
    )


CASES = {
    "bare callback ring": lambda: {"rate": rivals.callback_ring(20_000)},
    "trivial env": partial(single, trivial.chain(3), 5000),
    "trivial env, resets": resets,
    "mosaik": lambda: {"rate": rivals.mosaik_ring(3000)},
    "bare ZMQ ring": lambda: {"rate": rivals.zmq_ring(1500)},
    "trivial env in processes": partial(single, trivial.chain(3, placement="process"), 500),
    "house": partial(single, "house"),
    "house x 1024": partial(batch, 1024, "vector_entry_point"),
    "house x 8, SyncVectorEnv": partial(batch, 8, "sync"),
    "house x 8, AsyncVectorEnv": partial(batch, 8, "async"),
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
    ("house x 1024", "house x 8, SyncVectorEnv"),
    ("house x 1024", "house x 8, AsyncVectorEnv"),
    ("house", "district of 10,000"),
    ("district of 10,000", "district of 100,000"),
    ("bare ring of 50", "bare ring of 200"),
    ("chain of 50", "chain of 200"),
    ("chain of 200", "chain of 200, 4 links each"),
    ("star of 50", "star of 200"),
]


def compare(rounds, words):
    results = {name: [] for name in CASES if not words or any(word in name for word in words)}
    for _ in range(rounds):
        for name, found in results.items():
            output = subprocess.check_output([sys.executable, __file__, "--case", name], timeout=300)
            found.append(json.loads(output.splitlines()[-1]))
    print(f"{'':30}{'a second':>12}{'peak MB':>9}{'start s':>9}")
    for name, found in results.items():
        middle = {key: median(each[key] for each in found) for key in found[0]}
        start = f"{middle['start']:9.2f}" if "start" in middle else ""
        print(f"{name:30}{middle['rate']:12,.0f}{middle['megabytes']:9.0f}{start}")
    print()
    for first, second in RATIOS:
        if first in results and second in results:
            ratios = [a["rate"] / b["rate"] for a, b in zip(results[first], results[second], strict=True)]
            print(
                f"{first + ' / ' + second:52}{median(ratios):8.2f}  ({min(ratios):.2f} to {max(ratios):.2f})"
            )


def soak():
    with gym.make("CosimGym-v0", scenario=trivial.chain(3), overrides={"agent.episode.length": 96}) as env:
        action, ended = env.action_space.sample() * 0, True
        for step in range(1, 5_000_001):
            if ended:
                env.reset()
            ended = any(env.step(action)[2:4])
            if step % 500_000 == 0:
                print(f"{step:9,} steps: {psutil.Process().memory_info().rss / 1e6:.1f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", help="only the cases whose names hold one of these words")
    parser.add_argument("--soak", action="store_true", help="watch memory over five million steps instead")
    parser.add_argument("--case", choices=CASES, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.case:
        result = CASES[arguments.case]()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(json.dumps(result | {"megabytes": peak}), flush=True)
        os._exit(0)  # the bare callback ring is still running
    elif arguments.soak:
        soak()
    else:
        compare(arguments.rounds, arguments.only)
