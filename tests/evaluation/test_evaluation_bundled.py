"""`evaluate` on the bundled scenarios, and on trained runs."""

from statistics import median

import numpy as np
import pytest
from scipy import stats

from cosimgym_env import CosimError, evaluate, load_policy, train

pytestmark = pytest.mark.filterwarnings("error:Pydantic")

QUICK = {"evaluation.episodes": 2, "evaluation.tuning_episodes": 2, "evaluation.rule.generations": 1}
TRAINING = {"n_envs": 8, "steps": 128, "evaluations": 1, "hyperparameters": {"n_steps": 16}}


def env_return(env, episode, choose):
    observation, total = env.reset(**episode)[0], 0.0
    for step in range(env.unwrapped.plan.agent.length):
        observation, reward, terminated, _, _ = env.step(choose(step, observation))
        total += reward
        if terminated:
            break
    return total


def returns(comparison, name):
    return np.array(comparison.scores[name].figures["return"].values)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "nudge"), [("house", 0.02), ("solar_battery", 40)])
def test_the_optimum_earns_its_return_in_a_plain_env_and_is_unbeaten(make, name, nudge):
    comparison = evaluate(name, overrides=QUICK)
    best = returns(comparison, "optimum")
    assert all((best > returns(comparison, other)).all() for other in ("random", "constant", "rule"))

    env = make(name, overrides={"agent.normalize_actions": False})
    episode, actions = env.unwrapped.test_episodes[0], comparison.traces["optimum"][0].actions
    assert env_return(env, episode, lambda step, _: actions[step]) == pytest.approx(best[0], abs=1e-5)
    rng = np.random.default_rng(0)
    for _ in range(5):
        near = actions + rng.normal(0, nudge, actions.shape) * (rng.random(actions.shape) < 0.05)
        assert env_return(env, episode, lambda step, _, near=near: near[step]) <= best[0] + 1e-5


def test_a_function_can_ask_for_the_automatic_optimum():
    alone = QUICK | {"evaluation.baselines": ["optimum"], "agent.episode.length": 48}
    own = evaluate("solar_battery", overrides=alone | {"evaluation.optimum": lambda episode: episode.solve()})
    assert returns(own, "optimum") == pytest.approx(
        returns(evaluate("solar_battery", overrides=alone), "optimum")
    )


def test_the_batterys_optimum_takes_terms_on_its_state_of_charge():
    """The env must pay what the programme claims, with a band, a peak and a battery that starts half full."""
    reward = [
        {"term": "cost", "name": "import", "power": "meter.0/P_import", "price": "tariff.0/price"},
        {"term": "cost", "name": "export", "power": "meter.0/P_export", "price": 0.05},
        {"term": "band", "value": "battery.0/soc", "low": 0.4, "high": 0.8, "weight": 0.05},
        {"term": "peak", "power": "meter.0/P_import", "weight": 1e-4},
    ]
    overrides = {
        "agent.reward": reward,
        "agent.episode.length": 96,
        "federate_configs.battery.init_state.soc": 0.5,
        "federate_configs.battery.parameters.min_soc": 0.1,
        "evaluation.baselines": ["optimum"],
    }
    comparison = evaluate("solar_battery", overrides=QUICK | overrides)
    assert comparison.scores["optimum"].figures["band/outside"].mean > 0
    assert comparison.traces["optimum"][0].topics["battery.0/soc"].min() == pytest.approx(0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "overrides"), [("district", QUICK), ("feeder", {"evaluation.episodes": 1}), ("volt_var", QUICK)]
)
def test_the_rule_beats_the_simple_baselines(name, overrides):
    comparison = evaluate(name, overrides=overrides)
    assert all(
        returns(comparison, "rule").mean() > returns(comparison, b).mean() for b in ("random", "constant")
    )


@pytest.mark.parametrize(
    ("noise", "notes"),
    [
        (0, ["Forecasts of household.0/P_elec, pv.0/P_elec, tariff.0/price were exact."]),
        (
            0.15,
            [
                "Forecasts of household.0/P_elec, tariff.0/price were exact.",
                "Forecasts of pv.0/P_elec had errors.",
            ],
        ),
    ],
)
def test_it_says_which_forecasts_were_exact(noise, notes):
    overrides = {
        "agent.episode.length": 64,
        "federate_configs.pv.parameters.forecast_noise": noise,
        "evaluation.baselines": ["random"],
    }
    assert evaluate("solar_battery", overrides=QUICK | overrides).notes == notes


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    return [
        train(
            "house",
            QUICK | {"training": TRAINING | {"seed": seed}, "agent.episode.length": 24},
            folder=folder / f"seed{seed}",
            progress=False,
        )
        for seed in range(3)
    ]


def test_a_policy_scores_what_it_earns_in_a_plain_env(make, runs):
    comparison = evaluate(runs[0], overrides={"evaluation.baselines": []})
    env, policy = make(runs[0].scenario), load_policy(runs[0])
    earned = env_return(env, env.unwrapped.test_episodes[0], lambda _, seen: policy.predict(seen))
    assert returns(comparison, "seed0")[0] == pytest.approx(earned, rel=1e-5)
    assert comparison.notes == ["Forecasts of weather.0/T_ext, weather.0/ghi, tariff.0/price were exact."]


def test_several_runs_get_an_interval_over_their_seeds(runs):
    scores = evaluate(runs).scores
    together, own = scores["PPO, 3 seeds"], [scores[run.name] for run in runs]
    values, estimate = [each.figures["return"].mean for each in own], together.figures["return"]
    assert len(set(values)) == 3 and together.members == ["seed0", "seed1", "seed2"]
    assert (estimate.mean - estimate.ci, estimate.mean + estimate.ci) == pytest.approx(
        stats.t.interval(0.95, 2, np.mean(values), stats.sem(values))
    )
    assert together.gap_closed == median(each.gap_closed for each in own)


def test_runs_of_one_seed_or_of_other_settings_are_not_pooled(runs, tmp_path):
    twin = train(runs[0].scenario, folder=tmp_path / "twin", progress=False)
    other = train(runs[1].scenario, {"training.steps": 256}, folder=tmp_path / "other", progress=False)
    comparison = evaluate(runs[0], twin, other, overrides={"evaluation.baselines": []})
    assert list(comparison.scores) == ["seed0", "twin", "other"]


def test_overrides_change_the_task_and_are_noted(runs):
    alone = {"evaluation.baselines": []}
    leaky = evaluate(runs[0], overrides=alone | {"federate_configs.building.parameters.heat_loss": 400})
    assert (returns(leaky, "seed0") != returns(evaluate(runs[0], overrides=alone), "seed0")).all()
    assert "seed0: trained with another federate_configs.building.parameters.heat_loss." in leaky.notes

    known = {"agent.episode.test": [{"start": "2024-01-10", "end": "2024-01-12"}]}
    assert any("not held out, since 2" in note for note in evaluate(runs[0], overrides=alone | known).notes)


def test_a_policy_trained_on_other_observations_is_refused(runs):
    with pytest.raises(CosimError, match=r"(?s)seed0: .*building.0/T_indoor is missing.*P_elec is new"):
        evaluate(runs[0], overrides={"agent.observations.2": "heat_pump.0/P_elec"})
    with pytest.raises(CosimError, match="other observations or actions than 'solar_battery'"):
        evaluate(runs[0], "solar_battery")
