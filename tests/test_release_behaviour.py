"""An earlier release's seeds give the same trajectories, and what it stored opens, scores and resumes."""

import json
import runpy
import shutil

import pandas as pd
import pytest
import torch

import first_observation
from cosimgym_env import load_policy, load_recording, train
from cosimgym_env.evaluation.scores import Comparison
from releases import RELEASES, STORED, behaviour

each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
each_run = pytest.mark.parametrize(
    "stored", sorted(STORED.glob("release-*/run*")), ids=lambda run: f"{run.parent.name}-{run.name}"
)


@pytest.fixture(autouse=True)
def first_observation_of_the_releases():
    with first_observation.as_in_the_releases():
        yield


@pytest.mark.parametrize(
    ("release", "case"),
    [
        pytest.param(release, case, id=f"{release.name}-{case}")
        for release in RELEASES
        for case in behaviour.cases(release)
    ],
)
def test_the_values_are_the_same(release, case):
    behaviour.assert_as_stored(behaviour.observe(case, release), release, case)


@each_release
def test_the_model_of_a_new_study_passes_its_check(release, capsys):
    with behaviour.upgraded_study(release) as study:
        runpy.run_path(study / "tower.py", run_name="__main__")
    assert "passes every check" in capsys.readouterr().out


@each_release
def test_a_recording_takes_more_episodes_with_the_same_columns(release, tmp_path):
    folder = shutil.copytree(release / "recording", tmp_path / "recording")
    behaviour.record(folder)
    frame = load_recording(folder)
    behaviour.assert_as_stored(
        behaviour.columns(frame[frame["env"] == 1].assign(env=0)), release, "recording-stored"
    )


@each_run
def test_the_run_scores_the_same(stored):
    text = stored.with_name(f"{stored.name.replace('run', 'scores')}.json").read_text()
    present = behaviour.compare(stored)
    assert_same_scores(json.loads(present.to_json()), json.loads(text))
    assert Comparison.from_json(text).scores.keys() == present.scores.keys()


@pytest.mark.parametrize("path", sorted(STORED.glob("*/grid.json")), ids=lambda path: path.parent.name)
def test_a_grid_is_written_with_the_same_cases_and_scores(path):
    stored = json.loads(path.read_text())
    present = json.loads(behaviour.compare_in_a_grid(path.with_name("run")).to_json())
    assert present["format"] == stored["format"]
    for now, then in zip(present["cases"], stored["cases"], strict=True):
        assert now["case"] == then["case"]
        assert_same_scores(now, then)


def assert_same_scores(present, stored):
    for key in ("scenario", "starts", "held_out"):
        assert present[key] == stored[key]
    assert stored["units"].items() <= present["units"].items()
    for name, score in stored["scores"].items():
        again = present["scores"][name]
        assert score.keys() <= again.keys() and again["kind"] == score["kind"]
        assert again["gap_closed"] == pytest.approx(score["gap_closed"], abs=1e-4)
        # Several sequences of actions can be optimal, so only the optimum's return is fixed.
        for figure in ["return"] if name == "optimum" else score["figures"]:
            for key, expected in score["figures"][figure].items():
                assert again["figures"][figure][key] == pytest.approx(expected, 1e-5, 1e-5), (name, figure)


@each_run
def test_the_run_resumes(stored, tmp_path):
    def weights():
        return torch.nn.utils.parameters_to_vector(load_policy(folder, "last").network.parameters())

    folder = shutil.copytree(stored, tmp_path / "run")
    before = pd.read_csv(folder / "curve.csv", float_precision="round_trip")
    begun_with = weights()

    run = train(folder, {"training.steps": 768}, resume=True, progress=False)

    pd.testing.assert_frame_equal(run.curve.loc[: len(before) - 1, before.columns], before)
    later = run.curve["steps"][len(before) :]
    assert later.min() > before["steps"].max() and later.max() == 768
    assert 0 < (weights() - begun_with).abs().median() < 0.01
