"""Training in several of a scenario's episodes as one."""

from datetime import datetime

import pytest
from stable_baselines3.common.callbacks import BaseCallback

from cosimgym_env import ScenarioError, train
from cosimgym_env.plan.build import build
from cosimgym_env.scenario.load import load
from cosimgym_env.training.derivation import derive
from toys import scenario


def days(**training):
    """A battery that starts empty at midnight, and a reward of -1 in each hour."""
    agent = {
        "observations": ["battery.0/soc"],
        "actions": ["battery.0/P_set"],
        "reward": [{"term": lambda step: -1.0}],
        "episode": {"length": 24, "reset": "random", "align": "1d"},
    }
    federates = {"battery": {"model": "battery", "init_state": {"soc": 0}}}
    training = {"steps": 384, "evaluations": 1, "imitate": "none"} | training
    return scenario(federates, agent, training=training, real_period="1h", end_time=datetime(2024, 1, 21))


@pytest.mark.parametrize(
    ("overrides", "episodes", "bootstrap"),
    [
        ({}, 2, 0.5),
        ({"training.bootstrap": True}, 2, None),
        ({"training.episodes_in_a_row": 3}, None, 0.5),
        ({"training.bootstrap": False}, None, None),
        ({"agent.episode.length": 48}, None, True),
        ({"agent.episode.align": "1h"}, None, True),
        ({"agent.episode.reset": "rolling"}, None, 0.5),
        ({"agent.episode.reset": "none"}, None, True),
        ({"end_time": datetime(2024, 1, 4)}, None, 0.5),
    ],
)
def test_days_that_end_at_the_hour_at_which_all_begin_are_joined(overrides, episodes, bootstrap):
    derived = derive(build(days(), overrides), progress=False)
    assert (derived.get("episodes_in_a_row"), derived.get("bootstrap")) == (episodes, bootstrap)


def test_the_policy_meets_midnight_with_a_charge_and_the_curve_is_that_of_one_episode(tmp_path):
    class Watcher(BaseCallback):
        def _on_step(self):
            charges.append(self.training_env.get_original_obs().max())
            return True

    charges = []
    run = train(days(n_envs=4), folder=tmp_path / "run", progress=False, callbacks=Watcher())
    assert charges[23] > 0 and charges[47] == 0
    assert run.curve[["train_return", "eval_return"]].iloc[-1].tolist() == [-24, -24]
    assert load(run.scenario).scenario.training.episodes_in_a_row == 2


def test_more_episodes_than_a_training_period_holds_are_refused(tmp_path):
    with pytest.raises(ScenarioError, match=r"training\.episodes_in_a_row: no training period holds"):
        train(days(episodes_in_a_row=30), folder=tmp_path / "run", progress=False)
