"""What both MPCs know of a source's future, and what the notes say of it."""

import gc
import sys
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import pytest

from cosimgym_env import Port, Source, evaluate
from cosimgym_env.env.engine import Engine
from cosimgym_env.evaluation.sampling.mpc import SamplingMPC
from cosimgym_env.plan.build import build
from cosimgym_env.rollout.episodes import Rollouts
from cosimgym_env.rollout.optimal_control import MPC, predictive
from measured_home import HOURS, TEST_END, TEST_START, from_file, home, household_load, time_at, write_file
from optimisation.plants import band, compare, returns

LOAD = household_load()


@dataclass
class ByTime(Source):
    load: list[float]

    outputs = {"load": Port("kW", 0)}

    def value(self, output, clock):
        return np.array(self.load)[np.asarray((clock.timestamp - time_at(0).timestamp()) // 3600, int)]


@dataclass
class ByTimeWithDraws(ByTime):
    def value(self, output, clock):
        return super().value(output, clock) + clock.episode.uniform("noise", clock.elapsed) / 10


@dataclass
class SinceReset(ByTime):
    first: int = 0

    def value(self, output, clock):
        return np.array(self.load[self.first :])[np.asarray(clock.elapsed // 3600, int)]


def actions(written, hour, policy):
    episode = {"seed": 0, "options": {"start_time": time_at(hour).to_pydatetime()}}
    with closing(Rollouts(build(written))) as rollouts:
        return rollouts.traces([episode], policy)[0].actions[:, 0]


def of_programme(written, hour):
    return actions(written, hour, predictive())


def of_sampling(written, hour):
    with closing(SamplingMPC(6, 16, 1, np.zeros(1))) as policy:
        return actions(written, hour, policy)


def source(kind, load, hour, path):
    if kind == "file":
        return from_file(write_file(path, load=load))
    return {
        "model": kind,
        "parameters": {"load": load.tolist()} | ({"first": hour} if kind is SinceReset else {}),
    }


@pytest.mark.parametrize("mpc", [of_programme, of_sampling])
@pytest.mark.parametrize("kind", ["file", ByTime, ByTimeWithDraws, SinceReset])
@pytest.mark.parametrize("hour", [17, TEST_START + 17])
def test_a_sources_future_changes_no_action(tmp_path, mpc, kind, hour):
    def following(load, path):
        """The battery is large, and export costs too, so it should supply just the coming load."""
        written = home(source(kind, load, hour, path), length=6, has_test=hour > 100)
        written["federate_configs"]["battery"]["parameters"]["capacity"] = 100
        written["agent"]["reward"].append(band("meter.0/P_net", low=0, weight=1e-3))
        return mpc(written, hour)

    one = following(LOAD, tmp_path / "a.csv")
    other = following(np.where(hour + 2 <= HOURS, 0.1, LOAD), tmp_path / "b.csv")
    assert (one[:3] == other[:3]).all() and (one[3:] != other[3:]).any()


@pytest.mark.parametrize("kind", [ByTime, ByTimeWithDraws])
def test_it_learns_a_users_source_from_before_the_episode(kind):
    daily = 1 + (HOURS % 24 == 17) * 1.5
    first = of_programme(home(source(kind, daily, 0, None), length=2), TEST_START + 17)[0]
    assert first == pytest.approx(-2500, abs=100)


@pytest.mark.parametrize(
    ("column", "observed", "knows", "note"),
    [
        ({}, {}, False, "learnt for data/load; exact but for any random draws for prices/price"),
        ({"forecaster": "persistence"}, {"forecast": 2}, False, "persistence for data/load"),
        ({"forecaster": "exact"}, {}, True, "exact for data/load"),
        ({"forecast_noise": 0}, {}, True, "exact for data/load"),
        ({"known_ahead": True}, {}, True, "exact for data/load"),
        ({}, {"forecast": 2}, True, "exact for data/load"),
        ({"forecaster": {"column": "load"}}, {}, True, "a column of the file for data/load"),
    ],
)
def test_it_takes_a_sources_own_forecast_only_where_the_scenario_gives_one(
    tmp_path, column, observed, knows, note
):
    data = from_file(write_file(tmp_path / "a.csv", load=LOAD), **column)
    comparison = compare(home(data, {"topic": "data.0/load"} | observed), "mpc", "optimum")
    assert (returns(comparison, "mpc") > returns(comparison, "optimum") - 1e-6).item() == knows
    notes = " ".join(comparison.notes)
    assert f"The mpc's forecasts: {note}" in notes and "only the optimum knows the future" in notes


@dataclass
class Spikes(Source):
    """Half of all hours have 2 kW."""

    outputs = {"load": Port("kW", known_ahead=True)}

    def value(self, output, clock):
        return np.where(clock.elapsed > 0, 2.0 * (clock.episode.uniform("on", clock.elapsed) > 0.5), 0.0)


def test_it_plans_on_the_mean_of_random_draws():
    """The last cheap hour is followed by eight dearer ones."""
    written = home({"model": Spikes}, length=9)
    written["federate_configs"]["battery"]["init_state"]["soc"] = 0
    written["federate_configs"]["battery"]["parameters"] |= {"capacity": 30, "max_power": 30e3}
    bought = of_programme(written, 6)[0] * 0.9 / 1000
    assert bought == pytest.approx(8, abs=1.5) and abs(bought / 2 - round(bought / 2)) > 0.01


def teach(written, hour, **options):
    return actions(written, hour, lambda engine, numbers: MPC(engine, **options).act)


def test_as_a_teacher_it_acts_as_if_the_episode_went_on(tmp_path):
    data = from_file(write_file(tmp_path / "a.csv", load=LOAD), forecaster="exact")

    def bought(length, **options):
        return teach(home(data, length=length), 97, **options)[:6].sum()

    assert bought(6) < 0 < bought(6, continuous=True) == pytest.approx(bought(60))


@pytest.mark.parametrize("column", [{}, {"forecaster": "exact"}], ids=["learnt", "exact"])
@pytest.mark.parametrize(("hour", "horizon"), [(TEST_START - 7, None), (TEST_END, 7200), (24 * 42 - 7, None)])
def test_as_a_teacher_it_reads_no_test_period(tmp_path, column, hour, horizon):
    one, other = (
        teach(
            home(from_file(write_file(path, load=load), **column), length=6),
            hour,
            horizon=horizon,
            continuous=True,
        )
        for path, load in (
            (tmp_path / "a.csv", LOAD),
            (tmp_path / "b.csv", np.where((HOURS >= TEST_START) & (HOURS < TEST_END), 0, LOAD)),
        )
    )
    assert (one == other).all()


def test_copies_at_different_places_of_their_episodes_act_as_they_do_alone(tmp_path):
    compiled = build(home(from_file(write_file(tmp_path / "a.csv", load=LOAD))))

    def last_action(seeds):
        everyone, last = np.ones(len(seeds), bool), np.arange(len(seeds)) == len(seeds) - 1
        with closing(Engine(compiled, len(seeds))) as engine, closing(MPC(engine, continuous=True)) as mpc:
            engine.schedule.seed(everyone, seeds)
            engine.reset(everyone)
            engine.step(mpc.act())
            engine.schedule.seed(last, seeds[-1:])
            engine.reset(last)
            return [engine.step(mpc.act())[0][-1].item() for _ in range(12)]

    assert sum(last_action([1, 2])) == pytest.approx(sum(last_action([2])))


def test_the_notes_name_the_forecaster_of_a_controllers_own_observation(tmp_path):
    def idle(observation, now):
        return {"battery.0/P_set": 0.0}

    idle.observations = [{"topic": topic, "forecast": 3} for topic in ("data.0/load", "prices.0/price")]
    written = home(from_file(write_file(tmp_path / "a.csv", load=LOAD), forecaster="learnt"))
    (note,) = evaluate(written, controllers=[idle], overrides={"evaluation.baselines": []}).notes
    assert "load (forecast: 3, forecaster: learnt), prices.0/price (forecast: 3, forecaster: exact)" in note


def test_its_memory_does_not_grow_with_the_episode(tmp_path):
    written, held = home(from_file(write_file(tmp_path / "a.csv", load=LOAD)), length=900, has_test=False), []
    with closing(Engine(build(written), 1)) as engine, closing(MPC(engine)) as mpc:
        engine.reset(np.ones(1, bool))
        for _ in range(3):
            for _ in range(30):
                engine.step(mpc.act())
            gc.collect()
            held.append(sys.getallocatedblocks())
    assert held[2] - held[1] < 300
