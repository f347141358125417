"""The scalar types of a scenario: times, durations, zones and numbers."""

from datetime import timedelta
from numbers import Real
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator, BeforeValidator, Field

from cosimgym_env.errors import suggest
from cosimgym_env.model_api import timezones
from cosimgym_env.model_api.durations import to_seconds


def _ticks_or_duration(value: object) -> float | timedelta:
    seconds = to_seconds(value)
    if not 0 <= seconds < 1e10:
        raise ValueError(f"{value!r} is out of range; write zero or more ticks, or a duration such as 30s")
    return seconds if isinstance(value, Real) else timedelta(seconds=seconds)


def _not_a_number(value: Any) -> Any:
    if isinstance(value, Real):
        raise ValueError(f"{value!r} is not a time; write such as 2024-01-31 or 2024-01-31T06:00:00")
    return value


def _known_zone(name: str) -> str:
    try:
        timezones.zone(name)
    except (ValueError, KeyError, OSError):
        raise ValueError(
            f"unknown time zone '{name}'. {suggest(name, sorted(available_timezones()))}"
        ) from None
    return name


Number = Annotated[float, Field(allow_inf_nan=False)]
Duration = Annotated[float, Field(ge=1e-6, lt=1e10), BeforeValidator(to_seconds)]
Delay = Annotated[float, Field(ge=0, lt=1e10), BeforeValidator(to_seconds)]
Tolerance = Annotated[float, Field(ge=0), BeforeValidator(to_seconds)]
#: A bare number counts ticks, as HELICS time does.
Ticks = Annotated[float | timedelta, BeforeValidator(_ticks_or_duration)]
Zone = Annotated[str, AfterValidator(_known_zone)]
Units = Annotated[str, BeforeValidator(lambda value: "1" if value == 1 else value)]
WrittenTime = BeforeValidator(_not_a_number)
