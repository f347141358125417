"""Takes objects to a worker together with the user's code and data that they refer to.

The files are those that a scenario names (`plan/files.py`). Pickling finds the rest, such as a controller's:
each file whose path is among the objects, and the module of each class and function. A worker that does not
see those same files gets copies under a folder of its own, and the paths are changed to match.
"""

import io
import logging
import os
import pickle
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.files import code_files, data_paths, is_readable, with_included
from cosimgym_env.user_code import modules as user_modules

logger = logging.getLogger("cosimgym_env")

#: Limits for the files that are sent only because they are in a folder that a scenario names.
_MOST_FILES, _MOST_BYTES = 2000, 100_000_000

#: What tells a file from a copy of it, and from an earlier version.
Stamps = dict[Path, tuple[int, ...]]


@dataclass(frozen=True)
class Package:
    """Pickled objects, and what must be set up before they can be loaded.

    `files` has the mode and the contents of each file. It is None for a worker that sees the originals.
    """

    objects: bytes
    user_modules: bytes
    import_folders: list[Path]
    working_folder: Path
    files: dict[Path, tuple[int, bytes]] | None = None

    def unpack(self, folder: Path | None) -> tuple[Any, ...]:
        root = None if self.files is None else folder
        for path, (mode, contents) in (self.files or {}).items():
            copy = _under(root, path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(contents)
            copy.chmod(mode)
        _under(root, self.working_folder).mkdir(parents=True, exist_ok=True)
        os.chdir(_under(root, self.working_folder))
        for each in self.import_folders:
            if str(_under(root, each)) not in sys.path:
                sys.path.append(str(_under(root, each)))
        user_modules.adopt(_Unpickler(self.user_modules, root).load())
        return _Unpickler(self.objects, root).load()


class Packer:
    """Pickles objects once, and makes the package for each worker."""

    def __init__(self, objects: tuple[Any, ...]) -> None:
        pickler, of_loaders = _Pickler(), _Pickler()
        pickled = pickler.dumps(objects)
        loaders = of_loaders.dumps(user_modules.loaders_of(pickler.modules))
        imported = {found for name in pickler.modules if (found := user_modules.location_on_path(name))}
        #: The package for a worker that sees the same files.
        self.in_place = Package(pickled, loaders, sorted({each.parent for each in imported}), Path.cwd())
        self._met = pickler.paths | of_loaders.paths
        # A folder that is merely met is not sent: the scenario's own may be the user's home.
        self._named = {Path(os.path.normpath(path)) for path in self._met if is_readable(path)}
        self._named |= {file for each in imported for file in user_modules.files(each)}
        self._named |= {path for each in pickler.scenarios for path in _named_by(each)}

    def stamps(self) -> Stamps:
        return {path: _stamp(path) for path in [*self._met, *self._named, self.in_place.working_folder]}

    def with_files(self, sent: set[Path]) -> Package:
        """`sent` has the files that the worker got earlier, and the new ones are added to it."""
        new = [path for path in self._files if path not in sent]
        sent.update(new)
        files = {path: (path.stat().st_mode | 0o600, path.read_bytes()) for path in new}
        return replace(self.in_place, files=files)

    @cached_property
    def _files(self) -> list[Path]:
        named = with_included(filter(is_readable, self._named))
        found, room, too_large = dict.fromkeys(named), _MOST_BYTES, []
        for path in _walk(sorted(filter(Path.is_dir, self._named))):
            if path in found:
                continue
            if len(found) - len(named) == _MOST_FILES:
                too_large.append(path)
                break
            if (size := path.stat().st_size) > room:
                too_large.append(path)
            else:
                found[path], room = None, room - size
        if too_large:
            logger.warning(
                "The folders that the scenario names hold more than %d files or %d MB, so some are not sent "
                "to the workers, such as %s. Files that the scenario names are always sent.",
                *(_MOST_FILES, _MOST_BYTES // 10**6, too_large[0]),
            )
        return list(found)


def has_same_files(stamps: Stamps) -> bool:
    """Whether this process sees the very files that were stamped, as it does on a shared file system."""
    return all(os.path.exists(path) and _stamp(path) == stamp for path, stamp in stamps.items())


def _named_by(compiled: CompiledScenario) -> Iterator[Path]:
    yield from filter(_is_data, code_files(compiled) | data_paths(compiled, compiled.models))
    for name, federate in compiled.plan.federates.items():
        if federate.foreign and compiled.loaded.scenario.federate_configs[name].directory:
            yield Path(os.path.normpath(federate.foreign.folder))


def _stamp(path: Path) -> tuple[int, ...]:
    status = path.stat()
    return (status.st_ino,) if path.is_dir() else (status.st_ino, status.st_size, status.st_mtime_ns)


def _walk(folders: list[Path]) -> Iterator[Path]:
    """The readable files, from the top down, without hidden ones, caches and virtual environments."""
    pending, seen = deque(folders), set()
    while pending:
        folder = pending.popleft()
        if folder in seen or not os.access(folder, os.R_OK | os.X_OK) or (folder / "pyvenv.cfg").exists():
            continue
        seen.add(folder)
        for path in sorted(folder.iterdir()):
            if path.name.startswith(".") or path.name == "__pycache__" or not os.access(path, os.R_OK):
                continue
            if path.is_file():
                yield path
            elif path.is_dir() and not folder.resolve().is_relative_to(path.resolve()):  # no link back up
                pending.append(path)


def _under(root: Path | None, path: Path) -> Path:
    return root / os.path.normpath(path).lstrip("/") if root else path


def _is_data(path: Path) -> bool:
    """Whether it is a file or a folder, and not an installed program that a command names."""
    programs = [*os.get_exec_path(), os.path.dirname(sys.executable)]
    if str(path.parent) in programs and os.access(path, os.X_OK):
        return False
    return len(path.parts) > 1 and (os.path.isfile(path) or os.path.isdir(path))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the paths, modules and scenarios that it meets. `_Unpickler` can change the paths."""

    def __init__(self) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self.paths: set[Path] = set()
        self.modules: set[str] = set()
        self.scenarios: list[CompiledScenario] = []

    def dumps(self, value: object) -> bytes:
        try:
            self.dump(value)
        except (pickle.PicklingError, TypeError) as error:
            raise CosimError(
                f"The scenario's code cannot be sent to workers: {error}. Put that class or function in a "
                "file, and name it as file.py:Name."
            ) from error
        return self._buffer.getvalue()

    def persistent_id(self, value: object) -> tuple[bytes, bytes, bool] | None:
        """For a path, which may end in ':Name', those two parts and whether it was text."""
        if isinstance(value, type | FunctionType):
            self.modules.add(value.__module__ or "")
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        elif type(value) is str or isinstance(value, Path):
            text, ending = str(value), ""
            module, colon, name = text.rpartition(":")
            if module.endswith(".py"):
                text, ending = module, colon + name
            elif module in sys.modules:
                self.modules.add(module)
            if os.path.isabs(text) and _is_data(Path(text)):
                self.paths.add(Path(text))
                return os.fsencode(text), ending.encode(), type(value) is str
            if not os.path.isabs(text) and "." in text and os.path.isfile(text):
                self.paths.add(Path(os.path.abspath(text)))  # it stays valid from the working folder's copy
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CompiledScenario):  # field by field, so that its paths and its code are seen
            self.scenarios.append(value)
            return CompiledScenario, tuple(getattr(value, field.name) for field in fields(value))
        return super().reducer_override(value)


class _Unpickler(pickle.Unpickler):
    """Puts paths under `root`, if that is given."""

    def __init__(self, data: bytes, root: Path | None) -> None:
        super().__init__(io.BytesIO(data))
        self._root = root

    def persistent_load(self, stored: tuple[bytes, bytes, bool]) -> str | Path:
        path, ending, is_text = stored
        text = os.fsdecode(path)
        if self._root:
            copy = _under(self._root, Path(text))
            if not copy.exists():  # a folder from which nothing was sent
                copy.mkdir(parents=True)
            text = str(copy)
        return text + ending.decode() if is_text else Path(text + ending.decode())
