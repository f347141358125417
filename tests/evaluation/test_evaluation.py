"""`evaluate` on a plant whose figures can be worked out by hand."""

import json
from dataclasses import dataclass
from datetime import datetime
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from cosimgym_env import CosimError, Model, Port, ScenarioError, evaluate
from cosimgym_env.cli import main
from cosimgym_env.evaluation.scores import Comparison
from cosimgym_env.scenario.writer import to_yaml
from toys import scenario
from training_toys import MixingTank, SharedTank, Tank, UnseededTank, free_port, mean_return, tank

X = "plant.0/x"
TEST_DAYS = [datetime(2024, 1, day) for day in (4, 5, 6)]


class Plant(Model):
    """Draws x kW and stores it, and is 18 + x degrees warm. The day of the month is the price."""

    inputs = {"x": Port("kW", 0, 4)}
    outputs = {
        "power": Port("W"),
        "price": Port("EUR/kWh"),
        "warmth": Port("degC"),
        "stored": Port("kWh"),
    }

    def reset(self, episode):
        self.stored = 5.0
        return {"power": 0.0, "price": 0.0, "warmth": 18.0, "stored": self.stored}

    def step(self, inputs, clock):
        x = inputs["x"]
        self.stored += x * clock.dt / 3600
        return {"power": 1000 * x, "price": clock.now.day / 10, "warmth": 18 + x, "stored": self.stored}


def plant(**evaluation):
    """Episodes of four half hours. A kW costs day / 10 an hour, and saves 1 up to x = 2, the best choice."""
    agent = {
        "observations": ["plant.0/warmth"],
        "actions": [X],
        "reward": [
            {"term": "cost", "name": "bill", "power": "plant.0/power", "price": "plant.0/price"},
            {"term": "band", "name": "comfort", "value": "plant.0/warmth", "low": 20, "high": 21},
        ],
        "episode": {
            "length": 4,
            "reset": "random",
            "align": "1d",
            "test": [{"start": "2024-01-04", "end": "2024-01-07"}],
        },
    }
    federates = {"plant": {"model": "test_evaluation:Plant"}}
    return scenario(
        federates, agent, 9 * 1440, real_period="30min", evaluation={"baselines": []} | evaluation
    )


@dataclass
class Hold:
    level: float = 1.0

    def act(self, observation, now):
        return {X: self.level}


def ramp(observation, now):
    """1, 2, 3 and 4 kW."""
    return {X: observation["plant.0/warmth"] - 18 + 1}


def hold_two(foresight):
    earned = -(foresight.simulate(np.full((1, 4, 1), 2.0))["plant.0/price"] * 2 * 0.5).sum()
    return [2.0] * foresight.steps, earned


def means(score):
    return {figure: estimate.mean for figure, estimate in score.figures.items()}


def test_the_figures_match_a_hand_calculation():
    kpis = {
        "gained": {"topic": "plant.0/stored", "measure": "change"},
        "drawn": {"topic": "plant.0/power", "measure": "integral", "units": "kW"},
        "usual": {"topic": "plant.0/warmth", "measure": "mean"},
        "coldest": {"topic": "plant.0/warmth", "measure": "min", "units": "K"},
        "most": {"topic": "plant.0/power", "measure": "max"},
        "warmed": {"topic": "plant.0/warmth", "measure": "change"},
    }
    overrides = {"agent.reward.1.weight": 3}
    comparison = evaluate(plant(kpis=kpis), controllers=[ramp], overrides=overrides)

    # 5 kWh at 0.4, 0.5 and 0.6. The warmth is 19, 20, 21 and 22: twice 1 K outside for half an hour.
    expected = {
        "return": (-5.5, None),
        "reward/bill": (-2.5, None),
        "reward/comfort": (-3, None),
        "bill/cost": (2.5, "EUR"),
        "bill/energy": (5, "kWh"),
        "bill/peak": (4, "kW"),
        "comfort/outside": (1, "K*h"),
        "gained": (5, "kWh"),
        "drawn": (5, "kWh"),
        "usual": (20.5, "degC"),
        "coldest": (292.15, "K"),
        "most": (4000, "W"),
        "warmed": (4, "K"),
    }
    assert means(comparison.scores["ramp"]) == pytest.approx({k: value for k, (value, _) in expected.items()})
    assert comparison.units == {figure: units for figure, (_, units) in expected.items()}
    assert comparison.starts == TEST_DAYS
    frame = comparison.traces["ramp"][1].frame
    assert list(frame[f"action/{X}"]) == pytest.approx([1, 2, 3, 4])
    assert frame.index[1] == datetime(2024, 1, 5, 0, 30) and frame.attrs["units"]["plant.0/power"] == "W"


def test_a_cost_at_a_fixed_price_is_shown_in_its_currency():
    overrides = {"agent.reward.0.price": 200, "agent.reward.0.units": "USD/MWh"}
    comparison = evaluate(plant(), controllers=[ramp], overrides=overrides)
    assert means(comparison.scores["ramp"])["bill/cost"] == pytest.approx(1)
    assert comparison.units["bill/cost"] == "USD"


def test_a_peak_term_and_a_termination_have_figures():
    overrides = {
        "agent.reward": [{"term": "peak", "power": "plant.0/power", "weight": 2}],
        "agent.terminate": [{"topic": "plant.0/warmth", "above": 20.5, "penalty": 10}],
    }
    comparison = evaluate(plant(), controllers=[ramp], overrides=overrides)
    found = means(comparison.scores["ramp"])
    assert (found["peak/peak"], found["terminated"], found["return"]) == pytest.approx((3, 1, -16))
    assert len(comparison.traces["ramp"][0].frame) == 3


def test_the_interval_is_students():
    estimate = evaluate(plant(), controllers=[ramp]).scores["ramp"].figures["return"]
    assert estimate.values == pytest.approx([-3, -3.5, -4])
    low, high = stats.t.interval(0.95, 2, np.mean(estimate.values), stats.sem(estimate.values))
    assert (estimate.mean - estimate.ci, estimate.mean + estimate.ci) == pytest.approx((low, high))

    alone = evaluate(plant(episodes=1), controllers=[ramp])
    assert alone.scores["ramp"].figures["return"].ci is None


def test_the_gap_runs_from_the_rule_to_the_optimum():
    written = plant(baselines=["rule", "optimum"], rule={"controller": Hold}, optimum=hold_two)
    controllers = {name: lambda o, now, x=x: {X: x} for name, x in (("between", 1.75), ("worse", 0.5))}
    comparison = evaluate(written, controllers=controllers)

    assert comparison.scores["between"].gap_closed == pytest.approx(0.75)
    assert comparison.scores["worse"].gap_closed == pytest.approx(-0.5)
    gains = comparison.scores["optimum"].figures["gain_over_rule"].values
    assert gains == pytest.approx([1.2, 1.0, 0.8])
    assert "75.0 %" in str(comparison)
    assert comparison.frame.loc["between", "gap_closed"] == pytest.approx(0.75)


@pytest.mark.parametrize(
    ("optimum", "reason"),
    [
        (lambda foresight: ([2.0] * 4, 0.0), "it claims 0 for the episode of 2024-01-04 00:00:00"),
        (lambda foresight: ([0.0] * 4, -4.0), "rule earns -2.8 in the episode of 2024-01-04"),
        (lambda foresight: 1 / 0, "ZeroDivisionError"),
        (lambda foresight: foresight.model("plan"), "there is no federate 'plan'"),
    ],
    ids=["boasts", "is beaten", "raises", "misspells"],
)
def test_a_wrong_optimum_is_left_out_with_the_reason(optimum, reason):
    written = plant(baselines=["rule", "optimum"], rule={"controller": Hold}, optimum=optimum)
    comparison = evaluate(written, controllers=[ramp])
    assert "optimum" not in comparison.scores and comparison.scores["ramp"].gap_closed is None
    assert "The baseline 'optimum' is left out" in comparison.notes[-1] and reason in comparison.notes[-1]


def test_tuning_finds_the_best_and_never_sees_a_test_day():
    seen = []

    class Spy(Hold):
        def act(self, observation, now):
            seen.append((self.level, now.replace(hour=0, minute=0)))
            return super().act(observation, now)

    rule = {"controller": Spy, "tune": {"level": [0, 4]}, "generations": 8}
    comparison = evaluate(plant(baselines=["constant", "rule"], rule=rule))

    level = comparison.scores["rule"].parameters["level"]
    assert level == pytest.approx(2, abs=0.1)
    assert comparison.scores["constant"].parameters[X] == pytest.approx(2, abs=0.1)
    tuning, testing = seen[: -3 * 4], seen[-3 * 4 :]
    assert {day.day for _, day in tuning} == {1, 2, 3, 7, 8, 9}
    assert set(testing) == {(level, day) for day in TEST_DAYS}


def test_stored_values_are_used_as_they_are():
    rule = {"controller": Hold, "parameters": {"level": 3}, "tune": {"level": [0, 4]}, "generations": 0}
    comparison = evaluate(plant(baselines=["constant", "rule"], rule=rule, constant={X: 0.5}))
    assert [means(comparison.scores[name])["bill/peak"] for name in ("constant", "rule")] == [0.5, 3]
    assert sum("not tuned" in note for note in comparison.notes) == 2


def test_a_vectorised_rule_is_tuned_to_the_same_values():
    class Holds(Hold):
        vectorised = True

    plain, vectorised = (
        evaluate(plant(baselines=["rule"], rule={"controller": each, "tune": {"level": [0, 3]}})).scores
        for each in (Hold, Holds)
    )
    assert plain == vectorised


def test_the_random_baseline_repeats_and_differs_between_episodes():
    first, again = (evaluate(plant(baselines=["random"])).traces["random"] for _ in range(2))
    assert [each.actions.tolist() for each in first] == [each.actions.tolist() for each in again]
    assert len({action for each in first for action in each.actions.ravel()}) == 12


def fill(observation, now):
    return {X: 0.5 - observation["plant.0/level"] / 4}


@pytest.mark.parametrize(
    ("model", "placement", "advice"),
    [
        (SharedTank, "inprocess", "one_per_process = True"),
        (MixingTank, "inprocess", "must not mix the rows"),
        pytest.param(SharedTank, "process", "one_per_process = True", marks=pytest.mark.slow),
    ],
)
def test_a_model_whose_copies_affect_each_other_scores_as_with_gym_make(make, model, placement, advice):
    written = tank(model) | {"placement": placement}
    comparison = evaluate(written, controllers=[fill])
    env = make(written)
    policy = SimpleNamespace(predict=lambda seen: 0.5 - seen / 4)
    expected = [mean_return(env, policy, [episode]) for episode in env.unwrapped.test_episodes]
    assert comparison.scores["fill"].figures["return"].values == pytest.approx(expected)
    assert len(set(expected)) == 3
    assert "check plant" in comparison.notes[0] and advice in comparison.notes[0]


def test_a_reward_function_with_global_state_scores_as_with_gym_make(make):
    before = {}

    def change(step):
        if not step.state:
            step.state["has_begun"], before["action"] = True, 0.0
        cost, before["action"] = abs(step.action[0] - before["action"]), step.action[0]
        return -cost

    written = tank(Tank)
    written["agent"]["reward"] = [{"term": change}]
    comparison = evaluate(written, controllers=[fill])
    env = make(written)
    policy = SimpleNamespace(predict=lambda seen: 0.5 - seen / 4)
    expected = [mean_return(env, policy, [episode]) for episode in env.unwrapped.test_episodes]
    assert comparison.scores["fill"].figures["return"].values == pytest.approx(expected)
    assert "the reward term 'change'" in comparison.notes[0] and "step.state" in comparison.notes[0]


@pytest.mark.parametrize("text", ["", "[]", '{"scores": {}}', '{"format": 2}'])
def test_other_json_is_no_comparison(text):
    with pytest.raises(CosimError, match=r"not the JSON text of one comparison|has format 2"):
        Comparison.from_json(text)


def test_text_for_a_number_in_a_comparison_is_refused_with_its_place():
    scores = {
        "rule": {"kind": "baseline", "figures": {"return": {"mean": "1,5", "ci": None, "values": [1.5]}}}
    }
    data = {"scenario": "tank", "starts": [], "held_out": True, "units": {}, "notes": [], "scores": scores}
    with pytest.raises(CosimError, match=r"rule\.figures\.return\.mean"):
        Comparison.from_json(json.dumps(data))


def test_only_a_model_that_does_not_repeat_gets_a_note():
    assert evaluate(tank(Tank), controllers=[fill]).notes == []
    assert "episode.rng" in evaluate(tank(UnseededTank), controllers=[fill]).notes[0]


@pytest.mark.slow
def test_a_fixed_port_serves_the_whole_evaluation():
    written = tank(Tank) | {"evaluation": {"baselines": ["random"]}}
    fixed = written | {"placement": "process", "broker": {"port": free_port()}}
    assert evaluate(fixed, controllers=[fill]).scores == evaluate(written, controllers=[fill]).scores


def test_without_test_periods_it_says_so():
    comparison = evaluate(plant(episodes=2), controllers=[ramp], overrides={"agent.episode.test": []})
    assert not comparison.held_out and "2 training episodes" in str(comparison)
    assert "not held out" in comparison.notes[0]


@pytest.mark.parametrize(
    ("evaluation", "words"),
    [
        ({"constant": {"plant.0/y": 1}}, "evaluation.constant.*no action.*plant.0/x"),
        ({"kpis": {"a": {"topic": "plant.0/store", "measure": "max"}}}, "(?s)stored.*evaluation.kpis"),
        ({"kpis": {"a": {"topic": "plant.0/stored", "measure": "max", "units": "K"}}}, "evaluation.kpis.a"),
        ({"kpis": {"return": {"topic": "plant.0/stored", "measure": "max"}}}, "another figure has this"),
        ({"baselines": ["rule"], "rule": "missing.py:Rule"}, "evaluation.rule.*missing.py"),
        ({"rule": {"controller": Hold, "tune": {"level": [4, 0]}}}, "low below high"),
        ({"rule": {"controller": Hold, "parameters": {"level": 9}, "tune": {"level": [0, 4]}}}, "widen"),
    ],
)
def test_a_faulty_evaluation_block_is_named(evaluation, words):
    with pytest.raises(CosimError, match=words):
        evaluate(plant(**evaluation), controllers=[ramp])


def test_there_must_be_something_to_evaluate(tmp_path):
    with pytest.raises(CosimError, match="nothing to evaluate"):
        evaluate(plant())
    with pytest.raises(CosimError, match="these are 2 scenarios"):
        evaluate("house", "district")
    with pytest.raises(CosimError, match="is not a run"):
        evaluate(tmp_path)
    with pytest.raises(ScenarioError, match="no-such-run"):
        evaluate("house", "no-such-run")
    with pytest.raises(CosimError, match="no agent"):
        evaluate("spring")
    with pytest.raises(CosimError, match="name of a baseline"):
        evaluate(plant(), controllers={"rule": ramp})


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Evaluates a class MPC with that body on the plant, and gives the exit status and what was printed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "plant.yaml").write_text(to_yaml(plant()))

    def run(body, *options):
        (tmp_path / "mpc.py").write_text(f"class MPC:\n    {body}\n")
        status = main(["evaluate", "plant.yaml", "--controller", "mpc.py:MPC", *options])
        return status, "".join(capsys.readouterr())

    return run


def test_the_command_takes_a_controller_and_overrides_and_prints_json(command):
    counting = """steps = 0
    def act(self, observation, now):
        self.steps += 1
        return {"plant.0/x": self.steps + now.minute / 30}"""
    status, printed = command(counting, "--json", "--set", "agent.episode.length=2")

    data = json.loads(printed)
    assert (status, data["format"], data["held_out"]) == (0, 1, True)
    assert data["starts"] == [day.isoformat() for day in TEST_DAYS]
    # 1 kW and 3 kW in every episode, so each had an object of its own.
    assert data["scores"]["MPC"]["figures"]["bill/energy"] == {"mean": 2, "ci": 0, "values": [2, 2, 2]}
    assert data["units"]["bill/energy"] == "kWh"


def test_the_command_prints_a_table(command):
    status, printed = command('def act(self, observation, now): return {"plant.0/x": 9}')
    rows = [line.split() for line in printed.splitlines()]
    assert status == 0 and "plant: 3 test episodes" in printed
    assert ["bill/peak", "[kW]", "4.000", "±", "0.000"] in rows  # clipped to the port's bounds


@pytest.mark.parametrize(
    ("returned", "words"),
    [
        ('{"plant.0/y": 1}', ["'plant.0/y', which is no action", "plant.0/x"]),
        ('{"plant.0/x": observation["plant.0/warm"]}', ["not observed", "plant.0/warmth"]),
        ("{}", ["2024-01-04 00:00:00", "no number for the action 'plant.0/x'"]),
        ('{"plant.0/x": float("nan")}', ["no number"]),
        ('{"plant.0/x": "on"}', ["give a number"]),
        ("0.5", ["not a dict"]),
        ("1 / 0", ["ZeroDivisionError", "mpc.py, line 2"]),
    ],
)
def test_a_faulty_controller_is_named(command, returned, words):
    status, printed = command(f"def act(self, observation, now): return {returned}")
    assert status == 1 and printed.startswith("error: MPC: ")
    assert [each for each in words if each not in printed] == []


@pytest.mark.parametrize(
    ("body", "words"), [("pass", "needs a method act"), ("def act(", "loading mpc.py:MPC raised SyntaxError")]
)
def test_a_file_without_a_controller_is_named(command, body, words):
    status, printed = command(body)
    assert status == 1 and words in printed
