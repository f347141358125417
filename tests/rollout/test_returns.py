"""Wherever listed episodes run side by side, each earns what it earns in a single env."""

from contextlib import closing

import numpy as np
import pytest

from cosimgym_env.plan.build import build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.rollout.episodes import Rollouts, merits_in_vector_env
from cosimgym_env.rollout.policies import predicted

SHORT = {"agent.episode.length": 6, "agent.terminate": [{"topic": "building.*/T_indoor", "above": 22.5}]}


def heat(observations):
    return np.ones((*observations.shape[:-1], 1))


def test_episodes_that_end_early_or_fill_no_batch_earn_what_they_earn_alone(make):
    compiled = build("house", SHORT)
    episodes, env, expected, lengths = listed(compiled.plan, "train", 7), make(compiled), [], set()
    for episode in episodes:
        observation, _ = env.reset(**episode)
        rewards, has_ended = [], False
        while not has_ended:
            observation, reward, terminated, truncated, _ = env.step(heat(observation))
            rewards.append(reward)
            has_ended = terminated or truncated
        expected.append(sum(rewards))
        lengths.add(len(rewards))
    assert len(lengths) > 1

    with closing(Rollouts(compiled)) as rollouts:
        assert rollouts.returns(episodes, predicted(heat)) == pytest.approx(expected)
    for form in ({}, {"render_mode": "rgb_array"}):  # one federation, and a federation for each copy
        envs = make(compiled, num_envs=3, autoreset_mode="Disabled", **form)
        assert merits_in_vector_env(envs, episodes, heat)[:, 0] == pytest.approx(expected)
