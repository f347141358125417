"""Stored scenarios that name what has since been moved or deleted."""

import shutil

import pytest

from cosimgym_env import ScenarioError, ScenarioManager
from cosimgym_env.scenario.load import load
from cosimgym_env.training.runs import Run
from paths import TESTS

RUN = TESTS / "stored" / "release-f12f603" / "run"


@pytest.mark.parametrize("function", ["linear", "battery_behind_meter"])
def test_a_deleted_optimum_becomes_the_automatic_one_and_the_file_stays(tmp_path, function):
    path = tmp_path / "scenario.yaml"
    text = (RUN / "scenario.yaml").read_text().replace("optima.py:linear", f"optima.py:{function}")
    path.write_text(text)
    assert load(path).scenario.evaluation.optimum == "auto"
    assert path.read_text() == text


def test_the_users_own_file_of_that_name_is_still_used(tmp_path):
    path = shutil.copy(RUN / "scenario.yaml", tmp_path)
    assert load(path, {"folder": str(tmp_path)}).scenario.evaluation.optimum == "optima.py:linear"


def test_a_deleted_key_is_dropped_from_a_run_and_refused_elsewhere(tmp_path):
    run = Run(TESTS / "stored" / "release-9f20230" / "run-derived")
    assert "blend: 0.5" in run.scenario.read_text()
    assert ScenarioManager(run.scenario).plan.name == "house"
    assert "blend" not in run.derived and run.derived["group_critic"]
    with pytest.raises(ScenarioError, match=r"training\.blend"):
        ScenarioManager(shutil.copy(run.scenario, tmp_path))
