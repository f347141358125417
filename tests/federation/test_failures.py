"""Models that fail, users who interrupt, and envs that are never closed."""

import gc
import subprocess
import sys
import time

import gymnasium as gym
import numpy as np
import psutil
import pytest

from cosimgym_env import CosimError, FederateError
from cosimgym_env.federation import helics_api
from cosimgym_env.federation.federation import find_last_tick
from cosimgym_env.plan.wiring import wire
from faulty import assert_recovers, faulty, step
from paths import TESTS
from toys import Counter, Echo, act, driving, scenario


def python(script, **options):
    prelude = "import gymnasium as gym, cosimgym_env\nfrom faulty import *\n"
    return subprocess.run(
        [sys.executable, "-c", prelude + script],
        cwd=TESTS,
        capture_output=True,
        text=True,
        **options,
    )


@pytest.mark.parametrize("instances", [1, 2])
@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("raises", r"ZeroDivisionError(.|\n)*faulty\.py"),
        ("exits", "SystemExit"),
        ("nan", "'y' is nan"),
        ("placeholder", "'y' is -1e\\+49"),
        ("text", "'1.5'"),
        ("omits", "gave no 'y'"),
        ("forgets", "must return a dict"),
        pytest.param("spins", "step_timeout", marks=pytest.mark.slow),
        pytest.param("naps", "step_timeout", marks=pytest.mark.slow),
    ],
)
def test_a_failing_model_is_named_and_the_next_reset_works(make, fault, says, instances, capfd):
    env = make(faulty(fault, instances, step_timeout=1 if says == "step_timeout" else 60))
    env.reset()
    step(env, 1)
    with pytest.raises(FederateError, match=f"'plant'.* at 2024-01-01T00:01:00.*{says}"):
        step(env, 13)
    with pytest.raises(CosimError, match="Call reset"):
        step(env, 1)
    assert_recovers(env)
    assert capfd.readouterr() == ("", "")


def test_an_error_gives_the_time_of_the_copy_that_failed(make):
    given = faulty()
    given["agent"] |= {"normalize_actions": False, "episode": {"length": 3}}
    envs = make(given, num_envs=3)
    envs.reset(options={"start_time": ["2024-01-01T00:00", "2024-01-01T00:02", "2024-01-01T00:04"]})
    envs.step(np.ones((3, 1)))
    with pytest.raises(FederateError, match=r"at 2024-01-01T00:03:00 \(60 s into the episode of copy 1\)"):
        envs.step(np.array([[1.0], [13.0], [13.0]]))


def test_a_model_that_nobody_reads_fails_in_its_own_step(make):
    given = faulty()
    given["federate_configs"]["other"] = {"model": Echo, "parameters": {"default": 0}}
    given["agent"]["observations"] = ["other.0/y"]
    env = make(given)
    env.reset()
    with pytest.raises(FederateError, match="'plant'"):
        step(env, 13)


def test_a_model_that_fails_in_reset(make):
    class Fussy(Echo):
        def reset(self, episode):
            assert episode.start.minute == 0, "only on the hour"
            return super().reset(episode)

    env = make(scenario({"plant": {"model": Fussy}}, driving(episode={"length": 3})))
    for _ in range(2):
        with pytest.raises(FederateError, match=r"'plant'.*only on the hour"):
            env.reset(options={"start_time": "2024-01-01T00:05"})
        assert_recovers(env)


@pytest.mark.slow
def test_the_time_out_holds_for_each_call_of_a_model(make):
    class Slow(Echo):
        def reset(self, episode):
            time.sleep(0.1)
            return super().reset(episode)

    envs = make(scenario({"plant": {"model": Slow}}, driving(), step_timeout=0.6), num_envs=25)
    for _ in range(2):
        assert (envs.reset()[0] == -2).all()


@pytest.mark.slow
def test_a_federate_that_runs_ahead_hides_no_hang(make):
    given = faulty("spins", step_timeout=0.5)
    ahead = {"model": Echo, "parameters": {"seconds": 0.1, "default": 0}, "flags": {"source_only": True}}
    given["federate_configs"]["ahead"] = ahead
    env = make(given)
    env.reset()
    with pytest.raises(FederateError, match="'plant' hangs"):
        step(env, 13)


@pytest.mark.parametrize("fault", ["spins", pytest.param("blocks", marks=pytest.mark.slow)])
def test_ctrl_c_interrupts_a_step_that_never_ends_and_the_next_reset_is_right(fault):
    script = f"""
import os, signal, threading
env = gym.make("CosimGym-v0", scenario=faulty({fault!r}, step_timeout=1000))
env.reset()
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    step(env, 13)
except KeyboardInterrupt:
    assert_recovers(env)
    print("interrupted")
"""
    ended = python(script, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "interrupted\n", "")


#: Sends Ctrl-C before one line after another of starting and stopping. The last env is left to Python's exit.
CTRL_C_ANYWHERE = """
import os, psutil, signal, sys, time

def ctrl_c_at(line, action):
    seen = []
    def trace(frame, event, _):
        if "cosimgym_env/federation/" not in frame.f_code.co_filename:
            return None
        if event == "line":
            seen.append(frame.f_lineno)
            if len(seen) == line:
                signal.raise_signal(signal.SIGINT)
        return trace
    sys.settrace(trace)
    try:
        action()
        assert not 0 < line <= len(seen), "Ctrl-C was lost"
    except KeyboardInterrupt:
        pass
    finally:
        sys.settrace(None)
    return len(seen)

env = gym.make("CosimGym-v0", scenario=faulty())
starting, stopping = ctrl_c_at(0, env.reset), ctrl_c_at(0, env.close)
threads = psutil.Process().num_threads()
for line in range(1, starting, starting // {samples}):
    ctrl_c_at(line, env.reset)
    env.close()
for line in [*range(1, 20, 40 // {samples}), *range(20, stopping, stopping // {samples})]:
    assert_recovers(env)
    ctrl_c_at(line, env.close)
    env.close()
while psutil.Process().num_threads() > threads:
    time.sleep(0.05)
assert_recovers(env)
ctrl_c_at(6, env.close)
"""


@pytest.mark.parametrize("samples", [3, pytest.param(40, marks=pytest.mark.slow)])
def test_ctrl_c_while_starting_or_stopping_leaves_nothing_behind(samples):
    ended = python(CTRL_C_ANYWHERE.format(samples=samples), timeout=100)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")


def near_the_end_of_helics_time(length):
    """A tick is 6e7 units of HELICS time, which so ends after 153 ticks."""
    federates = {"plant": {"model": Echo}, "clock": {"model": Counter}}
    return scenario(federates, driving("plant.0/y", "clock.0/y", episode={"length": length}), time_unit=1e-6)


def test_episodes_go_on_past_the_end_of_helics_time(make):
    env = make(near_the_end_of_helics_time(length=20))
    for _ in range(12):
        env.reset()
        assert [list(env.step(act(n))[0]) for n in range(20)] == [[n, n] for n in range(20)]


def test_an_episode_or_a_batch_that_uses_up_helics_time_says_so(make):
    env, envs = (
        make(near_the_end_of_helics_time(length=200)),
        make(near_the_end_of_helics_time(9), num_envs=2),
    )
    env.reset()
    with pytest.raises(CosimError, match="HELICS time is used up"):
        for n in range(200):
            assert env.step(act(1))[0][1] == n
    assert n > 140
    envs.reset()
    with pytest.raises(CosimError, match="all env copies are reset at once"):
        for _ in range(200):
            envs.reset(options={"reset_mask": np.array([True, False])})
    assert (envs.reset()[0] == [-2, -1]).all()


def test_a_double_tells_the_offsets_apart_at_the_last_tick(make):
    given = faulty()
    given["federate_configs"]["plant"]["timing_configs"] = {"time_offset": 1e-6}
    wiring = wire(make(given).unwrapped.plan)
    last, offsets = find_last_tick(wiring), {each.sub_tick_offset for each in wiring.federates.values()}
    assert last > 1e6
    assert len({last + offset for offset in offsets}) == len(offsets) > 1


def test_closing_an_env_beside_an_open_one_waits_for_nothing(make, monkeypatch):
    """HELICS's clean-up sleeps for as long as any other core lives."""
    make(faulty()).reset()
    env = make(faulty())
    env.reset()
    called, lib = [], helics_api.lib

    class Spy:
        def __getattr__(self, name):
            called.append(name)
            return getattr(lib, name)

    monkeypatch.setattr(helics_api, "lib", Spy())
    env.close()
    assert "helicsCoreFree" in called and "helicsCleanupLibrary" not in called


def test_close_is_idempotent_and_reaches_the_models(make):
    closed = []

    class Tidy(Echo):
        def close(self):
            closed.append(self)

    env = make(scenario({"plant": {"model": Tidy}}, driving()))
    env.close()
    closed.clear()
    assert_recovers(env)
    env.close()
    env.close()
    assert len(closed) == 1
    assert_recovers(env)


TIMES_OUT = "try: step(env, 13)\nexcept cosimgym_env.FederateError: pass"
FORKS = "import os\nif os.fork(): assert os.wait()[1] == 0 and step(env, 2) == 2\nelse: "


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        ("raises", ""),
        ("raises", "del env"),
        ("raises", FORKS + "pass"),
        ("raises", FORKS + "assert_recovers(env)"),
        pytest.param("blocks", TIMES_OUT, marks=pytest.mark.slow),
        pytest.param("persists", TIMES_OUT, marks=pytest.mark.slow),
        pytest.param("persists", TIMES_OUT + "\nassert_recovers(env)", marks=pytest.mark.slow),
    ],
)
def test_a_script_that_never_closes_exits_silently(fault, ending):
    script = f"env = gym.make('CosimGym-v0', scenario=faulty({fault!r}, step_timeout=1))\n"
    script += "env.reset()\nstep(env, 1)\n"
    ended = python(script + ending, timeout=30)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "", "")


@pytest.mark.slow
def test_two_hundred_envs_leave_nothing_behind():
    def usage_after(cycles):
        for cycle in range(cycles):
            env = gym.make("CosimGym-v0")
            env.reset()
            if cycle % 10:  # the rest are only dropped
                env.close()
        del env
        gc.collect()
        process = psutil.Process()
        return process.num_threads(), process.num_fds(), process.memory_info().rss / 1e6

    before, after = usage_after(20), usage_after(200)
    assert after[0] <= before[0] and after[1] <= before[1]
    assert after[2] - before[2] < 10


@pytest.mark.slow
@pytest.mark.parametrize("core_type", ["tcp", "zmq"])
def test_an_env_may_stand_idle_for_longer_than_helics_waits_for_a_heartbeat(make, monkeypatch, core_type):
    monkeypatch.setattr(helics_api, "_COMMON", f"{helics_api._COMMON} --tick=500ms --timeout=500ms")
    envs = [make(faulty(placement="process", broker={"core_type": core_type})), make(faulty())]
    for env in envs:
        assert_recovers(env)
    time.sleep(4)
    assert [step(env, 7) for env in envs] == [7, 7]
