"""The vector envs for Stable-Baselines3, against its own `DummyVecEnv`."""

from contextlib import closing

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from cosimgym_env import CosimError
from cosimgym_env.multiagent import shared_policy_env
from cosimgym_env.sb3 import CosimVecEnv, GroupBaseline
from training_toys import target


@pytest.mark.parametrize(
    "changes",
    [{}, {"timezone": "Europe/Madrid"}, {"federate_configs.plant.timing_configs.real_period": 120}],
    ids=["batched", "with a zone", "a federation each"],
)
def test_spaces_and_reset_infos_are_those_of_single_envs(changes):
    ours = CosimVecEnv(target(), 3, changes)
    ours.seed(5)
    options = {"scenario": target(), "overrides": changes}
    theirs = make_vec_env("cosimgym_env:CosimGym-v0", 3, seed=5, env_kwargs=options)
    with closing(ours), closing(theirs):
        for name in ("observation_space", "action_space"):
            assert ours.get_attr(name, [0, 2]) == theirs.get_attr(name, [0, 2])
        ours.reset(), theirs.reset()
        first = list(ours.reset_infos)
        assert first == theirs.reset_infos
        for _ in range(4):
            ours.step(np.zeros((3, 1))), theirs.step(np.zeros((3, 1)))
        assert first != ours.reset_infos == theirs.reset_infos


def test_each_copy_takes_its_own_start():
    with closing(CosimVecEnv(target(), 2)) as envs:
        envs.set_options([{"start_time": "2024-01-01T05:00"}, {"start_time": "2024-01-01T09:00"}])
        envs.reset()
        assert [info["time"].hour for info in envs.reset_infos] == [5, 9]
        envs.set_options([{"start_time": "2024-01-01T05:00"}, {}])
        with pytest.raises(CosimError, match="the same keys"):
            envs.reset()


@pytest.mark.parametrize("workers", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_starts_in_the_repeated_hour_are_told_apart(workers):
    autumn = {"start_time": "2024-10-27", "end_time": "2024-10-29", "timezone": "Europe/Berlin"}
    starts = ["2024-10-27T02:00:00+02:00", "2024-10-27T02:00:00+01:00"]
    with closing(CosimVecEnv(target(), 2, autumn, workers=workers)) as envs:
        envs.set_options([{"start_time": each} for each in starts])
        envs.reset()
        assert [info["time"].isoformat() for info in envs.reset_infos] == starts


def test_a_shared_policy_has_a_seed_a_space_and_a_reset_info_for_each_agent():
    with closing(shared_policy_env("district", 2, {"agent.episode.length": 1})) as envs:
        agents = envs.num_envs // 2
        assert envs.seed(7) == [7] * agents + [8] * agents
        assert envs.get_attr("action_space") == [envs.action_space] * envs.num_envs
        assert envs.get_attr("observation_space", agents) == [envs.observation_space]
        envs.reset()
        first = [info["time"] for info in envs.reset_infos]
        assert first == [first[0]] * agents + [first[-1]] * agents and first[0] != first[-1]
        envs.step(np.zeros((envs.num_envs, 1)))
        assert [info["time"] for info in envs.reset_infos] != first


def test_a_group_shares_its_episodes_also_after_one_of_it_terminates():
    written = target()
    written["agent"]["terminate"] = [{"topic": "plant.0/miss", "above": 0.95}]
    with closing(CosimVecEnv(written, 4, group_size=2, bootstrap=False)) as envs:
        first = envs.reset()[:, 0]  # unseeded
        assert first[0] == first[1] != first[2] == first[3]
        actions = first - 1000
        actions[0] = -np.sign(actions[0])
        seen, _, dones, infos = envs.step(actions[:, None])
    assert list(dones) == [True, True, False, False]
    assert [(each["TimeLimit.truncated"], "episode" in each) for each in infos[:2]] == [
        (False, True),
        (True, False),
    ]
    assert seen[0] == seen[1] != first[0] and list(seen[2:, 0]) == list(first[2:])


@pytest.mark.parametrize("observation_format", ["flat", "dict"])
def test_the_group_baseline_leaves_only_the_differences_within_a_group(observation_format):
    from stable_baselines3 import A2C

    def advantages(callback):
        with closing(CosimVecEnv(target(observation_format=observation_format), 6, group_size=3)) as envs:
            policy = "MlpPolicy" if observation_format == "flat" else "MultiInputPolicy"
            model = A2C(policy, envs, n_steps=4, seed=0).learn(24, callback)
        return model.rollout_buffer.advantages.reshape(2, 3, 4)  # by now, ordered by env

    plain = advantages(None)
    assert abs(plain.mean(axis=1)).min() > 1e-3
    np.testing.assert_allclose(advantages(GroupBaseline(3)), plain - plain.mean(1, keepdims=True), atol=1e-5)
