"""What an error advises is read from its message, and must then give the right values."""

import json
import re

import pytest
import yaml
from test_downloads import HISTORY, as_workbook, rows
from test_shapes import RECORDS, ROME, counted_through, day_rows, local_days, numbered
from test_timeseries import Run

from cosimgym_env.errors import ParameterError
from cosimgym_env.models.timeseries import Column, TimeSeries
from cosimgym_env.plan.federates.parameters import fields_of

PLAIN = "time,x\n" + rows("{time},{value}", "2024-06-01")
FIRST = [0.5, 1.5, 2.5]


def counted(first, step):
    return "time,x\n" + "".join(f"{first + at * step},{at}.5\n" for at in range(30))


def two_series(header, one, other):
    lines = (f"2024-06-01 {at:02}:00,{one},{at}.5\n2024-06-01 {at:02}:00,{other},3\n" for at in range(24))
    return f"time,{header},x\n" + "".join(lines)


# The file, the parameters that the message gives a value for, the values with them, and the scenario.
CASES = {
    "stacked sensors": (HISTORY, "where", FIRST, {"zone": "UTC"}),
    "two rows a time": (two_series("flow", "import", "export"), "where", FIRST, {}),
    "numbered meters": (two_series("unit", 7, 8), "where", FIRST, {}),
    "long meter numbers": (two_series("EAN", 871000000000000001, 871000000000000002), "where", FIRST, {}),
    "two tables": (PLAIN + "\ntime,y\n" + rows("{time},1", "2024-06-01"), "header_row", FIRST, {}),
    "two sheets": (as_workbook(PLAIN, Other=PLAIN.replace(".5", "")), "sheet", FIRST, {}),
    "spaces": ("time x\n" + rows("{time:%Y-%m-%dT%H:%M} {value}", "2024-06-01"), "separator", FIRST, {}),
    "seconds since 1970": (counted(1717200000, 3600), "time_format", FIRST, {}),
    "milliseconds": (counted(1717200000000, 3600000), "time_format", FIRST, {}),
    "days since 1900": (counted(45444, 1 / 24), "time_format", FIRST, {}),
    "digits only": ("time,x\n" + rows("{time:%Y%m%d%H},{value}", "2024-06-01"), "time_format", FIRST, {}),
    "day first, with 24:00": (
        "time,x\n01/06/2024 23:00,0.5\n01/06/2024 24:00,1.5\n02/06/2024 01:00,2.5\n",
        "time_format",
        FIRST,
        {"start": "2024-06-01 23:00"},
    ),
    "times that end": (PLAIN, "timestamps", FIRST, {"start": "2024-05-31 23:00"}),
    "times in the middle": (PLAIN, "timestamps", FIRST, {"start": "2024-05-31 23:30"}),
    "another year": (PLAIN, "repeat", FIRST, {"start": "2026-06-01"}),
    "another month": (PLAIN, "repeat", FIRST, {"start": "2024-07-01"}),
    "a gap": (PLAIN.replace(",1.5", ","), "fill", [0.5, 0.5, 2.5], {}),
    "clocks go back": (
        "time,x\n" + rows("{time:%Y-%m-%d %H:%M},{value}", "2024-11-03", zone="America/New_York"),
        "timezone",
        [1.5, 2.5, 3.5],
        {"start": "2024-11-03 01:00"},
    ),
    "no daylight saving": (
        "time,x\n" + rows("{time},{value}", "2024-03-31"),
        "timezone",
        [1.5, 2.5, 3.5],
        {"start": "2024-03-31 01:00", "hours": 4, "zone": "Europe/Rome"},
    ),
    "a second clock": (
        "stamp,shown,x\n" + rows("{time},{local:%Y-%m-%d %H:%M},{value}", "2024-06-01"),
        "timezone",
        FIRST,
        {"start": "2024-06-01 02:00", "zone": "Europe/Berlin"},
    ),
    "no daylight saving, in autumn": (
        "time,x\n" + rows("{time},{value}", "2024-10-26"),
        "timezone",
        [22.5, 23.5, 24.5, 25.5, 26.5, 27.5],
        {"start": "2024-10-26 23:00", "hours": 5, "zone": ROME},
    ),
    "no daylight saving, in summer": (
        "time,x\n" + rows("{time},{value}", "2024-03-31", 72),
        "timezone",
        [47.5, 48.5, 49.5],
        {"start": "2024-04-02", "zone": ROME},
    ),
    "hours that end, flagged when the clocks go back": (
        "day,HourEnding,x,DSTFlag\n"
        + "".join(f"2024-11-03,0{h}:00,{at}.5,{'NNYNN'[at]}\n" for at, h in enumerate("12234")),
        "timezone",
        FIRST,
        {"start": "2024-11-03"},
    ),
    "a day of 25 hours": (
        counted_through(local_days("2024-10-27", ROME, "h")),
        "timezone",
        [24.5, 25.5, 26.5],
        {"start": "2024-10-28"},
    ),
    "a code for missing values": (
        PLAIN.replace(",1.5", ",-999"),
        "missing_values fill",
        [0.5, 0.5, 2.5],
        {"columns": {"x": Column(low=0)}},
    ),
    "another encoding": (("Zähler\n" + PLAIN).encode("cp1252"), "encoding", FIRST, {}),
    "decimal commas": ("time;x\n" + rows("{time};1,500", "2024-06-01"), "decimal", [1.5] * 3, {}),
    "no times": ("x,y\n0.5,1\n1.5,1\n2.5,1\n", "start interval", FIRST, {"start": "2024-01-01"}),
    "no times, and values like a spreadsheet's days": (
        "x\n41000\n43000\n46000\n",
        "start interval",
        [41000, 43000, 46000],
        {"start": "2024-01-01"},
    ),
    "seconds of a simulation": (counted(0, 3600), "time_format start", FIRST, {"start": "2024-01-01"}),
    "seconds since 1970 in a later column": (
        "x,at\n" + "".join(f"{at}.5,{1717200000 + at * 3600}\n" for at in range(9)),
        "time_format time_column",
        FIRST,
        {},
    ),
    "day first, beside hours": (
        numbered("date,hour", "{day},{n}", 24, ["01/06/2024", "02/06/2024"]),
        "time_format",
        FIRST,
        {},
    ),
    "digits only, beside hours": (numbered("date,HH", "{day},{n}", 24, [20240601]), "time_format", FIRST, {}),
    "hour and quarter under other names": (
        numbered("day,godzina,kwadrans", "{day},{hour},{quarter}", 96),
        "time_column",
        [2, 6, 10],
        {},
    ),
    "quarters beside timestamps": (
        "time,q,x\n" + "".join(f"2024-06-01 {n // 4:02}:00,{n % 4 + 1},{n}.5\n" for n in range(96)),
        "time_column",
        [2, 6, 10],
        {},
    ),
    "quarter under another name": (
        numbered("day,hour,q", "{day},{hour},{quarter}", 96),
        "time_column",
        [2, 6, 10],
        {},
    ),
    "periods of one day": (
        numbered("day,period", "{day},{n}", 24, ["2024-06-01"]),
        "interval",
        [2, 6, 10],
        {},
    ),
    "numbered columns": (day_rows([str(n + 1) for n in range(48)]), "row_per_day", [1, 3, 5], {}),
    "columns in another spelling": (
        day_rows([f"{n} 00 {n + 1} 00" for n in range(24)]),
        "row_per_day",
        FIRST,
        {},
    ),
    "days of several customers": (
        "customer,"
        + day_rows([f"{n}:00" for n in range(24)]).replace("\n2", "\n7,2")
        + "".join(f"8,2024-06-0{day}{',9' * 24}\n" for day in (1, 2)),
        "where",
        FIRST,
        {},
    ),
    "two tables in JSON": (
        json.dumps({"a": RECORDS[5:9], "b": RECORDS}),
        "records",
        FIRST,
        {"start": "2024-01-01"},
    ),
}


def advised(message, parameter):
    value = re.search(rf"\b{parameter}: (\{{.*?\}}|\[.*?\]|'.*?'|[-:\w/]+)", message)
    assert value, message
    return {parameter: fields_of(TimeSeries).validate(parameter, yaml.safe_load(value[1]))}


@pytest.mark.parametrize("case", CASES)
def test_following_the_advice_gives_the_right_values(tmp_path, case):
    content, parameters, expected, scenario = CASES[case]
    path, scenario = tmp_path / "export", {"start": "2024-06-01"} | scenario
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ParameterError) as error:
        Run(path, **scenario)
    given = {name: advised(error.value.message, name)[name] for name in parameters.split()}
    run = Run(path, first_row=given.pop("start", None), **scenario, **given)
    assert run.values("x" if "x" in run.model.outputs else "value") == expected


SOME_HOURS = "date,hour,interval,x\n" + "".join(
    f"2024-06-01,{n // 2 + 1},{n % 2 + 1},{n // 2}.5\n" for n in range(6)
)
SKIPPED = "time,x\n2024-03-31 00:00,0.5\n2024-03-31 01:00,1.5\n2024-03-31 02:00,9\n2024-03-31 03:00,2.5\n"
# The file, the advice, the text that it changes and its new text, and the scenario.
EDITS = [
    (SOME_HOURS, "Rename it 'hour ending'", "hour", "hour ending", {}),
    (PLAIN.replace("1.5", '"1.5', 1), "never closed. Remove it", '"', "", {}),
    (PLAIN.removeprefix("time,x\n"), "Add a line that names", "2024-06-01 00", "time,x\n2024-06-01 00", {}),
    (
        SKIPPED,
        "Remove that row",
        "2024-03-31 02:00,9\n",
        "",
        {"start": "2024-03-31", "hours": 4, "zone": ROME},
    ),
    (
        day_rows([f"{n}:00" for n in range(24)], ["2024-03-31"]).replace("1.5,2.5,3.5", "1.5,9,2.5"),
        "Empty those cells",
        ",9,",
        ",,",
        {"start": "2024-03-31", "hours": 4, "zone": ROME},
    ),
]


@pytest.mark.parametrize(("text", "advice", "old", "new", "scenario"), EDITS, ids=[each[1] for each in EDITS])
def test_editing_the_file_as_advised_gives_the_right_values(save, text, advice, old, new, scenario):
    scenario = {"start": "2024-06-01"} | scenario
    with pytest.raises(ParameterError, match=advice):
        Run(save(text), **scenario)
    run = Run(save(text.replace(old, new)), **scenario)
    assert run.values(next(iter(run.model.outputs))) == FIRST


def test_a_column_of_few_values_is_not_advised_as_the_name_of_a_series(tmp_path):
    path = tmp_path / "export.csv"
    path.write_text("time,x,on\n" + rows("{time},{value},1", "2024-06-01") + "2024-06-01 01:00,7,0\n")
    with pytest.raises(ParameterError, match=r"Remove one$"):
        Run(path, "2024-06-01")


def test_a_zone_is_not_advised_for_two_rows_at_every_time(tmp_path):
    path = tmp_path / "export.csv"
    path.write_text("time,x\n" + rows("{time},{value}\n{time},0.1", "2024-10-27"))
    with pytest.raises(ParameterError, match=r"Remove one$"):
        Run(path, "2024-10-27 02:00")


def test_any_time_format_takes_24_00(tmp_path):
    path = tmp_path / "export.csv"
    path.write_text("time,x\n23h00 1-6-2024,0.5\n24h00 1-6-2024,1.5\n01h00 2-6-2024,2.5\n")
    assert Run(path, "2024-06-01 23:00", time_format="%Hh%M %d-%m-%Y").values() == FIRST


def test_a_faulty_time_in_the_first_row_is_named_and_that_row_is_no_header(tmp_path):
    path = tmp_path / "data.csv"
    path.write_text(PLAIN.replace("2024-06-01 00:00", "224-06-01 00:00"))
    with pytest.raises(ParameterError, match="line 2: cannot read the time '224-06-01"):
        Run(path, "2024-06-01T01:00")
