"""From a scenario's reference to the function or class that it names."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.importers.cosimgym import reward
from cosimgym_env.user_code import absolute, load, users_code


def find_code(reference: object, folder: Path) -> Callable[..., Any]:
    """The function or class that a `file.py:name` or `module:name` refers to. A dict may hold it directly."""
    found = reference
    if isinstance(reference, str) and ":" in reference:
        with users_code(f"loading {reference}"):
            if reference.rpartition(":")[0].startswith(reward.PREFIX):
                found = reward.as_term(load(absolute(reference.removeprefix(reward.PREFIX), folder)))
            else:
                found = load(absolute(reference, folder))
    if not callable(found):
        raise CosimError(f"{reference!r} is not a function or a class; write file.py:name or module:name")
    return found
