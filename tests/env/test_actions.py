"""An action has the same effect in every form, though few numbers in an array take a shorter way."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest

from cosimgym_env import CosimError, Model, Port
from toys import scenario


class Valve(Model):
    inputs = {"a": Port(low=-3, high=7), "b": Port(low=0.1, high=0.8)}
    outputs = {"a": Port(), "b": Port()}

    def reset(self, episode):
        return dict.fromkeys(self.outputs, 0.0)

    def step(self, inputs, clock):
        return inputs


def valves(copies, topics, bins=None):
    """Two valves, which publish what they are set to. One copy is a single env."""
    actions = [{"topic": topic, "bins": bins} for topic in topics]
    agent = {"observations": topics, "actions": actions, "episode": {"length": 100}}
    inputs = {"a": 0.0, "b": 0.5}
    source = scenario({"valve": {"model": Valve, "n_instances": 2, "init_state": inputs}}, agent)
    if copies == 1:
        return gym.make("CosimGym-v0", scenario=source, disable_env_checker=True)
    return closing(gym.make_vec("CosimGym-v0", copies, scenario=source))


@pytest.mark.parametrize("bins", [None, 4])
@pytest.mark.parametrize("topics", [["valve.0/a"], ["valve.0/a", "valve.1/b"], ["valve.*/a", "valve.0/b"]])
@pytest.mark.parametrize("copies", [1, 3, 17])
def test_an_array_acts_as_a_list_does(copies, topics, bins):
    rng = np.random.default_rng(0)
    with valves(copies, topics, bins) as env:
        env.reset(seed=0)
        for _ in range(10):
            shape = env.action_space.shape  # some numbers are outside the space
            action = rng.integers(-1, 6, shape) if bins else rng.uniform(-1.5, 1.5, shape).astype(np.float32)
            observation, *_, info = env.step(action)
            expected = env.step(action.tolist())[-1]["action"]
            assert info["action"].tolist() == expected.tolist()
            assert observation.tolist() == expected.astype(np.float32).tolist()


@pytest.mark.parametrize(("bins", "wrong"), [(None, np.nan), (4, 1.5)])
def test_a_wrong_number_in_the_last_copy_leaves_all_copies_where_they_are(bins, wrong):
    with valves(2, ["valve.0/a"], bins) as envs:
        began = envs.reset(seed=0)[1]["time"]
        with pytest.raises(CosimError, match="The env has not stepped"):
            envs.step(np.reshape([1.0, wrong], envs.action_space.shape))
        *_, info = envs.step(np.zeros(envs.action_space.shape, envs.action_space.dtype))
        assert (info["time"] - began == np.timedelta64(1, "m")).all()
