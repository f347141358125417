"""Reads the runner file of `helics run`, and finds its programs' configs.

The runner does not name them: each program opens its own.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from cosimgym_env.errors import CosimError
from cosimgym_env.importers.helics_run.config import Config, Section, read, to_config

_SUFFIXES = (".json", ".toml")
_FILE_NAME = re.compile(r"(?<![\w./{}-])[\w./{}-]+\.(?:json|toml)\b")
_COMMENT_LINE = re.compile(r"^[ \t]*(#|//|%).*", re.MULTILINE)
_FIELD = re.compile(r"\{\w*\}")
_LARGEST_SCRIPT = 50_000_000  # bytes


@dataclass(frozen=True)
class Program:
    """`directory` is as it is written, and `folder` is where that leads."""

    name: str
    command: list[str]
    directory: str
    folder: Path
    env: dict[str, str]
    host: str


@dataclass(frozen=True)
class Runner:
    name: str
    programs: list[Program]
    #: The arguments of the `helics_broker` that it starts, if it lists one.
    broker_options: str


def is_runner_file(path: Path) -> bool:
    return (
        path.suffix.lower() == ".json"
        and path.is_file()
        and bool(re.search(rb'"exec"\s*:', path.read_bytes()))
    )


def read_runner(path: Path) -> Runner:
    top = Section(read(path), str(path))
    programs: list[Program] = []
    brokers: list[Program] = []
    for entry in top.entries("federates"):
        program = _program(entry, path.absolute().parent)
        if program.name in (each.name for each in programs):
            raise CosimError(f"{entry.where}: the name '{program.name}' is used twice; rename one")
        (brokers if Path(program.command[0]).stem == "helics_broker" else programs).append(program)
    if len(brokers) > 1:
        raise CosimError(f"{path} starts {len(brokers)} brokers, but a scenario has one; remove the others")
    if not programs:
        raise CosimError(f"{path} lists no program under `federates`")
    options = " ".join(brokers[0].command[1:]) if brokers else ""
    return Runner(top.text("name") or path.stem, programs, options)


def _program(entry: Section, start: Path) -> Program:
    try:
        command = shlex.split(entry.text("exec"))
    except ValueError as error:
        raise CosimError(f"{entry.where}: `exec` cannot be split into arguments: {error}") from None
    if not command or not entry.text("name"):
        raise CosimError(f"{entry.where}: a federate needs a `name`, and its command under `exec`")
    directory = entry.text("directory") or "."
    folder = start / Path(directory).expanduser()
    if not folder.is_dir():
        raise CosimError(f"{entry.where}: there is no folder {folder}; correct `directory`")
    env = entry.get("env") or {}
    if not isinstance(env, dict):
        raise CosimError(f"{entry.where}: `env` must map names to values, but is {env!r}")
    return Program(
        entry.text("name"),
        command,
        directory,
        folder,
        {key: str(each) for key, each in env.items()},
        entry.text("host"),
    )


def find_configs(program: Program, note: Callable[[str], None]) -> list[Config]:
    """One for each federate of the program: from its arguments, else from its script, else by its name."""

    def configs(paths: Iterable[Path], report: Callable[[str], None] = note) -> list[Config]:
        found = []
        for path in dict.fromkeys(Path(os.path.normpath(each)) for each in paths if os.path.isfile(each)):
            try:
                data = read(path)
            except CosimError as error:  # it need not be a config
                report(str(error))
            else:
                found.append(to_config(data, path, program.name))
        return [each for each in found if each]

    def named_alike(candidates: list[Config]) -> list[Config]:
        return [each for each in candidates if each.name.lower() == program.name.lower()]

    arguments = [word.rpartition("=")[2] for word in program.command]
    if given := configs(program.folder / each for each in arguments if each.lower().endswith(_SUFFIXES)):
        return given
    if mentioned := configs(program.folder / each for each in _mentioned(program.folder, arguments)):
        candidates = named_alike(mentioned) or mentioned
    else:
        beside = sorted(each for each in program.folder.iterdir() if each.suffix.lower() in _SUFFIXES)
        about_it = [each for each in beside if each.stem.lower().startswith(program.name.lower())]
        candidates = named_alike(configs(about_it)) or named_alike(configs(beside, lambda _: None))
    if len({each.name for each in candidates}) < len(candidates):
        raise CosimError(
            f"{program.name} may read {' or '.join(each.path.name for each in candidates)}; "
            f"say which with --config {program.name}=FILE"
        )
    return candidates


def _mentioned(folder: Path, arguments: list[str]) -> Iterator[str]:
    """The file names in the scripts among the arguments. In "{case}.json", an argument may be the field."""
    for script in (folder / each for each in arguments):
        if os.path.isfile(script) and script.stat().st_size < _LARGEST_SCRIPT:
            text = _COMMENT_LINE.sub("", script.read_text(encoding="utf-8", errors="replace"))
            for name in _FILE_NAME.findall(text):
                yield from (each.join(_FIELD.split(name)) for each in arguments)
