"""A battery behind a bill. Each optimum has been replayed in the env, or it would be left out."""

from dataclasses import dataclass

import numpy as np
import pytest

from cosimgym_env import Port, Source, check_model
from cosimgym_env.models.billing.bill import Bill
from cosimgym_env.plan.build import build
from cosimgym_env.training.episodes_in_a_row import continuous_settings
from optimisation.plants import battery, compare, returns
from toys import reads, scenario

TIME_OF_USE = [{"price": 0.1}, {"price": 0.3, "hours": [16, 21]}]
DEMAND = [{"price": 12}, {"price": 9, "hours": [16, 21], "days": "weekdays"}]
RATES = {
    "demand": {"energy": TIME_OF_USE, "demand": DEMAND, "fixed_charge": 30, "export_price": 0.04},
    "windows": {"energy": TIME_OF_USE, "demand": DEMAND, "demand_window": "1h", "netting": "1h"},
    "falling tiers": {"energy": [{"price": {0: 0.2, 300: 0.1}}], "demand": [{"price": {0: 20, 1.8: 3}}]},
    "net metering": {
        "energy": [
            {"price": {0: 0.1, 9: 0.2}, "daily_tiers": True},
            {"price": {0: 0.3, 9: 0.4}, "hours": [10, 14], "daily_tiers": True},
        ],
        "netting": "billing_period",
        "export_price": 0.03,
    },
    "a minimum": {"energy": TIME_OF_USE, "demand": DEMAND, "minimum_charge": 2.5, "billing_period": "day"},
}
RANGES = {"P_elec": (-2000, 3000), "import_price": (0, 0.1)}


@dataclass
class Site(Source):
    """It exports at noon, and its evening peak grows from day to day."""

    outputs = {"P_elec": Port("W", known_ahead=True)}

    def value(self, output, clock):
        evening = (abs(clock.hour - 18) < 1) * (1000 + 100 * clock.weekday)
        return 1000.0 + evening - 2000 * (abs(clock.hour - 12) < 2)


def behind(rate, period="30min", steps=72, **bill):
    """Two episodes, which cross the end of January in different steps."""
    net = reads("site.0/P_elec", "battery/P_elec", key="P_elec", multi_input_handling="sum")
    federates = {
        "site": {"model": Site},
        "battery": battery(0.5, charge_efficiency=0.8),
        "bill": {"model": "bill", "parameters": rate, "subscribes": [net]} | bill,
    }
    agent = {
        "observations": ["bill.*/peak"],
        "actions": ["battery.*/P_set"],
        "reward": [{"term": "total", "value": "bill.*/cost"}],
        "episode": {"length": steps, "test": [{"start": "2024-01-30T06:00", "end": "2024-02-02T06:00"}]},
    }
    return scenario(federates, agent, 60 * 24 * 34, real_period=period)


@pytest.mark.slow
@pytest.mark.parametrize("name", RATES)
def test_the_optimum_earns_what_it_claims(name):
    comparison = compare(
        behind(RATES[name]),
        "optimum",
        "constant",
        episodes=2,
        **{"evaluation.constant": {"battery.*/P_set": 0}},
    )
    assert "it earned what it claimed" in " ".join(comparison.notes)
    assert (returns(comparison, "optimum") >= returns(comparison, "constant") - 1e-9).all()


@pytest.mark.slow
@pytest.mark.parametrize("name", RATES)
def test_the_constraints_hold_from_the_middle_of_an_episode(name):
    check_model(
        Bill,
        parameters=RATES[name],
        inputs=RANGES,
        real_period="30min",
        start_time="2024-01-31T12:00",
        end_time="2024-02-03",
    )


def test_the_mpc_with_the_whole_episode_in_sight_equals_the_optimum():
    comparison = compare(
        behind(RATES["demand"], "1h", 36), "mpc", "optimum", episodes=2, **{"evaluation.mpc.horizon": "2d"}
    )
    assert returns(comparison, "mpc") == pytest.approx(returns(comparison, "optimum"))


@pytest.mark.parametrize(("price", "so_far", "peak"), [(6, 0, 1.1), (0.3, 0, 2.1), (6, 2.5, 2.5)])
def test_the_mpc_weighs_a_peak_by_its_share_and_knows_the_peak_so_far(price, so_far, peak):
    # Shaving a kW loses 0.05 a day. A day's share of a charge of 6 is worth that, and of 0.3 it is not.
    rate = {"energy": [{"price": 0.2, "export_price": 0.2}], "demand": [{"price": price}]}
    written = behind(rate, "1h", 24, init_state={"peak": so_far})
    written["federate_configs"]["battery"] = battery(0.0, charge_efficiency=0.8)
    comparison = compare(
        written, "mpc", **{"agent.episode.test": [{"start": "2024-01-02", "end": "2024-01-03"}]}
    )
    assert comparison.traces["mpc"][0].topics["bill.*/peak"].max() == pytest.approx(peak)


@dataclass
class UnsteadySite(Source):
    """It draws 1 kW by night and 2 kW by day, with up to 0.5 kW more or less."""

    outputs = {"P_elec": Port("W")}

    def value(self, output, clock):
        noise = np.random.default_rng(0).uniform(-500, 500, 1000)
        hour = np.asarray(clock.timestamp // 3600, int)
        return 1000.0 * (1 + (abs(clock.hour - 14) < 5)) + noise[hour % 1000]


def unsteady(*days):
    """The load alone stays below the peak so far. Energy is a little cheaper while the load is high."""
    rate = {"energy": [*TIME_OF_USE, {"price": 0.095, "hours": [12, 16]}], "demand": [{"price": 20}]}
    written = behind(rate, "1h", 72, init_state={"peak": 2.5})
    written["federate_configs"]["site"] = {"model": UnsteadySite}
    written["agent"]["episode"]["test"] = [
        {"start": f"2024-01-{day}", "end": f"2024-01-{day + 3}"} for day in days
    ]
    return written


@pytest.mark.slow
def test_the_mpc_keeps_a_reserve_by_the_errors_of_its_own_episode():
    idle = {"evaluation.constant": {"battery.*/P_set": 0}}
    both = compare(unsteady(16, 22), "mpc", "constant", episodes=2, **idle)
    assert [each.topics["bill.*/peak"].max() for each in both.traces["mpc"]] == pytest.approx([2.5, 2.5])
    assert (returns(both, "mpc") > returns(both, "constant") + 0.3).all()
    assert returns(compare(unsteady(16), "mpc"), "mpc")[0] == pytest.approx(returns(both, "mpc")[0])


def test_a_reward_for_a_high_bill_has_no_programme():
    written = behind(RATES["demand"])
    written["agent"]["reward"][0]["weight"] = -1
    comparison = compare(written, "optimum", "random")
    assert "optimum" not in comparison.scores and "positive weight" in " ".join(comparison.notes)


def test_tiers_that_differ_by_time_of_use_are_said_to_be_approximated():
    rate = {"energy": [{"price": {0: 0.1, 300: 0.2}}, {"price": {0: 0.3, 300: 0.6}, "hours": [16, 21]}]}
    assert "an approximation of bill (tiers" in " ".join(compare(behind(rate), "optimum").notes)


@pytest.mark.parametrize(
    ("rate", "days"),
    [
        ({"demand": DEMAND}, 7),
        ({"energy": TIME_OF_USE}, None),
        ({"demand": DEMAND, "billing_period": "day"}, None),
    ],
)
def test_training_runs_days_in_a_row_only_if_a_peak_lasts(rate, days):
    compiled = build(behind(rate, "1h", 24), {"agent.episode.reset": "random"})
    assert continuous_settings(compiled).get("episodes_in_a_row") == days
