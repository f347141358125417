"""A checkout's catalog.yaml, which names each model's class and describes its parameters and ports."""

from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.scenario.problems import Problems
from cosimgym_env.scenario.reader import read_yaml

#: Its path from the checkout's folder `src`.
CATALOG_FILE = "models/model_catalog/catalog.yaml"
SECTIONS = ("parameters", "inputs", "outputs", "states")


@dataclass(frozen=True)
class CatalogEntry:
    """One model of the catalog. `sources` is the folder `src`, from which the checkout imports."""

    name: str
    sources: Path
    written: dict[str, Any]

    def variables(self, section: str) -> dict[str, dict[str, Any]]:
        return self.written.get(section) or {}

    def bounds(self, section: str, name: str) -> tuple[float | None, float | None]:
        """A bound that is no number, such as `2*3.14`, counts as none."""
        variable = self.variables(section).get(name, {})
        low, high = (variable.get(key) for key in ("min_value", "max_value"))
        return _number(low), _number(high)

    def checksum(self) -> str:
        """Changes with the model's code, the code of `BaseModel`, and the catalog's default values."""
        modules = (self.written["module_path"], "models.base_model")
        files = [self.sources / f"{module.replace('.', '/')}.py" for module in modules]
        code = [file.read_bytes().splitlines() for file in files if file.is_file()]
        defaults = [
            {name: variable.get("default_value") for name, variable in self.variables(section).items()}
            for section in SECTIONS
        ]
        return blake2b(repr((self.written["class_name"], code, defaults)).encode(), digest_size=8).hexdigest()


class Catalog:
    """The models and agents that a checkout offers. `names` lists them."""

    def __init__(self, path: Path) -> None:
        if not path.is_file() or not path.resolve().match(CATALOG_FILE):
            raise CosimError(f"{path} is not the file src/{CATALOG_FILE} of a checkout of CosimGym")
        self.path = path.resolve()
        self._models = _read_models(self.path, path.stat().st_mtime_ns)
        self.names = list(self._models)

    def entry(self, name: str) -> CatalogEntry:
        if name not in self._models:
            raise CosimError(f"{self.path} has no model '{name}'. {suggest(name, self._models)}")
        written = self._models[name]
        for key in ("class_name", "module_path"):
            if not isinstance(written, dict) or not isinstance(written.get(key), str):
                raise CosimError(f"{self.path}: models.{name} needs the key {key}; add it")
        for section in SECTIONS:
            variables = written.get(section) or {}
            if not isinstance(variables, dict) or not all(isinstance(x, dict) for x in variables.values()):
                raise CosimError(
                    f"{self.path}: models.{name}.{section} must map each name to its keys, "
                    "as in `mass: {type: float, default_value: 1.0}`"
                )
        return CatalogEntry(name, self.path.parents[2], written)


@lru_cache(maxsize=8)
def _read_models(path: Path, _modified: int) -> dict[str, Any]:
    content = read_yaml(path, Problems(str(path)))
    models = content.get("models") if isinstance(content, dict) else None
    if not isinstance(models, dict):
        raise CosimError(f"{path} needs the key `models`, with an entry for each model")
    return models


def _number(value: Any) -> float | None:
    return value if isinstance(value, int | float) else None
