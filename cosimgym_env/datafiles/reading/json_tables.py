"""The table in a JSON file, and the values around it, which count as lines above a header."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cosimgym_env.datafiles.reading.delimited import text_lines
from cosimgym_env.datafiles.reading.frames import to_sheet
from cosimgym_env.datafiles.reading.sheet import Sheet
from cosimgym_env.datafiles.reading.stamps import DATE
from cosimgym_env.datafiles.table import ReadOptions
from cosimgym_env.errors import ParameterError, suggest

if TYPE_CHECKING:
    import pandas as pd

#: Matches the start of a JSON file, and not that of a table whose first name is in brackets.
START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\{\s*["}]|\[\s*[\[\]{])')
_WHOLE_FILE = "."


def read_json(path: Path, options: ReadOptions) -> Sheet:
    options.refuse(["separator", "header_row", "sheet"], path.name)
    document = _parse("".join(text_lines(path, options.encoding, "strict")()), path.name)
    try:
        tables = dict(_tables(document, ()))
    except (ValueError, TypeError) as error:
        raise ParameterError("path", f"the rows and columns of {path.name} do not fit: {error}") from error
    place = options.records or _choose(tables, path.name)
    if place not in tables:
        raise ParameterError("records", f"{path.name} has no table at '{place}'. {suggest(place, tables)}")
    around = list(_values_around(document, ()))
    # Open-Meteo has the units of `hourly` in `hourly_units`.
    units = {keys[-1]: str(value) for keys, value in around if keys[:-1] == (f"{place}_units",)}
    above = [[keys[-1], str(value)] for keys, value in around if not keys[0].endswith("_units")]
    return replace(to_sheet(tables[place], path.name), above=above, units=units)


def _parse(text: str, name: str) -> Any:
    try:
        if re.match(r"\s*\{.*\}\s*\n\s*\{", text):  # a record on each line
            return json.loads("[" + re.sub(r"\}(\s*\n\s*)\{", r"},\1{", text) + "]")
        return json.loads(text)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ParameterError("path", f"{name} is not a valid JSON file: {error}") from error


def _tables(node: Any, keys: tuple[str, ...]) -> Iterator[tuple[str, "pd.DataFrame"]]:
    """Each table, with the keys and positions that lead to it."""
    if not isinstance(node, dict | list) or not node:
        return
    place, frame = ".".join(keys) or _WHOLE_FILE, _from_rows(node, is_whole_file=not keys)
    if frame is not None:
        yield place, frame
        if isinstance(node, dict) or len(node) >= 20:  # a few records may each hold a series
            return
    elif isinstance(node, dict) and (frame := _from_lists(node)) is not None:
        yield place, frame
        node = {key: inner for key, inner in node.items() if not _named_lists(inner)}
    for key, inner in node.items() if isinstance(node, dict) else enumerate(node):
        yield from _tables(inner, (*keys, str(key)))


def _from_rows(node: Any, is_whole_file: bool) -> "pd.DataFrame | None":
    import pandas as pd

    if isinstance(node, list):
        if len(node) > 1 and all(isinstance(each, dict) for each in node):
            return pd.json_normalize(node)
        if len(node) > 1 and all(isinstance(each, list) and _is_flat(each) for each in node):
            return pd.DataFrame(node).rename(columns=lambda at: str(at + 1))
        return pd.DataFrame({"value": node}) if is_whole_file and _is_flat(node) else None
    if node.keys() >= {"columns", "data"} and _is_flat(node["columns"]) and isinstance(node["data"], list):
        frame = pd.DataFrame(node["data"], node.get("index")).rename(columns=dict(enumerate(node["columns"])))
        return frame.rename_axis("time") if "index" in node and node["index"][:1] != [0] else frame
    if _are_times(node):
        rows = [each if isinstance(each, dict) else {"value": each} for each in node.values()]
        return pd.json_normalize(rows).set_axis(pd.Index(list(node), name="time"))
    if all(isinstance(each, dict) and _are_times(each) and _is_flat(each) for each in node.values()):
        frame = pd.DataFrame(node)
        return frame.reset_index(drop=True) if frame.index[0] == "0" else frame.rename_axis("time")
    return None


def _from_lists(node: dict[str, Any]) -> "pd.DataFrame | None":
    import pandas as pd

    lists = {key: each for key, each in node.items() if isinstance(each, list) and _is_flat(each)}
    lists.pop("coordinates", None)
    for each in node.values() if lists else ():
        lists |= _named_lists(each)
    longest = max(map(len, lists.values()), default=0)
    columns = {key: each for key, each in lists.items() if len(each) == longest}
    return pd.DataFrame(columns) if longest > 1 else None


def _named_lists(node: Any) -> dict[str, list[Any]]:
    """Series as charts have them, each with a `name` and its `data`."""
    series = [each for each in node if isinstance(each, dict)] if isinstance(node, list) else []
    return {
        str(each["name"]): each["data"] for each in series if "name" in each and _is_flat(each.get("data"))
    }


def _is_flat(node: Any) -> bool:
    values = node.values() if isinstance(node, dict) else node
    return isinstance(node, dict | list) and not any(isinstance(each, dict | list) for each in values)


def _are_times(keys: dict[str, Any]) -> bool:
    return len(keys) > 1 and all(key.isdigit() or DATE.match(key) for key in keys)


def _choose(tables: dict[str, "pd.DataFrame"], name: str) -> str:
    """The only table with dates or, failing that, the only one."""
    if not tables:
        raise ParameterError(
            "path",
            f"{name} holds no table. JSON needs a list of records, or a list of values for each column",
        )

    def has_dates(frame: "pd.DataFrame") -> bool:
        return any(isinstance(cell, str) and DATE.match(cell) for cell in (frame.index[0], *frame.iloc[0]))

    places = [place for place, frame in tables.items() if has_dates(frame)] or list(tables)
    if len(places) > 1:
        places.sort(key=lambda place: -len(tables[place]))
        listed = ", ".join(f"{place} ({len(tables[place])} rows)" for place in places[:8])
        raise ParameterError(
            "records", f"{name} holds the tables {listed}. Choose one, as records: {places[0]!r}"
        )
    return places[0]


def _values_around(node: Any, keys: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(node, dict) and not _are_times(node):
        for key, inner in node.items():
            yield from _values_around(inner, (*keys, key))
    elif isinstance(node, list) and keys[-1:] == ("coordinates",):  # GeoJSON
        yield from zip(((*keys, "longitude"), (*keys, "latitude"), (*keys, "elevation")), node, strict=False)
    elif isinstance(node, list) and len(node) == 1:
        yield from _values_around(node[0], keys)
    elif keys and not isinstance(node, dict | list):
        yield keys, node
