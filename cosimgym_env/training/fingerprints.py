"""Fingerprints of the code and data files that a scenario names, to tell later which have changed."""

import hashlib
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from cosimgym_env.env.workers.includes import included_by
from cosimgym_env.env.workers.transfer import location_if_not_installed
from cosimgym_env.importers.cosimgym import reward
from cosimgym_env.importers.cosimgym.checkout.model import CheckoutModel
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.federates.parameters import fields_of, samples
from cosimgym_env.user_code import modules as user_modules

#: A folder that holds more than this is not read.
_MOST_BYTES_OF_A_FOLDER = 100_000_000


def fingerprints(compiled: CompiledScenario) -> dict[str, str]:
    """The SHA-256 of each file, under a name that stays the same when the scenario's folder is moved."""
    folder = compiled.loaded.folder
    written = [*_code_files(compiled), *_data_files(compiled)]
    named = {Path(os.path.normpath(folder / os.path.expanduser(each))) for each in written}
    files = {file for path in named for file in _files_at(path)}
    paths = {_name(file, folder): file for file in files | included_by(files)} | dict(_modules(compiled))
    return {name: file_hash(path) for name, path in sorted(paths.items()) if os.path.isfile(path)}


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def changed_files(stored: Mapping[str, str], compiled: CompiledScenario) -> list[str]:
    now = fingerprints(compiled) if stored else {}
    return [name for name, fingerprint in now.items() if stored.get(name, fingerprint) != fingerprint]


def differences(own: Any, other: Any, place: tuple[str, ...] = ()) -> Iterator[str]:
    """The dotted keys at which two scenarios, as plain data, differ."""
    if isinstance(own, dict) and isinstance(other, dict):
        for key in own | other:
            yield from differences(own.get(key), other.get(key), (*place, str(key)))
    elif own != other:
        yield ".".join(place)


def _files_at(path: Path) -> list[Path]:
    """That file, or those that lie directly in that folder."""
    if not os.path.isdir(path):
        return [path] if _is_readable(path) else []
    files = list(filter(_is_readable, path.glob("[!.]*")))
    return files if sum(file.stat().st_size for file in files) <= _MOST_BYTES_OF_A_FOLDER else []


def _is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def _name(path: Path, folder: Path) -> str:
    for start in (os.path.normpath(folder), folder.resolve()):
        if path.is_relative_to(start):
            return path.relative_to(start).as_posix()
    return str(path)


def _references(compiled: CompiledScenario) -> Iterator[str]:
    """The module or the file of each model, reward function and warm-up controller."""
    plan, settings = compiled.plan, compiled.loaded.scenario.agent_settings
    assert plan.agent and settings
    code = [*compiled.models.values(), *compiled.functions.values(), *(compiled.warmup or ())[:1]]
    written = [federate.model for federate in plan.federates.values()]
    written += [
        term.term.removeprefix(reward.PREFIX) for term in (*plan.agent.terms, *plan.agent.constraints)
    ]
    if settings.episode.warmup:
        written.append(settings.episode.warmup.controller)
    yield from (each.rpartition(":")[0] for each in written if isinstance(each, str) and ":" in each)
    yield from (each.__module__ for each in code if hasattr(each, "__module__"))


def _code_files(compiled: CompiledScenario) -> Iterator[Path]:
    """With the neighbours that they import, and any file in the command of a foreign program."""
    for reference in _references(compiled):
        if reference.endswith(".py"):
            yield from user_modules.files((compiled.loaded.folder / Path(reference).expanduser()).resolve())
    for name, federate in compiled.plan.federates.items():
        if federate.foreign:
            folder = Path(federate.foreign.folder)
            yield from filter(_is_readable, (folder / each for each in federate.foreign.command or ()))
        elif compiled.models.get(name) is CheckoutModel:
            for catalog in samples(federate.parameters["catalog"]):
                yield from user_modules.files(Path(catalog).resolve().parents[1])  # the package `models`


def _modules(compiled: CompiledScenario) -> Iterator[tuple[str, Path]]:
    """Imported modules go by their name, since each machine installs them elsewhere."""
    for name in _references(compiled):
        origin = getattr(getattr(sys.modules.get(name), "__spec__", None), "origin", None)
        if origin and name.partition(".")[0] != "cosimgym_env" and not user_modules.loaders_of({name}):
            yield f"the module {name}", Path(origin)
        if location := location_if_not_installed(name):
            for file in user_modules.files(location):
                dotted = ".".join(file.relative_to(location.parent).with_suffix("").parts)
                yield f"the module {dotted.removesuffix('.__init__')}", file


def _data_files(compiled: CompiledScenario) -> Iterator[Path]:
    for name, model in compiled.models.items():
        taken, given = fields_of(model), compiled.plan.federates[name].parameters
        for key in taken.names:
            if key in given:
                yield from _paths([taken.validate(key, each) for each in samples(given[key])])
            else:
                yield from (path.absolute() for path in _paths(taken.default(key)))


def _paths(value: Any) -> Iterator[Path]:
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
