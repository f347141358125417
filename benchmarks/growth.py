"""Shows where the time of a step goes as a federation grows.

    python benchmarks/growth.py

A federate's own turn (read, step, publish) is the same work at any size. Where even that gets dearer,
the federation has outgrown the processor's cache. The rest is HELICS's time coordination and the agent.
"""

from statistics import median
from time import perf_counter

import gymnasium as gym
import trivial

from cosimgym_env.federation.federate import Federate

STEPS, ROUNDS, SIZES = 100, 7, (50, 100, 200, 400)
turns = []
take_turn = Federate._on_grant


def timed_turn(federate, time):
    began = perf_counter()
    wanted = take_turn(federate, time)
    turns.append(perf_counter() - began)
    return wanted


def seconds(env):
    """Of all the steps, and of the federates' turns in them."""
    action = env.action_space.sample() * 0
    turns.clear()
    began = perf_counter()
    for _ in range(STEPS):
        env.step(action)
    return perf_counter() - began, sum(turns)


if __name__ == "__main__":
    Federate._on_grant = timed_turn
    envs = {
        (graph.__name__, size): gym.make("CosimGym-v0", scenario=graph(size))
        for graph in (trivial.chain, trivial.star)
        for size in SIZES
    }
    for env in envs.values():
        env.reset(seed=0)
    rounds = [[seconds(env) for env in envs.values()] for _ in range(ROUNDS)]
    print(f"{'µs a federate':16}{'step':>8}{'own turn':>10}")
    for (name, size), found in zip(envs, zip(*rounds, strict=True), strict=True):
        step, own = (median(each) / STEPS / size * 1e6 for each in zip(*found, strict=True))
        print(f"{f'{name} of {size}':16}{step:8.1f}{own:10.1f}")
