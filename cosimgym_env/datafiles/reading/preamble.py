"""The site and the time zone, from the lines that weather services write above their table."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import tzinfo

from cosimgym_env.datafiles.reading.numbers import to_number
from cosimgym_env.datafiles.reading.zone_names import find_zones, fixed_zone
from cosimgym_env.datafiles.table import Site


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
        if latitude is None or longitude is None or abs(latitude) > 90 or abs(longitude) > 180:
            return None
        return Site(latitude, longitude, self.number("elevation", "altitude") or 0.0)

    def zones(self, time_header: str) -> tuple[tzinfo, ...]:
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
        texts += [text for key in ("timezone", "timereference") for text in self._values.get(key, [])]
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
