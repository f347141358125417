"""Training days that are blended with each other."""

from contextlib import closing
from datetime import datetime, timedelta

import numpy as np
import pytest

from cosimgym_env import ScenarioError, train
from cosimgym_env.plan.build import build
from cosimgym_env.training.derivation import ppo_settings
from cosimgym_env.training.envs import TrainingEnvs
from training_toys import TINY, SharedTank, Tank, tank

DAYS, TEST_DAYS, TEST_VALUE = 12, (4, 5), 1e6
COPIES, LENGTH = 64, 6
WARMUP = {"agent.episode.warmup": {"steps": 30, "controller": {"plant.0/x": 0}}}


@pytest.fixture
def written(tmp_path):
    """Each hour's power is 100 times its day plus its hour, but far more on test days. So is its code."""
    lines = ["time,P,code"]
    for hour in range(24 * DAYS + 1):
        value = TEST_VALUE if hour // 24 in TEST_DAYS else 100 * (hour // 24) + hour % 24
        lines.append(f"{datetime(2024, 1, 1) + timedelta(hours=hour)},{value},{value}")
    (tmp_path / "data.csv").write_text("\n".join(lines))
    parameters = {"path": str(tmp_path / "data.csv"), "columns": {"P": {"units": "W"}, "code": None}}
    written = tank(Tank, n_envs=COPIES, blend=0.5) | {"end_time": "2024-01-13T00:00:00", "real_period": "1h"}
    written["federate_configs"]["data"] = {"model": "timeseries", "parameters": parameters}
    written["agent"]["observations"] = ["data.0/code", {"topic": "data.0/P", "forecast": [1, 3]}]
    test = [{"start": "2024-01-05", "end": "2024-01-07"}]
    written["agent"]["episode"] = {"length": LENGTH, "reset": "random", "align": "1h", "test": test}
    return written


def observed(envs):
    """Steps by copies by columns."""
    envs.seed(0)
    return np.array([envs.reset(), *(envs.step(np.zeros((COPIES, 1)))[0] for _ in range(LENGTH - 1))])


@pytest.mark.parametrize("changes", [{}, WARMUP, {"training.group_size": 4}], ids=str)
def test_days_are_blended_with_another_training_day_at_the_same_hours(written, changes):
    with closing(TrainingEnvs(build(written, changes))) as envs:
        code, power, next_power, later_power = observed(envs.learning).transpose(2, 0, 1)
    shift = (power - code)[1:]  # the first observation may show the hour before the episode
    assert np.mean(shift[0] != 0) > 0.6 and np.abs(shift).max() <= 0.5 * 100 * DAYS
    assert shift == pytest.approx(np.tile(shift[0], (LENGTH - 1, 1)), abs=1e-3)
    assert next_power[:-1] == pytest.approx(power[1:]) and later_power[:-3] == pytest.approx(power[3:])
    assert (code == code.round()).all()
    by_group = shift[0].reshape(-1, changes.get("training.group_size", 1))
    assert (by_group == by_group[:, :1]).all()


@pytest.mark.slow
def test_workers_blend_the_same_days(written):
    with closing(TrainingEnvs(build(written))) as envs:
        expected = observed(envs.learning)
    with closing(TrainingEnvs(build(written, {"training.workers": 2}))) as envs:
        assert (observed(envs.learning) == expected).all()


def test_the_policy_is_scored_on_the_days_as_they_are(written):
    seen = []
    with closing(TrainingEnvs(build(written))) as envs:
        envs.prepare_scoring()
        envs.score(lambda rows: seen.append(rows) or np.zeros((len(rows), 1)))
    assert (np.vstack(seen)[:, 0] == np.vstack(seen)[:, 1]).all()


def test_it_is_derived_where_it_can_work_and_refused_elsewhere(written, tmp_path):
    assert ppo_settings(build(written), COPIES, 1e-5)["blend"] == 0.5
    for scenario, reason in [
        (build(written, {"agent.episode.reset": "full"}), "reset is not random"),
        (build(tank(Tank, **TINY, blend=0.5)), "no data file"),
    ]:
        assert "blend" not in ppo_settings(scenario, COPIES, 1e-5)
        with pytest.raises(ScenarioError, match=f"training.blend.*{reason}"):
            train(scenario.loaded.data, folder=tmp_path / "run")


def test_a_copy_that_must_also_be_scored_does_not_blend(written, tmp_path):
    written["federate_configs"]["plant"] = tank(SharedTank)["federate_configs"]["plant"]
    written["training"]["n_envs"] = 1
    assert "blend" not in ppo_settings(build(written), 1, 1e-5)
    with pytest.raises(ScenarioError, match=r"training\.blend.*also those that are scored"):
        train(written, folder=tmp_path / "run")
