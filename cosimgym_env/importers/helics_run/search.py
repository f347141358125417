"""Finds the configs of a runner's programs. The runner does not name them: each program opens its own."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from cosimgym_env.errors import CosimError
from cosimgym_env.importers.helics_run.config import Config, to_config
from cosimgym_env.importers.helics_run.documents import read
from cosimgym_env.importers.helics_run.runner import Program

_SUFFIXES = (".json", ".toml")
_FILE_NAME = re.compile(r"(?<![\w./{}-])[\w./{}-]+\.(?:json|toml)\b")
_COMMENT_LINE = re.compile(r"^[ \t]*(#|//|%).*", re.MULTILINE)
_FIELD = re.compile(r"\{\w*\}")
_LARGEST_SCRIPT = 50_000_000  # bytes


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
