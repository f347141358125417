"""Runs a checkout's code as if Python had been started in the checkout, as the original is.

That code adds folders to sys.path by relative paths, imports from them by plain names, and draws from the
global random generators.
"""

import importlib
import os
import random
import sys
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager, chdir, contextmanager
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.importers.cosimgym.checkout.catalog import SECTIONS, CatalogEntry
from cosimgym_env.user_code import modules as user_modules

_random_lock = threading.RLock()


class CheckoutCode:
    """The code in a checkout's folder `src`, as it is now."""

    def __init__(self, sources: Path) -> None:
        self._sources = sources
        self._package = user_modules.load(sources / "models").__name__

    def in_top_folder(self) -> AbstractContextManager[None]:
        """Run the block in the folder above `src`, where the relative paths in the code start."""
        return _search_path.working_in(self._sources.parent, self._package)

    def model_class(self, entry: CatalogEntry) -> type:
        module_path, name = entry.written["module_path"], entry.written["class_name"]
        module = self._import(module_path)
        if not hasattr(module, name):
            classes = [key for key, value in vars(module).items() if isinstance(value, type)]
            raise CosimError(f"{module_path} has no class '{name}'. {suggest(name, classes)}")
        if not hasattr(getattr(module, name), "_step"):
            raise CosimError(f"{module_path}.{name} is not a subclass of the checkout's BaseModel")
        return getattr(module, name)

    def metadata(self, entry: CatalogEntry) -> object:
        """The entry as the checkout's own `ModelMetadata`, which a model's constructor takes."""
        types = self._import("models.model_catalog.ModelCatalog")
        values: dict[str, Any] = {"version": "", "description": "", **entry.written, "name": entry.name}
        for section in SECTIONS:
            values[section] = {}
            for name, variable in entry.variables(section).items():
                own = {"name": name, "type": types.ParameterType(variable.get("type", "float"))}
                values[section][name] = _fill(types.ParameterSpec, {"default_value": None} | variable | own)
        return _fill(types.ModelMetadata, values)

    def _import(self, dotted: str) -> ModuleType:
        first, dot, rest = dotted.partition(".")
        with self.in_top_folder():
            if first == "models":
                first = self._package
            elif (self._sources / first).is_dir():
                first = user_modules.load(self._sources / first).__name__
            elif (self._sources / f"{first}.py").is_file():
                first = user_modules.load(self._sources / f"{first}.py").__name__
            return importlib.import_module(first + dot + rest)


def _fill(dataclass: type, values: dict[str, Any]) -> object:
    return dataclass(**{each.name: values[each.name] for each in fields(dataclass) if each.name in values})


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

    @contextmanager
    def working_in(self, root: Path, version: str) -> Iterator[None]:
        """Run the block in the checkout's top folder. `version` stands for the checkout and its code."""
        with self._lock, chdir(root):
            if self._additions[version] is not self._current:
                self._current.take_out()
                self._current = self._additions[version]
                self._current.put_in()
            before = list(sys.path)
            try:
                yield
            finally:
                self._current.make_absolute([each for each in sys.path if each not in before])


_search_path = _SearchPath()


class GlobalRandomState:
    """One model's own states of `random` and `numpy.random`, so that it follows the episode's seed."""

    def __init__(self, seed: int) -> None:
        self._states: tuple[Any, Any] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
        )

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """The block draws from these states. The program's own states are back afterwards."""
        with _random_lock:
            outside = _exchange(self._states)
            try:
                yield
            finally:
                self._states = _exchange(outside)


def _exchange(states: tuple[Any, Any]) -> tuple[Any, Any]:
    before = random.getstate(), np.random.get_state()
    random.setstate(states[0])
    np.random.set_state(states[1])
    return before
