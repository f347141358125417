"""OpenDSS engines, each with a circuit of its own, and the settings that they share with the process."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING

from cosimgym_env.model_api import require
from cosimgym_env.models.simulators.opendss.environment import give_own_variables

if TYPE_CHECKING:
    from opendssdirect.OpenDSSDirect import OpenDSSDirect

# The library never frees an engine, so those of closed models are used again.
_idle: list["OpenDSSDirect"] = []
_lock = threading.RLock()


@cache
def _library() -> ModuleType:
    library = require("opendssdirect", "opendss")
    if sys.platform == "linux":
        give_own_variables()
    return library


@contextmanager
def same_working_directory() -> Iterator[None]:
    """Keep OpenDSS from changing the working directory. This setting holds for all engines at once."""
    settings = _library().Basic
    with _lock:
        allowed = settings.AllowChangeDir()
        settings.AllowChangeDir(False)
        try:
            yield
        finally:
            settings.AllowChangeDir(allowed)


def take_engine() -> "OpenDSSDirect":
    with same_working_directory():
        return _idle.pop() if _idle else _library().NewContext()


def release_engine(dss: "OpenDSSDirect") -> None:
    clear(dss)
    _idle.append(dss)


def clear(dss: "OpenDSSDirect") -> None:
    dss.Text.Command("Clear")
    dss.Text.Command("Set DefaultBaseFrequency=60")  # it outlasts Clear


def error_type() -> type[Exception]:
    return _library().DSSException
