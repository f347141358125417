"""The days, holidays and daylight saving of EnergyPlus, against the calendar of pandas."""

from datetime import datetime
from math import nan

import numpy as np
import pandas as pd
import pytest
from pandas.tseries.holiday import USLaborDay, USMartinLutherKingJr, USMemorialDay

import plain_energyplus as plain
from cosimgym_env.errors import ParameterError
from energyplus_hut import HUT

RULES = """
RunPeriodControl:SpecialDays, New Year, January 1, 1, Holiday;
RunPeriodControl:SpecialDays, King, 3rd Monday in January, 1, Holiday;
RunPeriodControl:SpecialDays, Memorial, Last Monday in May, 1, Holiday;
RunPeriodControl:SpecialDays, Labor, 1st Mon in Sep, 1, Holiday;
RunPeriodControl:SpecialDays, Closed, 24 Dec, 3, CustomDay1;
RunPeriodControl:DaylightSavingTime, 2nd Sunday in March, 1st Sunday in November;
"""
ADAPTIVE = """
Schedule:Constant, Activity, , 120;
People, Guests, Room, Workdays, People, 1, , , 0.3, , Activity, , No,
    EnclosureAveraged, , , , , , , AdaptiveASH55;
"""
HOLIDAY, CUSTOM = 8, 11  # as the Input Output Reference numbers them, after Sunday to Saturday
PORTS = {
    "variables": {"type": "Site Day Type Index", "summer": "Site Daylight Saving Time Status"},
    "meters": {},
}


@pytest.fixture
def building(tmp_path):
    def building(added=RULES, weekend_rule="No", use_weather="No"):
        period = f"Sunday, {use_weather}, {use_weather}, {weekend_rule};"
        text = HUT.read_text().replace("Timestep, 4", "Timestep, 1").replace("Sunday, No, No;", period)
        (tmp_path / "hut.idf").write_text(text + added)
        return tmp_path / "hut.idf"

    return building


def expected(start, count, moves_weekends=False):
    days = pd.date_range(start, periods=count)
    types = np.array((days.weekday + 1) % 7 + 1)
    for rule in (USMartinLutherKingJr, USMemorialDay, USLaborDay):
        types[days.isin(rule.dates(days[0], days[-1]))] = HOLIDAY
    new_years = pd.date_range(f"{days[0].year}", days[-1], freq="YS")
    types[days.isin(new_years + pd.offsets.BDay(0) if moves_weekends else new_years)] = HOLIDAY
    types[(days.month == 12) & days.day.isin([24, 25, 26])] = CUSTOM
    # EnergyPlus counts the day on which daylight saving ends as a part of it.
    noons = [(days + pd.Timedelta(hours=hours)).tz_localize("America/Chicago") for hours in (0, 12)]
    return [[kind, any(each.dst() for each in times)] for kind, *times in zip(types, *noons, strict=True)]


def simulated(driven, start, count, **parameters):
    hut = driven(
        dt=86400.0,
        start=datetime.fromisoformat(start),
        days=count,
        checkpoint_memory=0,
        **PORTS,
        **parameters,
    )
    hut.reset(86400)
    return hut.steps([nan] * (count - 1))


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("start", "count", "added", "weekend_rule"),
    [
        ("2024-02-26", 96, "", "No"),
        ("2024-12-20", 33, "", "No"),
        ("2022-12-29", 8, "", "Yes"),
        ("2023-12-31", 73, "", "No"),
        ("2024-02-26", 16, ADAPTIVE, "No"),
        slow("2024-01-10", 600, "", "No"),
    ],
    ids=[
        "leap year",
        "after a leap year",
        "weekend rule",
        "from New Year's Eve",
        "adaptive comfort",
        "years",
    ],
)
def test_holidays_and_daylight_saving_are_on_their_days(driven, building, start, count, added, weekend_rule):
    path = building(RULES + added, weekend_rule)
    assert simulated(driven, start, count, path=path) == expected(start, count, weekend_rule == "Yes")[1:]


def test_the_rules_of_the_weather_file_are_followed_too(driven, building, tmp_path):
    rules = b"SAVINGS,No,2nd Sunday in March,1st Sunday in November,1,King,3rd Monday in January"
    (tmp_path / "rules.epw").write_bytes(plain.CHICAGO.read_bytes().replace(b"SAVINGS,No,0,0,0", rules))
    found = simulated(
        driven, "2024-01-10", 65, path=building("", use_weather="Yes"), weather=tmp_path / "rules.epw"
    )
    assert found == expected("2024-01-10", 65)[1:]


@pytest.mark.parametrize(
    ("added", "weekend_rule", "message"),
    [
        (RULES, "Yes", "Apply Weekend Holiday Rule"),
        (ADAPTIVE, "No", "adaptive comfort"),
        ("RunPeriodControl:SpecialDays, Easter, in spring;", "No", "'in spring' is no date"),
    ],
)
def test_days_that_energyplus_would_get_wrong_are_refused(driven, building, added, weekend_rule, message):
    with pytest.raises(ParameterError, match=message):
        driven(dt=3600.0, start=datetime(2022, 6, 1), days=800, path=building(added, weekend_rule))
