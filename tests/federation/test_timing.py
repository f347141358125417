"""One test for each timing rule. A counter publishes the minute of its step, and -1 at first."""

import subprocess
import sys
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import pytest

from cosimgym_env import Model, Port, ScenarioError, ScenarioManager
from cosimgym_env.federation.helics_api import ffi, helics, lib
from paths import TESTS
from toys import Counter, Echo, act, counter, driving, echo, reads, run, scenario


def test_same_step_crosses_a_chain_within_a_tick():
    # a -> b -> c
    assert run({"c": echo("b.0/y"), "b": echo("a.0/y"), "a": counter()}, 3)["c.0/y"] == [0, 1, 2]


def test_next_step_is_one_tick_from_an_earlier_an_equal_and_a_later_stage():
    # a -> b -> c, and `reader` beside b, reading each of them a step late
    for source, initial in (("a", -1), ("b", -2), ("c", -2)):
        reader = {
            "model": Sum,
            "subscribes": [reads("a.0/y", key="ignored"), reads(f"{source}.0/y", causality="next_step")],
        }
        values = run({"a": counter(), "b": echo("a.0/y"), "c": echo("b.0/y"), "reader": reader}, 4)
        assert values["reader.0/y"] == [initial, 0, 1, 2]


@dataclass
class Sum(Echo):
    plus: float = 0.0

    def prepare(self, setting):
        super().prepare(setting)
        self.inputs["ignored"] = Port(default=0.0)

    def step(self, inputs, clock):
        return {"y": inputs["x"] + self.plus}


def test_a_federate_reads_itself_a_step_late():
    itself = {"model": Sum, "parameters": {"plus": 1}, "subscribes": [reads("a.0/y", causality="next_step")]}
    assert run({"a": itself}, 3)["a.0/y"] == [-1, 0, 1]


def test_an_unchecked_loop_acts_as_next_step():
    # a <-> b
    federates = {"a": echo("b.0/y") | {"init_state": {"y": 1}}, "b": echo("a.0/y") | {"init_state": {"y": 2}}}
    values = run(federates, 3, synchronization={"validate_causality_cycles": False})
    assert values == {"a.0/y": [2, 1, 2], "b.0/y": [1, 2, 1]}


@pytest.mark.parametrize("offset", [0.2, 0.5])
def test_an_offset_at_or_before_the_source_makes_the_link_next_step(offset, warned):
    values = run({"a": counter(time_offset=0.5), "b": echo("a.0/y", timing={"time_offset": offset})}, 3)
    assert values["b.0/y"] == [-1, 0, 1]
    assert [f"b (time_offset {offset}) does not step after a (0.5)" in text for text in warned()] == [True]


@pytest.mark.parametrize(
    ("link", "expected"),
    [
        ({"aggregate": "last"}, [0, 1, 3, 4]),
        ({"aggregate": "last", "causality": "next_step"}, [-1, 0, 2, 3]),
        ({"aggregate": "mean"}, [-1, 1 / 3, 5 / 3, 10 / 3]),
    ],
)
def test_sixty_seconds_into_ninety(link, expected, warned):
    # a  0   1   2   3   4   5
    # b  |     |     |     |
    values = run({"a": counter(), "b": echo("a.0/y", timing={"real_period": 90}, **link)}, 6)
    assert values["b.0/y"][::3] == pytest.approx(expected)
    assert not warned()


def test_ninety_seconds_into_sixty():
    for causality, expected in (("same_step", [0, 0, 1.5, 3, 3]), ("next_step", [-1, -1, 0, 1.5, 1.5])):
        assert (
            run({"a": counter(real_period=90), "b": echo("a.0/y", causality=causality)}, 5)["b.0/y"][::2]
            == expected
        )


def test_a_mean_conserves_energy_and_a_sample_is_warned_of(warned):
    values = run(
        {"a": counter(real_period=120), "b": echo("a.0/y", timing={"real_period": 300}, aggregate="mean")}, 35
    )
    assert sum(values["b.0/y"][5:]) == pytest.approx(sum(values["a.0/y"][:30]))
    ScenarioManager(scenario({"a": counter(), "b": echo("a.0/y", timing={"real_period": 300})}))
    assert ["aggregate: mean" in text for text in warned()] == [True]


def test_an_offset_beyond_the_period_starts_late_in_every_episode(make):
    late = counter(real_period=120, time_offset=3.5)
    env = make(scenario({"late": late, "plant": {"model": Echo}}, driving("late.0/y")))
    for _ in range(2):
        seen = [env.reset()[0][0], *(env.step(act(0))[0][0] for _ in range(7))]
        assert seen == [-1, -1, -1, -1, -1, 3, 3, 5]


def test_time_delta_skips_points_of_the_grid():
    assert run({"a": counter(time_delta=2.5), "b": counter(time_delta="2min")}, 6) == {
        "a.0/y": [0, 0, 0, 3, 3, 3],
        "b.0/y": [0, 0, 2, 2, 4, 4],
    }


def test_delays_add_up_along_a_link():
    federates = {
        "a": counter(output_delay=1),
        "b": echo("a.0/y"),
        "c": echo("a.0/y", timing={"input_delay": "90s"}),
    }
    values = run(federates, 5)
    assert (values["b.0/y"], values["c.0/y"]) == ([-1, 0, 1, 2, 3], [-1, -1, -1, 0, 1])


@pytest.mark.parametrize(("top", "step"), [({}, 2), ({"time_unit": "1s"}, 120)])
def test_a_step_is_one_grant_of_the_agents_period_at_its_offset(make, top, step):
    env = make(
        scenario(
            {"plant": {"model": Echo}}, driving(real_period=120, timing_configs={"time_offset": 0.05}), **top
        )
    )
    env.reset()
    first = env.unwrapped.granted_time
    env.step(act(0))
    assert (first % step, env.unwrapped.granted_time - first) == pytest.approx((0.05 * step / 2, step))
    env.reset()
    assert env.unwrapped.granted_time > first + step


def test_waiting_for_the_current_time_orders_equals(warned):
    waits = echo("a.0/y", flags={"wait_for_current_time_update": True})
    values = run(
        {"a": counter(), "waits": waits, "races": echo("a.0/y")},
        3,
        synchronization={"auto_offset": {"enabled": False}},
    )
    assert (values["waits.0/y"], values["races.0/y"]) == ([0, 1, 2], [-1, 0, 1])
    assert len(warned()) == 1


@dataclass
class Sleeper(Model):
    """Publishes the minute of its last real step, and sleeps for four."""

    by_date: bool = False

    inputs = {"x": Port(default=0.0)}
    outputs = {"y": Port()}

    def reset(self, episode):
        return {"y": -1}

    def step(self, inputs, clock):
        return {"y": clock.elapsed / 60}

    def sleep_until(self, clock):
        return clock.after(240.0).now if self.by_date else clock.elapsed + 240


class Stairs(Counter):
    def step(self, inputs, clock):
        return {"y": clock.elapsed // 180}


@pytest.mark.parametrize(
    ("source", "flags", "steps"),
    [
        ({"model": Stairs}, {}, [0, 1, 2, 3, 4, 5, 6, 7, 8]),
        ({"model": Stairs}, {"uninterruptible": True}, [0, 4, 8]),
        ({"model": Stairs}, {"only_update_on_change": True}, [0, 3, 6]),
        ({"model": Stairs, "flags": {"only_transmit_on_change": True}}, {}, [0, 3, 6]),
        (counter(real_period=360), {}, [0, 4, 6]),
        ({"model": Sleeper, "parameters": {"by_date": True}}, {}, [0, 4, 8]),
    ],
)
@pytest.mark.parametrize("instances", [1, 2])
def test_what_wakes_a_sleeping_model(source, flags, steps, instances):
    sleeper = {"model": Sleeper, "subscribes": [reads("a.0/y")], "flags": flags, "n_instances": instances}
    assert sorted(set(run({"a": source, "b": sleeper}, 9)["b.0/y"])) == steps


@dataclass
class Diary(Echo):
    """Writes the wall clock and its input to a file, and waits at each step while another file exists."""

    path: Path = Path()
    gate: Path | None = None

    def step(self, inputs, clock):
        while self.gate and self.gate.exists():
            time.sleep(0.01)
        with self.path.open("a") as file:
            print(time.monotonic(), inputs["x"], file=file)
        return {"y": clock.elapsed}


def entries(path, at_least=0):
    for _ in range(1000):
        lines = path.read_text().splitlines() if path.exists() else []
        if len(lines) >= at_least:
            break
        time.sleep(0.01)
    return [tuple(map(float, line.split())) for line in lines]


@pytest.mark.parametrize("placement", ["inprocess", "process"])
def test_an_observer_holds_nobody_up_and_misses_nothing(make, tmp_path, placement):
    (gate := tmp_path / "gate").touch()
    files = {"path": tmp_path / "diary", "gate": gate}
    observer = {
        "model": Diary,
        "parameters": files,
        "subscribes": [reads("plant.0/y")],
        "flags": {"observer": True},
    }
    env = make(
        scenario({"plant": {"model": Echo}, "observer": observer | {"placement": placement}}, driving())
    )
    for episode in (0, 10):
        env.reset()
        for action in range(episode, episode + 3):
            env.step(act(action))
    assert entries(files["path"]) == []
    gate.unlink()
    env.close()
    assert [value for _, value in entries(files["path"])] == [0, 1, 2, 10, 11, 12]


@pytest.mark.slow
@pytest.mark.parametrize("subscribes", [[], [reads("plant.0/y")]])
def test_a_source_only_federate_runs_ahead_and_its_values_still_come_on_time(make, tmp_path, subscribes):
    parameters = {"path": tmp_path / "diary", "default": 0}
    source = {
        "model": Diary,
        "parameters": parameters,
        "subscribes": subscribes,
        "flags": {"source_only": True},
    }
    env = make(
        scenario(
            {"plant": {"model": Echo}, "source": source | {"placement": "process"}},
            driving("source.0/y", episode={"length": 9}),
        )
    )
    env.reset()
    assert len(entries(parameters["path"], at_least=9)) == 9
    assert [env.step(act(0))[0][0] for _ in range(9)] == [60 * n for n in range(9)]
    assert env.reset()[0][0] == -2


def real_time(make, path, period=0.2, **timing):
    paced = {
        "model": Diary,
        "parameters": {"path": path},
        "flags": {"realtime": True},
        "timing_configs": timing,
    }
    return make(scenario({"plant": paced}, driving(episode={"length": 6}), real_period=period))


# If the second case waited, its first step alone would outlast the time-out.
@pytest.mark.parametrize(("period", "lead", "least_seconds"), [(0.2, 0.01, 0.95), (600, 10_000, 0)])
def test_realtime_waits_for_the_wall_clock_beyond_rt_lead(make, tmp_path, period, lead, least_seconds):
    env = real_time(make, tmp_path / "diary", period, rt_lead=lead, rt_lag=float("inf"))
    began = time.monotonic()
    env.reset()
    for action in range(6):
        env.step(act(action))
    times, values = zip(*entries(tmp_path / "diary"), strict=True)
    assert values == (0, 1, 2, 3, 4, 5)
    assert times[-1] - began > least_seconds


def test_realtime_applies_an_action_at_once_and_then_waits(make, tmp_path):
    """Each wait is longer than the time-out, and the plant's offset would add to it."""
    diary = {"model": Diary, "parameters": {"path": tmp_path / "diary"}, "flags": {"realtime": True}}
    diary["timing_configs"] = {"time_offset": 0.9, "rt_lead": 0, "rt_lag": float("inf")}
    env = make(scenario({"plant": diary}, driving(episode={"length": 2}), real_period=1))
    began, returned = time.monotonic(), []
    env.reset()
    for action in (1, 2):
        env.step(act(action))
        returned.append(time.monotonic() - began)
    applied = [each - began for each, _ in entries(tmp_path / "diary")]
    assert returned[0] >= 1 and returned[1] >= 2
    assert applied[1] - returned[0] < returned[1] - applied[1]


def test_a_wait_for_the_wall_clock_is_no_hang(make):
    paced = {"model": Echo, "flags": {"realtime": True}, "timing_configs": {"real_period": 1.6}}
    env = make(scenario({"plant": paced}, driving(episode={"length": 1}), real_period=3.2, step_timeout=0.8))
    env.reset()
    assert env.step(act(3))[0][0] == 3


def test_by_default_realtime_waits_for_a_slow_decision_and_warns_of_a_slower_one(make, tmp_path, warned):
    env = real_time(make, tmp_path / "diary", period=60, rt_lead=600)
    env.reset()
    time.sleep(0.4)
    env.step(act(5))
    assert entries(tmp_path / "diary")[0][1] == 5 and not warned()
    env = real_time(make, tmp_path / "late", period=0.05)
    env.reset()
    entries(tmp_path / "late", at_least=1)
    env.step(act(5))
    assert "may miss an action" in warned()[0]


@pytest.mark.parametrize(("lag", "steps"), [(0.05, 6), (float("inf"), 0)])
def test_realtime_steps_without_its_inputs_beyond_rt_lag(make, tmp_path, lag, steps):
    real_time(make, tmp_path / "diary", rt_lag=lag).reset()
    time.sleep(0.5)
    assert len(entries(tmp_path / "diary", at_least=steps)) == steps


@pytest.mark.slow
def test_realtime_episodes_leave_helics_able_to_start_and_to_exit():
    script = """
import os, time, gymnasium as gym, cosimgym_env
from toys import Echo, driving, scenario
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
paced = {"model": Echo, "flags": {"realtime": True}, "timing_configs": {"rt_lag": 60}}
with gym.make("CosimGym-v0", scenario=scenario({"plant": paced}, driving(), real_period=0.01)) as env:
    for _ in range(25):
        env.reset()
        time.sleep(0.05)
"""
    # They share one core, so that HELICS's timer thread is late.
    programs = [subprocess.Popen([sys.executable, "-c", script], cwd=TESTS) for _ in range(4)]
    try:
        assert [program.wait(60) for program in programs] == [0] * 4
    finally:
        for program in programs:
            program.kill()


@pytest.mark.parametrize("is_set", [True, False])
def test_a_restrictive_time_policy_reaches_helics_and_changes_no_result(make, is_set):
    flags = {"restrictive_time_policy": is_set}
    federates = {"plant": {"model": Echo, "flags": flags}, "b": echo("plant.0/y", flags=flags)}
    env = make(scenario(federates, driving("b.0/y")))
    env.reset()
    assert [env.step(act(action))[0].item() for action in range(3)] == [0, 1, 2]
    handle = env.unwrapped._engine.federation._deployment._federates["b"]._io.helics_federate._handle
    flag = lib.helicsFederateGetFlagOption(handle, helics.HELICS_FLAG_RESTRICTIVE_TIME_POLICY, ffi.NULL)
    assert bool(flag) is is_set


@pytest.mark.parametrize(
    ("a", "b", "reason"),
    [
        ({"flags": {"rollback": True}}, {}, "never rolls"),
        ({"flags": {"observer": True}}, {}, "a is an observer"),
        ({}, {"flags": {"observer": True, "source_only": True}}, "cannot go with source_only"),
        (*[{"flags": {"wait_for_current_time_update": True}}] * 2, "each would wait for the other"),
        ({"timing_configs": {"rt_lag": 1}}, {}, "only to a federate with the flag realtime"),
        ({"timing_configs": {"output_delay": -1}}, {}, "out of range"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(a, b, reason):
    with pytest.raises(ScenarioError, match=reason):
        ScenarioManager(scenario({"a": counter() | a, "b": echo("a.0/y") | b}))


def test_rows_and_clocks_follow_daylight_saving():
    span = {
        "start_time": "2024-03-31T00:00",
        "end_time": "2024-03-31T05:00",
        "timezone": "Europe/Rome",
        "real_period": "1h",
    }
    frame = (
        ScenarioManager(span | {"federate_configs": {"c": {"model": "calendar", "n_instances": 2}}})
        .run()
        .frame
    )
    assert list(frame["c.1/hour"]) == list(frame.index.hour) == [0, 1, 3, 4]
    assert frame.index[0] == datetime.fromisoformat("2024-03-31T00:00+01:00")
