"""The caller and HELICS's thread share a core only while they wait."""

import os
import signal
import sys
import threading

import pytest

from cosimgym_env import FederateError, Model, Port
from cosimgym_env.cores import quicker_choices
from toys import act, driving, scenario

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a thread choose its cores")


class Cores(Model):
    """Publishes how many cores its thread may use. The input 1 makes it fail, and 2 presses Ctrl-C."""

    inputs = {"x": Port(low=0, high=2)}
    outputs = {"y": Port()}

    def reset(self, episode):
        return {"y": len(os.sched_getaffinity(0))}

    def step(self, inputs, clock):
        if inputs["x"] == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        return {"y": len(os.sched_getaffinity(0)) / (1 - inputs["x"])}


@pytest.mark.parametrize(("action", "error"), [(1, FederateError), (2, KeyboardInterrupt)])
def test_models_and_the_caller_keep_all_their_cores(make, action, error):
    cores = os.sched_getaffinity(0)
    env = make(scenario({"plant": {"model": Cores}}, driving()))
    for _ in range(2):
        seen = [env.reset()[0].item(), *(env.step(act(0))[0].item() for _ in range(3))]
        assert seen == [len(cores)] * 4 and os.sched_getaffinity(0) == cores
        with pytest.raises(error):
            env.step(act(action))
        assert os.sched_getaffinity(0) == cores


@pytest.mark.parametrize("sharing_is_quicker", [True, False])
def test_the_quicker_way_is_kept_despite_pauses_and_follows_a_change(sharing_is_quicker):
    now, taken = 0.0, []
    choices = quicker_choices(lambda: now)
    for step in range(30_000):
        quicker = sharing_is_quicker == (step < 10_000)
        choice = next(choices)
        now += 1e-4 if choice == quicker else 1.2e-4
        if choice == quicker and step % 7 == 0:
            now += 0.1  # as when the caller updates its policy
        taken.append(choice == quicker)
    assert sum(taken[:10_000]) > 9_800 and sum(taken[15_000:]) > 14_700


@pytest.mark.parametrize(("slowdown", "shares"), [(1.1, True), (2, False)])
def test_long_steps_share_a_core_unless_that_is_clearly_slower(slowdown, shares):
    now, choices = 0.0, quicker_choices(lambda: now)
    for _ in range(1000):
        choice = next(choices)
        now += 2e-3 * (slowdown if choice else 1)
    assert choice == shares
