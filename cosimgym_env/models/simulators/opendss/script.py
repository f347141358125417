"""Runs an OpenDSS script without writing to its folder.

OpenDSS reads data files from the folder that it writes reports to. So it works in a temporary folder, and
gets the script line by line, with a copy of each data file that a line names.
"""

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from cosimgym_env.errors import ParameterError, check_file, suggest
from cosimgym_env.models.simulators.opendss.engines import clear, error_type, same_working_directory

if TYPE_CHECKING:
    from opendssdirect.OpenDSSDirect import OpenDSSDirect

# These commands only draw, report or save, or place buses on a map.
_SKIPPED = {
    *("show", "export", "exportoverloads", "exportvviolations", "plot", "visualize", "save", "dump"),
    *("fileedit", "formedit", "alignfile", "di_plot", "comparecases", "yearlycurves", "top", "help", "about"),
    *("panel", "buscoords", "latlongcoords", "giscoords", "interpolate", "uuids", "addbusmarker"),
}
_NAME = r"""("[^"]*"|'[^']*'|\([^)]*\)|\[[^]]*\]|\{[^}]*\}|[^\s,)\]}"']+)"""
_COMMAND = re.compile(rf"\s*(\w+)\b(?!\s*=|\.)[\s,]*(?:\w+\s*=\s*)?{_NAME}?")
_DATA_FILE = re.compile(rf"\b((?:sng|dbl|csv|pqcsv)?file\s*=\s*){_NAME}", re.IGNORECASE)
_DATA_PATH = re.compile(rf"\bdatapath\s*=\s*{_NAME}", re.IGNORECASE)
_UP_TO_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^!/]|/(?!/))*""")


def run_script(dss: "OpenDSSDirect", path: Path) -> None:
    """Replace the engine's circuit with that of a script."""
    check_file(path)
    with (
        same_working_directory(),
        tempfile.TemporaryDirectory(prefix="cosimgym-opendss-", ignore_cleanup_errors=True) as temporary,
    ):
        clear(dss)
        dss.Basic.DataPath(temporary)
        _Interpreter(dss, Path(temporary)).run(path)
        if not dss.Basic.NumCircuits():
            raise ParameterError("path", f"{path.name} has no 'New Circuit'. Give the feeder's master file")
        dss.Text.Command("Set DemandInterval=no TraceControl=no")  # they write a file at every step


class _Interpreter:
    """Follows the commands that name files and folders, and passes the others on."""

    def __init__(self, dss: "OpenDSSDirect", temporary: Path) -> None:
        self._dss, self._temporary = dss, temporary
        self._commands = [dss.Executive.Command(n + 1).lower() for n in range(dss.Executive.NumCommands())]
        self._folder = Path()
        self._running: list[Path] = []
        self._copies: dict[Path, str] = {}

    def run(self, path: Path) -> None:
        self._running.append(path.resolve())
        self._folder = path.parent
        for number, line in _lines(path):
            try:
                self._execute(line)
            except (error_type(), OSError) as error:
                raise ParameterError("path", f"{path.name}, line {number}: {error}") from error
        self._running.pop()

    def _execute(self, line: str) -> None:
        words = _COMMAND.match(line)
        command = self._in_full(words[1].lower()) if words else ""
        if words and words[2] and command in ("redirect", "compile"):
            self._include(words[2], stay=command == "redirect")
        elif words and words[2] and command == "cd":
            self._folder = self._find(words[2])
        elif command == "set" and (data_path := _DATA_PATH.search(line)):
            self._folder = self._find(data_path[1])
            self._dss.Text.Command(_DATA_PATH.sub("", line))
        elif command not in _SKIPPED:
            self._dss.Text.Command(_DATA_FILE.sub(self._use_copy, line))

    def _in_full(self, word: str) -> str:
        """OpenDSS takes any beginning of a command for the first command that begins so."""
        if word in self._commands:
            return word
        return next((command for command in self._commands if command.startswith(word)), word)

    def _include(self, name: str, stay: bool) -> None:
        path, folder = self._find(name, ".dss"), self._folder
        if path.resolve() in self._running:
            raise OSError(f"{path.name} is run from within itself")
        self.run(path)
        self._folder = folder if stay else path.parent

    def _use_copy(self, reference: re.Match[str]) -> str:
        key, path = reference[1], self._find(reference[2])
        if path not in self._copies:
            self._copies[path] = f"{len(self._copies)}-" + re.sub(r"[^A-Za-z0-9.]", "_", path.name)
            copy = self._temporary / self._copies[path]
            if key.lower().startswith(("sng", "dbl")):
                shutil.copyfile(path, copy)
            else:  # OpenDSS drops a last line of one digit, unless it has a line end
                copy.write_text(_read(path).rstrip("\n") + "\n", "utf-8")
        return key + self._copies[path]

    def _find(self, name: str, suffix: str = "") -> Path:
        """The file that a script means. Most are written on Windows, where case does not matter."""
        if name.startswith("@"):
            self._dss.Text.Command(f"var {name}")
            name = self._dss.Text.Result()
        name = name[1:-1].strip() if name[0] in "\"'([{" else name
        written = PureWindowsPath(name)
        path = self._folder / written.anchor.replace("\\", "/")
        for part in written.parts[bool(written.anchor) :]:
            if not (path / part).exists():
                present = {each.name.lower(): each.name for each in path.glob("*")}
                match = present.get(part.lower()) or present.get(part.lower() + suffix)
                if match is None:
                    raise FileNotFoundError(f"'{name}' was not found. {suggest(part, present.values())}")
                part = match
            path /= part
        return path


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a script, without comments."""
    in_comment = False
    for number, line in enumerate(_read(path).split("\n"), 1):
        in_comment = in_comment or line.startswith("/*")
        if in_comment:
            in_comment = "*/" not in line
        elif (code := _UP_TO_COMMENT.match(line)) and code[0].strip():
            yield number, code[0]
