"""Loads the code that a scenario names, and reports what that code raises."""

import importlib
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.user_code import modules


@contextmanager
def users_code(doing: str) -> Iterator[None]:
    """Turn whatever the block raises into an error that says where."""
    try:
        yield
    except CosimError:
        raise
    except (Exception, SystemExit) as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        is_named = isinstance(error, SyntaxError) or frame.filename.startswith("<")
        where = "" if is_named else f" ({frame.filename}, line {frame.lineno})"
        raise CosimError(f"{doing} raised {type(error).__name__}: {error}{where}") from error


def absolute(reference: str, folder: Path) -> str:
    """The reference, with the path of a `file.py:Name` made absolute."""
    module, _, name = reference.rpartition(":")
    return f"{(folder / Path(module).expanduser()).resolve()}:{name}" if module.endswith(".py") else reference


def load(reference: str) -> Any:
    """What a `module:name` or an absolute `file.py:name` refers to."""
    source, _, name = reference.rpartition(":")
    module = modules.load(_existing(source)) if source.endswith(".py") else importlib.import_module(source)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [each for each, value in vars(module).items() if callable(value) and each[0] != "_"]
        raise CosimError(f"{source} has no '{name}'. {suggest(name, public)}") from None


def source_files(reference: str) -> list[Path]:
    """The files that a reference's code comes from, its own first.

    An absolute `file.py:name` also has the neighbours that it imports, directly or not, at its top or in a
    function. A `module:name` has the module's file only.
    """
    source = reference.rpartition(":")[0]
    if source.endswith(".py"):
        return modules.files(_existing(source))
    file = getattr(importlib.import_module(source), "__file__", None)
    return [Path(file)] if file else []


def _existing(source: str) -> Path:
    if not Path(source).is_file():
        raise CosimError(f"there is no file {source}; a relative path starts at the scenario file")
    return Path(source)
