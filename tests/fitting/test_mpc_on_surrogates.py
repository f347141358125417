"""The baseline `mpc` where a federate has no constraints."""

import sys
from contextlib import closing
from pathlib import Path

import pytest
from cabins import TARIFF, Dice, Inhabited, OneCabin, scenario, thermostat

import energyplus_hut
import fmus
from cosimgym_env import evaluate
from cosimgym_env.evaluation.one_episode import under_mpc
from cosimgym_env.optimisation import planner
from cosimgym_env.optimisation.problem import Problem
from cosimgym_env.optimisation.ripple import ripples
from cosimgym_env.plan.build import build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.rollout import surrogates
from cosimgym_env.rollout.episodes import Rollouts
from cosimgym_env.rollout.measurements import with_measurements
from cosimgym_env.rollout.optimal_control import predictive
from cosimgym_env.rollout.policies import controlled
from programs import program

STREET = """\
clock { timezone PST+8PDT; starttime '2001-01-01 00:00:00'; stoptime '2001-01-02 00:00:00'; }
module residential { implicit_enduses NONE; }
object house {
    name h1;
    air_temperature 74;
    mass_temperature 74;
    heating_setpoint 40;
    thermostat_deadband 0.5;
    cooling_system_type ELECTRIC;
    heating_system_type GAS;
    cooling_setpoint 74;
}
""".replace("{ ", "{\n").replace("; ", ";\n")


@pytest.fixture
def short_excitation(monkeypatch):
    monkeypatch.setattr(surrogates, "_HORIZONS", 12)
    monkeypatch.setattr(surrogates, "_LEAST_EPISODES", 4)


def costs(config, planned_on="cabin"):
    """Of the rule and of the MPC."""
    comparison = evaluate(config)
    assert any(f"plans on a surrogate of {planned_on}," in each for each in comparison.notes), (
        comparison.notes
    )
    return [-comparison.scores[name].figures["return"].mean for name in ("rule", "mpc")]


def holding(topic, value):
    return {"baselines": ["rule", "mpc"], "rule": {"controller": lambda observation, now: {topic: value}}}


def test_a_battery_that_cannot_cover_the_expensive_hours_sells_nothing_in_them():
    config = scenario({"model": Inhabited}, evaluation={"baselines": ["mpc"]})
    loads = {"key": "P_elec", "targets": ["cabin.0/P", "battery.0/P_elec"], "multi_input_handling": "sum"}
    config["federate_configs"] |= {
        "battery": {"model": "battery", "parameters": {"capacity": 5}},
        "meter": {"model": "meter", "subscribes": [loads]},
    }
    config["agent"]["actions"].append("battery.0/P_set")
    config["agent"]["reward"][0]["power"] = "meter.0/P_import"
    for trace in evaluate(config).traces["mpc"]:
        assert trace.frame["battery.0/E_stored"].iloc[14] == pytest.approx(5)
        assert trace.frame["meter.0/P_import"].iloc[14:20].min() > 20


def test_the_first_plan_is_the_same_in_half_the_iterations_that_it_takes_without_a_basis(monkeypatch):
    found, solve = [], planner.solve_first_step

    def solve_twice(matrices, copy, end, basis, stop, grids):
        for start in () if found else (None, basis):
            problem = Problem(matrices, copy, stop)
            if start:
                problem.start_from(start)
            problem.run()
            found.append((problem.gain, problem._highs.getInfo().simplex_iteration_count))
        return solve(matrices, copy, end, basis, stop, grids)

    monkeypatch.setattr(planner, "solve_first_step", solve_twice)
    compiled = build(scenario())
    fits = surrogates.surrogates_to_plan_on(compiled)
    with closing(Rollouts(with_measurements(compiled, fits))) as rollouts:
        rollouts.returns(listed(compiled.plan, "test")[:1], predictive(None, fits))
    (gain, iterations), (gain_from_basis, iterations_from_basis) = found
    assert gain_from_basis == pytest.approx(gain)
    assert iterations_from_basis < iterations / 2


def test_a_plan_keeps_inside_a_band_by_one_and_a_half_errors(monkeypatch):
    monkeypatch.setattr(planner, "margins", lambda fits: {("cabin", "T"): 0.8})
    for trace in evaluate(scenario(evaluation={"baselines": ["mpc"]})).traces["mpc"]:
        assert trace.frame["cabin.0/T"].iloc[6:].min() == pytest.approx(21.2, abs=0.15)


def test_it_beats_a_thermostat_on_a_nonlinear_model():
    rule, mpc = costs(scenario())
    assert mpc < 0.8 * rule


@pytest.mark.slow
def test_a_fit_is_cached_until_the_model_changes(monkeypatch, short_excitation):
    calls, excite = [], surrogates.excite
    monkeypatch.setattr(surrogates, "excite", lambda *arguments: calls.append(1) or excite(*arguments))
    first, again, other = (
        surrogates.surrogates_of(build(scenario({"parameters": {"loss": loss}})))["cabin"].to_json()
        for loss in (100, 100, 120)
    )
    assert len(calls) == 2 and first == again != other


@pytest.mark.slow
def test_changing_the_future_changes_no_action():
    actions = []
    for frost in ((0, 0), (20.5, 21.5)):
        compiled = build(scenario({"parameters": {"frost": frost}}))
        fits = surrogates.surrogates_to_plan_on(compiled)
        with closing(Rollouts(with_measurements(compiled, fits))) as rollouts:
            (trace,) = rollouts.traces(listed(compiled.plan, "test")[:1], predictive(None, fits))
        actions.append(trace.actions)
    assert (actions[0][:13] == actions[1][:13]).all()
    assert actions[1][13:].sum() > actions[0][13:].sum() + 0.5


@pytest.mark.slow
def test_instances_of_their_own_with_short_steps_and_bins():
    cabin = {
        "n_instances": 3,
        "parameters": {"loss": {"per_instance": [70, 100, 130]}},
        "timing_configs": {"real_period": "20min"},
    }
    config = scenario(cabin, {"topic": "cabin.*/u", "bins": 5})
    config["agent"]["observations"] = [{"topic": "cabin.*/T", "aggregate": "last"}]
    rule, mpc = costs(config)
    assert mpc < 0.85 * rule


@pytest.mark.slow
def test_a_device_that_is_on_or_off_leaves_room_for_its_swings(short_excitation):
    config = scenario(action={"topic": "cabin.*/u", "bins": 2})
    compiled = build(config)
    fits = surrogates.surrogates_of(compiled)
    one_step = 1500 * (3 + 0.08 * 4 - 0.5) * 3600 / 1e7
    assert ripples(compiled.plan, fits)["cabin", "T"] == pytest.approx(one_step / 2, rel=0.15)
    assert ripples(build(scenario()).plan, fits)["cabin", "T"] == 0
    rule, mpc = costs(config)
    assert mpc < 0.8 * rule


@pytest.mark.slow
def test_a_federate_that_another_controlled_one_feeds_under_a_reward_function():
    def cold(step):
        return -max(20 - step.values["cabin.0/T"], 0.0)

    config = scenario({"subscribes": [{"key": "u", "targets": ["valve.0/u"]}]}, "valve.0/wanted")
    config["federate_configs"]["valve"] = {"model": "cabins:Valve"}
    config["agent"]["reward"][1] = {"term": cold, "uses": ["cabin.0/T"]}
    config["evaluation"] = holding("valve.0/wanted", 0.55)
    rule, mpc = costs(config, "valve and of cabin")
    assert mpc < 0.8 * rule


@pytest.mark.slow
def test_a_simulator_that_no_action_affects_is_forecast_for_a_battery(short_excitation):
    config = scenario({"model": "cabins:Neighbour"}, "battery.0/P_set")
    config["federate_configs"] |= {
        "battery": {"model": "battery", "init_state": {"soc": 0.2}},
        "meter": {
            "model": "meter",
            "subscribes": [
                {"key": "P_elec", "targets": ["cabin.0/P", "battery.0/P_elec"], "multi_input_handling": "sum"}
            ],
        },
    }
    config["agent"]["reward"] = [{"term": "cost", "power": "meter.0/P_import", "price": "tariff.0/price"}]
    rule, mpc = costs(config | {"evaluation": holding("battery.0/P_set", 0) | {"episodes": 1}})
    assert mpc < 0.65 * rule


@pytest.mark.slow
def test_a_poor_fit_is_not_planned_on(short_excitation):
    config = scenario({"model": Dice})
    config["agent"]["episode"]["length"] = 4
    config["evaluation"] |= {"episodes": 1}
    notes = " ".join(evaluate(config).notes)
    assert "the surrogate of cabin is not good enough to plan on" in notes and "The mpc samples" in notes


@pytest.mark.slow
def test_a_slow_simulator_with_a_poor_fit_is_not_sampled_unasked(short_excitation):
    class SlowDice(Dice):
        can_save_state = False

    config = scenario({"model": SlowDice})
    config["agent"]["episode"]["length"] = 4
    comparison = evaluate(config, overrides={"evaluation.episodes": 1})
    (note,) = (each for each in comparison.notes if "'mpc' is left out" in each)
    assert "not good enough to plan on" in note and "set evaluation.mpc.samples" in note
    assert list(comparison.scores) == ["rule"]


@pytest.mark.slow
def test_a_model_whose_copies_share_state_is_measured_alone_and_planned_for(short_excitation):
    config = scenario({"model": OneCabin})
    shared, own = (surrogates.excite(build(each), ["cabin"])["cabin"] for each in (config, scenario()))
    for first, second in zip(shared, own, strict=True):
        assert first.outputs["T"] == pytest.approx(second.outputs["T"])
    rule, mpc = costs(config)
    assert mpc < 0.85 * rule


@pytest.mark.slow
def test_one_episode_of_the_mpc_leaves_a_linear_model_with_shared_state_alone(short_excitation):
    class Linear(OneCabin):
        def step(self, inputs, clock):
            self.T = 0.97 * self.T + inputs["u"]
            return {"T": self.T, "P": 1500 * inputs["u"], "T_ext": 0.0}

    frame = under_mpc(build(scenario({"model": Linear})), seed=0)
    temperatures, actions = frame["cabin.0/T"].to_numpy(), frame["cabin.0/u"].to_numpy()
    assert temperatures[1:] == pytest.approx((0.97 * temperatures + actions)[:-1], abs=1e-4)


@pytest.mark.slow
def test_an_fmu_without_saved_state_in_a_process_of_its_own(tmp_path, short_excitation):
    program("cc")
    path = fmus.edited(
        fmus.room(2, "GLOBAL_STATE"), tmp_path / "room.fmu", {'FMUstate="true"': 'FMUstate="false"'}
    )
    parameters = {"path": str(path), "expose": ["loss"], "start_values": {"C": 1e7}}
    config = scenario({"model": "fmu", "parameters": parameters}, "cabin.0/Q")
    config["agent"]["reward"] = [
        {"term": "cost", "power": "cabin.0/loss", "price": "tariff.0/price"},
        {"term": "band", "value": "cabin.0/T", "units": "degC", "low": 21, "high": 24},
    ]
    comparison = evaluate(config | {"evaluation": {"baselines": ["mpc"], "episodes": 1}})
    kelvins = comparison.traces["mpc"][0].frame["cabin.0/T"]
    assert "plans on a surrogate of cabin" in " ".join(comparison.notes)
    assert kelvins.iloc[3:].to_numpy() == pytest.approx(294.15, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("published_at", ["start", "end"])
def test_a_foreign_program(published_at, short_excitation):
    script = str(Path(__file__).with_name("plain_helics_cabin.py"))
    config = scenario(time_unit="1s")
    config["federate_configs"]["cabin"] = {
        "command": [sys.executable, script, "{broker}"],
        "subscribes": [{"key": "u", "low": 0, "high": 1}],
        "publishes": [
            {"key": key, "units": units, "published_at": published_at}
            for key, units in (("T", "degC"), ("P", "W"))
        ],
    }
    config["evaluation"]["episodes"] = 1
    rule, mpc = costs(config)
    assert mpc < 0.8 * rule
    compiled = build(config)
    replaced = surrogates.with_surrogates(compiled, surrogates.surrogates_of(compiled))
    observations = []
    for each in (compiled, replaced):
        with closing(Rollouts(each)) as rollouts:
            (trace,) = rollouts.traces(listed(each.plan, "test", 1), controlled(thermostat, {}))
        observations.append(trace.observations)
    assert observations[1] == pytest.approx(observations[0], abs=0.05)


@pytest.mark.slow
def test_energyplus_with_a_thermostat(short_excitation):
    agent = {
        "observations": ["hut.0/T"],
        "actions": ["hut.0/setpoint"],
        "reward": [
            {"term": "cost", "power": "hut.0/P", "price": "tariff.0/price"},
            {"term": "band", "value": "hut.0/T", "low": 19, "weight": 5},
        ],
        "episode": {
            "length": 24,
            "reset": "random",
            "align": "1d",
            "test": [{"start": "2023-01-12", "end": "2023-01-13"}],
        },
    }
    config = energyplus_hut.scenario(
        agent=agent, end_time="2023-01-25", real_period="1h", evaluation=holding("hut.0/setpoint", 19)
    )
    config["federate_configs"]["tariff"] = TARIFF
    rule, mpc = costs(config, "hut")
    assert mpc < rule
    (setpoint,) = surrogates.surrogates_of(build(config))["hut"].dynamics.setpoints
    assert setpoint.sign == -1


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the model runs only on Linux")
def test_a_house_of_gridlabd(tmp_path, short_excitation):
    (tmp_path / "street.glm").write_text(STREET)
    ports = {
        "inputs": {"setpoint": {"object": "h1", "property": "cooling_setpoint", "low": 60, "high": 72}},
        "outputs": {
            "T": {"object": "h1", "property": "air_temperature"},
            "P": {"object": "h1", "property": "hvac_load"},
        },
    }
    config = scenario(
        {"model": "gridlabd", "parameters": {"path": str(tmp_path / "street.glm"), **ports}},
        "cabin.0/setpoint",
    )
    config["agent"]["reward"][1] |= {"low": 60, "high": 68}
    config["evaluation"] = holding("cabin.0/setpoint", 67) | {"episodes": 1}
    rule, mpc = costs(config)
    assert mpc < rule
