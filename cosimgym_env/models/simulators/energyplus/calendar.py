"""Makes EnergyPlus follow the real calendar, with the holidays and daylight saving of its files.

By itself it does so only within one year without a 29 February. Otherwise it miscounts the days, and takes
weekdays from the wrong year when it works out a date such as "Last Monday in May".
"""

import re
from calendar import isleap, monthrange
from codecs import BOM_UTF8
from dataclasses import dataclass
from datetime import date, timedelta

from cosimgym_env.errors import ParameterError
from cosimgym_env.models.simulators.energyplus.input_file import Fields, InputFile

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_FEBRUARY_28 = re.compile(rb"(?m)^(\d+, *0?2, *)28(,.*\n)")
_FEBRUARY_29 = re.compile(rb"(?m)^(\d+, *0?2, *)29,")
_HOLIDAYS = re.compile(rb"(?im)^(HOLIDAYS/DAYLIGHT SAVINGS?,)[^,]*(.*)")
_SPECIAL_DAYS, _DAYLIGHT_SAVING = "RunPeriodControl:SpecialDays", "RunPeriodControl:DaylightSavingTime"
_DAY = timedelta(1)


@dataclass(frozen=True)
class Calendar:
    """The days that EnergyPlus goes through."""

    weather: bytes
    first_day: date
    #: 29 February is a second 28th.
    repeats_february_28: bool


def set_days(building: InputFile, weather: bytes, first: date, last: date) -> Calendar:
    """Make the building simulate these days. A few may be added before and after them."""
    control = next(iter(building.objects("SimulationControl")), {})
    control["run_simulation_for_sizing_periods"] = "No"
    control["run_simulation_for_weather_file_run_periods"] = "Yes"
    building.replace("SimulationControl", [control])
    period = next(iter(building.objects("RunPeriod")), {"name": "Scenario"})
    is_actual = _is_yes(period, "treat_weather_as_actual", "No")
    weather = weather.removeprefix(BOM_UTF8)
    # EnergyPlus refuses these comfort models if the weather file allows leap years.
    is_adaptive = any({"ADAPTIVEASH55", "ADAPTIVECEN15251"} & set(each) for each in building.values("People"))
    repeats = is_adaptive and _has_leap_day(first, last)
    if repeats and (last - first).days > 365:
        raise ParameterError(
            "path",
            "with an adaptive comfort model in People, EnergyPlus can pass a 29 February only in a "
            "scenario of at most a year. Shorten the scenario, or remove that model.",
        )
    if first.year != last.year or _has_leap_day(first, last):
        if not _fix_dates(building, period, weather, first, last):
            first = _start_for_many_years(first, is_actual)
        is_like_first_year = last.year == first.year + 1 and not (isleap(first.year) or isleap(last.year))
        if (
            (first.month, first.day) == (12, 31)
            and last > date(first.year + 1, 2, 28)
            and not is_like_first_year
        ):
            first -= _DAY  # EnergyPlus does not notice a new year that begins on its second day
        if repeats and (first.month, first.day) == (2, 29):
            first -= _DAY
    if not is_actual and (repeats or (isleap(first.year) and first.year != last.year)):
        last += _DAY  # it counts a day too few
        last += _DAY * (is_adaptive and (last.month, last.day) == (2, 29))
    period |= {"begin_year": first.year, "begin_month": first.month, "begin_day_of_month": first.day}
    period |= {"end_year": last.year, "end_month": last.month, "end_day_of_month": last.day}
    period["day_of_week_for_start_day"] = _WEEKDAYS[first.weekday()]
    building.replace("RunPeriod", [period])
    if has_leap_day := repeats or (not is_adaptive and _has_leap_day(first, last)):
        weather = _with_leap_day(weather)
    if repeats:
        weather = _FEBRUARY_29.sub(rb"\g<1>28,", weather)
    if is_adaptive or has_leap_day:
        weather = _HOLIDAYS.sub(rb"\1No\2" if is_adaptive else rb"\1Yes\2", weather, count=1)
    return Calendar(weather, first, repeats)


def _is_yes(period: Fields, field: str, default: str) -> bool:
    return (period.get(field) or default).lower() == "yes"


def _has_leap_day(first: date, last: date) -> bool:
    return any(
        isleap(year) and first <= date(year, 2, 29) <= last for year in range(first.year, last.year + 1)
    )


def _with_leap_day(weather: bytes) -> bytes:
    """If the file has none, the 28th is repeated. EnergyPlus would skip the day, and then be a day ahead."""
    rows = list(_FEBRUARY_28.finditer(weather))
    if not rows or _FEBRUARY_29.search(weather):
        return weather
    leap_day, end = b"".join(row[1] + b"29" + row[2] for row in rows), rows[-1].end()
    return weather[:end] + leap_day + weather[end:]


def _fix_dates(building: InputFile, period: Fields, weather: bytes, first: date, last: date) -> bool:
    """Replace the rules by their dates. That cannot be done if a date occurs twice and differs."""
    special_days, daylight_saving = _rules(building, period, weather)
    days = [first + timedelta(number) for number in range((last - first).days + 1)]
    moves_weekends = _is_yes(period, "apply_weekend_holiday_rule", "Yes")
    types = _day_types(special_days, range(first.year - 1, last.year + 1), moves_weekends)
    by_date = {(day.month, day.day): types.get(day) for day in days}
    summer = {day for day in days if daylight_saving and _is_between(day, *daylight_saving)}
    # Its first and last day are those that the scenario contains, of whichever year.
    ends = [
        next((each for year in {first.year, last.year} if first <= (each := _date(rule, year)) <= last), None)
        or _date(rule, first.year if _date(rule, first.year) < first else last.year)
        for rule in daylight_saving
    ]
    fixed = [f"{day.month}/{day.day}" for day in ends]
    if all(
        by_date[day.month, day.day] == types.get(day)
        and (not fixed or _is_between(day, *fixed) == (day in summer))
        for day in days
    ):
        period["use_weather_file_holidays_and_special_days"] = period["apply_weekend_holiday_rule"] = "No"
        holidays = [
            {
                "name": f"Day {month} {day}",
                "start_date": f"{month}/{day}",
                "duration": 1,
                "special_day_type": kind,
            }
            for (month, day), kind in by_date.items()
            if kind
        ]
        building.replace(_SPECIAL_DAYS, holidays)
        building.replace(_DAYLIGHT_SAVING, [{"start_date": fixed[0], "end_date": fixed[1]}] if fixed else [])
        return True
    unmoved = _day_types(special_days, range(first.year - 1, last.year + 1), False)
    new_years = [day for day in days if day.month == 1 and day.day <= 2]  # it reads these in the old year
    if any(types.get(day) != unmoved.get(day) for day in days) or any(
        types.get(day) != by_date[1, day.day] for day in new_years
    ):
        raise ParameterError(
            "path",
            "in a scenario of more than a year, EnergyPlus puts a holiday on the wrong day if it moves to a "
            "Monday, or falls on 1 or 2 January in some years only. Shorten the scenario to a year, or set "
            "the RunPeriod's 'Apply Weekend Holiday Rule' to No and give holidays of early January as dates.",
        )
    return False


def _start_for_many_years(first: date, is_actual: bool) -> date:
    """A day from which EnergyPlus gets the weekdays of all later years right."""
    if (first.month, first.day) == (1, 1) and not isleap(first.year):
        return first
    if is_actual:
        raise ParameterError(
            "path",
            "with 'Treat Weather as Actual', EnergyPlus puts holidays and daylight saving on wrong days in a "
            "scenario of more than a year. Shorten it to a year, or begin it on 1 January of a common year.",
        )
    if first.month == 1 or (first.month == 2 and isleap(first.year)):
        return date(first.year - 1, 12, 30)
    return first


def _rules(building: InputFile, period: Fields, weather: bytes) -> tuple[list[Fields], list[str]]:
    """The special days, and the first and last day of daylight saving, from both files."""
    header = _HOLIDAYS.search(weather)
    fields = [each.strip() for each in header[2].decode("latin-1").split(",")[1:]] if header else []
    special_days = building.objects(_SPECIAL_DAYS)
    if _is_yes(period, "use_weather_file_holidays_and_special_days", "Yes"):
        special_days = [{"start_date": day} for day in fields[4::2] if day] + special_days
    for own in building.objects(_DAYLIGHT_SAVING):
        return special_days, [own.get("start_date", ""), own.get("end_date", "")]
    is_used = _is_yes(period, "use_weather_file_daylight_saving_period", "Yes")
    return special_days, fields[:2] if is_used and all(each.strip("0") for each in fields[:2]) else []


def _day_types(special_days: list[Fields], years: range, moves_weekends: bool) -> dict[date, str]:
    types = {}
    for special in special_days:
        rule, duration = special.get("start_date", ""), int(float(special.get("duration") or 1))
        for year in years:
            day = _date(rule, year)
            if moves_weekends and duration == 1 and not _weekday(rule) and day.weekday() >= 5:
                day += timedelta(7 - day.weekday())
            for number in range(duration):
                types[day + timedelta(number)] = special.get("special_day_type") or "Holiday"
    return types


def _is_between(day: date, start: str, end: str) -> bool:
    first, last = _date(start, day.year), _date(end, day.year)
    return first <= day <= last if first <= last else not last < day < first


def _weekday(rule: str) -> str | None:
    return next(
        (name for name in _WEEKDAYS if name[:3].lower() in re.findall(r"([a-z]{3})[a-z]*", rule.lower())),
        None,
    )


def _date(rule: str, year: int) -> date:
    """Of "4/30", "30 April", "April 30", "120", "2nd Sunday in March" or "Last Monday in May"."""
    numbers = [int(each) for each in re.findall(r"\d+", rule)]
    words = re.findall(r"([a-z]{3})[a-z]*", rule.lower())
    months = [_MONTHS.index(word) + 1 for word in words if word in _MONTHS]
    try:
        if weekday := _weekday(rule):
            month = (date(year, months[0], day + 1) for day in range(monthrange(year, months[0])[1]))
            found = [day for day in month if _WEEKDAYS[day.weekday()] == weekday]
            return found[-1] if "las" in words else found[numbers[0] - 1]
        if not months and len(numbers) == 1:
            return (date(2001, 1, 1) + timedelta(numbers[0] - 1)).replace(year=year)
        month_number, day_number = [*months, *numbers][:2]
        return date(year, month_number, 1) + timedelta(day_number - 1)
    except (IndexError, ValueError):
        raise ParameterError(
            "path", f"'{rule}' is no date in {year}. Write it like 4/30, or like 2nd Sunday in March."
        ) from None
