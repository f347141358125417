"""Reads the runner file of `helics run`."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from cosimgym_env.errors import CosimError
from cosimgym_env.importers.helics_run.documents import Section, read


@dataclass(frozen=True)
class Program:
    """`directory` is as it is written, and `folder` is where that leads."""

    name: str
    command: list[str]
    directory: str
    folder: Path
    env: dict[str, str]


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
        entry.text("name"), command, directory, folder, {key: str(each) for key, each in env.items()}
    )
