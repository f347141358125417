"""The caller and HELICS's thread take turns on the cores that the user allows."""

import os
import sys
import threading

import pytest

from cosimgym_env import Model, Port
from toys import act, driving, scenario


class Confining(Model):
    """In its second step, confines its thread and the waiting caller to one core, as `taskset -a -p` does."""

    inputs = {"x": Port(low=0, high=1)}
    outputs = {"y": Port()}

    def reset(self, episode):
        self.steps = 0
        return {"y": 0}

    def step(self, inputs, clock):
        self.steps += 1
        if self.steps == 2:
            for thread in (0, threading.main_thread().native_id):
                os.sched_setaffinity(thread, {min(os.sched_getaffinity(0))})
        return {"y": len(os.sched_getaffinity(0))}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a thread choose its cores")
def test_an_affinity_that_is_set_while_the_env_runs_is_left_alone(make):
    cores = os.sched_getaffinity(0)
    env = make(scenario({"plant": {"model": Confining}}, driving()))
    env.reset()
    try:
        assert [env.step(act(0))[0].item() for _ in range(4)] == [len(cores), 1, 1, 1]
        assert os.sched_getaffinity(0) == {min(cores)}
    finally:
        os.sched_setaffinity(0, cores)
