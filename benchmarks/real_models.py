"""What the env adds to an FMU's step and to a power flow: python benchmarks/real_models.py

Each env's step is set against the bare library call plus the step of an env with a trivial model. The three
take turns in one run, so that a busy machine slows them alike. It needs the extras fmu and grid, and `cc`.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from importlib.util import find_spec
from itertools import count
from pathlib import Path

import fmpy
import gymnasium as gym
import numpy as np
import pandapower
import pandapower.networks

from cosimgym_env import Model, Port

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import fmus

TARGET = 1.3
ROUNDS = 21
DT = 60.0

Step = Callable[[float], object]  # takes an action in [0, 1]


class Trivial(Model):
    inputs = {"u": Port(low=0, high=1)}
    outputs = {"y": Port(low=0, high=1)}

    def reset(self, episode):
        return {"y": 0.0}

    def step(self, inputs, clock):
        return {"y": inputs["u"]}


def env_step(model: object, parameters: dict, action: str | dict, observation: str) -> Step:
    scenario = {
        "start_time": "2024-01-01T00:00:00",
        "end_time": "2025-01-01T00:00:00",
        "real_period": DT,
        "federate_configs": {"plant": {"model": model, "parameters": parameters}},
        "agent": {
            "observations": [observation],
            "actions": [action],
        },
    }
    env = gym.make("CosimGym-v0", scenario=scenario)
    env.reset(seed=0)
    return lambda u: env.step(np.array([u], np.float32))


def fmpy_step(fmi: int, folder: str) -> Step:
    """Set every input, step, and get every output, as the env does."""
    fmu = fmpy.instantiate_fmu(
        fmpy.extract(fmus.room(fmi), folder), fmpy.read_model_description(fmus.room(fmi))
    )
    if fmi == 2:
        fmu.setupExperiment()
        set_real, set_enum, get_real, get_integer = fmu.setReal, fmu.setInteger, fmu.getReal, fmu.getInteger
    else:
        set_real, set_enum, get_real, get_integer = fmu.setFloat64, fmu.setInt64, fmu.getFloat64, fmu.getInt32
    fmu.enterInitializationMode()
    fmu.exitInitializationMode()
    times = count(0.0, DT)

    def step(u: float) -> object:
        set_real([1], [5000 * u])
        set_enum([9], [1])
        fmu.setBoolean([11], [True])
        fmu.doStep(next(times), DT)
        return get_real([2, 8]), get_integer([10]), fmu.getBoolean([12])

    return step


def runpp_step(recycle: dict | None) -> Step:
    net, numba = pandapower.networks.create_cigre_network_lv(), find_spec("numba") is not None
    net.load.loc[1, "q_mvar"] = 0.0

    def step(u: float) -> None:
        net.load.loc[1, "p_mw"] = 0.02 * u
        pandapower.runpp(net, numba=numba, recycle=recycle)

    return step


def compare(name: str, env: Step, bare: Step, trivial: Step, steps: int) -> None:
    actions = np.random.default_rng(0).random(steps).tolist()

    def microseconds(step: Step) -> float:
        began = time.perf_counter()
        for u in actions:
            step(u)
        return (time.perf_counter() - began) / steps * 1e6

    rounds = [[microseconds(step) for step in (env, bare, trivial)] for _ in range(ROUNDS)]
    ratio = statistics.median(whole / (library + base) for whole, library, base in rounds)
    medians = "".join(f"{statistics.median(column):>12,.0f}" for column in zip(*rounds, strict=True))
    print(f"{name:<22}{medians}{ratio:>8.2f}  {'met' if ratio <= TARGET else 'MISSED'}")


def main() -> None:
    print(f"{'µs a step':<22}{'env':>12}{'bare':>12}{'trivial env':>12}{'ratio':>8}  target {TARGET}")
    trivial = env_step(Trivial, {}, "plant/u", "plant/y")
    for fmi in (2, 3):
        with tempfile.TemporaryDirectory() as folder:
            env = env_step("fmu", {"path": str(fmus.room(fmi))}, "plant/Q", "plant/T")
            compare(f"FMI {fmi}", env, fmpy_step(fmi, folder), trivial, steps=500)
    grid = {"network": "create_cigre_network_lv", "groups": {"shop": {"load": 1}}}
    env = env_step("pandapower", grid, {"topic": "plant/shop.P", "low": -20, "high": 20}, "plant/voltage_min")
    compare("grid, runpp", env, runpp_step(None), trivial, steps=5)
    recycled = {"bus_pq": True, "gen": False, "trafo": False}
    compare("grid, recycled runpp", env, runpp_step(recycled), trivial, steps=10)


if __name__ == "__main__":
    main()
