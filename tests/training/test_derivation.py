"""Training without hyperparameters: the settings that are derived, and imitation."""

import json
import time
from math import isnan, nan

import numpy as np
import pytest
from stable_baselines3.common.callbacks import BaseCallback

from cosimgym_env import CosimError, Port, ScenarioError, evaluate, load_policy, train, train_seeds
from cosimgym_env.plan.build import build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.scenario.load import load
from cosimgym_env.training.derivation import completed, derive
from cosimgym_env.training.ppo_settings import ppo_settings
from cosimgym_env.training.teachers import demonstrate, return_of_rule, training_episodes
from cosimgym_env.training.validation import Validation
from training_toys import TINY, SharedTank, Tank, mean_return, tank, target

FAST, SLOW = 1e-5, 0.1  # seconds for a step
SHORT_HOME = {"agent.episode.length": 8, "training.steps": 64, "training.evaluations": 1}


def settings(seconds=FAST, most=256, length=192, **training):
    compiled = build("home", {"training": training, "agent.episode.length": length})
    return completed(compiled, ppo_settings(compiled, most, seconds)).loaded.scenario.training


def fill(observation, now):
    return {"plant.0/x": 2 - observation["plant.0/level"]}


class FillWithHistory:
    observations = [{"topic": "plant.0/level", "history": 1}]

    def act(self, observation, now):
        return fill(observation, now)


def with_rule(rule=fill, bins=None, observation_format="flat", **training):
    written = tank(Tank, **training)
    written["agent"] |= {"actions": [{"topic": "plant.0/x", "bins": bins}]}
    written["agent"] |= {"observation_format": observation_format}
    return written | {"evaluation": {"baselines": ["rule"], "rule": {"controller": rule}}}


@pytest.mark.parametrize("length", [1, 7, 97, 192, 1000])
@pytest.mark.parametrize(("seconds", "most"), [(FAST, 1024), (FAST, 256), (FAST, 13), (SLOW, 4), (SLOW, 1)])
def test_the_settings_fit_together(length, seconds, most):
    config = settings(seconds, most, length)
    rollout, batch = (config.hyperparameters[key] for key in ("n_steps", "batch_size"))
    assert config.n_envs <= most and config.n_envs % config.group_size == 0
    assert config.n_envs * rollout % batch == 0 and batch >= 32
    assert rollout % length == 0 or config.bootstrap
    assert config.hyperparameters["gamma"] < 1 or config.group_critic


def test_a_smaller_budget_gets_fewer_copies_and_dear_steps_are_used_more_often():
    fast, short, slow = settings(), settings(time_limit="10s"), settings(SLOW)
    assert fast.n_envs > short.n_envs > slow.n_envs and fast.steps > 100 * slow.steps
    assert settings(time_limit="1h").hyperparameters["learning_rate"] < fast.hyperparameters["learning_rate"]
    assert short.steps > 1000 * fast.steps  # only the time limit ends it
    assert slow.hyperparameters["n_epochs"] > fast.hyperparameters["n_epochs"]


def test_more_copies_shorten_the_rollout_unless_the_user_has_chosen_either():
    def shape(most, **training):
        config = settings(most=most, derive=True, **training)
        return config.n_envs, config.hyperparameters["n_steps"]

    assert [shape(most) for most in (256, 512, 1024)] == [(256, 192), (512, 96), (1024, 48)]
    assert shape(1024, n_envs=8) == (8, 192) and shape(1024, hyperparameters={"n_steps": 96}) == (256, 96)


def test_a_shared_policy_sees_more_days_in_shorter_rollouts_of_the_same_size():
    derived = ppo_settings(build("charging"), 1024, FAST)
    assert (derived["n_envs"], derived["hyperparameters"]["n_steps"]) == (128, 12)  # and not 32 whole days


def test_groups_are_at_every_part_of_an_episode_if_a_rollout_is_shorter(tmp_path):
    class Watcher(BaseCallback):
        def _on_step(self):
            ends.append(np.flatnonzero(self.locals["dones"]).tolist())
            return True

    ends, training = [], {"steps": 72, "n_envs": 6, "group_size": 2, "group_critic": True, "evaluations": 1}
    overrides = {"training": training | {"hyperparameters": {"n_steps": 2, "batch_size": 12}}}
    run = train("home", overrides | {"agent.episode.length": 6}, folder=tmp_path / "run", callbacks=Watcher())
    assert ends[1::2] == [[2, 3], [4, 5], [0, 1]] * 2 and not any(ends[::2])
    assert run.curve.train_return.notna().all()


class SlowTank(Tank):
    def step(self, inputs, clock):
        time.sleep(0.003)
        return super().step(inputs, clock)


def test_the_time_that_a_step_takes_changes_no_setting():
    quick, slow = (derive(build(tank(model, imitate="none")), progress=False) for model in (Tank, SlowTank))
    assert quick == slow


@pytest.mark.parametrize(("name", "steps"), [("home", 10**7), ("volt_var", 10**6), ("office", 10**5)])
def test_the_kinds_of_models_set_the_budget(name, steps):
    assert (
        derive(build(name, {"training": {"imitate": "none", "surrogate": False}}), progress=False)["steps"]
        == steps
    )


def test_training_is_for_continuous_operation_unless_the_episodes_clock_is_observed(capsys):
    def derived(**overrides):
        return derive(build("solar_battery", {"training.imitate": "none"} | overrides), progress=True)

    assert derived()["bootstrap"]
    assert not derived(**{"agent.observations.0": "calendar.0/elapsed"})["bootstrap"]
    assert "will not work beyond one" in capsys.readouterr().out


def test_what_the_user_wrote_stays():
    config = settings(steps=5000, n_envs=6, bootstrap=True)
    assert (config.steps, config.n_envs, config.group_size, config.bootstrap) == (5000, 6, 3, True)
    assert settings(group_size=6).n_envs % 6 == 0

    own = {"learning_rate": 0.1, "policy_kwargs": {"net_arch": [4]}}
    merged = settings(derive=True, hyperparameters=own).hyperparameters
    assert (merged["learning_rate"], merged["policy_kwargs"]["net_arch"]) == (0.1, [4])
    assert merged["n_steps"] == 192 and "activation_fn" in merged["policy_kwargs"]
    assert settings().exploration and not settings(derive=True, hyperparameters={"ent_coef": 0.1}).exploration
    for training in ({"hyperparameters": own}, {"derive": False}, {"algorithm": "SAC"}):
        assert derive(build("home", {"training": training}), progress=False) == {}


def test_exploration_follows_its_schedule_and_reaches_a_switchs_other_value(tmp_path):
    written = target(**TINY, exploration=[0.4, 0.1])
    written["federate_configs"]["switch"] = written["federate_configs"]["plant"]
    written["agent"]["actions"].append({"topic": "switch.0/x", "bins": 2})
    run = train(written, folder=tmp_path / "run", progress=False)
    deviations = load_policy(run, "last").network.log_std.exp().tolist()
    assert deviations == pytest.approx([0.2, 0.8])  # the last of three rollouts began at two thirds


def test_a_policy_that_imitates_the_optimum_explores_less():
    def first_deviation(**training):
        compiled = build("house", {"training": training, "agent.episode.length": 8})
        return completed(compiled, derive(compiled, progress=False)).loaded.scenario.training.exploration[0]

    assert first_deviation() < first_deviation(imitate="none") < first_deviation(exploration=[0.5, 0.1])


def test_copies_that_share_a_state_are_not_multiplied():
    assert derive(build(tank(SharedTank)), progress=False)["n_envs"] == 1


@pytest.mark.slow
def test_derived_settings_are_printed_and_stored_and_repeat_the_run(tmp_path, capsys):
    run = train("home", SHORT_HOME, folder=tmp_path / "run")
    printed, stored = capsys.readouterr().out, load(run.scenario).scenario.training
    assert f"n_envs: {stored.n_envs}" in printed and "untuned rule -" in printed
    assert stored.imitate == "optimum" and run.derived["hyperparameters"] == stored.hyperparameters
    assert "steps" not in run.derived

    again = train(run.scenario, folder=tmp_path / "again", progress=False)
    assert again.derived == {} and again.curve.eval_return.tolist() == run.curve.eval_return.tolist()
    notes = evaluate(run, overrides={"evaluation.baselines": [], "evaluation.episodes": 1}).notes
    assert "run: began by imitating the optimum in 1 training episodes." in notes


@pytest.mark.slow
def test_a_run_that_was_stored_without_hyperparameters_resumes_as_it_began(tmp_path):
    run = train(target(derive=False, steps=8, evaluations=1), folder=tmp_path / "run", progress=False)
    run.scenario.write_text(run.scenario.read_text().replace("derive: false", "seed: 0"))
    facts = json.loads((run.folder / "run.json").read_text())
    del facts["derived"]
    (run.folder / "run.json").write_text(json.dumps(facts))
    train(run, {"training.steps": 2049}, resume=True, progress=False)
    assert run.curve.steps.tolist() == [2048, 4096]  # the rollouts of Stable-Baselines3's defaults


@pytest.mark.slow
def test_a_study_derives_once_and_goes_on_with_that(tmp_path):
    def study(steps):
        written = target(steps=steps, evaluations=1)
        return train_seeds(written, seeds=[0, 1], folder=tmp_path, progress=False)

    first = study(128)[0].derived
    assert [(run.derived, run.curve.steps.iloc[-1]) for run in study(256)] == [(first, 256)] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"bins": 21}, {"observation_format": "dict"}, {"rule": FillWithHistory}], ids=str
)
def test_imitation_alone_comes_near_the_rule(make, tmp_path, options):
    frozen = {"hyperparameters": TINY["hyperparameters"] | {"learning_rate": 0}, "evaluations": 1}
    written = with_rule(**options, **TINY | frozen, imitate="rule", imitation_episodes=32)
    run = train(written, folder=tmp_path / "run", progress=False)
    env = make(written)
    episodes = listed(env.unwrapped.plan, "train", 8)
    starts = {each["seed"]: each["options"]["start_time"] for each in episodes}
    of_rule = return_of_rule(build(written), Validation(env.unwrapped.plan.agent.length, starts))
    # Doing nothing loses about 9.
    assert mean_return(env, load_policy(run), episodes) > of_rule - 1 > -3


class TankWithASchedule(Tank):
    inputs = {"x": Port(low=-1, high=1, default=nan)}

    def step(self, inputs, clock):
        return super().step({"x": 0.0 if isnan(inputs["x"]) else inputs["x"]}, clock)


@pytest.mark.slow
@pytest.mark.parametrize("bins", [None, 5])
def test_an_action_that_the_rule_leaves_to_the_model_is_not_imitated(tmp_path, bins):
    def every_other_step(observation, now):
        return {"plant.0/x": nan if now.minute % 2 else 0.5}

    frozen = {"hyperparameters": TINY["hyperparameters"] | {"learning_rate": 0}, "evaluations": 1}
    written = tank(TankWithASchedule, **TINY | frozen, imitate="rule", imitation_episodes=32)
    written["agent"]["actions"] = [{"topic": "plant.0/x", "bins": bins}]
    written["evaluation"] = {"rule": {"controller": every_other_step}}
    compiled = build(written)
    shown = demonstrate(compiled, "rule", training_episodes(compiled, 32))
    assert np.isnan(shown.actions).mean() == 0.5
    policy = load_policy(train(written, folder=tmp_path / "run", progress=False))
    assert np.median(policy.predict(shown.observations)) == pytest.approx(3 if bins else 0.5, abs=0.02)


@pytest.mark.slow
def test_a_teacher_that_switches_between_setpoints_is_matched_closely(tmp_path):
    def schedule(observation, now):
        return {"battery.0/P_set": 1000.0 if 7 <= now.hour < 19 and now.weekday() < 5 else -2000.0}

    frozen = {"derive": True, "hyperparameters": {"learning_rate": 0}, "steps": 96, "evaluations": 1}
    overrides = {
        "training": frozen | {"imitate": "rule", "imitation_episodes": 8},
        "agent.observations": [f"calendar.0/{each}" for each in ("hour", "weekday")],
        "evaluation.rule": {"controller": schedule},
    }
    compiled = build("solar_battery", overrides)
    shown = demonstrate(compiled, "rule", training_episodes(compiled, 8))
    policy = load_policy(train("solar_battery", overrides, folder=tmp_path / "run", progress=False))
    assert abs(policy.predict(shown.observations) - shown.actions).max() < 0.01


def test_without_a_programme_the_rule_teaches_and_the_switch_turns_that_off(capsys):
    def teacher(**training):
        written = with_rule(**training)
        written["agent"]["reward"] = [{"term": lambda step: 0.0}]
        return derive(build(written), progress=True).get("imitate")

    assert teacher() == "rule" and "There is no optimum to imitate, since" in capsys.readouterr().out
    assert teacher(imitate=False) is teacher(imitate="none") is teacher(**TINY) is None
    with pytest.raises(ScenarioError, match=r"training\.imitate: There is no optimum to imitate"):
        teacher(imitate="optimum")


def test_imitated_episodes_touch_no_test_day():
    compiled = build("home")
    episodes = training_episodes(compiled, 400, 0)
    starts = [each["options"]["start_time"] for each in episodes]
    days = [(start.month, start.day + later) for start in starts for later in range(3)]
    assert len({each["seed"] for each in episodes}) == 400 and len(set(starts)) > 100
    assert not [day for month, day in days if month in (2, 5, 8, 11) and day < 15]


def test_a_failing_rule_stops_only_its_imitation(tmp_path, warned):
    written = with_rule(lambda observation, now: {}, **TINY)
    written["evaluation"]["rule"]["controller"] = "missing.py:Rule"
    train(written, folder=tmp_path / "run")
    assert "The rule's return is not shown" in warned()[0]
    with pytest.raises(CosimError, match=r"rule cannot be imitated: .*set training\.imitate to none"):
        train(written, {"training.imitate": "rule"}, folder=tmp_path / "other", progress=False)


@pytest.mark.parametrize(
    ("training", "message"),
    [
        ({"imitate": "rule"}, "no rule to imitate"),
        ({"imitate": "expert"}, "imitate"),
        ({"algorithm": "SAC", "imitate": "auto"}, "imitate works only with PPO"),
        ({"algorithm": "A2C", "derive": True}, "derive works only with PPO"),
        ({"algorithm": "A2C", "optimizer": "SOAP"}, "optimizer works only with PPO"),
        ({"exploration": [0.2, 0]}, "exploration"),
        (
            {"exploration": [0.2, 0.1], "hyperparameters": {"ent_coef": 1}},
            "replaces .* ent_coef",
        ),
        ({"exploration": [0.2, 0.1], "bins": 3}, "all actions have bins"),
        ({"imitate": "none", "imitation_episodes": 4}, "nothing is imitated"),
        ({"group_critic": True, "group_size": 1}, "set group_size to 2 or more"),
    ],
)
def test_settings_that_could_do_nothing_are_refused(tmp_path, training, message):
    with pytest.raises(ScenarioError, match=message):
        train(target(**training), folder=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_derived_settings_learn_to_store_energy(tmp_path):
    """Resting earns nothing, and a battery that ignores the later hours never charges."""
    battery = {"model": "battery", "init_state": {"soc": 0}}
    written = {
        "start_time": "2024-01-01T00:00:00",
        "end_time": "2024-02-01T00:00:00",
        "real_period": "1h",
        "federate_configs": {
            "battery": battery,
            "tariff": {"model": "tariff"},
            "time": {"model": "calendar"},
        },
        "agent": {
            "observations": ["battery.0/soc", "tariff.0/price", "time.0/hour"],
            "actions": ["battery.0/P_set"],
            "reward": [{"term": "cost", "power": "battery.0/P_elec", "price": "tariff.0/price"}],
            "episode": {"length": 24, "reset": "random", "align": "1d"},
        },
        "training": {"steps": 100_000, "imitate": "none", "evaluations": 2},
    }
    best = 10 * (0.95 * 0.5 - 0.15 / 0.95)
    assert train(written, folder=tmp_path / "run", progress=False).curve.eval_return.max() > 0.95 * best
