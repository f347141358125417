"""Runs that were killed, damaged or changed, and training that cannot go as usual."""

import json
import re
import shutil
import subprocess
import sys
from zipfile import ZipFile

import pytest

from cosimgym_env import CosimError, ScenarioError, evaluate, load_policy, train
from cosimgym_env.cli import main
from cosimgym_env.scenario.load import load
from cosimgym_env.scenario.training import NO_STEP_LIMIT
from cosimgym_env.scenario.writer import to_yaml
from cosimgym_env.training import trainer
from cosimgym_env.training.policy import Checkpoint
from cosimgym_env.training.runs import Run, new_run
from paths import TESTS
from training_toys import TINY, SharedTank, Tank, UnseededTank, free_port, tank, validation_return

LONGER = {"training.steps": 64}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return train(tank(Tank, **TINY), folder=tmp_path_factory.mktemp("runs") / "run", progress=False)


@pytest.fixture
def run(trained, tmp_path):
    return Run(shutil.copytree(trained.folder, tmp_path / "run"))


def flip(path, position):
    data = bytearray(path.read_bytes())
    data[position] ^= 0xFF
    path.write_bytes(data)


def test_a_flipped_byte_is_refused_or_harmless(run):
    path, refused = run.checkpoint("best"), 0
    size, action = path.stat().st_size, load_policy(run).predict([0.5])
    for position in [*range(0, size, size // 20), *range(size - 150, size, 7)]:
        flip(path, position)
        try:
            assert load_policy(run).predict([0.5]) == action
        except CosimError as error:
            assert "best.zip" in str(error)
            refused += 1
        flip(path, position)
    assert refused > 20


@pytest.mark.parametrize("which", ["best", "last"])
def test_one_damaged_checkpoint_does_not_keep_a_run_from_resuming(run, warned, which):
    flip(run.checkpoint(which), 30_000)
    train(run, LONGER, resume=True, progress=False)
    assert f"{which}.zip is damaged" in warned()[0]
    steps = list(run.curve["steps"])
    assert steps == sorted(set(steps)) and steps[-1] == Checkpoint.read(run.checkpoint("last")).steps == 64
    assert Checkpoint.read(run.checkpoint("best")).eval_return in list(run.curve["eval_return"])


def test_a_cut_or_lost_checkpoint_is_not_taken_for_something_else(run):
    path = run.checkpoint("best")
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(CosimError, match=r"best\.zip is damaged.*--checkpoint last"):
        load_policy(run)
    path.unlink()
    with pytest.raises(CosimError, match=r"no .*best\.zip\. Try .*--checkpoint last"):
        load_policy(run)


def test_two_damaged_checkpoints_are_not_overwritten(run):
    for which in ("best", "last"):
        run.checkpoint(which).write_bytes(b"")
    with pytest.raises(CosimError, match="start a new run"):
        train(run, LONGER, resume=True)


@pytest.mark.parametrize("resume", [True, False])
def test_a_run_killed_before_its_first_checkpoint_starts_again(trained, tmp_path, resume):
    with new_run(load(trained.scenario), tmp_path / "run", {}) as killed:
        (killed.folder / ".draft-1234.zip").write_bytes(b"PK")
        with pytest.raises(CosimError, match="by another process"):
            train(trained.scenario, folder=killed.folder)
    if resume:
        train(killed, resume=True, progress=False)
    else:
        train(trained.scenario, folder=killed.folder, progress=False)
    assert list(killed.curve["eval_return"]) == list(trained.curve["eval_return"])


def test_a_folder_with_the_users_own_scenario_is_not_taken(trained, tmp_path):
    (tmp_path / "scenario.yaml").write_text("mine")
    with pytest.raises(CosimError, match="exists already"):
        train(trained.scenario, folder=tmp_path)
    assert (tmp_path / "scenario.yaml").read_text() == "mine"


@pytest.mark.parametrize(("kept", "rows"), [(0, 0), (10, 0), (-5, 2)])
def test_a_cut_curve_keeps_its_whole_rows(run, warned, kept, rows):
    path, whole = run.folder / "curve.csv", run.curve
    path.write_bytes(path.read_bytes()[:kept])
    assert list(run.curve["eval_return"]) == list(whole["eval_return"][:rows])
    assert "curve.csv is cut" in warned()[0]
    assert main(["report", str(run.folder)]) == 0
    train(run, LONGER, resume=True, progress=False)
    assert list(run.curve["steps"]) == [*whole["steps"][:rows], 64]


def test_a_zip_file_in_place_of_a_run_is_explained(run, tmp_path):
    with pytest.raises(CosimError, match=r"Name its run.*--checkpoint last"):
        evaluate(run.checkpoint("last"))
    with ZipFile(run.checkpoint("best")) as ours, ZipFile(tmp_path / "ppo.zip", "w") as plain:
        for name in set(ours.namelist()) - {"cosimgym.json"}:
            plain.writestr(name, ours.read(name))
    shutil.copy(tmp_path / "ppo.zip", run.checkpoint("best"))
    for target in (str(tmp_path / "ppo.zip"), run):
        with pytest.raises(CosimError, match=r"not saved by `cosimgym train`.*--policy"):
            evaluate(target)


def test_a_run_with_only_its_best_checkpoint_resumes(tmp_path):
    run = Run(shutil.copytree(TESTS / "stored" / "run-format-1", tmp_path / "run"))
    steps = Checkpoint.read(run.checkpoint("best")).steps
    train(run, {"training.steps": steps + 1, "training.evaluations": 1}, resume=True, progress=False)
    assert Checkpoint.read(run.checkpoint("last")).steps == run.curve["steps"].iloc[-1] > steps


MODEL = """
from dataclasses import dataclass
from pathlib import Path

from tank_constants import GAIN
from training_toys import Tank

@dataclass
class Leaky(Tank):
    tables: list[Path]
"""


def test_changed_code_and_data_are_named(tmp_path, warned):
    study = tmp_path / "study"
    files = {
        "leaky.py": MODEL,
        "tank_constants.py": "GAIN = 1\n",
        "rewards.py": "def flat(step):\n    return 0.0\n",
        "a.csv": "1\n",
        "b.csv": "2\n",
    }
    written = tank("leaky.py:Leaky", **TINY)
    written["federate_configs"]["plant"]["parameters"] = {"tables": ["a.csv", "b.csv"]}
    written["agent"]["reward"].append({"term": "rewards.py:flat"})
    study.mkdir()
    for name, text in (files | {"tank.yaml": to_yaml(written)}).items():
        (study / name).write_text(text)
    run = train(study / "tank.yaml", folder=tmp_path / "run", progress=False)
    assert json.loads((run.folder / "run.json").read_text())["format"] == 1

    moved = study.rename(tmp_path / "moved")
    run.scenario.write_text(run.scenario.read_text().replace(str(study), str(moved)))
    assert evaluate(run).notes == []

    changed = ["b.csv", "leaky.py", "rewards.py", "tank_constants.py"]
    for name in changed:
        (moved / name).write_text(files[name] + "# edited\n")
    train(run, LONGER, resume=True, progress=False)
    assert warned() == [f"These files have changed since the run began: {', '.join(changed)}."]
    assert evaluate(run).notes == [f"run: these files have changed since training: {', '.join(changed)}."]


@pytest.mark.parametrize(
    ("algorithm", "hyperparameters"),
    [
        ("PPO", {"n_steps": 8, "batch_size": 16}),
        ("SAC", {"learning_starts": 8, "policy_kwargs": {"net_arch": [8]}}),
    ],
)
def test_training_that_diverges_says_so_and_saves_no_broken_policy(tmp_path, algorithm, hyperparameters):
    training = TINY | {"algorithm": algorithm, "hyperparameters": hyperparameters | {"learning_rate": 1e30}}
    with pytest.raises(CosimError, match=r"diverged.*learning_rate"):
        train(tank(Tank, **training), folder=tmp_path / "run", progress=False)
    assert not list(tmp_path.glob("run/*.zip"))


def test_the_time_limit_ends_an_update(tmp_path, monkeypatch):
    seconds = iter(range(10**6))
    monkeypatch.setattr(trainer, "monotonic", lambda: next(seconds))  # a second for each step and minibatch
    hyperparameters = {"n_steps": 8, "batch_size": 16, "n_epochs": 500}
    written = tank(Tank, **TINY | {"time_limit": 20, "hyperparameters": hyperparameters})
    run = train(written, folder=tmp_path / "run", progress=False)
    assert run.curve[["steps", "seconds"]].values.tolist() == [[16, 20]]
    with ZipFile(run.checkpoint("last")) as archive:
        assert json.loads(archive.read("data"))["_n_updates"] < 20


def test_progress_names_no_total_until_the_pace_under_a_time_limit_is_known(tmp_path, monkeypatch, capsys):
    seconds = iter(range(10**6))
    monkeypatch.setattr(trainer, "monotonic", lambda: next(seconds))
    train(tank(Tank, **TINY | {"steps": NO_STEP_LIMIT, "time_limit": 1}), folder=tmp_path / "short")
    assert re.search(r"short: \d steps, return", capsys.readouterr().out)
    train(tank(Tank, **TINY | {"steps": NO_STEP_LIMIT, "time_limit": 40}), folder=tmp_path / "long")
    assert re.search(r"long: \d\d of \d\d steps, about", capsys.readouterr().out)


def test_copies_that_share_their_state_are_refused(tmp_path):
    with pytest.raises(ScenarioError, match=r"training.n_envs: .*check plant.*one_per_process = True"):
        train(tank(SharedTank, **TINY), folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_model_that_ignores_the_seed_trains_with_a_warning(tmp_path, warned):
    train(tank(UnseededTank, **TINY), folder=tmp_path / "run", progress=False)
    assert "episode.rng" in warned()[0]


class CheckedTank(SharedTank):
    """Fails if another object has touched the process's level in the middle of its episode."""

    def reset(self, episode):
        self.engine["owner"] = self
        return super().reset(episode)

    def step(self, inputs, clock):
        assert self.engine["owner"] is self
        return super().step(inputs, clock)


def assert_scored_as_with_gym_make(run, make, written):
    assert len(run.curve) == 3 and run.curve["train_return"].notna().all()
    expected = validation_return(make, written, run)
    assert run.curve["eval_return"].iloc[-1] == pytest.approx(expected, rel=1e-5)


def test_one_copy_with_process_wide_state_is_not_disturbed_by_evaluations(make, tmp_path):
    hyperparameters = {"n_steps": 16, "batch_size": 16, "n_epochs": 1}
    written = tank(CheckedTank, **TINY | {"n_envs": 1, "hyperparameters": hyperparameters})
    run = train(written, folder=tmp_path / "run", progress=False)
    assert_scored_as_with_gym_make(run, make, written)


@pytest.mark.slow
@pytest.mark.parametrize(("n_envs", "reset"), [(1, "rolling"), (4, "random")])
def test_a_fixed_port_serves_learning_and_evaluations(make, tmp_path, n_envs, reset):
    written = tank(Tank, algorithm="A2C", n_envs=n_envs, steps=24 * n_envs, evaluations=3)
    written["training"]["hyperparameters"] = {"n_steps": 8}
    written["agent"]["episode"]["reset"] = reset
    fixed = written | {"placement": "process", "broker": {"port": free_port()}}
    run = train(fixed, folder=tmp_path / "run", progress=False)
    assert_scored_as_with_gym_make(run, make, written)


def test_copies_that_would_each_need_the_fixed_port_are_refused(tmp_path):
    written = tank(Tank, **TINY) | {"placement": "process", "broker": {"port": free_port()}}
    with pytest.raises(ScenarioError, match=r"training.n_envs: .*remove broker.port"):
        train(written, {"federate_configs.plant.timing_configs.real_period": 120}, folder=tmp_path / "run")


@pytest.mark.slow
def test_a_worker_with_room_for_one_federate_serves_a_run(make, tmp_path, redis_url):
    options = ["--redis", redis_url, "--slots", "1", "--allow", "training_toys", "--interface", "127.0.0.1"]
    command = [sys.executable, "-m", "cosimgym_env", "worker", *options]
    written = tank(Tank, **TINY)
    with subprocess.Popen(command, cwd=TESTS, stderr=subprocess.PIPE, text=True) as worker:
        try:
            assert "Waiting for federates" in worker.stderr.readline()
            remote = written | {"placement": "remote", "redis_url": redis_url}
            run = train(remote, folder=tmp_path / "run", progress=False)
        finally:
            worker.kill()
    assert_scored_as_with_gym_make(run, make, written)
