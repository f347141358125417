"""Nothing gains by test data, by ending early or by emptying a store, and tuning survives bad candidates."""

import time

import numpy as np
import pandas as pd
import pytest
from test_evaluation import Hold, Plant, X, hold_two, means, plant

from cosimgym_env import evaluate

MARK = 1000.0


@pytest.fixture
def marked(tmp_path):
    """Makes a scenario whose data is `MARK` in its test period, and the hour of the day elsewhere."""
    times = pd.date_range("2024-03-01", "2024-03-16", freq="1h", name="time")
    values = np.where((times >= "2024-03-04") & (times < "2024-03-06"), MARK, times.hour)
    pd.DataFrame({"x": values, "known": values}, times).to_csv(tmp_path / "data.csv")
    columns = {"x": {"forecast_noise": 0.1}, "known": {"known_ahead": True}}

    def scenario(forecast, **episode):
        return {
            "folder": str(tmp_path),
            "start_time": "2024-03-01",
            "end_time": "2024-03-09",
            "real_period": "1h",
            "federate_configs": {
                "data": {"model": "timeseries", "parameters": {"path": "data.csv", "columns": columns}},
                "battery": {"model": "battery"},
            },
            "agent": {
                "observations": [
                    {"topic": f"data.0/{key}", "forecast": forecast, "history": 3} for key in columns
                ],
                "actions": ["battery.0/P_set"],
                "episode": {"test": [{"start": "2024-03-04", "end": "2024-03-06"}], **episode},
            },
        }

    return scenario


def observed(env, **arguments):
    rows, ended = [env.reset(**arguments)[0]], False
    while not ended:
        observation, _, _, ended, _ = env.step([0.0])
        rows.append(observation)
    return np.array(rows)


@pytest.mark.parametrize("warmup", [None, {"steps": 4, "controller": {"battery.0/P_set": 0}}])
@pytest.mark.parametrize(
    ("reset", "length"), [("full", None), ("rolling", 60), ("none", 60), ("none", 12), ("random", 12)]
)
def test_no_training_episode_observes_test_data(make, marked, reset, length, warmup):
    env = make(marked(30, reset=reset, length=length, warmup=warmup))
    env.reset(seed=0)
    assert max(observed(env).max() for _ in range(6 if length == 12 else 2)) < 25


def test_only_the_test_data_is_replaced_and_a_test_episode_sees_it(make, marked):
    env = make(marked(2, length=24))
    names = env.unwrapped.observation_names
    known = [names.index(f"data.0/known{lead}") for lead in ("", "[+1]", "[+2]")]
    before = observed(env, options={"start_time": "2024-03-03"})[-4:, known]
    assert before.tolist() == [[21, 22, 23], [22, 23, 23], [23, 23, 23], [23, 23, 23]]
    assert (observed(env, **env.unwrapped.test_episodes[0])[:, known] == MARK).all()


def test_a_rules_own_forecasts_show_no_test_data_in_tuning(marked):
    seen = {True: [], False: []}

    class Rule:
        observations = ({"topic": "data.0/known", "forecast": 40},)

        def __init__(self, gain=0):
            pass

        def act(self, observation, now):
            seen[now.day in (4, 5)].append(observation.forecast("data.0/known").max())
            return {"battery.0/P_set": 0}

    rule = {"controller": Rule, "tune": {"gain": [0, 1]}, "generations": 1}
    written = marked(0, length=24, reset="random", align="1d")
    evaluate(written | {"evaluation": {"baselines": ["rule"], "rule": rule}})
    assert max(seen[False]) == 23 and min(seen[True]) == MARK


def test_ending_early_wins_neither_in_tuning_nor_in_the_table():
    rule = {"controller": Hold, "tune": {"level": [0, 4]}, "generations": 6}
    written = plant(baselines=["constant", "rule", "optimum"], rule=rule, optimum=hold_two)
    written["agent"]["terminate"] = [{"topic": "plant.0/warmth", "above": 20.5}]
    controllers = {"quits": lambda observation, now: {X: 2.6}, "cold": lambda observation, now: {X: 0}}
    comparison = evaluate(written, controllers=controllers)

    found = {name: means(score) for name, score in comparison.scores.items()}
    assert [name for name, each in found.items() if each["terminated"]] == ["quits"]
    assert comparison.scores["rule"].parameters["level"] == pytest.approx(2, abs=0.3)
    assert found["quits"]["return"] < found["optimum"]["return"]
    # Three steps were missed. None of any row was worse than those of `cold`, which cost 1 each.
    assert found["quits"]["reward/termination"] <= -3 and "quits ended episodes early" in str(comparison)


def test_a_min_or_max_kpi_is_the_extreme_of_all_episodes():
    kpis = {measure: {"topic": "plant.0/price", "measure": measure} for measure in ("min", "max")}
    figures = evaluate(plant(kpis=kpis), controllers=[Hold]).scores["Hold"].figures
    assert [(figures[name].mean, figures[name].ci) for name in kpis] == [(0.4, None), (0.6, None)]


def battery(**evaluation):
    return {
        "start_time": "2024-01-01",
        "end_time": "2024-01-02",
        "real_period": "6h",
        "federate_configs": {
            "tariff": {"model": "tariff"},
            "battery": {"model": "battery", "parameters": {"capacity": 10}, "init_state": {"soc": 0.5}},
        },
        "agent": {
            "observations": ["battery.0/soc"],
            "actions": ["battery.0/P_set"],
            "reward": [{"term": "cost", "power": "battery.0/P_elec", "price": "tariff.0/price"}],
        },
        "evaluation": evaluation,
    }


def idle(observation, now):
    return {"battery.0/P_set": 0}


def test_an_emptied_store_is_shown_and_the_gap_is_also_to_the_mpc():
    written = battery(baselines=["rule", "mpc", "optimum"], rule={"controller": idle})
    comparison = evaluate(written, controllers={"sells": lambda observation, now: {"battery.0/P_set": -1000}})
    sells, mpc = comparison.scores["sells"], comparison.scores["mpc"]
    assert means(sells)["stored/battery"] == pytest.approx(-5) and "sells 5 kWh" in str(comparison)
    gain = means(sells)["gain_over_rule"]
    assert sells.gap_closed_to_mpc == pytest.approx(gain / means(mpc)["gain_over_rule"])
    assert mpc.gap_closed == pytest.approx(1) and "gap closed to mpc" in comparison.to_latex()


def test_what_is_gained_by_passing_a_limit_does_not_beat_the_optimum():
    written = battery(baselines=["optimum"])
    written["federate_configs"]["tariff"]["parameters"] = {"prices": {0: 0.3}}
    written["agent"]["terminate"] = [{"topic": "battery.0/soc", "below": 0.4}]

    def sells_last(observation, now):
        return {"battery.0/P_set": -5000 * (now.hour == 18)}

    scores = evaluate(written, controllers=[sells_last]).scores
    assert means(scores["sells_last"])["reward/cost"] > means(scores["optimum"])["return"]
    assert means(scores["sells_last"])["return"] == pytest.approx(means(scores["optimum"])["return"])


class Rare(Plant):
    def reset(self, episode):
        return super().reset(episode) | {"price": float(episode.rng.random() < 1e-6)}


@pytest.mark.parametrize(
    ("overrides", "count"),
    [
        ({}, 1),
        ({"federate_configs.battery.init_state.soc": {"uniform": [0, 1]}}, 16),
        ({"federate_configs.other": {"model": "test_fair_scores:Rare"}}, 16),
    ],
)
def test_an_episode_is_repeated_only_if_it_has_draws(overrides, count):
    assert len(evaluate(battery(baselines=[]), controllers=[idle], overrides=overrides).starts) == count


class Fragile(Plant):
    def step(self, inputs, clock):
        if inputs["x"] > 3.5:
            raise RuntimeError("no convergence")
        return super().step(inputs, clock)


class Hanging(Plant):
    def step(self, inputs, clock):
        if inputs["x"] == 4:
            time.sleep(5)
        return super().step(inputs, clock)


@pytest.mark.parametrize(
    ("model", "more", "words"),
    [
        ("Fragile", {}, "no convergence"),
        pytest.param("Hanging", {"step_timeout": 2}, "step_timeout", marks=pytest.mark.slow),
    ],
)
def test_a_candidate_that_breaks_the_simulator_loses(model, more, words):
    rule = {"controller": Hold, "tune": {"level": [0, 4]}, "generations": 1}
    written = plant(baselines=["rule"], rule=rule, tuning_episodes=1, episodes=1) | more
    written["federate_configs"]["plant"]["model"] = f"test_fair_scores:{model}"
    comparison = evaluate(written)
    assert comparison.scores["rule"].parameters["level"] == pytest.approx(2, abs=0.5)
    assert "level = 4" in comparison.notes[-1] and words in comparison.notes[-1]
