"""Files in different zones share one clock, and the first observation shows only the past."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from cosimgym_env import Port, ScenarioManager, Source

SPAN = {"start_time": "2024-01-02", "end_time": "2024-01-06", "real_period": "1h"}


@pytest.fixture
def hours(tmp_path):
    def hours(zone=None, first="2024-01-01"):
        """The hours since 1 January in UTC, plus 100."""
        times = pd.date_range(first, "2024-01-08", freq="h", tz="UTC")
        path = tmp_path / f"hours{len(list(tmp_path.iterdir()))}.csv"
        values = (times - pd.Timestamp("2024-01-01", tz="UTC")) / pd.Timedelta("1h") + 100
        pd.DataFrame({"x": values}, times.tz_convert(zone)).to_csv(path)
        return str(path)

    return hours


def playing(path, **parameters):
    return {"model": "timeseries", "parameters": {"path": path, **parameters}}


def first_values(**federates):
    scenario = SPAN | {"end_time": "2024-01-02T01:00", "federate_configs": federates}
    return ScenarioManager(scenario).run(seed=0).frame.iloc[0].to_dict()


def test_files_in_different_zones_follow_the_first_local_clock(hours):
    values = first_values(
        prices=playing(hours("UTC")),
        weather=playing(hours("Europe/Athens")),
        load=playing(hours("America/Chicago")),
        logger=playing(hours(), timezone="UTC"),
        plain=playing(hours()),
    )
    assert values.pop("plain.0/x") == 124
    assert set(values.values()) == {122}


def test_drawn_climates_keep_their_own_clocks(hours):
    paths = {"choice": [hours("Europe/Athens"), hours("America/Chicago")]}
    scenario = SPAN | {"federate_configs": {"weather": playing(paths) | {"n_instances": 12}}}
    assert set(ScenarioManager(scenario).run(seed=0).frame.iloc[0]) == {122, 130}


class Hours(Source):
    outputs = {"x": Port()}

    def value(self, output, clock):
        return (clock.timestamp - pd.Timestamp("2024-01-01").timestamp()) / 3600 + 100


class SingleHours(Hours):
    vectorised = False


class Tabled(Source):
    outputs = {"x": Port()}

    def value(self, output, clock):
        table = pd.Series(range(124, 224), pd.Timestamp("2024-01-02").timestamp() + 3600.0 * np.arange(100))
        return table.loc[np.ravel(clock.timestamp)].to_numpy().reshape(np.shape(clock.timestamp))


class Listed(Source):
    outputs = {"x": Port(low=-9, high=-2)}

    def value(self, output, clock):
        return np.array([-5.0, -6, -7, -8])[np.asarray(clock.elapsed // 3600 % 4, int)]


def scenario(source, observation=None, **episode):
    agent = {
        "observations": [{"topic": "source.0/x"} | (observation or {})],
        "actions": ["battery.0/P_set"],
        "episode": {"length": 3} | episode,
    }
    return SPAN | {"federate_configs": {"source": source, "battery": {"model": "battery"}}, "agent": agent}


def observed(scenario, start):
    """At the reset, and after the first step."""
    with gym.make("CosimGym-v0", scenario=scenario) as env:
        first = env.reset(seed=0, options={"start_time": start})[0]
        return [*first, *env.step(np.zeros(1, np.float32))[0]]


@pytest.mark.parametrize("instances", [1, 2])
@pytest.mark.parametrize("kind", ["file", "drawn file", Hours, SingleHours])
def test_the_first_observation_is_of_the_step_before_the_episode(hours, kind, instances):
    files = {"file": playing(hours()), "drawn file": playing({"choice": [hours(), hours()]})}
    source = files.get(kind, {"model": kind}) | {"n_instances": instances}
    assert observed(scenario(source), "2024-01-03") == [147, 148]


def test_a_late_or_slow_source_begins_with_what_has_arrived(hours):
    assert observed(scenario(playing(hours()), {"delay": "2h"}), "2024-01-03")[0] == 145
    slow = playing(hours()) | {"timing_configs": {"real_period": "3h"}}
    assert observed(scenario(slow), "2024-01-03") == [146, 146]


def test_what_is_known_ahead_is_still_seen(hours):
    known = playing(hours(), columns={"x": {"known_ahead": True}})
    assert observed(scenario(known), "2024-01-03") == [148, 149]


def test_without_a_past_it_is_the_initial_state_or_nearest_to_zero(hours):
    assert observed(scenario(playing(hours())), "2024-01-02") == [123, 124]
    source = playing(hours(first="2024-01-02"))
    assert observed(scenario(source), "2024-01-02") == [0, 124]
    assert observed(scenario(source | {"init_state": {"x": 7}}), "2024-01-02") == [7, 124]
    assert observed(scenario({"model": Hours}), "2024-01-02") == [123, 124]
    assert observed(scenario({"model": Tabled}), "2024-01-02") == [0, 124]
    assert observed(scenario({"model": Listed}), "2024-01-03") == [-2, -5]


class Warming(Source):
    outputs = {"x": Port("K")}

    def value(self, output, clock):
        return 280 + clock.elapsed / 3600


@pytest.mark.parametrize("column", [{"units": "degC"}, {"resample": "interpolate"}])
def test_without_a_past_what_can_be_measured_is_shown_as_at_the_start(hours, column):
    source = playing(hours(first="2024-01-02"), columns={"x": column})
    assert observed(scenario(source | {"n_instances": 2}), "2024-01-02") == [124, 124]
    held_out = scenario(source, test=[{"start": "2024-01-03", "end": "2024-01-04"}])
    assert observed(held_out, "2024-01-04") == [172, 172]
    assert observed(scenario({"model": Warming}), "2024-01-03") == [280, 280]


def test_a_reading_at_the_start_is_not_the_mean_of_the_first_step(hours):
    source = playing(hours(first="2024-01-02"), columns={"x": {"units": "degC"}})
    assert observed(scenario(source) | {"real_period": "3h"}, "2024-01-02") == [124, 125]


def test_a_late_observation_of_what_is_known_ahead_begins_in_the_past_too(hours):
    known = playing(hours(first="2024-01-02"), columns={"x": {"known_ahead": True}})
    late = scenario(known, {"causality": "next_step"})
    assert [observed(late, day) for day in ("2024-01-02", "2024-01-03")] == [[124, 124], [147, 148]]


def test_an_episode_after_a_test_period_does_not_see_its_end(hours):
    held_out = scenario(playing(hours()), test=[{"start": "2024-01-03", "end": "2024-01-04"}])
    assert observed(held_out, "2024-01-04") == [147, 172]
    assert observed(held_out, "2024-01-03T12:00") == [159, 160]


def test_each_copy_begins_with_its_own_past(hours):
    envs = gym.make_vec("CosimGym-v0", 4, scenario=scenario(playing(hours()), reset="random"))
    try:
        first = envs.reset(seed=0)[0]
        for _ in range(2):
            assert (envs.step(np.zeros((4, 1), np.float32))[0] == first + 1).all()
            first = envs.reset(options={"reset_mask": np.array([True, False, True, False])})[0]
    finally:
        envs.close()
