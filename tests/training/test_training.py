import json
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from zipfile import ZipFile

import pytest

from cosimgym_env import CosimError, ScenarioError, ScenarioManager, load_policy, train
from cosimgym_env.scenario.load import load
from cosimgym_env.training import trainer
from cosimgym_env.training.policy import Checkpoint
from cosimgym_env.training.runs import Run, new_run
from paths import ROOT
from training_toys import DRAWS, QUICK, mean_return, target, validation_return

SMALL = {"buffer_size": 1e3, "batch_size": 16, "policy_kwargs": {"net_arch": [8]}}
SHORT_HOUSE = {"training": QUICK, "agent.episode.length": 8}


def create_run(loaded, folder):
    with new_run(loaded, folder, {}) as run:
        return run


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("house", SHORT_HOUSE, folder=tmp_path_factory.mktemp("runs") / "house", progress=False)


def test_a_policy_learns_and_keeps_its_normalisation(make, tmp_path):
    tuned = {"n_steps": 16, "batch_size": 128, "learning_rate": [5e-3, 0], "gamma": 0}
    written = target(n_envs=32, steps=6000, evaluations=3, hyperparameters=tuned)
    run = train(written, folder=tmp_path / "run", progress=False)
    # Not looking at the observation loses 0.4 an episode.
    assert mean_return(make(written), load_policy(run), [{"seed": seed} for seed in range(20)]) > -0.15
    assert Checkpoint.read(run.checkpoint("best")).eval_return == run.curve["eval_return"].max()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algorithm", "options", "hyperparameters"),
    [
        ("PPO", {"observation_format": "dict"}, {"n_steps": 8, "batch_size": 16, "use_sde": True}),
        ("A2C", {"bins": 3}, {"policy_kwargs": {"net_arch": [8], "activation_fn": "ReLU"}}),
        ("SAC", {"normalize_observations": False}, {"learning_starts": 8, "train_freq": [4, "step"]} | SMALL),
        (
            "TD3",
            {"normalize_rewards": False},
            {"learning_starts": 8, "train_freq": 4, "action_noise": 0.2} | SMALL,
        ),
        ("DQN", {"bins": 5}, {"learning_starts": 8} | SMALL),
    ],
)
def test_each_algorithm_trains_resumes_and_reloads(make, tmp_path, algorithm, options, hyperparameters):
    written = target(
        algorithm=algorithm, n_envs=2, steps=80, evaluations=1, hyperparameters=hyperparameters, **options
    )
    run = train(written, folder=tmp_path / "run", progress=False)
    first = Checkpoint.read(run.checkpoint("last"))
    train(run, {"training.steps": 160}, resume=True, progress=False)
    second = Checkpoint.read(run.checkpoint("last"))
    assert list(run.curve["steps"]) == [80, 160]
    assert second.statistics["return"]["count"] == pytest.approx(first.statistics["return"]["count"] + 80)

    assert validation_return(make, written, run) == pytest.approx(second.eval_return, rel=1e-3)


def test_dqn_stops_exploring_within_a_time_limit(tmp_path, monkeypatch):
    seconds = iter(range(10**6))
    monkeypatch.setattr(trainer, "monotonic", lambda: next(seconds))
    written = target(5, algorithm="DQN", steps=10**7, time_limit=100, evaluations=1)
    with ZipFile(train(written, folder=tmp_path / "run", progress=False).checkpoint("last")) as archive:
        assert json.loads(archive.read("data"))["exploration_rate"] == pytest.approx(0.05)


def test_the_entropys_weight_follows_its_schedule(tmp_path):
    written = target(**QUICK | {"hyperparameters": QUICK["hyperparameters"] | {"ent_coef": [0.4, 0]}})
    with ZipFile(train(written, folder=tmp_path / "run", progress=False).checkpoint("last")) as archive:
        assert json.loads(archive.read("data"))["ent_coef"] == pytest.approx(0.1)  # the last of four updates


def test_the_folder_holds_the_resolved_scenario_and_the_facts(run):
    assert ScenarioManager(run.scenario).plan == ScenarioManager("house", SHORT_HOUSE).plan
    facts = json.loads((run.folder / "run.json").read_text())
    assert (facts["format"], facts["seed"]) == (1, 0)
    assert {"helics", "stable-baselines3", "cosimgym-env"} <= facts["versions"].keys()


def test_a_password_is_not_stored(tmp_path):
    run = create_run(load("house", {"redis_url": "redis://:s3cret@127.0.0.1:1/0"}), tmp_path / "run")
    assert "redis://127.0.0.1:1/0" in run.scenario.read_text()
    assert not any("s3cret" in path.read_text() for path in run.folder.iterdir())


def test_a_seed_repeats_a_run_and_its_neighbour_shares_no_stream(tmp_path):
    draws, curves = [], []
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        DRAWS.clear()
        curves.append(
            train(target(seed=seed, **QUICK), folder=tmp_path / name, progress=False).curve["eval_return"]
        )
        draws.append({each for each in DRAWS if DRAWS.count(each) == 1})  # evaluations repeat theirs
    assert draws[0] == draws[1] and list(curves[0]) == list(curves[1])
    assert len(draws[0]) > 100 and not draws[0] & draws[2]


@pytest.mark.slow
def test_a_new_process_scores_exactly_the_same(run, make):
    script = (
        "import sys, gymnasium, cosimgym_env, training_toys as t;"
        "env = gymnasium.make('CosimGym-v0', scenario=sys.argv[1] + '/scenario.yaml');"
        "policy = cosimgym_env.load_policy(sys.argv[1]);"
        "print(repr(t.mean_return(env, policy, env.unwrapped.test_episodes[:5])))"
    )
    elsewhere = subprocess.check_output([sys.executable, "-c", script, run.folder], cwd=ROOT / "tests")
    env = make(run.scenario)
    assert float(elsewhere) == mean_return(env, load_policy(run), env.unwrapped.test_episodes[:5])


@pytest.mark.parametrize(
    ("overrides", "difference"),
    [
        ({"agent.observations.2": "heat_pump.0/COP"}, "T_indoor is missing\n.*heat_pump.0/COP is new"),
        (
            {"agent.observations.2": {"topic": "building.0/T_indoor", "units": "K"}},
            "was in degC.*now is in K",
        ),
        (
            {"agent.observations.2": "building.0/T_mass", "agent.observations.3": "building.0/T_indoor"},
            "in this order",
        ),
        ({"agent.actions.0": {"topic": "heat_pump.0/modulation", "high": 0.5}}, "now is 0 to 0.5"),
        ({"agent.actions.0": {"topic": "heat_pump.0/modulation", "bins": 3}}, "now is .* 3 bins"),
        ({"agent.observation_format": "dict"}, "was flat, and now is a dict"),
        ({"real_period": "30min"}, "a step was 900 s, and now is 1800 s"),
    ],
)
def test_other_observations_or_actions_are_refused_with_the_difference(run, overrides, difference):
    policy = load_policy(run)
    policy.check(ScenarioManager("house", {"federate_configs.building.parameters.heat_loss": 100}).plan)
    with pytest.raises(CosimError, match=difference):
        policy.check(ScenarioManager("house", overrides).plan)


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"hyperparameters": {"gama": 0.9}}, "hyperparameters.gama: .*Did you mean 'gamma'"),
        ({"hyperparameters": {"gamma": "0,9"}}, "hyperparameters.gamma: expected a number"),
        ({"hyperparameters": {"policy_kwargs": {"arch": [8]}}}, "unexpected keyword argument 'arch'"),
        (
            {"hyperparameters": {"gamma": 7}},
            "gamma: expected a number from 0 to 1, but got 7",
        ),
        ({"hyperparameters": {"n_epochs": 0}}, "hyperparameters.n_epochs: expected a whole number from 1 up"),
        ({"hyperparameters": {"n_steps": 2.5}}, "hyperparameters.n_steps: expected a whole number"),
        ({"hyperparameters": {"n_steps": True}}, "hyperparameters.n_steps: expected a whole number"),
        ({"hyperparameters": {"vf_coef": float("nan")}}, "hyperparameters.vf_coef: expected a number"),
        ({"hyperparameters": {"learning_rate": [1e-3, -1]}}, "learning_rate: expected a number from 0 up"),
        ({"hyperparameters": {"policy_kwargs": {"net_arch": [0]}}}, "policy_kwargs.net_arch: expected layer"),
        (
            {"algorithm": "SAC", "hyperparameters": {"tau": 2}},
            "hyperparameters.tau: expected a number from 0",
        ),
        ({"algorithm": "SAC", "hyperparameters": {"ent_coef": [1, 0]}}, "SAC's cannot follow a schedule"),
        ({"algorithm": "TD3", "n_envs": 2, "hyperparameters": {"train_freq": [1, "episode"]}}, "n_envs: 1"),
        ({"n_envs": 6, "group_size": 4}, "must be a multiple of group_size"),
        ({"algorithm": "SAC", "n_envs": 2, "group_size": 2}, "SAC has no use for groups"),
        ({"algorithm": "DQN"}, "DQN needs a single action with `bins`"),
    ],
)
def test_bad_settings_leave_no_folder(tmp_path, training, message):
    with pytest.raises(ScenarioError, match=message):
        train(target(**training), folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_another_algorithm_leaves_the_tuned_settings_behind(tmp_path, warned):
    overrides = {"training.algorithm": "SAC", "training.steps": 8, "training.evaluations": 1}
    run = train(target(seed=3, **QUICK), overrides, folder=tmp_path / "run", progress=False)
    assert load(run.scenario).data["training"] == {
        "seed": 3,
        "algorithm": "SAC",
        "steps": 8,
        "evaluations": 1,
    }
    assert "tuned for PPO" in warned()[0]


def test_a_run_is_never_overwritten_or_changed_in_mid_course(run):
    with pytest.raises(CosimError, match="exists already"):
        train("house", SHORT_HOUSE, folder=run.folder)
    with pytest.raises(CosimError, match="has finished"):
        train(run, resume=True)
    with pytest.raises(CosimError, match="real_period cannot change"):
        train(run, {"real_period": 60}, resume=True)


def test_parallel_runs_never_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    loaded = load("house", {"name": "../a house"})
    with ThreadPoolExecutor(8) as pool:
        folders = {run.folder for run in pool.map(lambda _: create_run(loaded, None), range(16))}
    assert len(folders) == 16
    assert {folder.parent for folder in folders} == {Path("runs")}


@pytest.mark.slow
def test_ctrl_c_keeps_a_checkpoint_to_go_on_from(tmp_path):
    folder, training = tmp_path / "run", json.dumps(QUICK | {"steps": 10**9, "evaluations": 10**7})
    command = [
        sys.executable,
        "-m",
        "cosimgym_env",
        "train",
        "house",
        "-o",
        folder,
        "--set",
        f"training={training}",
    ]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        try:
            while not (folder / "best.zip").exists() and process.poll() is None:
                time.sleep(0.1)
            with pytest.raises(CosimError, match="by another process"):
                train(folder, resume=True)
            process.send_signal(signal.SIGINT)
            assert f"--resume {folder}" in process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    steps = Checkpoint.read(folder / "last.zip").steps
    run = train(folder, {"training.steps": steps + 128}, resume=True, progress=False)
    assert run.curve["steps"].iloc[-1] == steps + 128


def test_a_run_of_format_1_opens_and_acts_as_it_did():
    run = Run(ROOT / "tests" / "stored" / "run-format-1")
    policy = load_policy(run)
    policy.check(ScenarioManager(run.scenario).plan)
    assert len(run.curve) == 2
    observation = [5, 0, 20, 20, 20, 20, 0, 1, *[0.15] * 9]
    assert list(policy.predict(observation)) == pytest.approx([0.023860], abs=1e-5)


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 99}')
    with pytest.raises(CosimError, match="format 99"):
        Run(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("script", "last_line"), [("train_ppo.py", "random"), ("train_sac.py", "Return on")])
def test_the_plain_scripts_run(tmp_path, script, last_line):
    output = subprocess.check_output(
        [sys.executable, ROOT / "agents" / script, "150"], cwd=tmp_path, text=True
    )
    assert output.splitlines()[-1].startswith(last_line)
    assert list(tmp_path.glob("*.zip"))
