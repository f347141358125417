"""Random federations give what the plain-Python reference gives, and a batch what single envs give."""

import pickle
from contextlib import closing
from datetime import UTC

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st

from cosimgym_env.model_api import randomness
from cosimgym_env.plan.wiring import publications
from reference import graphs, simulate, to_scenario

# Most episodes are cut short by a reset, and some take no step at all.
episodes = st.lists(st.lists(st.integers(0, 9), max_size=7), min_size=2, max_size=3)


@pytest.fixture(autouse=True, scope="module")
def short_blocks():
    """So that these short episodes need several blocks of a source."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(publications, "_MOST_STEPS_IN_BLOCK", 5)
        yield


def play(env, actions):
    return [env.step(np.full(env.action_space.shape, action, np.float32)) for action in actions]


def expected(nodes, env, seed, start, actions):
    """The reference's observations and rewards for the first episode after that seed."""
    episode_seed = randomness.derive(randomness.derive(seed, 0), 0).item()
    observed = [each.link for each in env.unwrapped.plan.agent.observations]
    return simulate(nodes, start.replace(tzinfo=UTC).timestamp() // 60, actions, episode_seed, observed)


def assert_gives(first, steps, observations, rewards):
    """Every copy of a vector env gives the same."""
    for found, wanted in zip([first, *(step[0] for step in steps)], observations, strict=True):
        np.testing.assert_allclose(found, np.broadcast_to(wanted, found.shape), rtol=1e-6, atol=1e-6)
    for step, wanted in zip(steps, rewards, strict=True):
        np.testing.assert_allclose(step[1], wanted, rtol=1e-9)


def assert_follows_reference(nodes, episodes):
    with closing(gym.make("CosimGym-v0", scenario=to_scenario(nodes))) as env:
        for seed, actions in enumerate([*episodes, [1, 8] * 10]):
            first, info = env.reset(seed=seed)
            assert_gives(first, play(env, actions), *expected(nodes, env, seed, info["time"], actions))


@settings(max_examples=20)
@given(graphs(), episodes)
def test_equal_periods(nodes, episodes):
    assert_follows_reference(nodes, episodes)


@pytest.mark.slow
@settings(max_examples=50)
@given(graphs(periods=(1, 2, 3, 4), agent_periods=(1, 2, 3, 6), delays=(0, 0, 0, 1, 3)), episodes)
def test_mixed_periods_and_delays(nodes, episodes):
    assert_follows_reference(nodes, episodes)


@pytest.mark.slow
@settings(max_examples=40)
@given(
    graphs(periods=(1, 2, 3, 4), agent_periods=(1, 2, 3, 6), delays=(0, 0, 0, 1), imperfect=True), episodes
)
def test_imperfect_links(nodes, episodes):
    assert_follows_reference(nodes, episodes)


@pytest.mark.slow
@settings(max_examples=30)
@given(
    graphs(periods=(1, 2, 3, 4), agent_periods=(1, 2, 4, 6), delays=(0, 0, 0, 3), imperfect=True),
    episodes,
    st.randoms(use_true_random=False),
)
def test_snapshots_go_on_in_other_episodes_and_other_envs(nodes, episodes, random):
    scenario = to_scenario(nodes)
    env, other = (gym.make("CosimGym-v0", scenario=scenario) for _ in range(2))
    batch = gym.make_vec("CosimGym-v0", num_envs=2, scenario=scenario)
    with closing(env), closing(other), closing(batch):
        taken = []
        for seed, actions in enumerate(episodes):
            first, info = env.reset(seed=seed)
            moment = random.randint(0, len(actions))
            steps = play(env, actions[:moment])
            taken.append((pickle.loads(pickle.dumps(env.snapshot())), seed, info["time"], actions[:moment]))
            steps += play(env, actions[moment:])
            assert_gives(first, steps, *expected(nodes, env, seed, info["time"], actions))
        for _ in range(6):
            target, (state, seed, start, past) = random.choice([env, other, batch]), random.choice(taken)
            future = [random.randint(0, 9) for _ in range(random.randint(0, 8))]
            observations, rewards = expected(nodes, env, seed, start, past + future)
            first, _ = target.restore(state)
            assert_gives(first, play(target, future), observations[len(past) :], rewards[len(past) :])


@pytest.mark.slow
@pytest.mark.parametrize("mode", AutoresetMode)
@settings(max_examples=10)
@given(
    graphs(periods=(1, 2), agent_periods=(2, 4), delays=(0, 0, 1, 3), imperfect=True),
    st.sampled_from(["random", "rolling", "none"]),
    st.integers(0, 1000),
)
def test_copy_i_is_a_single_env_seeded_s_plus_i(mode, nodes, reset, seed):
    ends_early = [{"topic": "f0.*/y", "above": 60, "penalty": 7}]
    scenario = to_scenario(nodes, terminate=ends_early, episode={"length": 5, "reset": reset})
    for name, federate in scenario["federate_configs"].items():
        federate["parameters"]["salt"] = {"uniform": [0, 40], "draw": "once" if name == "f1" else "episode"}
    scenario["agent"]["observations"][0]["history"] = 2
    scenario["agent"]["reward"].append({"term": "peak", "power": "f0.*/y"})
    batch = gym.make_vec("CosimGym-v0", num_envs=3, scenario=scenario, autoreset_mode=mode)
    singles = SyncVectorEnv([lambda: gym.make("CosimGym-v0", scenario=scenario)] * 3, autoreset_mode=mode)
    rng = np.random.default_rng(seed)
    with closing(batch), closing(singles):
        np.testing.assert_allclose(batch.reset(seed=seed)[0], singles.reset(seed=seed)[0], rtol=1e-6)
        for step in range(25):
            if step == 12:  # an excursion, of which nothing may remain
                state = batch.snapshot()
                batch.reset(seed=seed + 100)
                batch.step(batch.action_space.low)
                batch.restore(state)
            actions = rng.uniform(0, 9, batch.action_space.shape).astype(np.float32)
            *got, info = batch.step(actions)
            *wanted, their_info = singles.step(actions)
            for ours, theirs in zip(got, wanted, strict=True):
                np.testing.assert_allclose(ours, theirs, rtol=1e-6)
            assert list(info["time"]) == list(their_info["time"])
            ended = got[2] | got[3]
            if mode is AutoresetMode.SAME_STEP and ended.any():
                np.testing.assert_allclose(
                    *(np.stack(each["final_obs"][ended]) for each in (info, their_info)), rtol=1e-6
                )
            mask = (rng.random(3) < 0.1) | (ended & (mode is AutoresetMode.DISABLED))
            if mask.any():
                np.testing.assert_allclose(
                    *(envs.reset(options={"reset_mask": mask})[0] for envs in (batch, singles)), rtol=1e-6
                )
