"""What the lines above a table say: its site, its kind of time, and its code for missing values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo

from cosimgym_env.datafiles.reading.numbers import to_number
from cosimgym_env.datafiles.reading.zone_names import find_zones, fixed_zone
from cosimgym_env.datafiles.table import Site, StampPosition

_MISSING = r"missing|no[ _]?data|no[ _]?value|fill[ _]?value|invalid|fehlwert|fehlkennung"
# A positive number may be a count, as in "Missing: 12", unless it is as large as codes are.
_CODE = r"(?<![\w.:/-])(-\d+(?:\.\d+)?|99+(?:\.\d+)?|32767|65535)(?![\w/-]|[.:]\d| ?%)"
_MISSING_CODES = (
    re.compile(rf"(?:{_MISSING})[^\d\n]*?{_CODE}", re.IGNORECASE),
    re.compile(rf"(?<![\w.])(-?999+(?:\.\d+)?)\b[^\d\n]{{0,20}}(?:{_MISSING})", re.IGNORECASE),
)
# "Period ending 31 March" is a title.
_POSITION = re.compile(
    r"\b(?:hours?|intervals?|periods?)[- ](end|beginn)ing\b(?![:, ]*(?:\d|\w+ \d))"
    r"|\btime[^\n]*\b(end|begin|start|middle|cent)\w* of "
    r"(?:the |each |its )?(?:\w+ )?(?:interval|period|hour)",
    re.IGNORECASE,
)
_POSITIONS: dict[str, StampPosition] = {"end": "end", "mid": "middle", "cen": "middle"}


class Preamble:
    """Named values, written as `name: value`, as two cells, or as a row of names over a row of values."""

    def __init__(self, rows: Sequence[list[str]], where: Mapping[str, tuple[str, ...]]) -> None:
        self.text = "\n".join(", ".join(filter(None, row)) for row in rows)
        self._values: dict[str, list[str]] = {}
        for name, value in _pairs([row for row in rows if any(row)], where):
            key = re.sub(r"\(.*\)|[\W_]", "", name.lower())
            self._values.setdefault(key, []).append(value.strip())

    def number(self, *keys: str) -> float | None:
        """A key is a name in lower case, without spaces, punctuation or what it has in brackets."""
        numbers = (to_number(value) for key in keys for value in self._values.get(key, []))
        return next((number for number in numbers if number is not None and abs(number) < 1e6), None)

    def site(self) -> Site | None:
        latitude, longitude = self.number("latitude"), self.number("longitude")
        if both := re.search(r"(?i)latitude +(-?[\d.]+\d) +longitude +(-?[\d.]+\d)", self.text):
            latitude, longitude = to_number(both[1]), to_number(both[2])
        if latitude is None or longitude is None or abs(latitude) > 90 or abs(longitude) > 180:
            return None
        return Site(latitude, longitude, self.number("elevation", "altitude") or 0.0)

    def missing_values(self) -> tuple[float, ...]:
        lines = [line for line in self.text.split("\n") if not re.search(r"(?i)number of|count\b|rows", line)]
        return tuple(float(code) for each in _MISSING_CODES for code in each.findall("\n".join(lines)))

    def position(self) -> StampPosition | None:
        """Where the timestamps lie in their intervals."""
        stated = _POSITION.search(self.text)
        return _POSITIONS.get((stated[1] or stated[2])[:3].lower(), "begin") if stated else None

    def zones(self, time_header: str) -> tuple[tzinfo, ...]:
        # For NASA POWER, LST is local solar time: the whole hours of the site's longitude.
        if "NASA/POWER" in self.text and re.search(r"\bLST\b", self.text) and (site := self.site()):
            return (fixed_zone(round(site.longitude / 15) * 3600),)
        # Open-Meteo also names a zone, but keeps to this offset through daylight saving.
        seconds, hours = self.number("utcoffsetseconds"), self.number("timezone", "utcoffset")
        if seconds is not None and abs(seconds) <= 14 * 3600:
            return (fixed_zone(seconds),)
        if hours is not None and abs(hours) <= 14:
            return (fixed_zone(hours * 3600),)
        # As in "time in UTC, local_time in Europe/Berlin".
        subjects = [re.escape(time_header)] if time_header else []
        if "local" not in time_header.lower():
            subjects += ["times", "timestamps", r"dates \(.*"]
        texts = [
            text
            for subject in subjects
            for text in re.findall(rf"\b{subject} (?:is |are )?in ([-+:/\w]+)", self.text, re.IGNORECASE)
        ]
        texts += re.findall(r"(?i)\b(?:times|hours)(?:[- ]ending)? are ([^,\n]*)", self.text)
        keys = ("timezone", "timereference", "timestandard", "zeitzone")
        texts += [text for key in keys for text in self._values.get(key, [])]
        # Windows writes (UTC+01:00) Amsterdam for a zone with daylight saving.
        return next(filter(None, (find_zones(text) for text in texts if not text.startswith("("))), ())


def _pairs(rows: list[list[str]], where: Mapping[str, tuple[str, ...]]) -> Iterator[tuple[str, str]]:
    for at, row in enumerate(rows):
        cells = [cell for cell in row if cell]
        name, _, value = cells[0].partition(":")
        if value.strip():
            yield name, value
        elif len(cells) == 2:
            yield name, cells[1]
        # An export for several places has a row of values for each.
        for values in rows[at + 1 :]:
            named = dict(zip(row, values, strict=False))
            if all(named[column] in wanted for column, wanted in where.items() if column in named):
                yield from named.items()
                break
