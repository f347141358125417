"""Between timestamps, which count evenly, and local times, which do not. No zone means UTC."""

from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

_EPOCH = datetime(1970, 1, 1)
_QUARTER_HOUR = 900  # clocks change on a quarter hour of UTC
_SPAN = 2**22  # seconds whose offsets are looked up together, about seven weeks


@lru_cache(maxsize=256)
def zone(name: str | None) -> tzinfo | None:
    """The zone of an IANA name such as Europe/Rome, or of a fixed offset such as +01:00."""
    if name is None:
        return None
    return datetime.strptime(name, "%z").tzinfo if name[:1] in ("+", "-") else ZoneInfo(name)


def to_timestamp(time: datetime) -> float:
    return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def to_datetime(timestamp: Any, timezone: tzinfo | None) -> Any:
    """A `datetime` for one timestamp, and local `datetime64` times for an array."""
    if isinstance(timestamp, np.ndarray):
        return np.rint(to_local(timestamp, timezone) * 1e6).astype(np.int64).view("datetime64[us]")
    return datetime.fromtimestamp(timestamp, timezone) if timezone else _EPOCH + timedelta(0, timestamp)


def to_local(timestamp: Any, timezone: tzinfo | None) -> Any:
    if timezone is None:
        return timestamp
    if not isinstance(timestamp, np.ndarray):
        return timestamp + _offset(timestamp, timezone)
    changes, offsets = _changes(timezone, int(timestamp.min() // _SPAN), int(timestamp.max() // _SPAN))
    return timestamp + offsets[np.searchsorted(changes, timestamp, side="right")]


def seconds_with_same_offset(timestamps: NDArray[np.float64], timezone: tzinfo) -> float:
    """For at least so long after each of these, the clocks do not change."""
    last = int(timestamps.max() // _SPAN)
    changes, _ = _changes(timezone, int(timestamps.min() // _SPAN), last)
    ends = np.sort(np.append(changes, (last + 1) * _SPAN))
    return (ends[np.searchsorted(ends, timestamps, side="right")] - timestamps).min()


def _offset(timestamp: float, timezone: tzinfo) -> float:
    return (datetime.fromtimestamp(timestamp, timezone).utcoffset() or timedelta()).total_seconds()


@lru_cache(maxsize=256)
def _changes(timezone: tzinfo, first: int, last: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """When the offset changes within those spans, and the offsets before, between and after."""
    days = range(first * _SPAN // 86400 * 86400, (last + 1) * _SPAN, 86400)
    changes, offsets = [], [_offset(days[0], timezone)]
    for day in days:
        if (offset := _offset(day + 86400, timezone)) != offsets[-1]:
            quarters = range(day, day + 86401, _QUARTER_HOUR)
            changes.append(next(time for time in quarters if _offset(time, timezone) == offset))
            offsets.append(offset)
    return np.array(changes, float), np.array(offsets)
