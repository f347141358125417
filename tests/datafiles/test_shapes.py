"""What files say of themselves, and tables that are not one timestamp and its values in each row."""

import json
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from test_downloads import as_german_csv, as_workbook, rows
from test_timeseries import Run, x

from cosimgym_env.errors import ParameterError

CHICAGO, ROME = "America/Chicago", "Europe/Rome"


def counting(first, count):
    return [first + at + 0.5 for at in range(count)]


def numbered(header, row, in_a_day, days=("2024-06-01", "2024-06-02")):
    """Row i has the value i + 0.5. The fields are the day, and n and hour and quarter, which count from 1."""
    lines = (
        f"{row.format(day=day, n=n + 1, hour=n // 4 + 1, quarter=n % 4 + 1, n0=n)},{at * in_a_day + n}.5\n"
        for at, day in enumerate(days)
        for n in range(in_a_day)
    )
    return f"{header},x\n" + "".join(lines)


def day_rows(names, days=("2024-06-01", "2024-06-02")):
    lines = (",".join([day, *map(str, counting(at * len(names), len(names)))]) for at, day in enumerate(days))
    return "\n".join([",".join(["date", *names]), *lines]) + "\n"


def clock(pattern, count, first=0):
    times = pd.date_range("2024-01-01", periods=count + 2, freq=f"{1440 // count}min")[first:]
    return [pattern.format(times[at], times[at + 1]) for at in range(count)]


ENDS = rows("{end:%Y-%m-%d %H:%M},{value}", "2024-06-01")
# The text, and the rows in an hour. At 06:00 on 1 June, each has reached the row of that time.
SAY_THEIR_TIMES = {
    "HourEnding": (numbered("DeliveryDate,HourEnding", "{day},{n:02}:00", 24), 1),
    "hour ending, as a number": (numbered("Date,Hour_End", "{day},{n}", 12, ["2024-06-01"]), 1),
    "a day that ends at 24:00": (numbered("Date,Time", "{day},{n:02}:00", 24), 1),
    "an hour's minutes as its interval": (
        "date,hour,interval,x\n" + rows("{time:%Y-%m-%d,%H,%M},{value}", "2024-06-01", freq="30min"),
        2,
    ),
    "a minimum is no minute": (
        "date,hour,Min,Max,x\n" + rows("{time:%Y-%m-%d,%H},3,9,{value}", "2024-06-01"),
        1,
    ),
    "a name that only seems to": ("time (to the minute),x\n" + rows("{time},{value}", "2024-06-01"), 1),
    "period_end": ("period_end,x\n" + ENDS, 1),
    "Bis": ("Zeitstempel bis,x\n" + ENDS, 1),
    "a line about the times": ("All times are hour ending\ntime,x\n" + ENDS, 1),
    "a title that only seems to": (
        "Period ending 30 June\ntime,x\n" + rows("{time},{value}", "2024-06-01"),
        1,
    ),
    "a later column in UTC": (
        "issued,GMTIntervalEnd,x\n" + rows("2024-05-01 12:00,{end:%Y-%m-%d %H:%M},{value}", "2024-06-01"),
        1,
    ),
    "hour and quarter": (
        numbered("DeliveryDate,DeliveryHour,DeliveryInterval", "{day},{hour},{quarter}", 96),
        4,
    ),
    "the same in capitals, with a total": (
        numbered("DATE,DELIVERYHOUR,DELIVERYINTERVAL", "{day},{hour},{quarter}", 96) + "Total,2400,480,1\n",
        4,
    ),
    "hour beside the day's quarter": (numbered("Date,Hour,Period", "{day},{hour},{n}", 96), 4),
    "settlement periods": (numbered("SETTLEMENT_DATE,SETTLEMENT_PERIOD", "{day} 00:00:00,{n}", 48), 2),
    "periods beside a date in parts": (numbered("Year,Month,Day,Period", "2024,6,{day},{n}", 24, "12"), 1),
    "hour and minute": (
        "date,hour,minute,x\n" + rows("{time:%Y-%m-%d,%H,%M},{value}", "2024-06-01", freq="30min"),
        2,
    ),
    "hours beside a tariff's period": (numbered("date,hour,period", "{day},{n0},2", 24), 1),
    "a row a day, with ranges": (day_rows(clock("{:%H:%M}-{:%H:%M}", 96)), 4),
    "a row a day, with ends": (day_rows(clock("{:%-H:%M}", 48, first=1)), 2),
    "a row a day, with AM and PM": (day_rows(clock("{:%-I:%M %p} kWh", 24)), 1),
    "a row a day, with numbered hours": (day_rows([f"HE {n}" for n in range(1, 25)]), 1),
}


@pytest.mark.parametrize("saved", [str.encode, as_workbook, as_german_csv])
@pytest.mark.parametrize("case", SAY_THEIR_TIMES)
def test_a_file_that_says_its_times_needs_no_parameter(save, case, saved):
    text, in_an_hour = SAY_THEIR_TIMES[case]
    run = Run(save(saved(text)), "2024-06-01 06:00", hours=2, dt=3600 / in_an_hour, zone="UTC")
    assert run.values("value" if "a row a day" in case else "x") == counting(6 * in_an_hour, 2 * in_an_hour)


def test_a_day_may_end_with_00_00_of_its_own_date(save):
    path = save("date,time,x\n" + rows("{time:%Y-%m-%d},{end:%H:%M},{value}", "2024-06-01"))
    assert Run(path, "2024-06-01", hours=48).values() == counting(0, 48)


def local_days(first, zone, freq):
    return pd.date_range(
        first, pd.Timestamp(first) + pd.Timedelta("3D"), freq=freq, tz=zone, inclusive="left"
    )


def by_the_clock(times):
    lines = (f"{t:%Y-%m-%d},{t.hour + 1},{t.minute // 15 + 1},{at}.5\n" for at, t in enumerate(times))
    return "date,hour,interval,x\n" + "".join(lines)


def counted_through(times):
    numbers = times.to_series().groupby(times.date).cumcount() + 1
    name = "ora" if times.freq == "h" else "period"
    return f"date,{name},x\n" + "".join(
        f"{t:%Y-%m-%d},{n},{at}.5\n" for at, (t, n) in enumerate(numbers.items())
    )


def with_25_columns(times):
    days = pd.Series(counting(0, len(times)), times).groupby(times.date).agg(list)
    table = pd.DataFrame(days.tolist(), days.index).reindex(columns=range(25))
    return table.rename(columns=lambda at: f"H{at + 1}").to_csv()


@pytest.mark.parametrize("first", ["2024-03-30", "2024-10-26"])
@pytest.mark.parametrize(
    ("write", "freq"),
    [(by_the_clock, "15min"), (counted_through, "h"), (counted_through, "30min"), (with_25_columns, "h")],
)
def test_numbered_intervals_across_a_clock_change(save, write, freq, first):
    times = local_days(first, ROME, freq)
    run = Run(save(write(times)), first, hours=72, dt=(times[1] - times[0]).total_seconds(), zone=ROME)
    assert run.values(next(iter(run.model.outputs))) == counting(0, len(times))


@pytest.mark.parametrize(
    "line",
    [
        "The value for missing source data that cannot be computed: -999",
        "# NODATA_value,-999.0",
        "-999 marks missing data",
    ],
)
def test_the_code_for_missing_values_above_the_header_is_no_value(save, line):
    path = save(f"{line}\nMissing: 2\ntime,x\n" + rows("{time},2", "2024-01-01").replace(",2", ",-999", 1))
    with pytest.raises(ParameterError, match="has no value from 2024-01-01 00:00"):
        Run(path)
    assert Run(path, fill=7).values() == [7, 2, 2]


POWER = "NASA/POWER Hourly\nDates (month/day/year): 06/01/2024 through 06/02/2024 in {}\n"
POWER += "Location: Latitude  36.1   Longitude -109.9\nYEAR,MO,DY,HR,x\n"
HOURS = rows("{time:%Y-%m-%d %H:%M},{value}", "2024-06-01")
# The text, and its row at noon of Chicago's summer time, which is 17:00 in UTC.
KINDS_OF_TIME = {
    "solar": (POWER.format("LST") + rows("{time:%Y,%-m,%-d,%-H},{value}", "2024-06-01"), 10),
    "UTC": (POWER.format("UTC") + rows("{time:%Y,%-m,%-d,%-H},{value}", "2024-06-01"), 17),
    "local standard": ("Date/Time (LST),x\n" + HOURS, 11),
    "standard, above the header": ("Times are in local standard time\ntime,x\n" + HOURS, 11),
    "EST": ("time (EST),x\n" + HOURS, 12),
    "prevailing": ("datetime_beginning_ept,x\n" + HOURS, 13),
    "a zone in each row": ("time,Time Zone,x\n" + HOURS.replace(",", ",PDT,"), 10),
}


@pytest.mark.parametrize("kind", KINDS_OF_TIME)
def test_the_kind_of_time_is_obeyed(save, kind):
    text, row = KINDS_OF_TIME[kind]
    assert Run(save(text), "2024-06-01 12:00", zone=CHICAGO).values() == counting(row, 3)


def test_est_has_daylight_saving_if_the_rows_show_it(save):
    text = "time (EST),x\n" + rows("{time:%Y-%m-%d %H:%M},{value}", "2024-03-10", zone="America/New_York")
    assert Run(save(text), "2024-03-10 17:00", zone="UTC").values() == counting(12, 3)


def test_radiation_from_open_meteo_is_of_the_preceding_hour(save):
    hourly = {"time": [f"2024-01-01T{hour:02}:00" for hour in range(5)], "temperature_2m": [*range(5)]}
    path = save(json.dumps({"utc_offset_seconds": 0, "hourly": hourly | {"diffuse_radiation": [*range(5)]}}))
    assert Run(path).values("temperature_2m") == [0, 1, 2]
    assert Run(path).values("diffuse_radiation") == [1, 2, 3]
    assert Run(path, timestamps="end").values("diffuse_radiation") == [1, 2, 3]


@pytest.mark.parametrize(
    "text",
    [
        "x\n0.5\n1.5\n2.5\n3.5\n\n",
        "x\n0,5\n1,5\n2,5\n3,5\n",
        "Load of a house\nx;y\nkW;-\n0,5;1\n1,5;\n2,5;1\n3,5;1\nTotal;3\n",
        "month,hour,x\n" + "".join(f"3,{at + 1},{at}.5\n" for at in range(300)),
    ],
)
def test_rows_without_times_are_evenly_spaced_across_a_clock_change(save, text):
    rows = {"first_row": datetime(2024, 3, 31), "interval": 3600.0}
    assert Run(save(text), "2024-03-31", hours=5, zone=ROME, columns=x(), **rows).values() == counting(0, 4)


@pytest.mark.parametrize("text", ["x,y\nNaN,1\n,1\n3,1\n", "x\nNaN\nNA\n3\n"])
def test_first_rows_with_a_gap_keep_their_place(save, text):
    run = Run(save(text), first_row=datetime(2024, 1, 1), interval=3600.0, fill=0)
    assert run.values() == [0, 0, 3]


@pytest.mark.parametrize("text", ["x\n\n1\n2\n3\n", "x\n1\n\n2\n3\n", "x\n1\n#DIV/0!\n2\n3\n"])
def test_a_line_without_values_among_rows_without_times_is_refused(save, text):
    with pytest.raises(ParameterError, match="holds no values"):
        Run(save(text), first_row=datetime(2024, 1, 1), interval=3600.0)


METER = "time,x\n2024-01-01 00:00,100\n2024-01-01 00:30,101\n2024-01-01 01:00,104\n2024-01-01 01:30,104\n"
METER += "2024-01-01 02:00,106\n2024-01-01 02:30,107\n2024-01-01 03:00,110\n"


@pytest.mark.parametrize("header", ["time", "end"])
@pytest.mark.parametrize("dt", [600, 2700, 3600])
def test_a_running_total_keeps_its_energy_at_any_period(save, dt, header):
    run = Run(save(METER.replace("time", header)), dt=dt, columns=x(running_total=True, units="kWh"))
    readings = np.interp(np.arange(0, 10801, dt), np.arange(7) * 1800, [100, 101, 104, 104, 106, 107, 110])
    assert run.values() == pytest.approx(np.diff(readings) * 3600 / dt)
    assert run.model.outputs["x"].units == "kW"


@pytest.mark.parametrize("header", ["time", "end"])
@pytest.mark.parametrize("gap", ["", "2024-01-01 01:00,\n"])
@pytest.mark.parametrize("fill", ["interpolate", "hold", 0])
def test_a_gap_in_a_running_total_loses_no_energy(save, gap, fill, header):
    path = save(METER.replace("2024-01-01 01:00,104\n", gap).replace("time", header))
    with pytest.raises(ParameterError, match="give fill: interpolate"):
        Run(path, columns=x(running_total=True))
    assert Run(path, dt=1800, columns=x(running_total=True), fill=fill).values() == [2, 3, 3, 4, 2, 6]


@pytest.mark.parametrize(("kind", "expected"), [("restarts", [4, 2, 4]), ("net", [4, 2, -102])])
def test_a_total_that_falls_needs_a_reason(save, kind, expected):
    path = save(METER.replace("107", "1").replace("110", "4"))
    with pytest.raises(ParameterError, match=f"line 7: .* falls from 106 to 1.* running_total: {kind}"):
        Run(path, columns=x(running_total=True))
    assert Run(path, columns=x(running_total=kind)).values() == expected


def test_a_running_total_repeats_without_a_fall(save):
    run = Run(save(METER), hours=6, columns=x(running_total=True), repeat="end_to_end")
    assert run.values() == [4, 2, 4] * 2


def test_each_instance_may_have_its_own_scale(save):
    path = save("time,x\n" + HOURS)
    for scale in ([1, 2, -4], {"per_instance": [1, 2, -4]}):
        run = Run(path, "2024-06-01", instances=3, columns=x(scale=scale))
        run.episode.instance = np.arange(3)
        assert run.values()[1].tolist() == [1.5, 3, -6]
    with pytest.raises(ParameterError, match="a list of 2"):
        Run(path, "2024-06-01", instances=2, columns=x(scale=[1, 2, 3]))


def nem12(meter, suffix, units, minutes, day, value, quality="A"):
    values = ",".join(str(value * (1 + at * minutes // 60)) for at in range(1440 // minutes))
    return f"200,{meter},E1B1,1,{suffix},N1,9,{units},{minutes},\n300,{day},{values},{quality},,,20240201\n"


def test_nem12_gives_powers_in_the_markets_time_when_the_interval_changes(save):
    days = nem12("M1", "E1", "kWh", 30, 20240101, 0.5) + nem12("M1", "E1", "WH", 5, 20240102, 250)
    run = Run(save(f"100,NEM12,202402010000,A,B\n{days}900\n"), "2024-01-02", zone="Australia/Sydney")
    assert run.values("E1") == pytest.approx([24, 3, 6])
    assert run.model.outputs["E1"].units == "kW"


def test_nem12_has_a_column_for_each_meter_and_gaps_where_its_quality_is_null(save):
    path = save(
        nem12("M1", "E1", "kWh", 30, 20240101, 1)
        + nem12("M2", "E1", "kWh", 30, 20240101, 2, "V")
        + "400,1,2,A,,\n400,3,4,N,,\n400,5,48,A,,\n"
    )
    assert Run(path, columns=x(source="M1 E1")).values() == [2, 4, 6]
    assert Run(path, columns=x(source="M2 E1"), fill=0).values() == [4, 0, 12]


FRAME = pd.DataFrame(
    {"x": counting(0, 30), "y": 1}, pd.date_range("2024-01-01", periods=30, freq="h", name="t")
)
RECORDS = json.loads(FRAME.reset_index().to_json(orient="records", date_format="iso"))
JSON = {
    **{
        form: FRAME.to_json(orient=form, date_format="iso") for form in ("columns", "index", "split", "table")
    },
    "records": json.dumps(RECORDS),
    "lines": "\n".join(map(json.dumps, RECORDS)),
    "nested": json.dumps([{"links": [{"rel": "a"}, {"rel": "b"}], "result": {"rows": RECORDS}}]),
    "a chart": json.dumps(
        {
            "t": [each["t"] for each in RECORDS],
            "series": [{"name": name, "data": FRAME[name].tolist()} for name in FRAME],
        }
    ),
    "lists": json.dumps({"unit": "kW", "t": [each["t"] for each in RECORDS], "x": FRAME["x"].tolist()}),
}


@pytest.mark.parametrize("form", JSON)
def test_json(save, form):
    assert Run(save(JSON[form]), "2024-01-01 05:00").values() == counting(5, 3)


def test_modelica_weather_is_that_of_its_epw_file(save):
    def row(hour):
        readings = f"{hour % 50}\t0\t50\t99000\t0\t0\t0\t{hour % 700}\t0\t0\t0\t0\t0\t0\t{hour * 10}\t2"
        return f"{hour * 3600.0}\t{readings}" + "\t0" * 13

    lines = [
        "#1",
        "double tab1(8760,30)",
        "#LOCATION,Town,,,TMY3,1,41.9,-87.9,-6.0,201",
        *map(row, range(8760)),
    ]
    path = save("\n".join(lines))
    run = Run(path, "2024-01-02 18:00", zone="UTC")
    assert (run.values("T_ext"), run.values("ghi")) == ([36, 37, 38], [37, 38, 39])
    assert run.values("wind_direction") == [0, 10, 20]
    assert Run(path, "2024-12-31 22:00").values("ghi") == [8759 % 700, 0, 1]


@pytest.mark.parametrize(("header", "first"), [("time", 0), ("end", 1)])
@pytest.mark.parametrize("repeat", ["yearly", "end_to_end"])
def test_a_closing_row_leaves_no_gap_and_no_shift(save, repeat, header, first):
    path = save(f"{header},x\n" + rows("{time},{value}", "2023-01-01", 365 * 4 + 1, "6h"))
    run = Run(path, "2023-12-31 18:00", hours=30, dt=6 * 3600, repeat=repeat)
    assert run.values()[2:] == counting(first + 1, 3)


@pytest.mark.parametrize(
    "parameters",
    [{"interval": 3600.0}, {"row_per_day": True}, {"records": "data"}],
    ids=lambda each: next(iter(each)),
)
def test_a_parameter_that_would_do_nothing_is_refused(save, parameters):
    with pytest.raises(ParameterError, match=f"remove {next(iter(parameters))}"):
        Run(save("time,x\n" + HOURS), "2024-06-01", **parameters)
