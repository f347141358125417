"""Imports a user's file so that it gets its own neighbours: the modules and packages in its folder.

Python knows a module by its name alone, so `a/params.py` would hide `b/params.py`, and an edit would go
unnoticed. Here each gets a unique name, which holds a hash of its path, its code and the code that it
imports. Other processes work out the same name, so its objects can be pickled.
"""

import ast
import builtins
import importlib
import site
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from hashlib import blake2b
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

_NEVER_NEIGHBOURS = {"__main__", "cosimgym_env"}


@dataclass(frozen=True)
class _Source:
    """A module or a package: the code of its files, and the path of each neighbour that they import."""

    code: dict[Path, bytes]
    neighbours: dict[str, Path]


def load(path: Path) -> ModuleType:
    sources = _read_with_neighbours(path)
    names = {each: _unique_name(each, sources) for each in sources}
    with _finder.searching(path.parent):
        for each, source in sources.items():
            neighbours = {name: (found, names[found]) for name, found in source.neighbours.items()}
            _finder.add(names[each], each, source, neighbours)
        return importlib.import_module(names[path])


def files(path: Path) -> list[Path]:
    """The file, and then those of the neighbours that it imports."""
    return [file for source in _read_with_neighbours(path).values() for file in source.code]


def loaders_of(modules: Iterable[str]) -> dict[str, "_Loader"]:
    """What another process needs to import those of the modules that were loaded here, for `adopt`."""
    found: dict[str, _Loader] = {}
    pending = [name.partition(".")[0] for name in modules]
    while pending:
        if (first := pending.pop()) not in found and first in _finder.loaders:
            found |= {name: each for name, each in _finder.loaders.items() if name.partition(".")[0] == first}
            pending += [unique_name for _, unique_name in found[first].neighbours.values()]
    return found


def adopt(loaders: dict[str, "_Loader"]) -> None:
    """Make another process's modules importable under the same names, with the code that it has read."""
    _finder.install()
    _finder.loaders |= loaders
    folders = {str(each.file.parent) for name, each in loaders.items() if "." not in name}
    sys.path += sorted(folders - set(sys.path))  # for compiled neighbours, as in `_Finder.searching`


def _read_with_neighbours(first: Path) -> dict[Path, _Source]:
    sources, pending = {}, [first]
    while pending:
        if (path := pending.pop()) not in sources:
            sources[path] = _read(path)
            pending.extend(sources[path].neighbours.values())
    return sources


def _read(path: Path) -> _Source:
    paths = sorted(path.rglob("[!.]*.py")) if path.is_dir() else [path]
    code = {file: file.read_bytes() for file in paths if file.is_file()}
    imported = sorted({name for text in code.values() for name in _imported_names(text)})
    return _Source(code, {name: found for name in imported if (found := _neighbour(path.parent, name))})


@lru_cache(maxsize=1024)
def _imported_names(code: bytes) -> set[str]:
    """The first part of the name in each absolute import."""
    try:
        tree = ast.parse(code)
    except (SyntaxError, ValueError):  # raised again if the file is really imported
        return set()
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [each.name for each in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names.append(node.module)
    return {name.partition(".")[0] for name in names}


def _neighbour(folder: Path, name: str) -> Path | None:
    if name in _NEVER_NEIGHBOURS or name in sys.stdlib_module_names:
        return None
    package, module = folder / name, folder / f"{name}.py"
    if (package / "__init__.py").is_file():
        return package
    if module.is_file():
        return module
    if package.is_dir():  # as in Python, a folder without __init__.py gives way to an installed module
        installed = find_spec(name)
        return None if installed and installed.origin else package
    return None


def _unique_name(path: Path, sources: dict[Path, _Source]) -> str:
    reached, pending = set(), [path]
    while pending:
        if (each := pending.pop()) not in reached:
            reached.add(each)
            pending.extend(sources[each].neighbours.values())
    code = [(str(file), text) for each in sorted(reached) for file, text in sources[each].code.items()]
    digest = blake2b(repr((str(path), code)).encode(), digest_size=6).hexdigest()
    return f"{path.stem.replace('.', '_')}_{digest}"


def location(module: ModuleType | None) -> Path | None:
    """The folder of a package, or the file of any other module."""
    found = next(iter(getattr(module, "__path__", ())), None) or getattr(module, "__file__", None)
    return Path(found).resolve() if found else None


def is_installed(module: str) -> bool:
    """Whether it comes with Python or a library, as opposed to being the user's own code."""
    name = module.partition(".")[0]
    if name == "cosimgym_env" or name in sys.stdlib_module_names:
        return True
    found = None if name in ("__main__", "__mp_main__") else location(sys.modules.get(name))
    return found is not None and any(map(found.is_relative_to, _library_folders()))


def location_on_path(module: str) -> Path | None:
    """The file or the package of a user's module that Python found on its path, as beside a script."""
    name = module.partition(".")[0]
    if name == "__main__" or name in _finder.loaders or is_installed(name):
        return None
    return location(sys.modules.get(name))


@cache
def _library_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(each).resolve() for each in folders]


@dataclass(frozen=True)
class _Loader(Loader):
    """Runs the code that was hashed, and redirects its imports. `neighbours` has paths and unique names."""

    file: Path
    code: bytes
    neighbours: dict[str, tuple[Path, str]]

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        exec(compile(self.code, self.file, "exec"), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        first, dot, rest = name.partition(".")
        # C code, such as pickle's, passes a list, and then looks the module up under the name that it gave.
        if not level and first in self.neighbours and not isinstance(fromlist, list):
            path, unique_name = self.neighbours[first]
            # One that the user's script has imported is shared, with any values that the script has set.
            if location(sys.modules.get(first)) != path.resolve():
                name = unique_name + dot + rest
        return builtins.__import__(name, globals, locals, fromlist, level)


class _Finder(MetaPathFinder):
    """Lets Python import the unique names, also for a late import and for pickle."""

    def __init__(self) -> None:
        self.loaders: dict[str, _Loader] = {}
        self._lock = threading.RLock()
        self._imported_by_plain_name: list[str] = []

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def add(self, name: str, path: Path, source: _Source, neighbours: dict[str, tuple[Path, str]]) -> None:
        self.install()
        if path.is_dir():
            self.loaders[name] = _Loader(path / "__init__.py", b"", neighbours)
        for file, code in source.code.items():
            inner = file.relative_to(path).with_suffix("").parts if path.is_dir() else ()
            self.loaders[".".join([name, *inner]).removesuffix(".__init__")] = _Loader(file, code, neighbours)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if (loader := self.loaders.get(fullname)) is None:
            return None
        folders = [str(loader.file.parent)] if loader.file.name == "__init__.py" else None
        return spec_from_file_location(
            fullname, loader.file, loader=loader, submodule_search_locations=folders
        )

    @contextmanager
    def searching(self, folder: Path) -> Iterator[None]:
        """Put the folder on Python's path, for compiled neighbours and for `importlib.import_module`.

        Python files that are imported in that way keep their plain names, so the next load forgets them.
        """
        with self._lock:
            while self._imported_by_plain_name:
                sys.modules.pop(self._imported_by_plain_name.pop(), None)
            before = set(sys.modules)
            sys.path.insert(0, str(folder))
            try:
                yield
            finally:
                for name in sys.modules.keys() - before:
                    first = name.partition(".")[0]
                    if first not in before and _neighbour(folder, first):
                        self._imported_by_plain_name.append(name)
                sys.path.remove(str(folder))


_finder = _Finder()
