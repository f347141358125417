"""Where the files that a nested scenario names are: beside it, or as in a checkout of the original."""

import os
from importlib.util import find_spec
from pathlib import Path

from cosimgym_env.errors import CosimError
from cosimgym_env.importers.cosimgym.checkout.catalog import CATALOG_FILE

# The original keeps scenarios in src/scenarios, imports from src, and reads data beside its models.
_SOURCES = (".", "..")
_DATA = (".", "../models", "../models/model_catalog/physical_models")


def data_file(written: object, folder: Path) -> object:
    """The path from the scenario's folder. One that leads nowhere is left for the model to report."""
    if isinstance(written, dict) and list(written) == ["per_instance"]:
        return {"per_instance": [data_file(each, folder) for each in written["per_instance"]]}
    return (_find(written, _DATA, folder) or written) if isinstance(written, str) else written


def catalog(folder: Path) -> str | None:
    """The path from the scenario's folder to the catalog of the checkout that it is in, if any."""
    return _find(CATALOG_FILE, _SOURCES, folder)


def function(dotted: str, folder: Path) -> str:
    """A dotted path as `file.py:name` or `module:name`."""
    if ":" in dotted:
        return dotted
    module, _, name = dotted.rpartition(".")
    if not all(map(str.isidentifier, dotted.replace("-", "_").split("."))) or not module:
        raise CosimError(f"'{dotted}' names no function; write module.function or file.py:function")
    file = f"{module.replace('.', '/')}.py"
    if found := _find(file, _SOURCES, folder):
        return f"{found}:{name}"
    if find_spec(module.partition(".")[0]):
        return f"{module}:{name}"
    tried = " or ".join(os.path.normpath(folder / base / file) for base in _SOURCES)
    raise CosimError(
        f"there is no file {tried}, and Python's path has no module {module}. Put the file there, "
        f"add its folder to PYTHONPATH, or write its path here as path/to/file.py:{name}."
    )


def _find(file: str, bases: tuple[str, ...], folder: Path) -> str | None:
    return next((Path(base, file).as_posix() for base in bases if os.path.isfile(folder / base / file)), None)
