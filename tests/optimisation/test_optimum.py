"""`optimum: auto`. Every optimum here has also been replayed in the env, or it would be left out."""

import tracemalloc
from contextlib import closing
from itertools import product

import numpy as np
import pytest

from cosimgym_env import CosimError, evaluate
from cosimgym_env.plan.build import build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.rollout.episodes import Rollouts
from cosimgym_env.rollout.optimal_control import optimal_actions
from cosimgym_env.rollout.policies import scripted
from optimisation.plants import (
    Bucket,
    HiddenRoom,
    Room,
    RoomWithRecords,
    StatedBucket,
    band,
    battery,
    compare,
    cost,
    hourly,
    meter,
    returns,
)
from toys import reads

ARBITRAGE = ["battery.0/P_set"], [cost("battery.0/P_elec")]
PRICES = [0.3, -0.2, -0.4, 0.5, 0.1]


def best(written):
    return returns(compare(written, "optimum"), "optimum").item()


def first_episode(rollouts):
    return [listed(rollouts.plan, "train", 1)[0] | {"seed": 0}]


def best_of_all(written, levels):
    """By running every sequence of those actions in the env."""
    with closing(Rollouts(build(written))) as rollouts:
        trials = np.array(list(product(levels, repeat=rollouts.agent.length)), float)
        actions = rollouts.actions.from_physical(trials.reshape(len(trials), rollouts.agent.length, -1))
        return rollouts.returns(first_episode(rollouts) * len(trials), scripted(actions)).max()


def test_a_battery_buys_cheaply_and_sells_dearly():
    lossy = {"battery": battery(charge_efficiency=0.8, max_power=2000)}
    assert best(hourly(lossy, *ARBITRAGE, [0.2, 0.1, 0.5, 0.3])) == pytest.approx(0.5 - 0.1 / 0.8)


def test_at_negative_prices_a_full_battery_does_not_charge_and_discharge_at_once():
    # It can only make room: 0.25 kWh given out let 1 kWh in. Doing both at once would earn 0.75 an hour.
    lossy = {"battery": battery(1.0, charge_efficiency=0.5, discharge_efficiency=0.5)}
    assert best(hourly(lossy, *ARBITRAGE, [-1, -1])) == pytest.approx(0.75)


def test_a_meter_does_not_import_and_export_at_once():
    federates = {"battery": battery(), "meter": meter("battery.0/P_elec")}
    reward = [cost("meter.0/P_import"), cost("meter.0/P_export", 0.2)]
    assert best(hourly(federates, ["battery.0/P_set"], reward, [-0.1, -0.1, 0.1])) == pytest.approx(0.3)


def variants():
    odd = battery(0.05, capacity=1.3, charge_efficiency=0.9, min_soc=0.2, max_soc=0.9)
    binned = [{"topic": "battery.0/P_set", "bins": 3}]
    money = [cost("battery.0/P_elec")]
    yield "saturation", hourly({"battery": odd}, binned, money, PRICES)
    fast = odd | {"timing_configs": {"real_period": "20min"}}
    yield "a faster device", hourly({"battery": fast}, binned, money, PRICES)
    slow = odd | {"timing_configs": {"real_period": "2h"}}
    averaged = [binned[0] | {"aggregate": "mean"}]
    yield "a slower device", hourly({"battery": slow}, averaged, money, PRICES)
    yield "a delay", hourly({"battery": odd}, [binned[0] | {"delay": "1h"}], money, PRICES)
    peak = {"term": "peak", "power": "battery.0/P_elec", "weight": 0.45}
    yield "a peak", hourly({"battery": odd}, binned, [*money, peak], PRICES)
    outside = band("battery.0/soc", low=0.3, high=0.6, weight=-2)
    yield "a band that pays", hourly({"battery": odd}, binned, [*money, outside], PRICES)
    follows = reads("battery.0/P_elec", "spare.0/P_elec", key="P_set", causality="next_step")
    spare = battery(0.5) | {"subscribes": [follows | {"multi_input_handling": "max"}]}
    both = [*money, cost("spare.0/P_elec", weight=2)]
    yield "a cycle", hourly({"battery": odd, "spare": spare}, binned, both, PRICES)


@pytest.mark.slow
@pytest.mark.parametrize("written", [pytest.param(each, id=name) for name, each in variants()])
def test_with_bins_it_is_the_best_of_all_sequences(written):
    assert best(written) == pytest.approx(best_of_all(written, [-1000, 0, 1000]), abs=1e-6)


@pytest.mark.slow
def test_a_heat_pump_that_is_on_or_off_gets_no_false_proof():
    on_off = {"agent.actions": [{"topic": "heat_pump.0/modulation", "bins": 2}]}
    budget = {"evaluation.search": {"samples": 128, "rounds": 30}}
    comparison = compare("house", "search", "optimum", episodes=2, **on_off, **budget)
    assert (returns(comparison, "optimum") >= returns(comparison, "search") - 1e-4).all()
    assert returns(comparison, "search")[1] > -1.38  # which HiGHS has claimed to be the best


def test_a_users_constraints_serve_each_instance():
    buckets = {
        "model": StatedBucket,
        "n_instances": 2,
        "parameters": {"demand": {"per_instance": [0.5, 0.25]}},
    }
    reward = [cost("bucket.*/P_elec"), band("bucket.*/level", low=1, weight=10)]
    written = hourly({"bucket": buckets}, ["bucket.*/pump"], reward, [-1, -1, -1, 2, 1, 3])
    # Both pump while it pays, and overflow. The first then needs another half at the price 1.
    assert returns(compare(written, "optimum", episodes=2), "optimum") == pytest.approx(5.5)


@pytest.mark.parametrize("model", [Room, RoomWithRecords, HiddenRoom])
def test_a_linear_model_is_identified(model):
    reward = [cost("room.0/P_elec"), band("room.0/T", low=18, high=19.5)]
    written = hourly(
        {"room": {"model": model}}, [{"topic": "room.0/heat", "bins": 2}], reward, [0.3, 0.1] * 3
    )
    assert best(written) == pytest.approx(best_of_all(written, [0, 2]), abs=1e-6)


def test_it_keeps_the_episode_from_terminating():
    stop = [{"topic": "battery.0/soc", "above": 0.5, "penalty": 10}]
    assert best(hourly({"battery": battery()}, *ARBITRAGE, [0, 1], terminate=stop)) == pytest.approx(
        0.5, 1e-4
    )


@pytest.mark.parametrize("prices", [[1, 0, 0], [0, 0, 1]], ids=["first step", "last step"])
def test_no_controller_beats_it_by_terminating(prices):
    """No step costs anything, and the step that breaks the limit pays."""

    def sell(observation, now):
        return {"battery.0/P_set": -1000.0 * observation["prices.0/price"]}

    selling = [{"topic": "battery.0/P_set", "high": 0}]
    stop = [{"topic": "battery.0/soc", "below": 0.5}]
    written = hourly({"battery": battery(1.0)}, selling, ARBITRAGE[1], prices, terminate=stop)
    comparison = evaluate(written, controllers=[sell], overrides={"evaluation.baselines": ["optimum"]})
    assert returns(comparison, "optimum") == pytest.approx(0.5, abs=1e-4)
    assert (returns(comparison, "sell") <= returns(comparison, "optimum") + 1e-12).all()


def test_it_starts_from_the_state_after_a_warm_up():
    def fill(observation, now):
        return {"battery.0/P_set": 300.0}

    episode = {"length": 2, "warmup": {"steps": 2, "controller": fill}}
    assert best(hourly({"battery": battery()}, *ARBITRAGE, [9, 9, 2, 1], episode=episode)) == pytest.approx(
        1.2
    )


def bonus(step):
    return 1.0


class Leaky(StatedBucket):
    def step(self, inputs, clock):
        return super().step({"pump": inputs["pump"] ** 2}, clock)


@pytest.mark.parametrize(
    ("model", "action", "term", "reason"),
    [
        (Bucket, {}, None, "bucket: its model is not linear in 'pump'"),
        (Leaky, {}, None, "bucket: its model is not linear in 'pump'"),
        (StatedBucket, {"noise": 0.1}, None, "the link from agent to 'pump' of bucket has noise"),
        (StatedBucket, {}, {"term": bonus}, "the reward term 'bonus' is a function"),
    ],
)
def test_it_says_what_stands_in_the_way(model, action, term, reason):
    actions = [{"topic": "bucket.0/pump"} | action]
    written = hourly({"bucket": {"model": model}}, actions, [term or band("bucket.0/level", low=1)], PRICES)
    with pytest.raises(CosimError, match=reason):
        compare(written, "optimum")


@pytest.mark.slow
def test_its_memory_is_in_proportion_to_the_episode():
    def peak(steps):
        june = [{"start": "2024-06-01", "end": "2024-07-01"}]
        compiled = build("home", {"agent.episode.length": steps, "agent.episode.test": june})
        with closing(Rollouts(compiled)) as rollouts:
            episodes = first_episode(rollouts)
            optimal_actions(rollouts, episodes)
            tracemalloc.start()
            try:
                optimal_actions(rollouts, episodes)
                return tracemalloc.get_traced_memory()[1]
            finally:
                tracemalloc.stop()

    assert peak(768) < 5 * peak(192)


def random_home(seed):
    """Some of the built-in devices behind one meter, for 16 hours from the night to the day's end."""
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 3))

    def drawn(low, high):
        return {"uniform": [low, high]} if rng.random() < 0.5 else rng.uniform(low, high)

    federates, actions, loads = {"taps": {"model": "hot_water_draws"}}, [], []
    reward = [cost("meter.0/P_import"), cost("meter.0/P_export", rng.choice([0.0, 0.08]).item())]
    devices = rng.permutation(["battery", "car", "tank", "heat_pump"])[: rng.integers(2, 5)]
    if "battery" in devices:
        sizes = {"capacity": drawn(2, 10), "max_power": rng.uniform(1e3, 4e3), "min_soc": rng.uniform(0, 0.3)}
        federates["battery"] = {"model": "battery", "parameters": sizes, "init_state": {"soc": drawn(0, 1)}}
        actions.append({"topic": "battery.*/P_set"} | ({"bins": 3} if rng.random() < 0.3 else {}))
        loads.append("battery.*/P_elec")
    if "car" in devices:
        hours = {"departure_hour": rng.uniform(3, 6), "arrival_hour": rng.uniform(9.5, 12)}
        use = {"trip_energy": drawn(5, 30), "max_discharge": rng.choice([0.0, 5e3]).item()}
        federates["car"] = {
            "model": "ev_charger",
            "parameters": hours | use,
            "init_state": {"soc": drawn(0, 1)},
        }
        actions += ["car.*/modulation"] * bool(rng.random() < 0.8)
        loads.append("car.*/P_elec")
        reward.append(cost("car.*/P_shortfall", rng.uniform(0, 0.8)))
    if "tank" in devices:
        tank = {"parameters": {"T_max": drawn(55, 70)}, "subscribes": [reads("taps.0/flow", key="flow")]}
        federates["tank"] = {"model": "hot_water_tank"} | tank
        actions.append("tank.*/Q_heat")
        loads.append("tank.*/Q_in")
        reward.append(band("tank.*/T_water", low=48, weight=0.1))
    if "heat_pump" in devices:
        outdoors = {"T_ext": rng.uniform(-5, 35)}
        cooling = {"max_cooling": rng.choice([0.0, 5e3]).item()}
        federates["heat_pump"] = {"model": "heat_pump", "parameters": cooling, "init_state": outdoors}
        heat = reads(
            "heat_pump/Q_heat", key="Q_heat", causality=rng.choice(["same_step", "next_step"]).item()
        )
        federates["building"] = {"model": "building", "init_state": outdoors, "subscribes": [heat]}
        actions.append("heat_pump.*/modulation")
        loads.append("heat_pump.*/P_elec")
        reward.append(band("building.*/T_indoor", low=20, high=23, weight=0.5))
    federates = {
        name: each | {"n_instances": 1 if name == "taps" else count} for name, each in federates.items()
    }
    reward += [{"term": "peak", "power": "meter.0/P_net", "weight": 0.1}] * bool(rng.random() < 0.5)
    prices = rng.normal(0.2, 0.2, 16).tolist()
    return hourly(federates | {"meter": meter(*loads)}, actions, reward, prices)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 16))]
)
def test_on_random_devices_it_earns_its_claim_and_nothing_beats_it(seed):
    written = random_home(seed)
    comparison = compare(written, "random", "mpc", "optimum")
    earned = returns(comparison, "optimum").item()
    assert returns(comparison, "random") < returns(comparison, "mpc") <= earned + 1e-4

    rng, optimal = np.random.default_rng(seed), comparison.traces["optimum"][0].actions
    with closing(Rollouts(build(written))) as rollouts:
        widths = np.array([each.high - each.low for each in rollouts.agent.actions for _ in each.names])
        shape = (300, *optimal.shape)
        nudges = rng.normal(0, widths, shape) * (rng.random(shape) < 0.04) * rng.random((300, 1, 1)) ** 3
        episodes = first_episode(rollouts) * 300
        near = rollouts.returns(episodes, scripted(rollouts.actions.from_physical(optimal + nudges)))
    assert near.max() <= earned + 1e-4
