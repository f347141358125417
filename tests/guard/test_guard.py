"""The env moves each action to the nearest one that keeps the enforced constraints."""

from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest

from cosimgym_env import CosimError, Model, Port, ScenarioError, export_policy, train
from cosimgym_env.models.simulators.power_flow.model import PowerFlow
from cosimgym_env.multiagent import parallel_env
from cosimgym_env.plan.build import build
from fitting import cabins
from guard.sites import (
    CIRCUIT,
    LATERALS,
    at_random,
    connection,
    laterals,
    limit,
    limited,
    office,
    source,
    steps,
    street,
    unguarded,
    village,
)
from optimisation.plants import battery, compare, cost, meter
from toys import reads
from training_toys import TINY

TWO = battery(0.5, capacity=10, max_power={"per_instance": [1000, 2000]}) | {"n_instances": 2}
EVENING = [200.0] * 18 + [1500.0] * 4 + [200.0] * 2


@dataclass
class Pond(Model):
    """Neither vectorised nor linear, and with its state in a list."""

    inputs = {"inflow": Port("1", 0, 1)}
    outputs = {"level": Port("m", 0, 10)}

    def reset(self, episode):
        self.levels = [1.0]
        return {"level": 1.0}

    def step(self, inputs, clock):
        self.levels[0] += inputs["inflow"] ** 2 - 0.1 * max(self.levels[0], 0.0) ** 0.5
        return {"level": self.levels[0]}


@dataclass
class Tilted(Model):
    inputs = {"P0": Port("W"), "P1": Port("W")}
    outputs = {"P": Port("W", -3000, 3000)}

    def step(self, inputs, clock):
        return {"P": inputs["P0"] + 1.1 * inputs["P1"]}


def assert_kept(written, **options):
    assert (at_random(unguarded(written), **options)["limit"] < 0).any()
    found = at_random(written, **options)
    assert not found["limit"].any() and not found.get("transformer", np.zeros(1)).any()
    return found


def test_an_action_within_the_limit_stays_as_it_is():
    (info,) = steps(connection([300.0], 1000), [[650.0]])
    assert (info["action"].tolist(), info["correction"]) == ([650.0], 0.0)


def test_an_action_beyond_it_goes_to_the_limit():
    (info,) = steps(connection([300.0], 1000), [[900.0]])
    assert info["action"] == pytest.approx([700.0], abs=0.1)
    assert info["correction"] == pytest.approx(200 / 2000, abs=1e-4)
    assert info["constraints"] == {"limit": 0.0}


def test_actions_that_share_a_limit_move_by_the_shortest_way():
    (info,) = steps(
        connection([0.0], 1000, battery(0.5, capacity=10) | {"n_instances": 2}), [[800.0, 1000.0]]
    )
    assert info["action"] == pytest.approx([400.0, 600.0], abs=0.01)


def test_what_one_action_cannot_do_the_others_do():
    (info,) = steps(connection([2000.0], 500, TWO), [[-900.0, 1000.0]])
    assert info["action"].clip(-1000).sum() == pytest.approx(-1500.0, abs=20)
    assert info["constraints"] == {"limit": 0.0}


def test_a_limit_that_no_action_keeps_is_broken_least():
    (info,) = steps(connection([2500.0], 1000), [[900.0]])
    assert info["action"] == pytest.approx([-1000.0])
    assert info["constraints"]["limit"] == pytest.approx(-500.0)


def test_an_empty_battery_is_only_stopped():
    (info,) = steps(connection([1500.0], 1000, battery(0.0)), [[900.0]])
    assert info["action"] == pytest.approx([0.0])


def test_of_two_limits_that_conflict_the_greater_weight_wins():
    for weight, applied in ((0.1, 700.0), (10, 900.0)):
        written = connection([300.0], 1000)
        written["agent"]["constraints"].append(
            limit("battery.0/P_elec", name="least", low=900, weight=weight)
        )
        assert steps(written, [[800.0]])[0]["action"] == pytest.approx([applied], abs=0.5)


def test_the_action_of_an_absent_car_stays():
    hours = {"departure_hour": {"per_instance": [7.5, 20]}, "arrival_hour": {"per_instance": [18, 6]}}
    cars = {"model": "ev_charger", "n_instances": 2, "parameters": hours}
    federates = {"car": cars, "meter": meter("car.*/P_elec")}
    written = limited(federates, ["car.*/modulation"], [limit("meter.0/P_net", high=3700)], 1)
    assert steps(written, [[1.0, 1.0]])[0]["action"] == pytest.approx([0.5, 1.0], abs=1e-5)


def test_only_as_many_switches_go_off_as_the_limit_needs():
    federates = {"car": {"model": "ev_charger", "n_instances": 5}, "meter": meter("car.*/P_elec")}
    switches = [{"topic": "car.*/modulation", "bins": 2}]
    written = limited(federates, switches, [limit("meter.0/P_net", high=3.5 * 7400)], 1)
    assert sorted(steps(written, [[1] * 5])[0]["action"]) == [0, 0, 1, 1, 1]


@pytest.mark.parametrize("batteries", [battery(0.1, capacity=4, charge_efficiency=0.9), TWO])
def test_a_battery_is_not_empty_when_the_load_comes(batteries):
    found = assert_kept(connection(EVENING, 1000, batteries))
    assert (found["correction"][:6] == 0).any()


@pytest.mark.parametrize("action", ["heat_pump.0/modulation", {"topic": "heat_pump.0/modulation", "bins": 5}])
def test_a_building_is_warm_in_time(action):
    assert_kept(office(action))


def test_it_heats_no_sooner_than_it_must():
    written = office()
    heat = [info["action"].item() for info in steps(written, [[0.0]] * 16)]
    assert heat[0] == 0 and min(heat[-4:]) > 0.95


def test_a_car_is_charged_when_it_leaves():
    car = {"model": "ev_charger", "parameters": {"max_power": 4000}, "init_state": {"soc": 0.4}}
    assert_kept(limited({"car": car}, ["car.0/modulation"], [limit("car.0/P_shortfall", high=0)], 12))


def timings():
    faster = battery(0.5, capacity=10) | {"timing_configs": {"real_period": "20min"}}
    yield "a faster device", connection(EVENING, 1000, faster)
    yield "a delayed action", connection(EVENING, 1000, actions=[{"topic": "battery.0/P_set", "delay": "1h"}])
    late = connection(EVENING, 1000)
    late["federate_configs"]["meter"]["subscribes"][0]["causality"] = "next_step"
    yield "a late meter", late
    pond = limited({"pond": {"model": Pond}}, ["pond.0/inflow"], [limit("pond.0/level", low=1, high=2)], 24)
    yield "a plain model", pond
    boiler = office()
    boiler["federate_configs"]["building"] |= {"n_instances": 3, "init_state": {"T_indoor": 21}}
    boiler["federate_configs"]["building"]["parameters"] = {"heat_loss": {"per_instance": [195, 200, 205]}}
    boiler["agent"]["constraints"] = [limit("building.*/T_indoor", low=20, high=22)]
    yield "one action for three buildings", boiler


@pytest.mark.parametrize("written", [pytest.param(each, id=name) for name, each in timings()])
def test_limits_hold_however_the_action_reaches_them(written):
    assert_kept(written, copies=4)


@pytest.mark.parametrize("action", ["car.*/modulation", {"topic": "car.*/modulation", "bins": 3}])
def test_a_grid_keeps_its_limits_in_the_real_power_flow(action):
    assert_kept(village(action=action, power=22000), count=6)


def test_the_first_correction_allows_for_the_bend_of_a_power_flow(monkeypatch):
    written, solved, flows = village(power=22000), [], PowerFlow.flows
    del written["agent"]["constraints"][1]

    def counted(grid, inputs, *arguments, **options):
        solved.append(len(inputs))
        return flows(grid, inputs, *arguments, **options)

    monkeypatch.setattr(PowerFlow, "flows", counted)
    with gym.make("CosimGym-v0", scenario=written) as env:
        env.reset(seed=0)
        env.step(np.ones(13))
        solved.clear()
        assert env.step(np.ones(13))[-1]["correction"] > 0.5
    assert solved == [1, 1]


def test_an_action_that_collapses_the_grid_is_brought_back():
    (info,) = steps(village(power=200_000), [[1.0] * 13])
    assert info["constraints"] == {"limit": 0.0, "transformer": 0.0} and info["action"].sum() > 0.2


def test_an_unbalanced_grid_keeps_its_limits(tmp_path):
    (tmp_path / "street.dss").write_text(CIRCUIT)
    parameters = {"path": tmp_path / "street.dss", "groups": {"cars": {"load": "*"}}}
    assert_kept(street({"model": "opendss", "parameters": parameters}, 4), copies=2, count=6)


@pytest.mark.parametrize("asked", [[20, 15, 5], [-20, -20, -20], [-20, 5, 20]])
def test_each_overloaded_transformer_is_relieved_by_its_own_home(tmp_path, asked):
    written = laterals(tmp_path)
    (info,) = steps(written, [1000.0 * np.array(asked)])
    assert info["constraints"] == {"limit": 0.0}
    assert info["action"] / 1000 == pytest.approx(np.clip(asked, -10, 10), abs=0.3)


def test_a_margin_is_not_kept_at_a_transformer_that_the_actions_hardly_affect(tmp_path):
    """The homes' errors are large for their own transformers. That of the works is always at 95 %."""
    works = """new transformer.works buses=[sourcebus w] kvs=[11 0.4] kvas=[100 100] xhl=1
    new load.works bus1=w kv=0.4 kw=94 pf=1
    set voltagebases"""
    written = laterals(tmp_path, LATERALS.replace("set voltagebases", works), 4)
    federates = written["federate_configs"]
    federates["load"] = source([2000.0, 4000.0], known_ahead=False)
    federates["meter"] = meter("load.0/value", "battery/P_elec") | {"n_instances": 3}
    federates["grid"]["subscribes"][0]["targets"] = ["meter.*/P_net"]
    assert not any(info["correction"] for info in steps(written, [[1000.0] * 3] * 4))
    written["agent"]["reward"] = [cost("battery.*/P_elec") | {"price": -0.1}]
    (trace,) = compare(written, "mpc").traces["mpc"][:1]
    assert trace.actions[2:].min() > 1000 and not trace.constraints["limit"][2:].any()


def test_limits_that_undo_each_other_are_kept_if_resting_keeps_them():
    """Only a narrow wedge of the two batteries' powers keeps both, and its tip is near 0."""
    federates = {
        "battery": battery(0.5, capacity=10) | {"n_instances": 2},
        "one": meter("battery.0/P_elec", "battery.1/P_elec"),
        "other": {"model": Tilted, "subscribes": [reads(f"battery.{n}/P_elec", key=f"P{n}") for n in (0, 1)]},
    }
    limits = [limit("one.0/P_net", high=1), limit("other.0/P", low=-1, name="other")]
    (info,) = steps(limited(federates, ["battery.*/P_set"], limits, 1), [[900.0, -900.0]])
    assert info["constraints"] == {"limit": 0.0, "other": 0.0}
    assert info["action"] == pytest.approx([0, 0], abs=50)


def test_it_does_not_know_a_load_that_the_mpc_would_not():
    written = connection([0.0, 900.0], 1000)
    written["federate_configs"]["load"] = source([0.0, 900.0], known_ahead=False)
    assert steps(written, [[500.0]] * 2)[1]["constraints"]["limit"] == pytest.approx(-400.0)


def wavering(**more):
    """No forecast finds the pattern of this load in time."""
    written = connection([0.0], 1000, battery(0.5, capacity=100), steps=24, **more)
    load = np.random.default_rng(0).uniform(280, 320, 24).round()
    written["federate_configs"]["load"] = source([0.0, *load.tolist()], known_ahead=False)
    return written


def test_the_margin_is_twice_the_largest_error():
    written = connection([0.0], 1000, steps=4)
    written["federate_configs"]["load"] = source([0.0, 40.0, 40.0, 40.0], known_ahead=False)
    applied = [info["action"].item() for info in steps(written, [[1000.0]] * 3)]
    assert applied == pytest.approx([1000, 1000, 1000 - 40 - 2 * 40], abs=2)


def test_a_limit_holds_although_the_load_is_only_forecast():
    limits = {"name": "import", "value": "meter.0/P_net", "high": 1500}
    options = {"overrides": {"agent.constraints": [limit(**limits)]}}
    with closing(gym.make_vec("CosimGym-v0", 8, scenario="solar_battery", **options)) as envs:
        envs.reset(seed=0)
        infos = [envs.step(np.ones((8, 1)))[-1] for _ in range(16)]
    assert not np.any([info["constraints"]["import"] for info in infos])
    assert all(info["correction"].all() and (info["action"] > 800).all() for info in infos[:12])


def test_a_margin_leaves_most_of_the_band():
    written = connection([0.0], 400, steps=4)
    written["federate_configs"]["load"] = source([0.0, 900.0, 0.0, 0.0], known_ahead=False)
    written["agent"]["constraints"] = [limit("meter.0/P_net", low=-400, high=400)]
    with gym.make("CosimGym-v0", scenario=written).unwrapped as env:
        env.reset(seed=0)
        for _ in range(3):
            env.step([0.0])
        assert [each.size for each in env._engine.enforcement.memory.predictions.margins] == [200, 200]


@pytest.mark.parametrize("delay", [{}, {"delay": "1h"}])
def test_margins_depend_on_no_earlier_episode_and_are_in_a_snapshot(delay):
    def applied(env, count):
        return [env.step([1000.0])[-1]["action"].item() for _ in range(count)]

    with gym.make("CosimGym-v0", scenario=wavering(actions=[{"topic": "battery.0/P_set", **delay}])) as env:
        env.reset(seed=0)
        first = applied(env, 12)
        env.reset(seed=0)
        again, snapshot = applied(env, 5), env.unwrapped.snapshot()
        applied(env, 15)
        env.unwrapped.restore(snapshot)
        assert again + applied(env, 7) == first and max(first[5:]) < 1000 - 280 - 200


@pytest.mark.slow
def test_results_do_not_depend_on_batches_or_workers():
    batch = at_random(office(), 4)
    for options in ({"workers": 2}, {"vectorization_mode": "sync"}):
        assert at_random(office(), 4, **options)["action"] == pytest.approx(batch["action"], abs=1e-9)


@pytest.mark.parametrize(("written", "action"), [(office(), 0.0), (wavering(), 1000.0)])
def test_a_copy_that_resets_leaves_the_others_as_they_were(written, action):
    def applied(resets):
        with closing(gym.make_vec("CosimGym-v0", 2, scenario=written)) as envs:
            envs.reset(seed=0)
            for step in range(20):
                if step in resets:
                    envs.reset(options={"reset_mask": np.array([False, True])})
                yield envs.step(np.full((2, 1), action))[-1]["action"][:, 0]

    found, alone = (np.array(list(applied(resets))) for resets in ([3, 11], []))
    assert found[:, 0] == pytest.approx(alone[:, 0], abs=1e-9)
    assert not action or found[11:, 1] == pytest.approx(alone[:9, 1], abs=1e-9)


def test_a_snapshot_holds_the_reserves():
    with gym.make("CosimGym-v0", scenario=office()).unwrapped as env:
        env.reset(seed=0)
        for _ in range(3):
            env.step([0.0])
        with deepcopy(env) as copy:
            first, second = (
                [each.step([0.0])[-1]["action"].item() for _ in range(14)] for each in (env, copy)
            )
    assert first == second and max(first) > 0


def test_each_agent_learns_how_far_its_own_action_was_moved():
    written = connection([0.0], 1000, battery(0.5, capacity=10) | {"n_instances": 2})
    written["federate_configs"]["battery"]["init_state"] = {"soc": {"per_instance": [0.5, 1.0]}}
    written["agent"]["constraints"][0]["high"] = 600
    own = {"for_each": "battery", "observations": ["battery/soc"], "actions": ["battery/P_set"]}
    written["agents"] = {"home": own}
    del written["agent"]["observations"], written["agent"]["actions"], written["agent"]["reward"]
    with closing(parallel_env(written)) as env:
        env.reset(seed=0)
        infos = env.step({"home_0": [1000.0], "home_1": [0.0]})[-1]
    assert infos["home_0"]["action"] + infos["home_1"]["action"] == pytest.approx([600.0], abs=10)
    for agent, asked in (("home_0", 1000), ("home_1", 0)):
        assert infos[agent]["correction"] == pytest.approx(abs(infos[agent]["action"].item() - asked) / 2000)


def test_a_table_shows_how_often_it_acted_and_the_worst_violation():
    written = connection([200.0, 2500.0, 200.0, 200.0], 1000)
    written["agent"]["reward"] = [cost("meter.0/P_import")]
    comparison = compare(
        written, "constant", "mpc", "optimum", **{"evaluation.constant": {"battery.*/P_set": 0}}
    )
    figures = {name: score.figures for name, score in comparison.scores.items()}
    assert [each["corrected"].mean for each in figures.values()] == [25.0, 0.0, 0.0]
    assert [each["constraints/limit/worst"].mean for each in figures.values()] == pytest.approx([500.0] * 3)
    heading = comparison.to_text().splitlines()[2]
    assert "corrected" in heading and "limit/worst" in heading


@pytest.mark.slow
def test_a_guarded_policy_is_not_exported(tmp_path):
    run = train(connection(EVENING, 1000) | {"training": TINY}, folder=tmp_path / "run", progress=False)
    with pytest.raises(CosimError, match="behind the guard of constraints/limit"):
        export_policy(run, tmp_path / "policy.onnx")


class SealedCabin(cabins.Cabin):
    can_save_state = False


@pytest.mark.slow
def test_a_simulator_that_cannot_be_copied_is_guarded_by_its_surrogate():
    written = cabins.scenario({"model": SealedCabin})
    written["agent"]["constraints"] = [limit("cabin.0/T", low=20, high=21)]
    guarded, free = (at_random(each, 8)["limit"] for each in (written, unguarded(written)))
    assert guarded.min() > -0.05 and guarded.sum() > free.sum() / 50
    with gym.make("CosimGym-v0", scenario=written).unwrapped as env:
        env.reset(seed=0)
        for _ in range(5):
            env.step([-1.0])
        snapshot, first = env.snapshot(), [env.step([-1.0])[-1]["action"].item() for _ in range(3)]
        env.restore(snapshot)
        assert [env.step([-1.0])[-1]["action"].item() for _ in range(3)] == first and min(first) > 0


def refused():
    yield (
        "no action affects",
        limited({"load": source([1.0]), "b": battery()}, ["b.0/P_set"], [limit("load.0/value", high=0)], 1),
    )
    yield (
        "between 0 and 1. Check the limit and its units",
        limited({"b": battery()}, ["b.0/P_set"], [limit("b.0/soc", low=20)], 1),
    )
    yield "has noise", connection([0.0], 1000, actions=[{"topic": "battery.0/P_set", "noise": 5}])
    written = connection([0.0], 1000)
    written["agent"]["reward"] = written["agent"].pop("constraints")
    yield "Only an entry of `constraints`", written


@pytest.mark.parametrize(("message", "written"), list(refused()))
def test_what_cannot_be_guarded_is_refused_when_it_is_planned(message, written):
    with pytest.raises(ScenarioError, match=message):
        build(written)
