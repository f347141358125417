"""Stages, offsets and cycles. Nothing here starts HELICS."""

import json
import subprocess
import sys

import networkx as nx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosimgym_env import CausalityError, ScenarioError, ScenarioManager
from cosimgym_env.plan.data import Plan
from cosimgym_env.plan.links import graph
from toys import Echo, Mixer, counter, driving, echo, reads, scenario


def plan(federates, agent=None, **synchronization):
    return ScenarioManager(scenario(federates, agent, synchronization=synchronization)).plan


def chain(length):
    return {"f0": counter()} | {f"f{n}": echo(f"f{n - 1}.0/y") for n in range(1, length)}


def offsets(plan):
    return [each.time_offset for each in plan.federates.values()]


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)), max_size=25))
def test_stages_and_loops_agree_with_networkx(edges):
    theirs = nx.DiGraph([(f"f{a}", f"f{b}") for a, b in edges])
    theirs.add_node("f0")
    federates = {
        name: {
            "model": Mixer,
            "parameters": {"count": theirs.in_degree(name)},
            "subscribes": [reads(f"{each}.0/y", key=f"x{n}") for n, each in enumerate(theirs.pred[name])],
        }
        for name in theirs
    }
    condensed = nx.condensation(theirs)
    stage = {group: n for n, groups in enumerate(nx.topological_generations(condensed)) for group in groups}
    ours = plan(federates, validate_causality_cycles=False).federates
    assert {name: each.stage for name, each in ours.items()} == {
        name: stage[group] for name, group in condensed.graph["mapping"].items()
    }
    assert set(map(frozenset, graph.components(theirs.succ))) == set(
        map(frozenset, nx.strongly_connected_components(theirs))
    )
    if not nx.is_directed_acyclic_graph(theirs):
        with pytest.raises(CausalityError):
            plan(federates)


@pytest.mark.slow
def test_a_chain_of_ten_thousand_plans_without_recursion():
    last = plan(chain(10_000)).federates["f9999"]
    assert (last.stage, last.time_offset) == (9999, pytest.approx(0.9))


def test_a_cycle_of_five_thousand_is_found():
    with pytest.raises(CausalityError, match="f0 -> f1 -> f2"):
        plan(chain(5000) | {"f0": echo("f4999.0/y")})


def test_offsets_are_clamped_only_when_they_would_reach_a_tick():
    assert offsets(plan(chain(10))) == [n / 10 for n in range(10)]
    assert offsets(plan(chain(11))) == pytest.approx([n * 0.09 for n in range(11)])
    assert offsets(plan(chain(3), auto_offset={"offset_step": 0.25})) == [0, 0.25, 0.5]
    assert offsets(plan(chain(3), auto_offset={"offset_step": 0.5})) == [0, 0.45, 0.9]


def test_explicit_offsets_stay_unless_overridden():
    federates = chain(2) | {"f2": echo("f1.0/y", timing={"time_offset": 0.7})}
    assert offsets(plan(federates)) == [0, 0.1, 0.7]
    assert offsets(plan(federates, auto_offset={"override_existing_offsets": True})) == [0, 0.1, 0.2]
    assert offsets(plan(federates, auto_offset={"enabled": False})) == [0, 0, 0.7]


def test_a_cycle_names_its_path_and_the_subscription_to_mark():
    with pytest.raises(CausalityError, match=r"a -> b -> a.*a's subscription 'x' to b\.0/y.*next_step"):
        plan({"a": echo("b.0/y"), "b": echo("a.0/y")})
    with pytest.raises(CausalityError, match="a -> a"):
        plan({"a": echo("a.0/y")})


def test_observing_ones_own_action_in_the_same_step_is_a_cycle():
    with pytest.raises(CausalityError, match=r"agent -> plant -> agent.*the observation plant\.0/y"):
        plan({"plant": {"model": Echo}}, driving({"topic": "plant.0/y", "causality": "same_step"}))


def test_the_default_causality_can_be_next_step():
    federates = {"a": echo("b.0/y"), "b": echo("a.0/y", causality="same_step")}
    assert offsets(plan(federates, default_subscription_causality="next_step")) == [0, 0.1]


def test_the_agent_is_a_node_that_requires_every_observation():
    house = ScenarioManager("house").plan
    stages = {name: each.stage for name, each in house.federates.items()}
    assert stages == {"calendar": 0, "tariff": 0, "weather": 0, "agent": 1, "heat_pump": 2, "building": 3}
    check = house.federates["agent"].startup_sync
    assert {"weather.0/T_ext", "building.0/T_indoor", "tariff.0/price"} <= set(check.required_inputs)
    assert len(check.required_inputs) == len(house.agent.observations)
    assert (check.missing_inputs_policy, check.invalid_inputs_policy) == ("error", "error")


@pytest.mark.parametrize("power", [{"uniform": [3000, 7000]}, {"per_instance": [3000, 7000, 5000]}])
def test_bounds_that_follow_a_parameter_hold_for_every_instance(power):
    battery = plan(
        {"b": {"model": "battery", "n_instances": 3, "parameters": {"max_power": power}}}
    ).federates["b"]
    assert [(port.low, port.high) for port in battery.inputs.values()] == [(-7000, 7000)]


def test_the_plan_is_plain_json():
    district = ScenarioManager("district").plan
    assert json.loads(district.to_json())["federates"]["building"]["time_offset"] == 0.3
    assert Plan.from_json(district.to_json()) == district


def test_the_order_of_keys_does_not_reach_the_plan():
    assert plan(chain(4)).to_json() == plan(dict(reversed(chain(4).items()))).to_json()


@pytest.mark.parametrize(
    ("source", "reader", "scale", "offset"),
    [
        ("kW", "W", 1000, 0),
        ("degC", "K", 1, 273.15),
        ("°C", "degF", 1.8, 32),
        ("EUR/MWh", "€/kWh", 0.001, 0),
        ("m3/h", "m^3/s", 1 / 3600, 0),
        ("W/(m2.K)", "kW/m**2/K", 0.001, 0),
        ("%", "1", 0.01, 0),
        ("kW", None, 1, 0),
    ],
)
def test_units_become_a_scale_and_an_offset(source, reader, scale, offset):
    federates = {
        "a": counter() | {"parameters": {"units": source}},
        "b": echo("a.0/y") | {"parameters": {"units": reader}},
    }
    (link,) = plan(federates).federates["b"].links["x"]
    assert (link.scale, link.offset) == pytest.approx((scale, offset), rel=1e-12)


@pytest.mark.parametrize(
    ("source", "reader", "complaint"),
    [
        ("kW", "kWh", "cannot convert"),
        ("EUR/kWh", "USD/kWh", "cannot convert"),
        ("blips", "W", "unknown units"),
        ("m**9**9**9", "W", "unknown units"),
    ],
)
def test_units_that_cannot_convert_are_refused(source, reader, complaint):
    with pytest.raises(ScenarioError, match=complaint):
        plan(
            {
                "a": counter() | {"parameters": {"units": source}},
                "b": echo("a.0/y") | {"parameters": {"units": reader}},
            }
        )


def test_planning_loads_no_helics_and_stepping_no_torch():
    script = """
import sys, cosimgym_env, gymnasium
cosimgym_env.ScenarioManager("house")
assert "helics" not in sys.modules
env = gymnasium.make("CosimGym-v0")
env.reset()
env.step(env.action_space.sample())
assert "helics" in sys.modules and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
