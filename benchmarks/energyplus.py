"""The speed and memory of the scenario `office`: python benchmarks/energyplus.py

What is compared takes turns in one run, so that a busy machine slows both alike. It needs Linux, two cores,
and the extras energyplus and bench.
"""

import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from datetime import date
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
from pyenergyplus.api import EnergyPlusAPI

import cosimgym_env  # noqa: F401

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
import plain_energyplus

#: A round's ratio can be off by a third, since each rate takes under a second.
ROUNDS = 33
DAYS = 7
EPISODES = 200
TIMESTEPS_A_DAY = 144
ZONES = ["Core_ZN", *(f"Perimeter_ZN_{number}" for number in range(1, 5))]
VARIABLES = [
    ("Site Outdoor Air Drybulb Temperature", "Environment"),
    *(("Zone Mean Air Temperature", zone) for zone in ZONES),
    ("Schedule Value", "BLDG_OCC_SCH"),
    ("Schedule Value", "HVACOperationSchd"),
]
#: The scenario's action without its bins, so that it takes the same setpoints as the bare loop.
CONTINUOUS = {"agent.actions": ["office.0/cooling_setpoint"]}
#: The setpoint of each half hour, from -1 for 22 degC to 1 for 28 degC.
ACTIONS = np.random.default_rng(0).uniform(-1, 1, 48 * DAYS).astype(np.float32)


def bare_rate() -> float:
    """Timesteps a second of a loop over EnergyPlus's API, with the office's actuator and readings."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(bare_loop).result()


def bare_loop() -> float:
    api = EnergyPlusAPI()
    exchange, state = api.exchange, api.state_manager.new_state()
    setpoints = (25 + 3 * np.repeat(ACTIONS, 3)).tolist()
    handles, rows, times = [], [], []

    def is_running() -> bool:
        return exchange.kind_of_sim(state) == 3 and not exchange.warmup_flag(state)

    def act(_: int) -> None:
        if not (exchange.api_data_fully_ready(state) and is_running()):
            return
        if not handles:
            handles.append(
                exchange.get_actuator_handle(state, "Schedule:Compact", "Schedule Value", "CLGSETP_SCH")
            )
            handles.append(exchange.get_meter_handle(state, "Electricity:HVAC"))
            handles.extend(exchange.get_variable_handle(state, *each) for each in VARIABLES)
        exchange.set_actuator_value(state, handles[0], setpoints[len(rows)])

    def look(_: int) -> None:
        if handles and is_running():
            row = [exchange.get_variable_value(state, each) for each in handles[2:]]
            rows.append([*row, exchange.get_meter_value(state, handles[1])])
            times.append(time.perf_counter())

    api.runtime.set_console_output_status(state, False)
    api.runtime.callback_begin_zone_timestep_before_init_heat_balance(state, act)
    api.runtime.callback_end_zone_timestep_after_zone_reporting(state, look)
    for variable in VARIABLES:
        exchange.request_variable(state, *variable)
    text = (plain_energyplus.DATA / "model" / "RefBldgSmallOfficeNew2004_Chicago.idf").read_text("latin-1")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "in.idf")
        path.write_text(plain_energyplus.for_days(text, date(2023, 6, 1), date(2023, 6, DAYS)), "latin-1")
        api.runtime.run_energyplus(state, ["-d", folder, "-w", str(plain_energyplus.CHICAGO), str(path)])
    return (len(rows) - 1) / (times[-1] - times[0])


def week(minutes: int, **options: int) -> gym.Env | gym.vector.VectorEnv:
    """The office for the days of `bare_rate`, with steps of so many minutes."""
    overrides = CONTINUOUS | {
        "real_period": 60 * minutes,
        "start_time": "2023-06-01T01:00:00",  # midnight in standard time
        "agent.episode": {"length": DAYS * 24 * 60 // minutes},
    }
    make = gym.make_vec if options else gym.make
    return make("CosimGym-v0", scenario="office", overrides=overrides, **options)


def env_rate(env: gym.Env | gym.vector.VectorEnv, minutes: int) -> float:
    """Timesteps a second, over all copies."""
    actions = [np.full(env.action_space.shape, action) for action in np.repeat(ACTIONS, 30 // minutes)]
    env.reset(seed=0)
    began = time.perf_counter()
    for action in actions:
        env.step(action)
    return actions[0].size * DAYS * TIMESTEPS_A_DAY / (time.perf_counter() - began)


def seconds_to_reset(env: gym.Env, **arguments: object) -> float:
    began = time.perf_counter()
    env.reset(**arguments)
    return time.perf_counter() - began


def gigabytes() -> float:
    """The proportional set size of this process and of all that descend from it."""
    total = 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_full_info().pss
    return total / 1e9


def show(name: str, value: float, details: str, low: float = 0, high: float = np.inf) -> None:
    target = f"at least {low}" if low else f"at most {high}" if high < np.inf else ""
    verdict = "" if not target else "met" if low <= value <= high else "MISSED"
    print(f"{name:<44}{value:>7.3f}  {target:<13}{verdict:<8}{details}", flush=True)


def steps() -> None:
    with week(30) as one, week(10) as short, closing(week(30, num_envs=2)) as two:
        rounds = [
            [bare_rate(), env_rate(one, 30), env_rate(short, 10), env_rate(two, 30)] for _ in range(ROUNDS)
        ]
    rates = dict(zip(("bare", "one", "short", "two"), np.array(rounds).T, strict=True))
    for name, ours, theirs, low in [
        ("Steps of office / bare API loop", "one", "bare", 0.7),
        ("The same with one timestep a step", "short", "bare", 0),
        ("Two copies / one", "two", "one", 1.5),
    ]:
        details = f"{np.median(rates[ours]):,.0f} and {np.median(rates[theirs]):,.0f} timesteps a second"
        show(name, np.median(rates[ours] / rates[theirs]), details, low)


def resets() -> None:
    fresh, kept = [], []
    for _ in range(3):
        with week(30) as env:
            fresh.append(seconds_to_reset(env))
            kept.append(statistics.median(seconds_to_reset(env) for _ in range(9)))
    details = f"{statistics.median(kept) * 1e3:.1f} and {statistics.median(fresh) * 1e3:.0f} ms"
    show("Reset to a kept start / fresh start", np.median(np.divide(kept, fresh)), details, high=0.1)


def season() -> tuple[np.ndarray, np.ndarray, float]:
    """The seconds of each episode's reset and of its steps, and the most GB.

    The first pass over the summer counts as time in resets.
    """
    resetting, stepping, memory = np.zeros(EPISODES), np.zeros(EPISODES), 0.0
    with gym.make("CosimGym-v0", scenario="office", overrides=CONTINUOUS) as env:
        for episode in range(EPISODES):
            resetting[episode] = seconds_to_reset(env, seed=episode)
            began = time.perf_counter()
            for action in ACTIONS[:48, None]:
                env.step(action)
            stepping[episode] = time.perf_counter() - began
            if episode % 20 == 19:
                memory = max(memory, gigabytes())
    return resetting, stepping, memory


def seasons() -> None:
    resetting, stepping, memory = season()
    details = f"{resetting.sum():.1f} and {stepping.sum():.1f} s in {EPISODES} episodes"
    show("Random days of a summer: resets / steps", resetting.sum() / stepping.sum(), details)
    half = EPISODES // 2
    show("The same in the later half of them", resetting[half:].sum() / stepping[half:].sum(), "")
    show("Their memory in GB, over all processes", memory, "", high=2)


if __name__ == "__main__":
    steps()
    resets()
    seasons()
