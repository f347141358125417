"""Alignment, resampling, gaps, instances and forecasts of the timeseries model."""

import tracemalloc
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest

from cosimgym_env.errors import ParameterError
from cosimgym_env.model_api import Clock, Episode, Setting
from cosimgym_env.models.timeseries import Column, TimeSeries
from paths import ROOT

WEATHER = ROOT / "scenarios" / "data" / "weather.csv"
HOUR = 3600.0


class Run:
    """A prepared model and an episode from the scenario's start."""

    def __init__(
        self, path, start="2024-01-01", hours=3, dt=HOUR, zone=None, instances=1, first_row=None, **parameters
    ):
        """`first_row` is the model's own parameter `start`."""
        first = datetime.fromisoformat(start).replace(tzinfo=ZoneInfo(zone) if zone else None)
        self.setting = Setting(first, first + timedelta(hours=hours), dt, instances)
        self.model = TimeSeries(path=path, start=first_row, **parameters)
        self.model.prepare(self.setting)
        self.episode = Episode(self.setting.span[0], self.setting.timezone)

    def clock(self, elapsed):
        return Clock(self.episode, elapsed, self.setting.dt)

    def values(self, output="x"):
        start, end = self.setting.span
        times = np.arange(0, end - start - 1e-4, self.setting.dt).tolist()
        return [self.model.step({}, self.clock(time))[output] for time in times]


@pytest.fixture
def write(tmp_path):
    def write(times=None, freq="h", start="2024-01-01", **columns):
        if times is None:
            times = pd.date_range(start, periods=len(next(iter(columns.values()))), freq=freq)
        path = tmp_path / f"data{len(list(tmp_path.iterdir()))}.csv"
        pd.DataFrame({"time": times, **columns}).to_csv(path, index=False)
        return path

    return write


def x(**column):
    return {"x": Column(**column)}


def test_the_bundled_weather_covers_2024_with_one_output_a_column():
    run = Run(WEATHER, hours=366 * 24, dt=900.0)
    table = pd.read_csv(WEATHER, index_col=0)
    assert list(run.model.outputs) == ["T_ext", "ghi", "dni", "dhi", "wind_speed"]
    assert not any(port.known_ahead for port in run.model.outputs.values())
    assert run.model.reset(run.episode) == table.iloc[0].to_dict()
    assert run.values("T_ext") == table["T_ext"].repeat(4).tolist()


@pytest.mark.parametrize(
    ("dt", "resample", "expected"),
    [
        (1800, None, [0, 0, 4, 4, 8, 8, 2, 2]),
        (7200, None, [2, 5]),
        (7200, "hold", [0, 8]),
        (1800, "interpolate", [0, 2, 4, 6, 8, 5, 2, 2]),
        (2400, "average", [0, 2, 4, 8, 5, 2]),
    ],
)
def test_resampling(write, dt, resample, expected):
    assert Run(write(x=[0, 4, 8, 2]), hours=4, dt=dt, columns=x(resample=resample)).values() == expected


@pytest.mark.parametrize("dt", [60, 420, 900, 3600])
def test_averaging_conserves_energy(write, dt):
    power = np.random.default_rng(0).uniform(0, 5000, 7 * 12)
    run = Run(write(x=power, freq="5min"), hours=7, dt=dt, columns=x(resample="average"))
    assert sum(run.values()) * dt == pytest.approx(power.sum() * 300, rel=1e-12)


def test_periods_below_a_second_meet_their_rows(write):
    assert Run(write(x=range(360), freq="100ms"), hours=0.01, dt=0.1).values() == list(range(360))


def test_timestamps_may_end_their_interval(write):
    path = write(x=[1, 2, 3], start="2024-01-01 01:00")
    assert Run(path, timestamps="end").values() == [1, 2, 3]
    ramp = Run(path, dt=1800, timestamps="end", columns=x(resample="interpolate"))
    assert ramp.values() == [1, 1, 1, 1.5, 2, 2.5]
    with pytest.raises(ParameterError, match="timestamps: end"):
        Run(path)


def test_months_are_not_gaps(write):
    run = Run(write(x=[1, 2, 3], freq="MS"), hours=91 * 24, dt=24 * HOUR, fill="hold")
    assert run.values() == [1] * 31 + [2] * 29 + [3] * 31
    assert Run(write(x=range(12), freq="MS"), hours=366 * 24, dt=24 * HOUR).values()[-1] == 11


def test_an_episode_may_start_between_steps(write):
    run = Run(write(x=range(8), freq="30min"), hours=4)
    assert run.model.reset(Episode(run.episode.timestamp + 1800)) == {"x": 1.5}
    copies = Episode(run.episode.timestamp + np.array([[0.0], [900.0]]), instance=np.array([[0]]))
    assert run.model.reset(copies)["x"].tolist() == [[0.5], [1.0]]


def test_steps_beyond_the_data_hold_its_ends(write):
    run = Run(write(x=[1, 2, 3]))
    assert run.model.forecast("x", run.clock(-HOUR), np.array([0, 1, 3, 4, 9999]) * HOUR).tolist() == [
        *(1, 1, 3, 3, 3)
    ]


def test_forecasts_read_data_past_the_end(write):
    run = Run(write(x=range(6)))
    assert run.model.forecast("x", run.clock(2 * HOUR), np.array([1, 2]) * HOUR).tolist() == [3, 4]


@pytest.mark.parametrize("empty_cells", [False, True])
@pytest.mark.parametrize(
    ("fill", "expected"), [("hold", [2, 2]), ("interpolate", [4, 6]), (0, [0, 0]), (None, None)]
)
def test_a_gap_is_an_error_unless_filled(write, empty_cells, fill, expected):
    data = pd.Series([1, 2, None, None, 8, 9], pd.date_range("2024-01-01", periods=6, freq="h"))
    data = data if empty_cells else data.dropna()
    path = write(data.index, x=data.to_numpy())
    if fill is None:
        with pytest.raises(ParameterError, match=r"2024-01-01 02:00 to 2024-01-01 04:00.*fill: hold"):
            Run(path, hours=6)
        assert Run(path, hours=2).values() == [1, 2]
    else:
        assert Run(path, hours=6, fill=fill).values() == [1, 2, *expected, 8, 9]
        assert Run(path, hours=6, fill=99, columns=x(fill=fill)).values()[2:4] == expected


def test_a_span_beyond_the_data_is_an_error_unless_filled_or_repeated(write):
    path = write(x=[1, 2, 3])
    with pytest.raises(ParameterError, match=r"covers 2024-01-01 00:00 to 2024-01-01 03:00.*repeat.*fill"):
        Run(path, hours=5)
    assert Run(path, hours=5, fill="hold").values() == [1, 2, 3, 3, 3]
    assert Run(path, start="2023-12-31 23:00", hours=5, repeat="end_to_end").values() == [3, 1, 2, 3, 1]
    with pytest.raises(ParameterError, match="repeat: yearly"):
        Run(path, start="2025-01-01", fill="hold")


def test_a_year_maps_onto_any_other(write):
    def dates(start, days):
        return [day.month * 100 + day.day for day in pd.date_range(start, periods=days)]

    def mapped(path, start, days):
        return Run(path, start, days * 24, 24 * HOUR, repeat="yearly").values()

    from_july = write(x=dates("2022-07-01", 365), start="2022-07-01", freq="D")
    assert mapped(from_july, "2027-12-30", 400) == [
        min(d, 228) if d == 229 else d for d in dates("2027-12-30", 400)
    ]
    leap_year = write(x=dates("2020-01-01", 366), start="2020-01-01", freq="D")
    assert mapped(leap_year, "2023-01-01", 731) == dates("2023-01-01", 731)


ROME = "Europe/Rome"
CHANGES = pytest.mark.parametrize(("day", "hours"), [("2024-03-31", 23), ("2024-10-27", 25)])


@CHANGES
@pytest.mark.parametrize("style", ["local", "offsets", "utc", "newest first", "standard time"])
def test_daylight_saving(write, day, hours, style):
    times = pd.date_range(day, periods=hours, freq="h", tz=ROME)
    written, parameters = {
        "offsets": (times, {}),
        "utc": (times.tz_convert("UTC").strftime("%Y-%m-%dT%H:%MZ"), {}),
        "standard time": (times.tz_convert("+01:00").tz_localize(None), {"timezone": "+01:00"}),
    }.get(style, (times.tz_localize(None), {}))
    order = slice(None, None, -1 if style == "newest first" else 1)
    path = write(written[order], x=np.arange(hours)[order])
    assert Run(path, day, 24, zone=ROME, **parameters).values() == list(range(hours))


@CHANGES
@pytest.mark.parametrize("old_clock", [False, True])
def test_daylight_saving_with_timestamps_at_the_end(write, day, hours, old_clock):
    begins, quarter = pd.date_range(day, periods=hours * 4, freq="15min", tz=ROME), pd.Timedelta("15min")
    ends = begins.tz_localize(None) + quarter if old_clock else (begins + quarter).tz_localize(None)
    run = Run(write(ends, x=range(hours * 4)), day, 24, 900, ROME, timestamps="end")
    assert run.values() == list(range(hours * 4))


@CHANGES
def test_a_local_file_asks_for_its_zone(write, day, hours):
    path = write(pd.date_range(day, periods=hours, freq="h", tz=ROME).tz_localize(None), x=range(hours))
    with pytest.raises(ParameterError, match="timezone"):
        Run(path, day, 23)
    assert Run(path, day, 23, timezone=ROME).values() == list(range(23))


def test_a_file_that_ignores_daylight_saving_asks_for_its_offset(write):
    with pytest.raises(ParameterError, match=r"timezone: .*line 4: 2024-03-31 02:00 does not exist"):
        Run(write(x=range(24), start="2024-03-31"), "2024-03-31", 12, zone=ROME)


def test_shuffled_rows_cannot_tell_the_repeated_hour_apart(write):
    times = pd.date_range("2024-10-27", periods=25, freq="h", tz=ROME).tz_localize(None)
    order = np.random.default_rng(0).permutation(25)
    with pytest.raises(ParameterError, match="02:00 occurs twice"):
        Run(write(times[order], x=order), "2024-10-27", 24, zone=ROME)


def test_files_in_other_zones_are_shifted(write):
    path = write(x=range(24))
    assert Run(path, "2024-01-01 10:00", zone=ROME, timezone="America/New_York").values() == [4, 5, 6]


def test_a_scenario_without_a_zone_keeps_the_clock_of_the_file(write):
    assert Run(write(x=[1, 2, 3], start="2024-07-01T00:00+02:00"), "2024-07-01").values() == [1, 2, 3]


@pytest.mark.parametrize(
    ("day", "expected"),
    [("2024-07-01", [0, 1, 2, 3]), ("2024-03-31", [0, 1, 3]), ("2024-10-27", [0, 1, 2, 2, 3])],
)
def test_a_repeated_day_follows_the_wall_clock(write, day, expected):
    assert Run(write(x=range(24)), day, 4, zone=ROME, repeat="end_to_end").values() == expected


def test_columns_choose_and_describe_the_outputs(write):
    path = write(**{"Energy [kWh]": [1, 2, 3], "unused": [1, None, "broken"]})
    run = Run(path, columns=x(source="Energy [kWh]", scale=4, units="kW", low=0, high=20, known_ahead=True))
    (port,) = run.model.outputs.values()
    assert (port.units, port.low, port.high, port.known_ahead) == ("kW", 0, 20, True)
    assert run.values() == [4, 8, 12]


def test_a_value_beyond_its_bounds_is_refused(write):
    path = write(x=[1, -999, 3])
    with pytest.raises(ParameterError, match=r"line 3: -999 .* below the low of 0.*missing_values"):
        Run(path, columns=x(low=0))
    assert Run(path, columns=x(low=0), missing_values=(-999,), fill="interpolate").values() == [1, 2, 3]


@pytest.mark.parametrize("source", ["house * [W]", ("house 1 [W]", "house 2 [W]")])
@pytest.mark.parametrize("resample", ["hold", "average", "interpolate"])
@pytest.mark.parametrize("late", [0.0, 1e-3], ids=["precomputed", "between steps"])
def test_columns_are_dealt_out_to_instances(write, source, resample, late):
    path = write(**{"house 1 [W]": [1, 2, 3], "shared": [7, 8, 9], "house 2 [W]": [4, 5, 6]})
    run = Run(path, instances=2, columns=x(source=source, resample=resample) | {"shared": None})
    start, both = run.episode.timestamp + late, np.array([[0, 1]])
    assert run.model.reset(Episode(start, instance=1)) == pytest.approx({"x": 4, "shared": 7}, abs=1e-5)
    np.testing.assert_allclose(run.model.reset(Episode(start, instance=both))["x"], [[1, 4]], atol=1e-5)
    clock = Clock(Episode(start + np.array([[0], [HOUR]]), instance=both), 0.0, HOUR)
    np.testing.assert_allclose(run.model.step({}, clock)["x"], [[1, 4], [2, 5]], atol=1e-5)
    ahead = run.model.forecast("x", clock, np.full((1, 1, 1), HOUR))
    np.testing.assert_allclose(ahead, [[[2, 5], [3, 6]]], atol=1e-5)
    with pytest.raises(ParameterError, match=r"names 2 columns.*3 instances"):
        Run(path, instances=3, columns=x(source=source))


def test_noisy_forecasts_are_seeded_bounded_and_leave_the_truth_alone(write):
    run = Run(write(x=[10] * 2001), hours=2001, columns=x(forecast_noise=2, high=16))
    lead = np.arange(1, 2001) * HOUR

    def forecast(seed, elapsed=0.0):
        return run.model.forecast("x", Clock(Episode(run.episode.timestamp, seed=seed), elapsed, HOUR), lead)

    assert forecast(1).mean() == pytest.approx(10, abs=0.15)
    assert forecast(1).std() == pytest.approx(2, rel=0.05)
    assert forecast(1).max() == 16
    assert (forecast(1) == forecast(1)).all()
    for other in forecast(2), forecast(1, -HOUR), np.roll(forecast(1, HOUR), 1):
        assert abs(np.corrcoef(forecast(1), other)[0, 1]) < 0.1
    copies = Episode(run.episode.timestamp, seed=np.array([[1], [2]]), instance=np.array([[0]]))
    batch = run.model.forecast("x", Clock(copies, np.zeros((2, 1)), HOUR), lead[:, None, None])
    np.testing.assert_allclose(batch[:, 1, 0], forecast(2))
    assert set(run.values()) == {10}


def test_tomorrows_prices_are_hidden_until_published(write):
    run = Run(write(x=range(72)), hours=72, zone=ROME, columns=x(published_at="13:00"))
    lead = np.array([1, 12, 30, 40]) * HOUR
    assert run.model.forecast("x", run.clock(12 * HOUR), lead).tolist() == [13, 0, 18, 4]
    assert run.model.forecast("x", run.clock(13 * HOUR), lead).tolist() == [14, 25, 43, 29]


def test_no_price_of_a_day_with_25_hours_leaks(write):
    path = write(pd.date_range("2024-10-26", periods=49, freq="h", tz=ROME), x=range(49))
    run = Run(path, "2024-10-26", 48, zone=ROME, columns=x(published_at="13:00"))
    assert run.model.forecast("x", run.clock(0.0), np.arange(49) * HOUR).max() == 23


def test_a_year_at_one_second_takes_little_memory():
    tracemalloc.start()
    run = Run(WEATHER, hours=366 * 24, dt=1.0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    expected = pd.read_csv(WEATHER)["T_ext"][[4999, 5000]].tolist()
    assert [run.model.step({}, run.clock(5000 * HOUR + late))["T_ext"] for late in (-1, 0)] == expected


def test_a_file_is_read_once_until_it_changes(write):
    path = write(x=[1, 2, 3])
    assert Run(path).values() == Run(path, instances=5).values() == Run(path, dt=1800).values()[::2]
    assert Run(path).model.read() is Run(path, instances=5, dt=1800).model.read()
    path.write_text(path.read_text().replace(",3", ",30"))
    assert Run(path).values() == [1, 2, 30]


@CHANGES
def test_a_repeated_day_of_quarter_hours_crosses_a_clock_change(write, day, hours):
    shown = pd.date_range(day, periods=hours * 4, freq="15min", tz=ROME)
    expected = np.maximum.accumulate(shown.hour * 4 + shown.minute // 15)
    run = Run(write(x=range(96), freq="15min"), day, 24, 900, ROME, repeat="end_to_end")
    assert run.values() == list(expected)
