"""Time zones as files name them: time(UTC), MTU (CET/CEST), GMT+2, Europe/Berlin."""

import re
from contextlib import suppress
from datetime import UTC, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

# Standard time: the name of summer time, a zone with those rules, and the hours ahead of UTC.
# CST and IST are left out, since each names several zones.
_ABBREVIATIONS = {
    "GMT": ("BST", "Europe/London", 0),
    "WET": ("WEST", "Europe/Lisbon", 0),
    "CET": ("CEST", "Europe/Brussels", 1),
    "MEZ": ("MESZ", "Europe/Berlin", 1),
    "EET": ("EEST", "Europe/Athens", 2),
    "EST": ("EDT", "America/New_York", -5),
    "MST": ("MDT", "America/Denver", -7),
    "PST": ("PDT", "America/Los_Angeles", -8),
    "AEST": ("AEDT", "Australia/Sydney", 10),
}
# As North America's grid operators name the time that the clocks show.
_PREVAILING = {
    "EPT": "America/New_York",
    "CPT": "America/Chicago",
    "MPT": "America/Denver",
    "PPT": "America/Los_Angeles",
}
_STANDARD = re.compile(
    r"\bLST\b|(?i:standard[ _]time(?![- ]of)|\b(?:no|without) (?:daylight|DST)|winterzeit|normalzeit)"
)
#: The hours by which each abbreviation is ahead of UTC.
HOURS_AHEAD = (
    {"Z": 0, "UTC": 0}
    | {standard: hours for standard, (_, _, hours) in _ABBREVIATIONS.items()}
    | {summer: hours + 1 for summer, _, hours in _ABBREVIATIONS.values()}
)

_IANA = re.compile(r"(?:Africa|America|Asia|Atlantic|Australia|Etc|Europe|Indian|Pacific|US)/[-+\w/]+")
_FROM_UTC = re.compile(
    r"(?:(?<![A-Za-z])(?i:utc|gmt|universal time)|(?<=[a-z])UTC)(?![A-Za-z])"
    r"(?: ?(?P<sign>[-+]) ?(?P<hours>1[0-4]|0?\d)(?::?(?P<minutes>[0-5]\d))?(?!\d))?"
)


def fixed_zone(seconds: float) -> tzinfo:
    return timezone(timedelta(seconds=seconds))


def find_zones(text: str) -> tuple[tzinfo, ...]:
    """The zone that a text names, if any. CET alone gives two, of which the first is the likelier."""
    if name := _IANA.search(text):
        with suppress(ZoneInfoNotFoundError, ValueError, OSError):
            return (ZoneInfo(name[0]),)
    words = re.findall(r"[A-Za-z]+", text)
    for standard, (summer, zone, _) in _ABBREVIATIONS.items():
        if f"{standard}/{summer}" in text.upper() or (
            summer in words and (standard in words or summer != "WEST")
        ):
            return (ZoneInfo(zone),)
    if offset := _FROM_UTC.search(text):
        if not offset["sign"]:
            return (UTC,)
        seconds = int(offset["hours"]) * 3600 + int(offset["minutes"] or 0) * 60
        return (fixed_zone(seconds if offset["sign"] == "+" else -seconds),)
    for standard, (_, zone, hours) in _ABBREVIATIONS.items():
        if standard in words:
            both = ZoneInfo(zone), fixed_zone(hours * 3600)
            return both[::-1] if standard.endswith("ST") else both
    return tuple(ZoneInfo(zone) for name, zone in _PREVAILING.items() if name in map(str.upper, words))[:1]


def names_standard_time(text: str) -> bool:
    return bool(_STANDARD.search(text))
