"""Takes objects to a worker together with the user's code and data that they refer to.

Pickling finds these: each path among the objects, and the module of each class and function. A worker that
does not see those same files gets copies under a folder of its own, and the paths are changed to match.
"""

import io
import logging
import os
import pickle
import site
import sys
import sysconfig
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from cosimgym_env.env.workers.includes import INCLUDING, included_by
from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.user_code import modules as user_modules

logger = logging.getLogger("cosimgym_env")

#: Limits for the files that are sent only because they are in a folder that is used.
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
        self._paths: set[Path] = set()
        modules: set[str] = set()
        pickled = _Pickler(self._paths, modules).dumps(objects)
        loaders = _Pickler(self._paths, set()).dumps(user_modules.loaders_of(modules))
        self._imported = {found for name in modules if (found := location_if_not_installed(name))}
        import_folders = sorted({each.parent for each in self._imported})
        self._package = Package(pickled, loaders, import_folders, Path.cwd())

    def stamps(self) -> Stamps:
        return {path: _stamp(path) for path in [*self._needed, self._package.working_folder]}

    def in_place(self) -> Package:
        return self._package

    def with_files(self, sent: set[Path]) -> Package:
        """`sent` has the files that the worker got earlier, and the new ones are added to it."""
        new = [path for path in self._files if path not in sent]
        sent.update(new)
        files = {path: (path.stat().st_mode | 0o600, path.read_bytes()) for path in new}
        return replace(self._package, files=files)

    @cached_property
    def _needed(self) -> set[Path]:
        return self._paths | {file for each in self._imported for file in user_modules.files(each)}

    @cached_property
    def _files(self) -> list[Path]:
        named = {path for path in self._needed if path.is_file()}
        folders = self._needed - named
        folders |= {path.parent for path in named if path.suffix.lower() in {".py", *INCLUDING}}
        named |= included_by(named)
        found, room, too_large = dict.fromkeys(named), _MOST_BYTES, []
        for path in _walk(sorted(folders)):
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
                "The scenario's folders hold more than %d files or %d MB, so some are not sent to the "
                "workers, such as %s. Files that the scenario names are always sent.",
                *(_MOST_FILES, _MOST_BYTES // 10**6, too_large[0]),
            )
        return list(found)


def has_same_files(stamps: Stamps) -> bool:
    """Whether this process sees the very files that were stamped, as it does on a shared file system."""
    return all(os.path.exists(path) and _stamp(path) == stamp for path, stamp in stamps.items())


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


def location_if_not_installed(module: str) -> Path | None:
    """The file or the package of a module that Python found on its path, as it does beside a script."""
    name = module.partition(".")[0]
    if name in ("__main__", "cosimgym_env") or user_modules.loaders_of({name}):
        return None
    found = user_modules.location(sys.modules.get(name))
    return found if found and not any(map(found.is_relative_to, _library_folders())) else None


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(each).resolve() for each in folders]


def _is_data(path: Path) -> bool:
    """Whether it is a file or a folder, and not an installed program that a command names."""
    programs = [*os.get_exec_path(), os.path.dirname(sys.executable)]
    if str(path.parent) in programs and os.access(path, os.X_OK):
        return False
    return len(path.parts) > 1 and (os.path.isfile(path) or os.path.isdir(path))


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the paths and the modules that it meets. A path is stored so that `_Unpickler` can change it."""

    def __init__(self, paths: set[Path], modules: set[str]) -> None:
        self._buffer = io.BytesIO()
        super().__init__(self._buffer)
        self._paths, self._modules = paths, modules

    def dumps(self, value: Any) -> bytes:
        try:
            self.dump(value)
        except (pickle.PicklingError, TypeError) as error:
            raise CosimError(
                f"The scenario's code cannot be sent to workers: {error}. Put that class or function in a "
                "file, and name it as file.py:Name."
            ) from error
        return self._buffer.getvalue()

    def persistent_id(self, value: Any) -> tuple[bytes, bytes, bool] | None:
        """For a path, which may end in ':Name', those two parts and whether it was text."""
        if isinstance(value, type | FunctionType):
            self._modules.add(value.__module__ or "")
        elif isinstance(value, ModuleType):
            self._modules.add(value.__name__)
        elif type(value) is str or isinstance(value, Path):
            text, ending = str(value), ""
            source, colon, name = text.rpartition(":")
            if source.endswith(".py"):
                text, ending = source, colon + name
            elif source in sys.modules:
                self._modules.add(source)
            if os.path.isabs(text) and _is_data(Path(text)):
                self._paths.add(Path(text))
                return os.fsencode(text), ending.encode(), type(value) is str
            if not os.path.isabs(text) and "." in text and os.path.isfile(text):
                self._paths.add(Path(os.path.abspath(text)))  # it stays valid from the working folder's copy
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CompiledScenario):  # field by field, so that its paths and its code are seen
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
