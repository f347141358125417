"""Batches: ours in one federation, and those of Gymnasium and Stable-Baselines3 over single envs."""

import os
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from cosimgym_env import CosimError, ScenarioError
from cosimgym_env.env.vector.split import SplitVectorEnv
from cosimgym_env.model_api.timezones import zone
from cosimgym_env.sb3 import CosimVecEnv
from toys import Echo, counter, driving, scenario

SHORT = {"agent.episode.length": 6, "agent.terminate": [{"topic": "building.*/T_indoor", "above": 22.5}]}


def assert_same_run(ours, theirs, steps=20):
    np.testing.assert_allclose(ours.reset(seed=3)[0], theirs.reset(seed=3)[0], rtol=1e-6)
    ours.action_space.seed(0)
    terminations = 0
    for _ in range(steps):
        actions = ours.action_space.sample()
        got, expected = ours.step(actions), theirs.step(actions)
        for one, other in zip(got[:4], expected[:4], strict=True):
            assert one.dtype == other.dtype
            np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-9)
        assert got[4].keys() == expected[4].keys()
        terminations += got[2].sum()
    return terminations


@pytest.mark.parametrize(("name", "copies"), [("house", 1), ("house", 4), ("district", 3)])
def test_a_batch_equals_single_envs(make, name, copies):
    options = {"num_envs": copies, "overrides": SHORT}
    assert assert_same_run(make(name, **options), make(name, vectorization_mode="sync", **options), steps=60)


def test_async_workers_fork_from_a_parent_that_has_a_federation(make):
    batch = make(num_envs=2, overrides=SHORT)
    batch.reset()
    assert_same_run(batch, make(num_envs=2, overrides=SHORT, vectorization_mode="async"))


def test_a_batch_is_one_federation_and_a_step_one_grant(make):
    envs = make(num_envs=1024)
    observations, info = envs.reset(seed=0)
    before = envs.granted_time
    envs.step(envs.action_space.sample())
    assert envs.granted_time - before == pytest.approx(1)
    indoors = observations[:, envs.observation_names.index("building.0/T_indoor")]
    assert len(set(info["time"])) > 150 and len(set(indoors)) == pytest.approx(1024, abs=2)


def test_what_cannot_be_batched_gets_a_federation_each(make):
    slow = scenario(
        {"plant": {"model": Echo}, "a": counter(real_period=120)},
        driving("a.0/y", "plant.0/y", episode={"length": 3}),
    )
    envs = make(slow, num_envs=2)
    assert isinstance(envs, SplitVectorEnv)
    assert envs.observation_names == ["a.0/y", "plant.0/y"]
    assert_same_run(envs, make(slow, num_envs=2, vectorization_mode="sync"))


#: The arguments of `gym.make_vec` for each form of the vector env.
FORMS = [
    pytest.param({}, id="one federation"),
    pytest.param({"render_mode": "rgb_array"}, id="a federation each"),
    pytest.param({"workers": 2}, id="workers", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_local_wall_clock(make, form):
    summer = {"start_time": "2024-07-01", "end_time": "2024-07-03", "timezone": "Europe/Berlin"}
    written = scenario({"plant": {"model": Echo}}, driving(episode={"length": 1}), **summer)
    envs = make(written, num_envs=2, autoreset_mode="SameStep", **form)
    starts = np.array(["2024-07-01T00:00", "2024-07-02T12:00"], "datetime64[us]")
    times = envs.reset(options={"start_time": starts.tolist()})[1]["time"]
    np.testing.assert_array_equal(times, starts, strict=True)
    times = envs.step(np.zeros((2, 1)))[4]["final_info"]["time"]
    np.testing.assert_array_equal(times, starts + np.timedelta64(1, "m"), strict=True)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_refuses_too_many_copies(make, form):
    with pytest.raises(ScenarioError, match=r"20,000,000 env copies .* past the limit"):
        make(num_envs=20_000_000, **form)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_can_be_closed_again_after_a_reset(make, form):
    envs = make(scenario({"plant": {"model": Echo}}, driving(episode={"length": 1})), num_envs=2, **form)
    for _ in range(2):
        envs.reset()
        assert envs.step(np.zeros((2, 1)))[3].all() and envs.granted_time > 0
        envs.close()
        with pytest.raises(gym.error.ResetNeeded):
            envs.step(np.zeros((2, 1)))


def form_of(info):
    """The type and shape of each value, and the masks themselves."""
    return {
        key: form_of(value)
        if type(value) is dict
        else value.tolist()
        if key[0] == "_"
        else (value.dtype, value.shape)
        for key, value in info.items()
    }


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_separate_federations_give_the_info_of_one_federation(make, mode):
    written = scenario(
        {"plant": {"model": Echo}},
        driving(episode={"length": 3}, terminate=[{"topic": "plant.0/y", "above": 5}]),
    )
    together = make(written, num_envs=2, autoreset_mode=mode)
    apart = make(written, num_envs=2, autoreset_mode=mode, render_mode="rgb_array")
    assert form_of(apart.reset(seed=0)[1]) == form_of(together.reset(seed=0)[1])
    for first in (1, 9, 1, 1, 9, 1):
        assert form_of(apart.step([[first], [1]])[4]) == form_of(together.step([[first], [1]])[4])


@pytest.mark.parametrize("form", FORMS)
def test_misuse_is_explained(make, form):
    envs = make(
        num_envs=2, overrides={"agent.episode.length": 1}, autoreset_mode=AutoresetMode.DISABLED, **form
    )
    with pytest.raises(CosimError, match="all copies must reset"):
        envs.reset(options={"reset_mask": np.array([True, False])})
    envs.reset()
    with pytest.raises(CosimError, match="2 rows of 1"):
        envs.step(np.zeros((3, 1)))
    envs.step(np.zeros((2, 1)))
    with pytest.raises(CosimError, match="reset_mask"):
        envs.step(np.zeros((2, 1)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", [DummyVecEnv, SubprocVecEnv])
def test_the_sb3_batch_equals_sb3s_own(kind):
    ours = CosimVecEnv("house", 2, SHORT)
    ours.seed(3)
    theirs = make_vec_env(
        "cosimgym_env:CosimGym-v0", 2, seed=3, env_kwargs={"overrides": SHORT}, vec_env_cls=kind
    )
    rng, endings = np.random.default_rng(0), set()
    with closing(ours), closing(theirs):
        np.testing.assert_allclose(ours.reset(), theirs.reset(), rtol=1e-6)
        for _ in range(40):
            actions = rng.uniform(-1, 1, (2, 1)).astype(np.float32)
            (*got, infos), (*expected, their_infos) = ours.step(actions), theirs.step(actions)
            for one, other in zip(got, expected, strict=True):
                np.testing.assert_allclose(one, other, rtol=1e-6)
            for copy in np.flatnonzero(got[2]):
                info, other = infos[copy], their_infos[copy]
                np.testing.assert_allclose(
                    info["terminal_observation"], other["terminal_observation"], rtol=1e-6
                )
                assert [info["episode"][key] for key in "rl"] == pytest.approx(
                    [other["episode"][key] for key in "rl"], abs=1e-5
                )
                assert info["TimeLimit.truncated"] == other["TimeLimit.truncated"]
                endings.add(info["TimeLimit.truncated"])
    assert endings == {True, False}


def test_gymnasiums_vector_wrappers_take_the_batch(make):
    envs = gym.wrappers.vector.DictInfoToList(
        gym.wrappers.vector.RecordEpisodeStatistics(make(num_envs=2, overrides={"agent.episode.length": 1}))
    )
    envs.reset(seed=0)
    _, rewards, _, _, infos = envs.step(envs.action_space.sample())
    assert (
        [info["episode"]["r"] for info in infos]
        == list(rewards)
        == [sum(info["reward_terms"].values()) for info in infos]
    )


@pytest.mark.parametrize("timezone", ["Europe/Rome", "Australia/Lord_Howe", "+01:00"])
def test_each_copy_has_its_local_time_across_changes_of_the_clock(timezone):
    span = {"start_time": "2024-01-01", "end_time": "2025-01-01", "timezone": timezone, "real_period": "5h"}
    written = scenario({"plant": {"model": Echo}}, driving(episode={"length": 400}), **span)
    first = datetime(2024, 1, 1, tzinfo=zone(timezone)).astimezone(UTC)
    starts = [first + timedelta(hours=5 * steps) for steps in (0, 300, 1200)]
    with closing(gym.make_vec("CosimGym-v0", 3, scenario=written)) as envs:
        envs.reset(options={"start_time": starts})
        for step in range(1, 401):
            expected = [(each + timedelta(hours=5 * step)).astimezone(zone(timezone)) for each in starts]
            times = envs.step(np.zeros((3, 1)))[4]["time"]
            assert times.tolist() == [each.replace(tzinfo=None) for each in expected]


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one thread for each core")
def test_the_objects_of_a_concurrent_model_wait_at_the_same_time(make):
    both = threading.Barrier(2, timeout=30)

    class Waiting(Echo):
        concurrent = True

        def reset(self, episode):
            both.wait()
            return super().reset(episode)

        def step(self, inputs, clock):
            both.wait()
            return super().step(inputs, clock)

    envs = make(scenario({"plant": {"model": Waiting}}, driving()), num_envs=2)
    envs.reset(seed=0)
    assert envs.step(np.array([[0.25], [0.5]]))[0].tolist() == [[0.25], [0.5]]
