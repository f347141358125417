"""A checkout's code adds folders to sys.path by relative paths, and imports from them by plain names."""

import contextlib
import os
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType


@dataclass
class _Additions:
    """The folders that one version of a checkout has added, and the modules that were found in them."""

    folders: list[str] = field(default_factory=list)
    modules: dict[str, ModuleType] = field(default_factory=dict)

    def put_in(self) -> None:
        sys.path += self.folders
        sys.modules.update(self.modules)

    def take_out(self) -> None:
        if not self.folders:
            return
        self.modules = {name: each for name, each in list(sys.modules.items()) if self._has(name, each)}
        for name in self.modules:
            del sys.modules[name]
        sys.path[:] = [each for each in sys.path if each not in self.folders]

    def make_absolute(self, entries: list[str]) -> None:
        for entry in entries:
            sys.path.remove(entry)
            sys.path_importer_cache.pop(entry, None)
            if (folder := os.path.abspath(entry)) not in sys.path:
                sys.path.append(folder)
                self.folders.append(folder)

    def _has(self, name: str, module: ModuleType) -> bool:
        if type(module) is not ModuleType:  # a lazy module would load on the next line
            return False
        location = next(iter(vars(module).get("__path__", ())), None) or vars(module).get("__file__") or ""
        stem = os.path.abspath(location).removesuffix(".py")
        return any(stem == os.path.join(folder, *name.split(".")) for folder in self.folders)


class _SearchPath:
    """Python sees the additions of one version at a time, since the others use the same names."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._additions: dict[str, _Additions] = defaultdict(_Additions)
        self._current = _Additions()

    @contextlib.contextmanager
    def working_in(self, root: Path, version: str) -> Iterator[None]:
        """Run the block in the checkout's top folder. `version` stands for the checkout and its code."""
        with self._lock, contextlib.chdir(root):
            if self._additions[version] is not self._current:
                self._current.take_out()
                self._current = self._additions[version]
                self._current.put_in()
            before = list(sys.path)
            try:
                yield
            finally:
                self._current.make_absolute([each for each in sys.path if each not in before])


working_in = _SearchPath().working_in
