"""Finds a scenario, translates it if it is nested, applies overrides to it and validates it."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cosimgym_env import limits
from cosimgym_env.errors import CosimError, ScenarioError, suggest
from cosimgym_env.importers.cosimgym import nested
from cosimgym_env.scenario.migrations import migrate
from cosimgym_env.scenario.problems import Place, Problems
from cosimgym_env.scenario.reader import read_yaml
from cosimgym_env.scenario.schema import Scenario
from cosimgym_env.scenario.validation import shorthand_at, validate

ScenarioLike = str | os.PathLike[str] | Mapping[str, Any]
#: The `folder` of the bundled scenarios, wherever the package is installed.
BUNDLED = "bundled"


@dataclass(frozen=True)
class Loaded:
    """The valid part of a scenario, what is wrong with the rest, and where its relative paths start."""

    scenario: Scenario
    problems: Problems
    folder: Path
    name: str
    #: The scenario in the short form, with its overrides applied.
    data: dict[str, Any] = field(repr=False)


def bundled_folder() -> Path:
    package = Path(__file__).parents[1]
    folder = package / "scenarios"  # in a wheel; a checkout keeps them beside the package
    return folder if folder.is_dir() else package.parent / "scenarios"


def bundled() -> dict[str, Path]:
    return {path.stem: path for path in sorted(bundled_folder().glob("*.yaml"))}


def load(given: ScenarioLike, overrides: Mapping[str, Any] | None = None) -> Loaded:
    if not isinstance(overrides or {}, Mapping) or not all(isinstance(key, str) for key in overrides or ()):
        raise ScenarioError("overrides is a dict by dotted path, such as {'agent.episode.length': 48}")
    if isinstance(given, Mapping):
        problems, folder, name = Problems("scenario"), Path.cwd(), "scenario"
        data, is_of_a_run = _copy(given), False
    else:
        path = _find(given)
        problems, folder, name = Problems(str(path)), path.absolute().parent, path.stem
        data = _copy(read_yaml(path, problems))
        is_of_a_run = path.name == "scenario.yaml" and path.with_name("run.json").is_file()
    if not isinstance(data, dict):
        problems.add((), "expected a mapping with start_time, end_time and federate_configs")
        raise problems.error()
    overrides, is_nested = dict(overrides or {}), nested.is_nested(data)
    if is_nested:
        early = {key: overrides.pop(key) for key in list(overrides) if not nested.is_short_key(key)}
        _apply(early, data, problems)
        data = nested.translate(data, _start(data.get("folder"), folder), problems)
    is_bundled = _start(overrides.get("folder", data.get("folder")), folder) == bundled_folder()
    migrate(data, is_bundled, is_of_a_run)
    _apply(overrides, data, problems)
    federates = data.get("federate_configs")
    if isinstance(federates, dict) and len(federates) > limits.FEDERATES:
        problems.add(
            ("federate_configs",),
            f"{len(federates):,} federates are past the limit of {limits.FEDERATES:,}; use n_instances",
        )
        raise problems.error()
    scenario = validate(data, problems)
    if is_nested and (roomy := nested.with_room_for_episodes(scenario)) is not scenario:
        scenario, data["end_time"] = roomy, roomy.end_time.isoformat()
    folder = _start(scenario.folder, folder)
    if not folder.is_dir():
        problems.add(("folder",), f"there is no folder {folder}; name the one where relative paths start")
    return Loaded(scenario, problems, folder, scenario.name or name, data)


def written_at(data: Mapping[str, Any], dotted: str) -> Any:
    """What an override of that key would replace, or None."""
    found: Any = data
    key: Any
    for key in _override(_copy(data), dotted, None):
        found = found[key] if isinstance(found, list) or (isinstance(found, dict) and key in found) else None
    return found


def _start(written: Any, own: Path) -> Path:
    """Where relative paths start, given the key `folder` and the file's own."""
    if not isinstance(written, str):
        return own
    return bundled_folder() if written == BUNDLED else own / Path(written).expanduser()


def _apply(overrides: Mapping[str, Any], data: dict[Any, Any], problems: Problems) -> None:
    for dotted, value in overrides.items():
        with problems.at(()):
            problems.overridden.add(_override(data, dotted, _copy(value)))


def _find(given: str | os.PathLike[str]) -> Path:
    if not isinstance(given, str | os.PathLike):
        raise ScenarioError(f"a scenario is a path, a bundled name or a dict, not {type(given).__name__}")
    if given in bundled():
        return bundled()[str(given)]
    path = Path(given).expanduser()
    if not path.is_file():
        nearby = [*bundled(), *(str(each) for each in path.parent.glob("*.y*ml"))]
        raise ScenarioError(
            f"'{given}' is not a bundled scenario, and there is no file {path.absolute()}. "
            + suggest(given, nearby)
        )
    return path


def _copy(data: Any) -> Any:
    """Copy the containers only, so that an override changes neither the caller's dict nor an alias's twin."""
    if isinstance(data, Mapping):
        return {key: _copy(value) for key, value in data.items()}
    return [_copy(item) for item in data] if type(data) in (list, tuple) else data


def _override(data: Any, dotted: str, value: Any) -> Place:
    """Set one value, and give the place from which the scenario differs from its file."""
    place: Place = ()
    parts, created = dotted.split("."), None
    while True:
        key: str | int
        if isinstance(data, dict):
            # Keys may contain dots, so the longest one that exists wins.
            known = {str(each): each for each in data}
            taken = next((n for n in range(len(parts), 0, -1) if ".".join(parts[:n]) in known), 1)
            if place[-1:] == ("start_values",) and parts[0] not in known:  # an FMU's variable, such as wall.R
                taken = taken if taken > 1 else len(parts)
            key = known.get(name := ".".join(parts[:taken]), name)
            created = created or (None if key in data else (*place, key))
        elif isinstance(data, list) and parts[0].isdecimal() and int(parts[0]) < len(data):
            taken, key = 1, int(parts[0])
        else:
            holds = f"a list of {len(data)}, counted from 0" if isinstance(data, list) else "a single value"
            raise CosimError(
                f"the override '{dotted}' cannot be applied: {'.'.join(map(str, place))} is {holds}"
            )
        place, parts = (*place, key), parts[taken:]
        if not parts:
            data[key] = value
            return created or place
        if isinstance(data, dict) and data.get(key) is None:
            data[key] = {}
        elif isinstance(data[key], str) and (shorthand := shorthand_at(place)):
            data[key] = {shorthand: data[key]}
        data = data[key]
