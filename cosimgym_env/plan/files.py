"""The code and data files that a scenario names, with those that they import or include."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path, PureWindowsPath

from pydantic import BaseModel

from cosimgym_env.importers.cosimgym import reward
from cosimgym_env.models.catalog import CHECKOUT_MODEL
from cosimgym_env.models.simulators.opendss.script import read_text
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.federates.parameters import fields_of, samples
from cosimgym_env.user_code import modules as user_modules

#: The endings of simulators' files that may name others.
_INCLUDING = {".dss", ".glm", ".idf", ".epjson"}

_WORD = re.compile(r"""[^\s"'=,;()\[\]{}<>]+""")
_QUOTED_OR_FIELD = re.compile(r"""[^\n"'=,;()\[\]{}<>]+""")  # it may have spaces
#: It names a script, whatever its ending is, or the folder of later paths.
_COMMAND = re.compile(
    r"""(?im)^[ \t]*(?:(?:redirect|compile|cd|#include)\b|set\b.*\bdatapath[ \t]*=)[ \t]*"""
    r"""("[^"\n]+"|'[^'\n]+'|\([^)\n]+\)|\[[^]\n]+]|[^\s;]+)"""
)
_ENDING = re.compile(r"\.[A-Za-z]\w*$")


def code_files(compiled: CompiledScenario) -> set[Path]:
    """Each `file.py` and each file in the command of a foreign program, with the neighbours they import."""
    folder, named = compiled.loaded.folder, []
    for reference in _references(compiled):
        if reference.endswith(".py"):
            named.append((folder / Path(reference).expanduser()).resolve())
    for federate in compiled.plan.federates.values():
        if federate.foreign:
            start = federate.foreign.folder
            named += filter(is_readable, (Path(start, each) for each in federate.foreign.command or ()))
        elif federate.model == CHECKOUT_MODEL:
            catalogs = samples(federate.parameters["catalog"])
            named += [Path(each).resolve().parents[1] for each in catalogs]  # the package `models`
    python = [path for path in named if path.suffix == ".py" or path.is_dir()]
    imported = {file for path in python for file in user_modules.files(path)}
    return {Path(os.path.normpath(file)) for file in (*named, *imported) if is_readable(file)}


def module_files(compiled: CompiledScenario) -> dict[str, Path]:
    """The file of each module that Python imports by its name, and of those that the user's own import."""
    found = {}
    for name in _references(compiled):
        origin = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None)
        if origin and name.partition(".")[0] != "cosimgym_env" and not user_modules.loaders_of({name}):
            found[name] = Path(origin)
        if location := user_modules.location_on_path(name):
            for file in user_modules.files(location):
                dotted = ".".join(file.relative_to(location.parent).with_suffix("").parts)
                found[dotted.removesuffix(".__init__")] = file
    return {name: file for name, file in found.items() if is_readable(file)}


def data_paths(compiled: CompiledScenario, federates: Iterable[str]) -> set[Path]:
    """The files and folders that the parameters of those federates' models name."""
    folder = compiled.loaded.folder
    named: list[Path] = []
    for name in federates:
        taken, given = fields_of(compiled.models[name]), compiled.plan.federates[name].parameters
        for key in taken.names:
            if key in given:
                named += _paths([taken.validate(key, each) for each in samples(given[key])])
            else:
                # A default such as Path() says where to work, and does not ask for all that is there.
                defaults = (path.absolute() for path in _paths(taken.default(key)))
                named += [path for path in defaults if not _holds(path, folder, Path.cwd())]
    paths = {Path(os.path.normpath(folder / os.path.expanduser(each))) for each in named}
    return {path for path in paths if is_readable(path) or os.path.isdir(path)}


def with_included(files: Iterable[Path], also_absolute: bool = False) -> set[Path]:
    """Those files, every file that a simulator's input among them names by a relative path, and so on.

    Any word that is the path of a file counts, so little of a simulator's grammar is needed. With
    `also_absolute`, so do absolute paths, which another machine could not follow.
    """
    found = set(files)
    # A path may count from the folder of any script that has led to this one.
    pending = [(file, {file.parent}) for file in sorted(found) if file.suffix.lower() in _INCLUDING]
    scripts = {file for file, _ in pending}
    listings: dict[Path, dict[str, str]] = {}

    def find(name: str, folders: set[Path]) -> set[Path]:
        if name.startswith("/") and not also_absolute:
            return set()
        return {path for folder in folders if (path := _find(folder, name, listings))}

    while pending:
        file, folders = pending.pop()
        text, folders, included = read_text(file), folders | {file.parent}, set()
        for name in (each.strip("\"'<>()[]") for each in _COMMAND.findall(text)):
            paths = find(name, folders) or find(f"{name}.dss", folders)
            folders |= {path if path.is_dir() else path.parent for path in paths}
            included |= set(filter(is_readable, paths))
        named = {path for name in _names(text) for path in find(name, folders) if is_readable(path)}
        included |= {path for path in named if path.suffix.lower() in _INCLUDING}
        found |= named | included
        pending += [(path, folders) for path in sorted(included - scripts)]
        scripts |= included
    return found


def is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def _holds(path: Path, *folders: Path) -> bool:
    return any(each.resolve().is_relative_to(path.resolve()) for each in folders)


def _references(compiled: CompiledScenario) -> Iterator[str]:
    """The module or the file of each model, forecaster, reward function and warm-up controller."""
    plan, settings = compiled.plan, compiled.loaded.scenario.agent_settings
    assert plan.agent and settings
    code = [*compiled.models.values(), *compiled.functions.values(), *(compiled.warmup or ())[:1]]
    written = [federate.model for federate in plan.federates.values()]
    forecasters = [each for federate in plan.federates.values() for each in federate.forecasters.values()]
    code += filter(callable, forecasters)
    written += forecasters
    written += [
        term.term.removeprefix(reward.PREFIX) for term in (*plan.agent.terms, *plan.agent.constraints)
    ]
    if settings.episode.warmup:
        written.append(settings.episode.warmup.controller)
    yield from (each.rpartition(":")[0] for each in written if isinstance(each, str) and ":" in each)
    yield from (each.__module__ for each in code if hasattr(each, "__module__"))


def _paths(value: object) -> Iterator[Path]:
    """All paths within a parameter's value. Text may name a file from the scenario's folder or from here."""
    if isinstance(value, Path):
        yield value
    elif isinstance(value, str):
        if Path(value).suffix:
            yield from (Path(value), Path(value).absolute())
    elif isinstance(value, list | tuple | set):
        for item in value:
            yield from _paths(item)
    elif isinstance(value, Mapping | BaseModel):
        yield from _paths(list(dict(value).values()))
    elif is_dataclass(value) and not isinstance(value, type):
        yield from _paths([getattr(value, field.name) for field in fields(value)])


def _names(text: str) -> set[str]:
    words = {*_WORD.findall(text), *map(str.strip, _QUOTED_OR_FIELD.findall(text))}
    return set(filter(_ENDING.search, words))


def _find(folder: Path, name: str, listings: dict[Path, dict[str, str]]) -> Path | None:
    """Case does not matter, since many of these files are written on Windows."""
    path = Path("/") if name.startswith("/") else folder
    for part in PureWindowsPath(name.lstrip("/")).parts:
        if path not in listings:
            names = ["..", *os.listdir(path)] if path.is_dir() and os.access(path, os.R_OK) else []
            listings[path] = {each.lower(): each for each in names} | {each: each for each in names}
        if not (match := listings[path].get(part) or listings[path].get(part.lower())):
            return None
        path = Path(os.path.normpath(path / match))
    return path
