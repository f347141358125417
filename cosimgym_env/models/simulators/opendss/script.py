"""Runs an OpenDSS script without writing to its folder, and again without reading its files.

OpenDSS reads data files from the folder that it writes reports to. So it works in a temporary folder, and
gets the script line by line, with a copy of each data file that a line names.
"""

import codecs
import re
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, NamedTuple

from cosimgym_env.errors import ParameterError, check_file, suggest
from cosimgym_env.models.simulators.opendss.engines import clear, error_type, same_working_directory
from cosimgym_env.models.simulators.opendss.shapes import ShapeData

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
_FILE_KEYS = ("file", "sngfile", "dblfile", "csvfile", "pqcsvfile")
# OpenDSS takes any beginning of a property's name.
_BEGINNINGS = "|".join(key[:length] for key in _FILE_KEYS for length in range(len(key), 0, -1))
_DATA_FILE = re.compile(rf"\b({_BEGINNINGS})\s*=\s*{_NAME}", re.IGNORECASE)
_MEMORY_MAPPING = re.compile(r"\bmemorym\w*\s*=\s*\w+", re.IGNORECASE)
_POINTS = re.compile(r"""\bpoints\s*=\s*["'([{]([-+.,\deE\s]+)["')\]}]""", re.IGNORECASE)
_EDITING = ("", "new", "edit", "more", "m")
_DATA_PATH = re.compile(rf"\bdatapath\s*=\s*{_NAME}", re.IGNORECASE)
_UP_TO_COMMENT = re.compile(r"""(?:"[^"]*"|'[^']*'|[^!/]|/(?!/))*""")


class _ShapeEdit(NamedTuple):
    """Stands for a command on a load shape, by what the elements that follow take from the shape."""

    name: str
    is_new: bool
    is_actual: bool
    highest_active: float
    highest_reactive: float


class Script:
    """The commands of a script and of those that it includes. Its load shapes are read only once."""

    def __init__(self, dss: "OpenDSSDirect", path: Path) -> None:
        with _empty_engine(dss) as temporary:
            interpreter = _Interpreter(dss, temporary)
            interpreter.run(path)
            if not dss.Basic.NumCircuits():
                raise ParameterError(
                    "path", f"{path.name} has no 'New Circuit'. Give the feeder's master file"
                )
            self._files = {name: (temporary / name).read_bytes() for name in interpreter.needed_again}
        self._commands, self._versions = interpreter.done, interpreter.versions
        self.shapes = ShapeData(dss)

    @property
    def is_up_to_date(self) -> bool:
        return all(path.exists() and _version(path) == version for path, version in self._versions.items())

    def run(self, dss: "OpenDSSDirect") -> None:
        """Replace the engine's circuit with that of the script."""
        with _empty_engine(dss) as temporary:
            for name, content in self._files.items():
                (temporary / name).write_bytes(content)
            for command in self._commands:
                if isinstance(command, str):
                    dss.Text.Command(command)
                else:
                    self._edit_shape(dss, command)
            dss.Text.Command("Set DemandInterval=no TraceControl=no")  # they write a file at every step

    def _edit_shape(self, dss: "OpenDSSDirect", edit: _ShapeEdit) -> None:
        if edit.is_new:
            dss.Text.Command(f'New "LoadShape.{edit.name}"')
        dss.LoadShape.Name(edit.name)
        self.shapes.fill(dss, edit.name)
        dss.LoadShape.UseActual(edit.is_actual)
        dss.dss_lib.LoadShapes_Set_MaxP(edit.highest_active)
        dss.dss_lib.LoadShapes_Set_MaxQ(edit.highest_reactive)


_scripts: weakref.WeakValueDictionary[Path, Script] = weakref.WeakValueDictionary()


def read_script(dss: "OpenDSSDirect", path: Path) -> Script:
    """Instances and env copies share one object, unless a file has changed since it was read."""
    check_file(path)
    script = _scripts.get(path.absolute())
    if script is None or not script.is_up_to_date:
        script = _scripts[path.absolute()] = Script(dss, path)
    return script


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_ctime_ns, status.st_size


@contextmanager
def _empty_engine(dss: "OpenDSSDirect") -> Iterator[Path]:
    """Clears the engine, and gives the temporary folder that it works in."""
    with (
        same_working_directory(),
        tempfile.TemporaryDirectory(prefix="cosimgym-opendss-", ignore_cleanup_errors=True) as temporary,
    ):
        clear(dss)
        dss.Basic.DataPath(temporary)
        yield Path(temporary)


class _Interpreter:
    """Follows the commands that name files and folders, and passes the others on."""

    def __init__(self, dss: "OpenDSSDirect", temporary: Path) -> None:
        self._dss, self._temporary = dss, temporary
        self._commands = [dss.Executive.Command(n + 1).lower() for n in range(dss.Executive.NumCommands())]
        self._folder = Path()
        self._running: list[Path] = []
        self._copies: dict[Path, str] = {}
        self._named: list[str] = []
        self.done: list[str | _ShapeEdit] = []
        #: The copies that are named in `done`.
        self.needed_again: set[str] = set()
        self.versions: dict[Path, tuple[int, int]] = {}

    def run(self, path: Path) -> None:
        self._running.append(path.resolve())
        self._folder = path.parent
        self.versions[path.absolute()] = _version(path)
        for number, line in _lines(path):
            try:
                self._execute(line)
            except (error_type(), OSError) as error:
                raise ParameterError("path", f"{path.name}, line {number}: {error}") from error
        self._running.pop()

    def _execute(self, line: str) -> None:
        words = _COMMAND.match(line)
        command = self._in_full(words[1].lower()) if words else ""
        target = (words[2] or "") if words else ""
        if target and command in ("redirect", "compile"):
            self._include(target, stay=command == "redirect")
        elif target and command == "cd":
            self._folder = self._find(target)
        elif command == "set" and (data_path := _DATA_PATH.search(line)):
            self._folder = self._find(data_path[1])
            self._pass_on(_DATA_PATH.sub("", line), command, "")
        elif command not in _SKIPPED:
            self._pass_on(line, command, target.lower().strip("\"'"))

    def _pass_on(self, line: str, command: str, target: str) -> None:
        dss, self._named = self._dss, []
        # The points of a shape that maps its file cannot be read back.
        line = _DATA_FILE.sub(self._use_copy, _MEMORY_MAPPING.sub("", line))
        line = _POINTS.sub(_as_two_arrays, line)
        dss.Text.Command(line)
        kind, name = "", ""
        if command in _EDITING and dss.Basic.NumCircuits():
            kind, _, name = dss.Element.Name().partition(".")
        if kind == "LoadShape":
            self._note_shape(name, is_new=command == "new")
        elif command == "batchedit" and target.startswith("loadshape."):
            for name in dss.LoadShape.AllNames():
                self._note_shape(name, is_new=False)
        else:
            self.done.append(line)
            self.needed_again.update(self._named)

    def _note_shape(self, name: str, is_new: bool) -> None:
        dss = self._dss
        dss.LoadShape.Name(name)
        highest = dss.dss_lib.LoadShapes_Get_MaxP(), dss.dss_lib.LoadShapes_Get_MaxQ()
        self.done.append(_ShapeEdit(name, is_new, dss.LoadShape.UseActual(), *highest))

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
        key = reference[1].lower()
        # So short a key may begin another property, such as `d` for `daily`.
        if len(key) < 3 and key != "pq" and not re.search(r"\.[A-Za-z]\w+\W?$", reference[2]):
            return reference[0]
        path = self._find(reference[2])
        if path not in self._copies:
            self.versions[path.absolute()] = _version(path)
            self._copies[path] = f"{len(self._copies)}-" + re.sub(r"[^A-Za-z0-9.]", "_", path.name)
            # OpenDSS drops a last line of one digit, unless it has a line end.
            content = path.read_bytes() if key[0] in "sd" else (read_text(path).rstrip() + "\n").encode()
            (self._temporary / self._copies[path]).write_bytes(content)
        self._named.append(self._copies[path])
        return f"{key}={self._copies[path]}"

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


def _as_two_arrays(points: re.Match[str]) -> str:
    """The library crashes on the property `points` of an XYCurve."""
    values = points[1].replace(",", " ").split()
    return f"npts={len(values) // 2} xarray=[{' '.join(values[::2])}] yarray=[{' '.join(values[1::2])}]"


def read_text(path: Path) -> str:
    """Text in UTF-8, in UTF-16 with its mark, or else in the Western code page of Windows."""
    content = path.read_bytes()
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        # Bytes that this page lacks stay distinct, so that the names of other code pages do too.
        text = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", "backslashreplace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    """The numbered lines of a script, without comments."""
    in_comment = False
    for number, line in enumerate(read_text(path).split("\n"), 1):
        in_comment = in_comment or line.startswith("/*")
        if in_comment:
            in_comment = "*/" not in line
        elif (code := _UP_TO_COMMENT.match(line)) and code[0].strip():
            yield number, code[0]
