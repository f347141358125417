"""The processes of the model energyplus: checkpoints and snapshots."""

import os
import pickle
from contextlib import suppress
from datetime import timedelta
from math import nan

import numpy as np
import psutil
import pytest

from children import end_soon
from cosimgym_env.errors import CosimError, FederateError
from cosimgym_env.processes.python import PythonProcess
from energyplus_hut import (
    A_DAY,
    AGENT,
    LATE,
    MIDNIGHT,
    SETPOINTS,
    scenario,
)


def simulators(parent=None):
    found = []
    for process in psutil.Process(parent).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if any(word.endswith("energyplus.simulator") for word in process.cmdline()):
                found.append(process)
    return found


@pytest.mark.parametrize(
    "memory",
    [1500, 300, pytest.param(0, marks=pytest.mark.slow)],
    ids=["checkpoints", "few checkpoints", "restarts"],
)
def test_an_episode_continues_the_uncontrolled_run_whatever_came_before(driven, reference, memory):
    hut = driven(checkpoint_memory=memory)
    for _ in range(2):
        assert hut.reset(LATE * 900) == reference[LATE - 1]
        assert hut.steps(SETPOINTS) == reference[LATE : LATE + A_DAY]
        assert hut.reset(A_DAY * 900) == reference[A_DAY - 1]
        assert hut.steps([nan] * 40) == reference[A_DAY : A_DAY + 40]


def test_without_fork_the_results_are_the_same(driven, reference, monkeypatch):
    monkeypatch.delattr(os, "fork")
    hut = driven()
    hut.reset(LATE * 900)
    assert hut.steps(SETPOINTS) == reference[LATE : LATE + A_DAY]
    assert len(simulators()) == 2  # the one that runs, and the root that it was forked from


@pytest.mark.parametrize(
    "memory", [1500, pytest.param(0, marks=pytest.mark.slow)], ids=["checkpoints", "restarts"]
)
def test_a_saved_state_continues_exactly_also_in_another_object(driven, reference, memory):
    hut, rest = driven(checkpoint_memory=memory), reference[LATE + 20 : LATE + A_DAY]
    hut.reset(LATE * 900)
    hut.steps(SETPOINTS[:20])
    state = pickle.loads(pickle.dumps(hut.model.get_state()))
    assert hut.steps(SETPOINTS[20:]) == rest
    hut.reset()
    hut.model.set_state(state)
    assert hut.steps([24.0] * 5) != rest[:5]
    hut.model.set_state(state)
    assert hut.steps(SETPOINTS[20:]) == rest
    hut.model.close()
    other = driven(checkpoint_memory=memory)
    other.model.set_state(state)
    assert other.steps(SETPOINTS[20:]) == rest


@pytest.mark.parametrize("copies", [{}, {"num_envs": 2}], ids=["single", "vector"])
def test_restoring_an_env_simulates_nothing_and_follows_energyplus(make, reference, monkeypatch, copies):
    env, other = make(scenario(agent=AGENT)), make(scenario(agent=AGENT), **copies)
    env.reset(seed=0, options={"start_time": MIDNIGHT + timedelta(seconds=LATE * 900)})
    for setpoint in SETPOINTS[:4]:
        env.step(np.float32([setpoint]))
    snapshot = pickle.loads(pickle.dumps(env.unwrapped.snapshot()))
    env.step(np.float32([24]))

    begin_call, timesteps = PythonProcess.begin_call, []

    def counted(process, method, *arguments):
        timesteps.append(arguments[0] if method == "advance" else 0)
        begin_call(process, method, *arguments)

    monkeypatch.setattr(PythonProcess, "begin_call", counted)
    for each in (env, other):
        timesteps.clear()
        each.unwrapped.restore(snapshot)
        assert sum(timesteps) == 0
        for step in range(4, 7):
            seen = each.step(np.full(each.action_space.shape, SETPOINTS[step], np.float32))[0]
            assert (seen == np.float32(reference[LATE + step])).all()
        assert sum(timesteps) == 3 * len(np.atleast_2d(seen))


def test_killed_processes_are_reported_and_replaced(driven, reference):
    hut = driven()
    hut.reset(A_DAY * 900)
    for process in simulators():
        process.kill()
    with pytest.raises(CosimError, match="crashed, or was killed"):
        hut.steps([nan])
    assert hut.reset(A_DAY * 900) == reference[A_DAY - 1]


@pytest.mark.slow
def test_a_stopped_checkpoint_is_dropped_although_another_env_shares_it(make, reference):
    env, other = (make(scenario(agent=AGENT, step_timeout=5)) for _ in range(2))
    options = {"start_time": MIDNIGHT + timedelta(days=1)}
    env.reset(options=options)
    checkpoint = max(simulators(), key=lambda each: (each.create_time(), each.pid))
    other.reset(options=options)
    checkpoint.suspend()
    with pytest.raises(FederateError, match="hangs"):
        env.reset(options=options)
    assert (env.reset(options=options)[0] == np.float32(reference[A_DAY - 1])).all()
    assert end_soon([checkpoint])


@pytest.mark.slow
def test_checkpoints_stay_within_their_memory(driven):
    hut = driven(days=40, checkpoint_memory=400)
    hut.reset(39 * 86400)
    sizes = sorted(each.memory_full_info().pss for each in simulators())
    assert len(sizes) > 3 and sum(sizes[:-1]) < 400e6  # the largest is the one that runs
