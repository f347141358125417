"""Imports a checkout's classes as if Python had been started in the checkout, as the original is."""

import importlib
from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from types import ModuleType
from typing import Any

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.importers.cosimgym.checkout import search_path
from cosimgym_env.importers.cosimgym.checkout.catalog import SECTIONS, CatalogEntry
from cosimgym_env.user_code import modules as user_modules


class CheckoutCode:
    """The code in a checkout's folder `src`, as it is now."""

    def __init__(self, sources: Path) -> None:
        self._sources = sources
        self._package = user_modules.load(sources / "models").__name__

    def in_top_folder(self) -> AbstractContextManager[None]:
        """Run the block in the folder above `src`, where the relative paths in the code start."""
        return search_path.working_in(self._sources.parent, self._package)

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
