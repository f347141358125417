"""Plain data to a `Scenario`, with pydantic's findings reworded as problems at their places."""

import reprlib
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cosimgym_env.errors import suggest
from cosimgym_env.passwords import without_passwords
from cosimgym_env.scenario.problems import Place, Problems
from cosimgym_env.scenario.schema import Scenario

# These stand in for a missing or invalid value, so that the rest of the file is still checked.
_STAND_INS = {"start_time": "2024-01-01", "end_time": "2024-01-01"}


def validate(data: dict[Any, Any], problems: Problems) -> Scenario:
    """The valid part of `data`. Each invalid part is noted and left out, so that planning can go on."""
    for attempt in range(20):
        try:
            return Scenario.model_validate(data)
        except ValidationError as error:
            findings = [(written_part(data, each), each) for each in error.errors()]
        for place, finding in findings if attempt == 0 else ():
            problems.add(place, explain(finding, Scenario))
        invalid = {_to_drop(data, place, finding) for place, finding in findings}
        if () in invalid:
            break
        # From the back, so that no removal moves what is still to be removed.
        for place in sorted(
            invalid, key=lambda place: [f"{part:>12}" for part in map(str, place)], reverse=True
        ):
            parent = _at(data, place[:-1])
            problems.drop(place, from_list=isinstance(parent, list))
            if len(place) == 1 and place[0] in _STAND_INS:
                data[place[0]] = _STAND_INS[str(place[0])]
            else:
                del parent[place[-1]]
    raise problems.error()


def explain(finding: ErrorDetails, root: Any) -> str:
    """One of pydantic's findings about a value of type `root`, as a sentence that gives the fix."""
    kind, given = finding["type"], without_passwords(finding["input"], "".join(map(str, finding["loc"][-1:])))
    if kind in ("extra_forbidden", "unexpected_keyword_argument"):
        return f"unknown key. {suggest(finding['loc'][-1], _keys_at(root, finding['loc'][:-1]))}"
    if kind == "invalid_key":
        return "a number stands where a key should. Inside { }, a comma ends a value, so write 0.5, not 0,5"
    if kind == "missing":
        return "this key is required; add it"
    if kind == "literal_error":
        choices = [each.strip("' ") for each in finding["ctx"]["expected"].replace(" or ", ",").split(",")]
        return f"{reprlib.repr(given)} is not valid here. {suggest(given, choices)}"
    if kind == "value_error":
        return str(finding["ctx"]["error"])
    if kind == "less_than_equal" and finding["ctx"]["le"] >= 1_000_000:
        return f"{given:,} is past the limit of {finding['ctx']['le']:,}"
    expected = {
        "model_type": "a mapping of keys to values",
        "dict_type": "a mapping of keys to values",
        "list_type": "a list, such as [a, b]",
        "datetime_from_date_parsing": "a valid date, year first, as in 2024-01-31 or 2024-01-31T06:00",
        "too_short": "at least one entry" if not given else None,
    }.get(kind) or finding["msg"].removeprefix("Input should be ")
    is_secret = "redis_url" in finding["loc"]
    return f"expected {expected}" + ("" if is_secret else f", but got {reprlib.repr(given)}")


def shorthand_at(place: Place) -> str | None:
    """The key that a text at this place of a scenario stands for, if it stands for a mapping."""
    is_known = isinstance(place[-1], int) or place[-1] in _keys_at(Scenario, place[:-1])
    return getattr(_config_at(Scenario, place), "shorthand", None) if is_known else None


def _keys_at(annotation: Any, place: Place) -> list[str]:
    config = _config_at(annotation, place)
    return list(config.model_fields) if config else []


def _config_at(annotation: Any, place: Place) -> type[BaseModel] | None:
    config = next(_configs_in(annotation), None)
    for position, part in enumerate(place):
        if config and part in config.model_fields:
            inner = config.model_fields[str(part)].annotation
            return _config_at(inner, place[position + 1 + (getattr(inner, "__origin__", None) is dict) :])
    return config


def _configs_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if not get_args(annotation) and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _configs_in(argument)


def written_part(data: Any, finding: ErrorDetails) -> Place:
    """The finding's place without the steps that pydantic adds, such as the member of a union."""
    place: Place = ()
    for part in finding["loc"]:
        if (isinstance(data, dict) and part in data) or (isinstance(data, list) and isinstance(part, int)):
            data, place = _at(data, (part,)), (*place, part)
    return (*place, finding["loc"][-1]) if finding["type"] == "missing" else place


def _to_drop(data: Any, place: Place, finding: ErrorDetails) -> Place:
    """The list item around a place, since half an item would bring false findings; else the key."""
    for length in range(1, len(place)):
        if isinstance(_at(data, place[:length]), list):
            return place[: length + 1]
    return place[:-1] if finding["type"] == "missing" and place[0] not in _STAND_INS else place


def _at(data: Any, place: Place) -> Any:
    for part in place:
        data = data[part]
    return data
