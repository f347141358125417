"""Which days and draws a training sees, and how its checkpoints are chosen."""

from collections import defaultdict
from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from cosimgym_env import Model, Port, load_policy, train
from cosimgym_env.plan.build import build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.training.envs import Merit, TrainingEnvs
from cosimgym_env.training.preparation import Preparation
from cosimgym_env.training.teachers import training_episodes
from cosimgym_env.training.validation import plan_validation
from toys import scenario
from training_toys import TINY, mean_return

EPISODES = defaultdict(list)


class Spy(Model):
    """Notes the days of each episode, under its first draw."""

    inputs, outputs = {"x": Port(low=-1, high=1)}, {"y": Port()}

    def reset(self, episode):
        self.draw = episode.rng.uniform()
        EPISODES[self.draw].clear()
        return {"y": 0.0}

    def step(self, inputs, clock):
        EPISODES[self.draw].append(clock.now.date())
        return {"y": inputs["x"]}


def spied(tmp_path, **training):
    """The data is 1,000 in the test period, and 0 elsewhere."""
    times = pd.date_range("2024-01-01", "2024-04-10", freq="6h", name="time")
    marked = 1000.0 * ((times >= "2024-02-10") & (times < "2024-02-20"))
    pd.DataFrame({"x": marked}, times).to_csv(tmp_path / "data.csv")
    data = {"model": "timeseries", "parameters": {"path": str(tmp_path / "data.csv")}}
    episode = {"length": 4, "reset": "random", "align": "1d"}
    return {
        "start_time": "2024-01-01",
        "end_time": "2024-04-01",
        "real_period": "6h",
        "federate_configs": {"spy": {"model": Spy}, "data": data},
        "agent": {
            "observations": ["spy.0/y", {"topic": "data.0/x", "forecast": 12, "history": 8}],
            "actions": ["spy.0/x"],
            "reward": [{"term": "band", "value": "data.0/x", "high": 0}],
            "episode": episode | {"test": [{"start": "2024-02-10", "end": "2024-02-20"}]},
        },
        "training": training,
    }


def test_validation_has_days_and_draws_of_its_own_and_nothing_is_of_a_test_period(make, tmp_path):
    written = spied(tmp_path, **TINY | {"n_envs": 8, "steps": 2048, "evaluations": 1})
    run = train(written, folder=tmp_path / "run", progress=False)
    validation = {draw: days for draw, days in EPISODES.items() if len(days) == 12}
    learning = {draw: days for draw, days in EPISODES.items() if len(days) == 4}
    assert len(validation) == len(run.validation.starts) > 3 and len(learning) > 400
    validation_days = {day for days in validation.values() for day in days}
    assert {1, 3} <= {day.month for day in validation_days}
    # The check that copies are independent runs a few episodes on any training day, and learns nothing.
    assert sum(bool(validation_days & set(days)) for days in learning.values()) <= 2

    statistics = load_policy(run).checkpoint.statistics["observation"]
    assert not np.any(statistics["mean"][1:]) and not run.curve[["train_return", "eval_return"]].any(
        axis=None
    )
    seen, env = set(EPISODES), make(written)
    EPISODES.clear()
    for episode in env.unwrapped.test_episodes:
        env.reset(**episode)
    assert len(EPISODES) == 10 and not seen & set(EPISODES)


def test_no_draw_of_a_test_episode_reaches_derivation_imitation_or_the_check_of_copies(make, tmp_path):
    written = spied(tmp_path, steps=64, evaluations=1, imitate="rule")
    written["evaluation"] = {"rule": {"controller": lambda observation, now: {"spy.0/x": 0.0}}}
    env = make(written)
    EPISODES.clear()
    for episode in env.unwrapped.test_episodes:
        env.reset(**episode)
    of_tests = set(EPISODES)
    EPISODES.clear()
    train(written, folder=tmp_path / "run", progress=False)
    # The derivation tries the optimum in this episode.
    env.reset(**training_episodes(build(written), 1, 0)[0])
    assert len(of_tests) == 10 and EPISODES and not of_tests & set(EPISODES)
    EPISODES.clear()


def test_validation_days_lie_in_every_season_and_leave_most_days_for_learning():
    compiled = build("home")
    validation, learning = plan_validation(compiled, True, 256)
    starts = set(validation.starts.values())
    assert validation.steps == 3 * 192 and {(start.month - 1) // 3 for start in starts} == {0, 1, 2, 3}
    left = [each["options"]["start_time"] for each in listed(learning.plan, "train")]
    assert len(left) > 0.75 * len(listed(compiled.plan, "train"))
    assert not [a for a in left for b in starts if b - timedelta(2) < a < b + timedelta(6)]


@pytest.mark.parametrize(
    ("overrides", "episodes_in_a_row"),
    [
        ({}, 3),
        ({"training.bootstrap": False}, 1),
        ({"agent.observations.0": "calendar.0/elapsed"}, 1),
        ({"agent.episode.test": [], "end_time": datetime(2024, 1, 14)}, 2),
    ],
)
def test_a_policy_for_continuous_operation_is_scored_in_episodes_in_a_row(overrides, episodes_in_a_row):
    compiled = build("solar_battery", overrides)
    with closing(TrainingEnvs(compiled, Preparation(compiled))) as envs:
        assert envs.validation.steps == episodes_in_a_row * 192


class Fuse(Model):
    """Each step costs about 1, and a little less with a higher input."""

    inputs, outputs = {"x": Port(low=-1, high=1)}, {"x_seen": Port(), "cost": Port()}

    def reset(self, episode):
        return {"x_seen": 0.0, "cost": 0.0}

    def step(self, inputs, clock):
        return {"x_seen": inputs["x"], "cost": 1 - 0.1 * inputs["x"]}


@pytest.mark.slow
@pytest.mark.parametrize("bootstrap", [True, False])
def test_a_policy_does_not_learn_to_end_its_costs_by_terminating(make, tmp_path, bootstrap):
    agent = {
        "observations": ["fuse.0/cost"],
        "actions": ["fuse.0/x"],
        "reward": [{"term": "band", "value": "fuse.0/cost", "high": 0, "weight": 60}],
        "terminate": [{"topic": "fuse.0/x_seen", "above": 0.3}],
        "episode": {"length": 8, "reset": "random"},
    }
    training = {"steps": 8000, "n_envs": 16, "imitate": "none", "bootstrap": bootstrap, "evaluations": 1}
    written = scenario({"fuse": {"model": Fuse}}, agent, training=training)
    run = train(written, folder=tmp_path / "run", progress=False)
    assert mean_return(make(written), load_policy(run, "last"), [{"seed": 0}]) < -7.5


def test_a_checkpoint_that_terminates_shows_no_better_return_for_it(tmp_path, capsys):
    agent = {
        "observations": ["fuse.0/cost"],
        "actions": ["fuse.0/x"],
        "reward": [{"term": "band", "value": "fuse.0/cost", "high": 0, "weight": 60}],
        "terminate": [{"topic": "fuse.0/x_seen", "above": -0.3}],
        "episode": {"length": 8, "reset": "random"},
    }
    run = train(scenario({"fuse": {"model": Fuse}}, agent, training=TINY), folder=tmp_path / "run")
    # Its one step costs about 1, and a whole episode at most 8.8.
    assert -8.8 < run.curve.eval_return.iloc[-1] < -8
    printed = capsys.readouterr()
    assert "(ends episodes early)" in printed.out + printed.err


def test_a_checkpoint_that_misses_steps_loses_to_one_that_earns_less():
    assert max(Merit(-0.5, 10.0), Merit(0.0, -5.0), Merit(0.0, -6.0)) == (0.0, -5.0)
