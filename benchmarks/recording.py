"""How much recording, and a render mode that is never used, slow a step.

    python benchmarks/recording.py [--rounds 9]

The envs take turns, an episode at a time, and a round counts all their time, that of the last flush too.
"""

import argparse
import random
from contextlib import ExitStack
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import gymnasium as gym
import trivial

import cosimgym_env  # noqa: F401

STEPS = 96
#: The arguments of each env, and the episodes in a round.
CASES = {
    "trivial": ({"scenario": trivial.chain(3)}, 400),
    "house": ({"scenario": "house"}, 100),
    "district": ({"scenario": "district"}, 30),
    "house, 256 copies": ({"scenario": "house", "num_envs": 256}, 10),
}


def seconds(variants, arguments, episodes):
    """For each variant, the time that its steps and its last flush take."""
    make = gym.make_vec if "num_envs" in arguments else gym.make
    with ExitStack() as stack:
        envs = {name: make("CosimGym-v0", **arguments, **more) for name, more in variants.items()}
        spent = dict.fromkeys(envs, 0.0)
        for env in envs.values():
            stack.callback(env.close)
        action = envs["plain"].action_space.sample() * 0
        for episode in range(episodes):
            for name, env in random.sample(list(envs.items()), len(envs)):
                env.reset(seed=episode)
                began = perf_counter()
                for _ in range(STEPS):
                    env.step(action)
                # Not `close`, where the time that HELICS takes to stop would drown that of the flush.
                if episode == episodes - 1 and "record" in variants[name]:
                    env.unwrapped._recorder.flush()
                spent[name] += perf_counter() - began
    return spent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    rounds = range(parser.parse_args().rounds)
    for case, (arguments, episodes) in CASES.items():
        with TemporaryDirectory() as folder:
            variants = {"plain": {}, "record": {"record": folder}}
            if "num_envs" not in arguments:
                variants["rgb_array"] = {"render_mode": "rgb_array"}
            measured = [seconds(variants, arguments, episodes) for _ in rounds]
        step = median(each["plain"] for each in measured) / episodes / STEPS
        print(f"{case}: {step * 1e6:.1f} µs a step")
        for name in list(variants)[1:]:
            slower = [each[name] / each["plain"] - 1 for each in measured]
            print(f"  {name:10}{median(slower):+7.1%}  ({min(slower):+.1%} to {max(slower):+.1%})")


if __name__ == "__main__":
    main()
