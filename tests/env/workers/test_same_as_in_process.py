"""Whatever a vector env offers, it offers with workers too, and gives the same."""

import pickle
from contextlib import closing
from copy import deepcopy

import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from numpy.testing import assert_equal
from spread import continuation, trajectory, valid, write_site

from cosimgym_env import CosimError
from toys import Echo, driving, scenario

#: With this, each copy needs a federation of its own.
SEPARATE = {"federate_configs.rain.timing_configs.real_period": "2h"}


def began(outcome):
    return outcome[0], valid(outcome[1])


@pytest.mark.parametrize(
    "overrides", [{}, pytest.param(SEPARATE, marks=pytest.mark.slow)], ids=["one", "each"]
)
def test_snapshots_seeds_limits_and_ignored_actions(make, tmp_path, overrides):
    options = {"scenario": write_site(tmp_path), "overrides": overrides}
    env = make(**options)
    env.reset(seed=4)
    env.step([0.5])
    of_one = env.unwrapped.snapshot()
    other = make(scenario({"plant": {"model": Echo}}, driving()))
    other.reset()

    def use(envs):
        for call in (envs.snapshot, lambda: envs.step(np.zeros((5, 1)))):
            with pytest.raises(ResetNeeded):
                call()
        seen = [began(envs.restore(of_one, seed=7)), continuation(envs)]
        seen += [
            began(envs.reset(seed=np.array([3, 3, 1, 2, 8]))),
            began(envs.reset(seed=[None, 5] + [None] * 3)),
        ]

        ended, counts = np.zeros(5, bool), set()
        for _ in range(9):
            *outcome, info = envs.step(np.where(ended[:, None], np.nan, -1.0))
            seen.append((outcome, valid(info)))
            ended = outcome[2] | outcome[3]
            counts.add(ended.sum())
            if 0 < ended.sum() < 5:
                state = pickle.loads(pickle.dumps(envs.snapshot()))
        assert counts - {0, 5}

        envs.restore(state)
        first = continuation(envs)
        envs.reset()
        seen += [first, began(envs.restore(state))]
        for seed in (-2, 1.5, [1, 2]):
            with pytest.raises(CosimError, match="seed"):
                envs.reset(seed=seed)
        with pytest.raises(CosimError, match="another scenario"):
            envs.restore(other.unwrapped.snapshot())
        with pytest.raises(CosimError, match="snapshot"):
            envs.restore("state")
        assert_equal(continuation(envs), first)
        return [*seen, began(envs.restore(state, seed=[9, 8, 7, 6, 5])), continuation(envs)]

    options |= {"num_envs": 5, "max_episode_steps": 3}
    assert_equal(use(make(workers=2, **options)), use(make(**options)))


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_copy_and_a_closed_env_go_on_with_the_seeded_episodes(make, tmp_path, mode):
    def use(envs):
        envs.np_random = np.random.default_rng(1)
        seen = [trajectory(envs, seed=None)]
        with closing(deepcopy(envs)) as copy:
            seen.append(continuation(copy))
        assert_equal(continuation(envs), seen[-1])
        envs.close()
        seen.append(trajectory(envs, seed=None))
        envs.np_random = np.random.default_rng(2)
        return [*seen, continuation(envs), envs.get_attr("num_envs")]

    options = {"scenario": write_site(tmp_path), "num_envs": 4, "autoreset_mode": mode}
    assert_equal(use(make(workers=2, **options)), use(make(**options)))


@pytest.mark.slow
def test_what_is_refused_leaves_the_episodes_running(make):
    episode = {"length": 9, "warmup": {"steps": 1, "controller": {"plant.0/x": 3}}}
    given = scenario({"plant": {"model": Echo}}, driving(episode=episode))
    here, spread = make(given, num_envs=4), make(given, num_envs=4, workers=2)
    for envs in (here, spread):
        envs.reset()
    for envs, another in ((here, spread), (spread, here)):
        with pytest.raises(CosimError, match="warm up together"):
            envs.reset(options={"reset_mask": np.array([True, True, False, False])})
        with pytest.raises(CosimError, match="must start between"):
            envs.reset(options={"start_time": ["2024-01-02"] * 3 + ["2030-01-01"]})
        with pytest.raises(CosimError, match="seed for every copy"):
            envs.restore(envs.snapshot(), seed=[1, 2, 3, None])
        with pytest.raises(CosimError, match="the same num_envs and workers"):
            envs.restore(another.snapshot())
        assert envs.step([[1], [2], [3], [4]])[0].ravel().tolist() == [1, 2, 3, 4]
