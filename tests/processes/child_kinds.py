"""A scenario for each kind of child process. Run as a program, it starts an env and waits to be killed."""

import json
import subprocess
import sys
from typing import NamedTuple

import gymnasium as gym
import numpy as np

import energyplus_hut
from paths import TESTS
from toys import Echo, driving, scenario


class WithGrandchild(Echo):
    def reset(self, episode):
        self.grandchild = subprocess.Popen(["sleep", "1000"])
        return super().reset(episode)


class InOwnProcess(WithGrandchild):
    one_per_process = True


class Kind(NamedTuple):
    #: A word in the child's command line.
    program: str
    #: The arguments of `gym.make` or `gym.make_vec`.
    options: dict
    has_folder: bool = False


def plant(model="WithGrandchild", **top):
    return scenario({"plant": {"model": f"{__file__}:{model}"}}, driving(), **top)


def foreign(script):
    tank = {
        "command": ["sh", "-c", 'sleep 1000 & exec "$@"', "sh", sys.executable, script, "{broker}"],
        "publishes": [{"key": "level", "topic": "plant/level", "published_at": "end"}],
        "subscribes": [{"key": "flow", "topic": "valve/flow", "low": 0, "high": 9}],
    }
    agent = {"observations": ["tank.0/level"], "actions": ["tank.0/flow"], "episode": {"length": 9}}
    return scenario({"tank": tank}, agent, time_unit="1s")


def gridlabd(path):
    parameters = {
        "path": path,
        "inputs": {"x": {"object": "h1", "property": "cooling_setpoint", "low": 72, "high": 80}},
        "outputs": {"y": {"object": "h1", "property": "air_temperature"}},
    }
    return scenario({"plant": {"model": "gridlabd", "parameters": parameters}}, driving())


def _kinds():
    federate = "launch.program"
    hut = energyplus_hut.scenario(agent=energyplus_hut.AGENT)
    tank, house = f"{TESTS}/federation/plain_helics_tank.py", f"{TESTS}/processes/house.glm"
    return {
        "federate": Kind(federate, {"scenario": plant(placement="process")}),
        "remote federate": Kind(federate, {"scenario": plant(placement="remote")}),
        "foreign command": Kind(tank, {"scenario": foreign(tank)}),
        "worker": Kind("workers.program", {"scenario": plant(), "num_envs": 1, "workers": 1}),
        "one_per_process": Kind("model_process", {"scenario": plant("InOwnProcess")}),
        "energyplus": Kind("energyplus.simulator", {"scenario": hut}, has_folder=True),
        "gridlabd": Kind("gridlabd.simulator", {"scenario": gridlabd(house)}, has_folder=True),
    }


KINDS = _kinds()


def step(env):
    env.step(np.full(env.action_space.shape, 1, np.float32))


def start(env):
    env.reset(seed=0)
    step(env)


if __name__ == "__main__":
    options = json.loads(input())
    env = (gym.make_vec if "num_envs" in options else gym.make)("CosimGym-v0", **options)
    start(env)
    print("running", flush=True)
    input()
