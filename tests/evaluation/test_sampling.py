"""`search` and the MPC by sampling, on small scenarios whose best actions can be worked out by hand."""

from dataclasses import dataclass

import numpy as np
import pytest

from cosimgym_env import Model, Port, ScenarioError, Source, evaluate
from fmus import room
from toys import scenario
from training_toys import SharedTank, free_port, tank

STEPS = 6
BUDGET = {"samples": 48, "rounds": 4}


class Store(Model):
    """Holds from 0 to 2. It cannot step on from a level below -1."""

    vectorised = True
    inputs = {"x": Port(low=-1, high=1)}
    outputs = {"level": Port(), "taken": Port()}
    lowest = 0.0

    def reset(self, episode):
        self.level = 0.0
        return {"level": self.level, "taken": 0.0}

    def step(self, inputs, clock):
        assert np.all(self.level >= -1)
        before, self.level = self.level, np.clip(self.level + inputs["x"], self.lowest, 2)
        return {"level": self.level, "taken": self.level - before}


class PlainStore(Store):
    vectorised = False


class StoreWithoutState(PlainStore):
    can_save_state = False


class Overdrawn(Store):
    lowest = -5.0


@dataclass
class Prices(Source):
    """It foresees `foreseen`, and gives `true`."""

    true: tuple[float, ...]
    foreseen: tuple[float, ...]

    outputs = {"price": Port(known_ahead=True)}

    def value(self, output, clock):
        return at(self.true, clock)

    def forecast(self, output, clock, lead):
        return at(self.foreseen, clock.after(lead))


@dataclass
class SteppedPrices(Model):
    """The same as an ordinary model, whose forecast needs its state."""

    true: tuple[float, ...]
    foreseen: tuple[float, ...]

    outputs = Prices.outputs

    def reset(self, episode):
        self.minute = -1
        return {"price": 0.0}

    def step(self, inputs, clock):
        self.minute += 1
        return {"price": at(self.true, clock)}

    def forecast(self, output, clock, lead):
        return np.take(self.foreseen, (self.minute + lead // 60).astype(int), mode="clip")


class VectorisedPrices(SteppedPrices):
    vectorised = True


def at(values, clock):
    return np.take(values, np.asarray(clock.elapsed // 60, int), mode="clip")


def bill(step):
    return -step.values["plant.0/taken"] * step.values["market.0/price"]


def trade(true, foreseen=None, prices=Prices, store=Store, **evaluation):
    parameters = {"true": true, "foreseen": foreseen or true}
    agent = {
        "observations": ["plant.0/level", {"topic": "market.0/price", "forecast": 2}],
        "actions": ["plant.0/x"],
        "reward": [{"term": bill, "uses": ["plant.0/taken", "market.0/price"]}],
        "episode": {"length": STEPS},
    }
    federates = {"market": {"model": prices, "parameters": parameters}, "plant": {"model": store}}
    return scenario(federates, agent, evaluation={"episodes": 1, "tuning_episodes": 1} | evaluation)


def only(name, given, overrides=None):
    comparison = evaluate(given, overrides=overrides, progress=False)
    assert name in comparison.traces, comparison.notes
    return comparison.traces[name][0]


WAVE = (1, 2, 7, 3, 9, 8)
BEST = -1 - 2 + 7 - 3 + 9 + 8


def test_both_find_the_best_trades_and_say_their_budget_and_why_there_is_no_optimum():
    baselines = ["mpc", "search", "optimum"]
    given = trade(WAVE, baselines=baselines, search={"samples": 32, "rounds": 5}, mpc={"rounds": 2})
    comparison = evaluate(given, progress=False)
    assert list(comparison.scores) == ["mpc", "search"]
    for score in comparison.scores.values():
        assert score.kind == "baseline" and score.figures["return"].mean == pytest.approx(BEST, abs=0.05)
    notes = " ".join(comparison.notes)
    assert "5 rounds of 32 action sequences" in notes and "2 rounds of 128 action sequences" in notes
    assert notes.count("the reward term 'bill'") == 1 and "in advance" not in notes


def test_neither_runs_unless_it_is_listed():
    comparison = evaluate(trade(WAVE, constant={"plant.0/x": 0}), progress=False)
    assert list(comparison.scores) == ["random", "constant"]
    assert any("'bill'" in note and "`search`" in note for note in comparison.notes)


def test_search_keeps_to_bins_and_repeats_itself():
    given = trade(WAVE, baselines=["search"], search={"samples": 256, "rounds": 6})
    first, second = (
        only("search", given, {"agent.actions.0": {"topic": "plant.0/x", "bins": 3}}) for _ in "12"
    )
    assert first.actions.ravel().tolist() == second.actions.ravel().tolist() == [1, 1, -1, 1, -1, -1]


def test_search_is_never_worse_than_a_baseline():
    def rule(observation, now):
        return {"plant.0/x": 1 if observation["market.0/price"] < 5 else -1}

    given = trade(
        WAVE, baselines=["rule", "search"], rule={"controller": rule}, search={"samples": 2, "rounds": 1}
    )
    assert only("search", given).rewards.sum() == pytest.approx(BEST, abs=1e-8)


def test_search_takes_back_commands_that_a_full_store_cannot_follow():
    given = trade((-1,) * STEPS, baselines=["constant", "search"], constant={"plant.0/x": 1}, search=BUDGET)
    trace = only("search", given)
    assert trace.rewards.sum() == pytest.approx(2) and np.abs(trace.actions).sum() < 2.5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prices", "store"),
    [
        (Prices, Store),
        (SteppedPrices, Store),
        pytest.param(VectorisedPrices, PlainStore, marks=pytest.mark.slow),
        pytest.param(Prices, StoreWithoutState, marks=pytest.mark.slow),
        pytest.param(SteppedPrices, StoreWithoutState, marks=pytest.mark.slow),
    ],
)
def test_the_mpc_acts_on_forecasts_and_not_on_the_true_future(prices, store):
    """Prices are foreseen to fall, so it buys only at the one low price that it sees, and then sells."""
    falling = (9, 8, 7, 6, 5, 4)
    levels = []
    for true in [(9, 8, 1, 6, 5, 4), (9, 8, 1, 6, 50, 90)]:
        trace = only("mpc", trade(true, falling, prices, store, baselines=["mpc"], mpc=BUDGET))
        levels.append(trace.topics["plant.0/level"].ravel())
    assert levels[0].tolist()[:4] == levels[1].tolist()[:4]
    assert levels[0] == pytest.approx([0, 0, 1, 0, 0, 0], abs=0.02)


def test_the_mpc_does_not_know_prices_before_they_are_published(tmp_path):
    """Tomorrow's prices come at 18:00. Until then it expects today's again, and so buys at noon."""

    def levels(tomorrow):
        prices = [0, 0, 0, 0, 9, 8, 7, 6, *[tomorrow] * 8]
        rows = [f"2024-01-{1 + n // 4:02}T{n % 4 * 6:02}:00,{price}" for n, price in enumerate(prices)]
        (path := tmp_path / f"{tomorrow}.csv").write_text("\n".join(["time,price", *rows]))
        column = {"known_ahead": True, "published_at": "18:00"}
        overrides = {
            "start_time": "2024-01-02T00:00",
            "end_time": "2024-01-04T18:00",
            "real_period": "6h",
            "federate_configs.market": {
                "model": "timeseries",
                "parameters": {"path": str(path), "columns": {"price": column}},
            },
        }
        given = trade(WAVE, baselines=["mpc"], mpc=BUDGET | {"horizon": "2d"})
        return only("mpc", given, overrides).topics["plant.0/level"].ravel()

    cheap, dear = levels(1), levels(50)
    assert cheap[:3].tolist() == dear[:3].tolist() == pytest.approx([0, 0, 1], abs=0.02)
    assert cheap[3] == pytest.approx(0, abs=0.02) and dear[3] == pytest.approx(2, abs=0.02)


class Lottery(Model):
    """Draws a sign in each step, and pays for an input that has it."""

    vectorised = True
    inputs = {"x": Port(low=-1, high=1)}
    outputs = {"won": Port()}

    def reset(self, episode):
        return {"won": 0.0}

    def step(self, inputs, clock):
        return {"won": inputs["x"] * np.sign(clock.episode.normal("sign", clock.elapsed))}


class LotteryDrawnAhead(Lottery):
    """Holds the sign of its coming step."""

    def reset(self, episode):
        self.sign = np.sign(episode.normal("sign", 0.0))
        return {"won": 0.0}

    def step(self, inputs, clock):
        won = inputs["x"] * self.sign
        self.redraw(clock.after(clock.dt))
        return {"won": won}

    def redraw(self, clock):
        self.sign = np.sign(clock.episode.normal("sign", clock.elapsed))


@pytest.mark.parametrize("lottery", [Lottery, LotteryDrawnAhead])
def test_search_knows_the_draws_and_the_mpc_does_not(lottery):
    agent = {
        "observations": ["plant.0/won"],
        "actions": [{"topic": "plant.0/x", "bins": 2}],
        "reward": [{"term": lambda step: step.values["plant.0/won"], "uses": ["plant.0/won"]}],
        "episode": {"length": 20},
    }
    budgets = {
        "mpc": {"horizon": "1min", "samples": 16, "rounds": 1},
        "search": {"samples": 64, "rounds": 12},
    }
    evaluation = {"episodes": 1, "baselines": ["mpc", "search"]} | budgets
    traces = evaluate(
        scenario({"plant": {"model": lottery}}, agent, evaluation=evaluation), progress=False
    ).traces
    assert traces["search"][0].rewards.sum() == 20 and abs(traces["mpc"][0].rewards.sum()) <= 10


def test_sequences_that_terminate_earn_no_more_and_do_not_step_on():
    """Selling what it does not have pays, down to a level of -0.5."""
    given = trade(
        (5, 1, 1, 1, 1, 0.5), store=Overdrawn, baselines=["mpc", "search"], mpc=BUDGET, search=BUDGET
    )
    given["agent"]["terminate"] = [{"topic": "plant.0/level", "below": -0.5, "penalty": 100}]
    for (trace,) in evaluate(given, progress=False).traces.values():
        assert not trace.terminated and 2.3 < trace.rewards.sum() <= 2.5 + 1e-9


@pytest.mark.slow
def test_the_mpc_keeps_an_fmu_at_its_setpoint_and_says_that_it_may_know_its_data():
    def error(step):
        return -abs(step.values["room.0/T"] - 294.15)

    agent = {
        "observations": ["room.0/T"],
        "actions": [{"topic": "room.0/Q", "bins": 2}],
        "reward": [{"term": error, "uses": ["room.0/T"]}],
        "episode": {"length": 12},
    }
    federates = {"room": {"model": "fmu", "parameters": {"path": str(room(2))}}}
    budget = {"horizon": "1min", "samples": 6, "rounds": 2}
    given = scenario(federates, agent, evaluation={"episodes": 1, "baselines": ["mpc"], "mpc": budget})
    comparison = evaluate(given, progress=False)
    last = comparison.traces["mpc"][0].topics["room.0/T"][-3:]
    assert np.abs(last - 294.15).max() < 0.15  # what one step of heating adds
    assert any("no forecast for room" in note for note in comparison.notes)


@pytest.mark.slow
def test_workers_change_neither():
    given = trade(WAVE, baselines=["mpc", "search"], episodes=2, mpc={"samples": 8}, search=BUDGET)
    here, spread = (evaluate(given, overrides={"evaluation.workers": n}, progress=False) for n in (None, 2))
    for name in ("mpc", "search"):
        np.testing.assert_allclose(*([each.actions for each in both.traces[name]] for both in (here, spread)))


@pytest.mark.parametrize(
    ("given", "says"),
    [
        (lambda: tank(SharedTank), "would affect the env"),
        (lambda: trade(WAVE) | {"broker": {"port": free_port()}}, "broker.port"),
    ],
    ids=["shared state", "fixed port"],
)
def test_where_the_mpc_cannot_plan_beside_the_env_a_note_says_so_and_search_runs(given, says):
    tiny = {"samples": 2, "rounds": 1}
    evaluation = {"episodes": 1, "baselines": ["mpc", "search"], "mpc": tiny, "search": tiny}
    comparison = evaluate(given() | {"evaluation": evaluation}, progress=False)
    assert list(comparison.scores) == ["search"]
    assert any("'mpc' is left out" in note and says in note for note in comparison.notes)


def test_a_budget_must_allow_a_trial():
    with pytest.raises(ScenarioError, match=r"evaluation\.search\.samples"):
        evaluate(trade(WAVE, search={"samples": 1}))
