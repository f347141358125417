"""Continuous evaluation, on a plant whose figures can be worked out by hand."""

import json
from datetime import date, datetime

import numpy as np
import pytest
from scipy import stats
from test_evaluation import Hold, X, means, plant

from cosimgym_env import CosimError, evaluate, evaluate_grid
from cosimgym_env.cli import main
from cosimgym_env.evaluation.comparison import PlannedEvaluation
from cosimgym_env.evaluation.estimates import Estimate
from cosimgym_env.evaluation.scores import Comparison
from cosimgym_env.plan.cache import Cache
from cosimgym_env.progress import Progress
from cosimgym_env.scenario.writer import to_yaml

PERIODS = [{"start": "2024-01-02", "end": "2024-01-04"}, {"start": "2024-01-06", "end": "2024-01-09"}]
DAYS = np.array([2, 3, 6, 7, 8])


def continuous(periods=PERIODS, **evaluation):
    """With steps of six hours. At 2 kW, a day costs 4.8 times its day of the month."""
    written = plant(continuous=True, **evaluation) | {"real_period": "6h"}
    written["agent"]["episode"]["test"] = periods
    return written


def two(observation, now):
    return {X: 2}


def test_each_period_is_one_episode_and_figures_are_for_a_day():
    asked = []

    def spy(observation, now):
        asked.append(now)
        return {X: 2}

    kpis = {
        "gained": {"topic": "plant.0/stored", "measure": "change"},
        "fullest": {"topic": "plant.0/stored", "measure": "max"},
        "price": {"topic": "plant.0/price", "measure": "mean"},
    }
    comparison = evaluate(continuous(kpis=kpis), controllers=[spy])

    assert comparison.starts == [datetime(2024, 1, 2), datetime(2024, 1, 6)]
    assert [len(trace.frame) for trace in comparison.traces["spy"]] == [8, 12]
    assert len(asked) == len(set(asked)) == 20
    assert comparison.days == [date(2024, 1, day) for day in DAYS]
    score = comparison.scores["spy"]
    assert score.figures["return"].values == pytest.approx(-4.8 * DAYS)
    expected = {"return": -4.8 * 5.2, "bill/energy": 48, "bill/peak": 2, "gained": 48, "price": 0.52}
    assert {name: means(score)[name] for name in expected} == pytest.approx(expected)
    assert (means(score)["fullest"], score.worst_day) == pytest.approx((5 + 3 * 48, -4.8 * 8))
    assert not score.months and "2 continuous test periods, 5 days in all" in comparison.title


def test_baselines_are_tuned_on_the_scenarios_own_episodes_and_run_in_every_period():
    rule = {"controller": Hold, "tune": {"level": [0, 1]}, "generations": 1}
    written = continuous(baselines=["random", "rule", "optimum"], rule=rule, optimum=hold_two_for_long)
    comparison = evaluate(written, controllers={"between": lambda observation, now: {X: 1.5}})
    episodic = evaluate(written, overrides={"evaluation.continuous": False})
    assert comparison.scores["rule"].parameters == episodic.scores["rule"].parameters == {"level": 1}
    assert all([len(trace.rewards) for trace in own] == [8, 12] for own in comparison.traces.values())
    assert comparison.scores["between"].gap_closed == pytest.approx(0.5)
    assert sum("was tuned" in note for note in comparison.notes) == 1


def hold_two_for_long(foresight):
    actions = np.full((1, foresight.steps, 1), 2.0)
    return actions[0], -(foresight.simulate(actions)["plant.0/price"] * 2 * 6).sum()


def test_a_part_of_a_day_counts_for_its_length():
    written = continuous([{"start": "2024-01-02T18:00", "end": "2024-01-04"}])
    comparison = evaluate(written, controllers=[two])
    energy = comparison.scores["two"].figures["bill/energy"]
    assert (comparison.day_lengths, energy.values, energy.mean, energy.ci) == ([0.25, 1], [12, 48], 48, 0)


def test_the_interval_covers_the_mean_of_days_that_are_alike_in_a_row():
    rng, days = np.random.default_rng(0), 365
    series = rng.normal(size=(300, days))
    for day in range(1, days):
        series[:, day] += 0.7 * series[:, day - 1]
    estimates = [Estimate.of_days(each.tolist(), [1.0] * days) for each in series]
    assert np.mean([abs(each.mean) < each.ci for each in estimates]) > 0.9
    assert np.mean(abs(series.mean(axis=1)) < 1.97 * stats.sem(series, axis=1)) < 0.7


def test_a_peak_is_charged_once_for_a_period_and_shared_among_its_days():
    overrides = {"agent.reward": [{"term": "peak", "power": "plant.0/power", "weight": 3}]}
    comparison = evaluate(continuous(), controllers=[two], overrides=overrides)
    score = comparison.scores["two"]
    assert score.figures["return"].values == pytest.approx([-3, -3, -2, -2, -2])
    assert means(score)["peak/peak"] == 2 and "once for each period" in comparison.notes[0]


def test_the_days_after_a_termination_are_charged():
    overrides = {"agent.terminate": [{"topic": "plant.0/stored", "above": 110}]}
    comparison = evaluate(continuous(), controllers=[two], overrides=overrides)
    (_, ended), score = comparison.traces["two"], comparison.scores["two"]
    assert len(ended.rewards) == 9 and len(score.figures["return"].values) == 5
    assert (means(score)["terminated"], means(score)["bill/energy"]) == pytest.approx((0.5, 48))
    assert means(score)["return"] <= -4.8 * 5.2
    assert 5 * means(score)["return"] == pytest.approx(
        sum(each.rewards.sum() for each in comparison.traces["two"])
    )


def test_the_baselines_of_a_learning_curve_are_charged_for_terminating():
    overrides = {"agent.terminate": [{"topic": "plant.0/stored", "above": 10}]}
    planned = PlannedEvaluation([continuous()], [two], (), overrides, "best", Cache(False), Progress(False))
    episode = {"seed": 0, "options": {"start_time": datetime(2024, 1, 2)}}
    assert planned.mean_returns([episode], 4)["two"] <= -4.8 * 2


def test_days_that_were_not_simulated_do_not_narrow_an_interval():
    assert Estimate.of_days([3, 0, 0, 0], [1, 0, 0, 0]).ci is None
    assert Estimate.of_days([3, 5, 0, 0, 0], [1, 1, 0, 0, 0]).ci == pytest.approx(Estimate.of([3, 5]).ci)


def test_the_note_on_tuning_names_only_overrides_that_bear_on_it():
    def notes(**more):
        rule = {"controller": Hold, "tune": {"level": [0, 1]}, "generations": 1}
        overrides = {"evaluation.continuous": True} | more
        return " ".join(evaluate(continuous(baselines=["rule"], rule=rule), overrides=overrides).notes)

    assert "overrides included" not in notes() and "overrides included" in notes(real_period="12h")


@pytest.fixture
def whole_span():
    rule = {"controller": Hold, "parameters": {"level": 2}, "tune": {"level": [0, 4]}}
    periods = [{"start": "2024-01-01", "end": "2024-02-11"}]
    return continuous(periods, baselines=["constant", "rule"], rule=rule) | {"end_time": "2024-02-11"}


def test_all_days_can_be_test_days_and_every_form_has_the_months(whole_span, make):
    comparison = evaluate(whole_span, controllers=[Hold])

    rule = comparison.scores["rule"]
    assert list(comparison.scores) == ["rule", "Hold"] and "No training episode" in comparison.notes[-1]
    assert {month: each["return"] for month, each in rule.months.items()} == pytest.approx(
        {"2024-01": -4.8 * 16, "2024-02": -4.8 * 5.5}
    )
    for text in (str(comparison), comparison.to_latex(), comparison._repr_html_()):
        assert all(part in text for part in ("worst day", "-148.8", "2024-02", "-26.40"))
    row = comparison.frame.loc["rule"]
    assert (row["worst_day"], row["return/2024-02"]) == pytest.approx((-148.8, -26.4))
    assert "return/2024-02" in comparison.to_csv()
    assert str(Comparison.from_json(comparison.to_json())) == str(comparison)
    with pytest.raises(CosimError, match="No episode fits outside the test periods"):
        make(whole_span).reset()


def test_a_grid_has_the_worst_day_and_the_months(whole_span):
    grid = evaluate_grid(whole_span, grid={"evaluation.rule.parameters.level": [2, 3]})
    for text in (str(grid), grid.to_latex(), grid._repr_html_()):
        assert all(part in text for part in ("worst day", "-26.40", "-39.60"))
    assert list(grid.frame["return/2024-02"]) == pytest.approx([-26.4, -39.6])


def test_without_test_periods_the_training_periods_run():
    comparison = evaluate(continuous([]), controllers=[two])
    assert not comparison.held_out and len(comparison.days) == 9


def test_a_row_that_sees_the_episodes_clock_is_marked():
    class Blind(Hold):
        observations = ("calendar.0/hour",)

    class Watching(Hold):
        observations = ("calendar.0/elapsed",)

    written = continuous(baselines=["random"])
    written["federate_configs"]["calendar"] = {"model": "calendar"}
    controllers = [two, Blind, Watching]
    comparison = evaluate(written, controllers=controllers)
    assert [name for name, each in comparison.scores.items() if each.episode_clock] == ["Watching"]
    assert "Watching (sees the episode's clock)" in str(comparison)
    assert list(comparison.frame["episode_clock"]) == [0, 0, 0, 1]

    overrides = {"agent.observations": ["calendar.0/elapsed"], "evaluation.continuous": False}
    episodic = evaluate(written, controllers=controllers, policies={"p": lambda _: [0]}, overrides=overrides)
    assert "two, Watching, p: sees the episode's clock, in calendar.0/elapsed" in str(episodic)


def test_the_command_takes_the_option(tmp_path, capsys):
    written = continuous(baselines=["constant"], constant={X: 2})
    del written["evaluation"]["continuous"]
    (tmp_path / "plant.yaml").write_text(to_yaml(written))
    assert main(["evaluate", str(tmp_path / "plant.yaml"), "--continuous", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert data["days"][-1] == "2024-01-08"
    assert data["scores"]["constant"]["worst_day"] == pytest.approx(-38.4)
