"""An FMU's binary in this process: unpacking its files, loading its library and making an instance."""

import contextlib
import itertools
import os
import shutil
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

from cosimgym_env.model_api import require
from cosimgym_env.models.simulators.fmu import log, scripted
from cosimgym_env.models.simulators.fmu.description import ModelDescription

_loading = threading.Lock()
_instance_numbers = itertools.count()


class UnpackedFmu:
    """A temporary folder with an FMU's files, which is removed when no instance refers to it any more."""

    def __init__(self, description: ModelDescription) -> None:
        self.description = description
        self.folder = tempfile.mkdtemp(prefix=log.FOLDER_PREFIX)
        weakref.finalize(self, _remove, self.folder, os.getpid())
        require("fmpy", "fmu").extract(description.path, self.folder)

    def load(self, instance_name: str) -> Any:
        """FMPy's wrapper of the shared library, not yet instantiated."""
        fmi = self.description.fmi
        wrapper = getattr(require(f"fmpy.fmi{fmi}", "fmu"), f"FMU{fmi}Slave")
        if self.description.by_pythonfmu:
            wrapper = type(wrapper.__name__, (scripted.KeepGilMixin, wrapper), {})
        # FMPy enters the library's folder to load it, and stays there if that fails.
        with _loading, contextlib.chdir(Path.cwd()):
            return wrapper(
                guid=self.description.token,
                modelIdentifier=self.description.identifier,
                unzipDirectory=self.folder,
                instanceName=instance_name,
            )


# Keyed by process too, because a forked worker inherits this and must not count on its parent's files.
_unpacked: weakref.WeakValueDictionary[tuple[int, ModelDescription], UnpackedFmu] = (
    weakref.WeakValueDictionary()
)


def unpack(description: ModelDescription) -> UnpackedFmu:
    """The FMU's files. All its instances share them, unless it keeps its state in its library's globals."""
    if description.once_per_process:
        return UnpackedFmu(description)
    with _loading:
        key = os.getpid(), description
        return _unpacked.get(key) or _unpacked.setdefault(key, UnpackedFmu(description))


def _remove(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        scripted.forget(folder)
        shutil.rmtree(folder, ignore_errors=True)  # Windows keeps a library that is still loaded


def new_instance_name(description: ModelDescription) -> str:
    """A name that no other instance on this machine has.

    EnergyPlus's FMUs name their working folder after it, and refuse more than 100 characters.
    """
    return f"{description.identifier[:60]}_{os.getpid()}_{next(_instance_numbers)}"


def instantiate(fmu: Any, description: ModelDescription) -> None:
    """Make an instance whose messages go to the `log` module rather than to the console."""
    fmi = description.fmi
    callbacks = {"callbacks": log.fmi2_callbacks()} if fmi == 2 else {"logMessage": log.record_fmi3}
    with scripted.instantiating(fmu, fmi) if description.by_pythonfmu else contextlib.nullcontext():
        fmu.instantiate(loggingOn=True, **callbacks)  # with logging off, OpenModelica's FMUs hide errors too
    # pythonfmu logs a script's exception without a category, so any choice of categories would hide it.
    if description.problem_categories and not description.by_pythonfmu:
        _log_problems_only(fmu, description.problem_categories)


def _log_problems_only(fmu: Any, categories: tuple[str, ...]) -> None:
    """Turn off the other log categories, since a message for every call would slow the FMU down."""
    try:
        fmu.setDebugLogging(False, [])
        fmu.setDebugLogging(True, categories)
    except require("fmpy.fmi1", "fmu").FMICallException as error:
        log.logger.debug("FMU: cannot choose log categories: %s %s", error, " ".join(log.take_errors()))
