"""`forecaster` on a column and on `pv`, as the agent observes it."""

from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
import yaml

from cosimgym_env import FederateError, ScenarioError
from cosimgym_env.plan.build import build
from cosimgym_env.plan.fingerprint import fingerprints
from measured_home import HOURS, TEST_END, TEST_START, from_file, home, household_load, time_at, write_file

LOAD = household_load()
LEADS = np.array([1, 2, 12, 24, 25, 50])
OBSERVED = {"topic": "data.0/load", "forecast": LEADS.tolist()}


def observations(written, hour, steps=24, seed=0):
    """Steps by the latest value and its forecasts, from the episode's first step on."""
    with closing(gym.make("CosimGym-v0", scenario=written)) as env:
        first, _ = env.reset(seed=seed, options={"start_time": time_at(hour).to_pydatetime()})
        return np.array([first, *(env.step(np.zeros(1, np.float32))[0] for _ in range(steps))])


@pytest.fixture
def forecasts(tmp_path):
    """Row k is issued once the load of `hour + k - 1` is known."""
    names = iter(range(100))

    def forecasts(load, hour, steps=24, has_test=True, others=None, **column):
        path = write_file(tmp_path / f"{next(names)}.csv", load=load, **others or {})
        return observations(home(from_file(path, **column), OBSERVED, steps, has_test), hour, steps)[:, 1:]

    return forecasts


def targets(hour, steps=24):
    return hour - 1 + np.arange(steps + 1)[:, None] + LEADS


def latest_at_same_time(hour, steps=24):
    return targets(hour, steps) - 24 * np.ceil(LEADS / 24).astype(int)


def test_persistence_is_the_latest_known_value_at_the_same_time_of_day(forecasts):
    assert forecasts(LOAD, 100, forecaster="persistence") == pytest.approx(LOAD[latest_at_same_time(100)])
    assert forecasts(LOAD, 100, forecaster="exact") == pytest.approx(LOAD[targets(100)])


def test_learnt_has_a_smaller_error_than_persistence(forecasts):
    errors = {
        name: np.square(forecasts(LOAD, TEST_START, 160, forecaster=name) - LOAD[targets(TEST_START, 160)])
        for name in ("persistence", "learnt")
    }
    assert (errors["learnt"].mean(axis=0) < 0.8 * errors["persistence"].mean(axis=0)).all()


@pytest.mark.parametrize("forecaster", ["persistence", "learnt"])
@pytest.mark.parametrize(("hour", "has_test"), [(0, False), (160, False), (TEST_START, True)])
def test_the_future_changes_no_forecast(forecasts, forecaster, hour, has_test):
    one, other = (
        forecasts(load, hour, has_test=has_test, forecaster=forecaster)
        for load in (LOAD, LOAD + 5 * (hour + 10 <= HOURS))
    )
    assert (one[:11] == other[:11]).all() and (one[11] != other[11]).any()


@pytest.mark.parametrize("forecaster", ["persistence", "learnt", lambda past, times: past.max()])
def test_no_forecast_of_a_training_episode_knows_a_test_period(forecasts, forecaster):
    marked = np.where((HOURS >= TEST_START) & (HOURS < TEST_END), 1e6, LOAD)
    for hour in (TEST_END, TEST_END + 200):
        one, other = (forecasts(load, hour, forecaster=forecaster) for load in (LOAD, marked))
        assert (one == other).all()


def test_learnt_is_fitted_on_no_test_period(tmp_path):
    """The second test period is too late to look back at the first, so only a fit could carry it there."""

    def in_second_test(factor):
        load = np.where((HOURS >= 48) & (HOURS < 144), factor * LOAD[::-1], LOAD)
        written = home(
            from_file(write_file(tmp_path / f"{factor}.csv", load=load), forecaster="learnt"), OBSERVED
        )
        periods = [(48, 144), (24 * 39, 24 * 41)]
        written["agent"]["episode"]["test"] = [
            {"start": str(time_at(a)), "end": str(time_at(b))} for a, b in periods
        ]
        return observations(written, 24 * 39)

    assert (in_second_test(1) == in_second_test(1000)).all()


@pytest.mark.parametrize("forecaster", ["persistence", "learnt"])
def test_the_first_day_goes_on_from_the_latest_value_and_the_second_repeats_it(forecasts, forecaster):
    daily = 2.0 + HOURS % 24
    seen = forecasts(daily, 0, 48, forecaster=forecaster, low=1)
    assert (seen[0] == 1).all() and seen[3, :3] == pytest.approx(daily[2])
    assert seen[24:] == pytest.approx(daily[targets(0, 48)][24:])


def test_it_remembers_the_file_from_before_the_scenarios_start(tmp_path):
    written = home(from_file(write_file(tmp_path / "a.csv", load=LOAD), forecaster="persistence"), OBSERVED)
    seen = observations(written | {"start_time": str(time_at(100))}, 100)[:, 1:]
    assert seen == pytest.approx(LOAD[latest_at_same_time(100)])


def test_learnt_keeps_the_bounds_and_the_nights(forecasts):
    sun = np.sin((HOURS - 6) * np.pi / 12).clip(0).round(6) * np.repeat(LOAD[::24], 24)
    seen = forecasts(sun.clip(0, 1.2), TEST_START, 100, forecaster="learnt", low=0, high=1.2)
    assert seen.min() == 0 and seen.max() == pytest.approx(1.2)
    assert not seen[sun[targets(TEST_START, 100)] == 0].any()


@pytest.mark.parametrize("forecaster", ["persistence", "learnt"])
def test_published_values_are_exact_and_the_others_are_not_known(forecasts, forecaster):
    column = {"forecaster": forecaster, "known_ahead": True, "published_at": "13:00"}
    seen, changed = (forecasts(load, 240, **column) for load in (LOAD, LOAD + (HOURS >= 264)))
    wanted = targets(241)
    is_public = wanted < np.where(np.arange(25) < 13, 264, 288)[:, None]
    assert seen[is_public] == pytest.approx(LOAD[wanted][is_public])
    assert (seen[:13] == changed[:13]).all()
    if forecaster == "persistence":
        assert seen == pytest.approx(forecasts(LOAD, 240, known_ahead=True, published_at="13:00"))


def test_another_column_is_scaled_and_clipped(forecasts):
    column = {"forecaster": {"column": "Day ahead"}, "scale": 2, "high": 210}
    seen = forecasts(LOAD, 100, others={"Day ahead": HOURS}, **column)
    assert seen == pytest.approx(np.minimum(2 * targets(100), 210))


def test_a_function_beside_the_scenario_gets_the_past_and_the_times(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import pandas as pd\n"
        "def last_week(past, times):\n"
        "    assert past.index[-1] + pd.Timedelta('1h') == times[0]\n"
        "    return past[times - pd.Timedelta('7D')]\n"
    )
    written = home(
        from_file(write_file(tmp_path / "a.csv", load=LOAD), forecaster="mine.py:last_week"), OBSERVED
    )
    (tmp_path / "home.yaml").write_text(yaml.safe_dump(written))
    assert observations(tmp_path / "home.yaml", 300)[:, 1:] == pytest.approx(LOAD[targets(300) - 168])
    assert "mine.py" in fingerprints(build(tmp_path / "home.yaml"))


def test_a_function_must_give_a_number_for_each_time(forecasts):
    with pytest.raises(FederateError, match="a finite number for each of the 50 times"):
        forecasts(LOAD, 100, forecaster=lambda past, times: past[-3:])


@pytest.mark.parametrize(
    ("forecaster", "message"),
    [
        ("learned", r"columns\.load\.forecaster.*Did you mean 'learnt'"),
        ({"colum": "a"}, r"columns\.load\.forecaster.*\{column: NAME\}"),
        ({"column": "lod"}, "Did you mean 'load'"),
        ("missing.py:f", r"columns\.load\.forecaster.*there is no file"),
    ],
)
def test_a_wrong_forecaster_is_refused_when_planned(tmp_path, forecaster, message):
    with pytest.raises(ScenarioError, match=message):
        build(home(from_file(write_file(tmp_path / "a.csv", load=LOAD), forecaster=forecaster)))


def assert_same_in_a_batch(make, written, overrides=None):
    """Gives the observations of the batch, as steps by copies by columns."""
    batch, one = make(written, overrides=overrides, num_envs=4), make(written, overrides=overrides)
    rest = np.zeros(one.action_space.shape, np.float32)
    seen = np.array([batch.reset(seed=[0, 1, 2, 3])[0], *(batch.step([rest] * 4)[0] for _ in range(8))])
    for copy in range(4):
        assert ([one.reset(seed=copy)[0], *(one.step(rest)[0] for _ in range(8))] == seen[:, copy]).all()
    return seen


@pytest.mark.parametrize("forecaster", ["learnt", lambda past, times: past.mean(), {"column": "b*"}])
def test_instances_and_drawn_files_are_forecast_alike_in_any_batch(make, tmp_path, forecaster):
    paths = [
        write_file(tmp_path / f"{n}.csv", a1=LOAD * n, a2=household_load(n), b1=HOURS * n, b2=-HOURS)
        for n in (1, 2)
    ]
    source = from_file({"choice": paths}, source="a*", forecaster=forecaster) | {"n_instances": 2}
    seen = assert_same_in_a_batch(make, home(source, OBSERVED | {"topic": "data.*/load"}))
    assert (seen[..., 1:7] != seen[..., 8:]).any()


@pytest.mark.slow
@pytest.mark.parametrize("forecaster", ["persistence", "learnt"])
def test_pv_with_a_drawn_size_is_forecast_alike_in_any_batch(make, forecaster):
    parameters = {"forecaster": forecaster, "forecast_noise": 0, "peak_power": {"uniform": [0, 8000]}}
    overrides = {f"federate_configs.pv.parameters.{key}": value for key, value in parameters.items()}
    overrides["agent.observations"] = [{"topic": "pv.0/P_elec", "forecast": 96}]
    seen = assert_same_in_a_batch(make, "solar_battery", overrides)
    assert seen.max() == 0 and (seen.min(axis=(0, 2)) < 0).all()


def test_pv_takes_a_forecast_of_its_power_from_the_file(tmp_path):
    weather = dict.fromkeys(["ghi", "dni", "dhi", "T_ext", "wind_speed"], 0) | {"Forecast (kW)": HOURS % 7}
    parameters = {
        "path": write_file(tmp_path / "weather.csv", **weather),
        "forecaster": {"column": "Forecast (kW)"},
        "peak_power": 6000,
    } | {"latitude": 45, "longitude": 0, "timezone": "UTC"}
    written = home(from_file(write_file(tmp_path / "a.csv", load=LOAD)), OBSERVED | {"topic": "pv.0/P_elec"})
    written["federate_configs"]["pv"] = {"model": "pv", "parameters": parameters}
    assert observations(written, 100)[:, 1:] == pytest.approx(-1000 * np.minimum(targets(100) % 7, 5))
