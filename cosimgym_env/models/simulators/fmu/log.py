"""What FMUs log. Warnings go to the package's logger, and errors are kept for the exception that follows."""

import logging
import re
import threading
from collections import deque
from ctypes import byref
from functools import cache
from typing import Any

from cosimgym_env.model_api import require
from cosimgym_env.processes.logs import log_once

logger = logging.getLogger("cosimgym_env")

WARNING, DISCARD, ERROR, FATAL = 1, 2, 3, 4  # FMI's status codes
#: Of the temporary folder with an FMU's files, whose name is another in each process.
FOLDER_PREFIX = "cosimgym-fmu-"
_OWN_FOLDER = re.compile(rf"{FOLDER_PREFIX}\w+")


class _ErrorMessages(threading.local):
    """The latest errors that FMUs have logged on one thread."""

    def __init__(self) -> None:
        self.latest: deque[str] = deque(maxlen=5)


_errors = _ErrorMessages()


def take_errors() -> list[str]:
    """The errors that FMUs have logged on this thread since the last call."""
    messages = list(_errors.latest)
    _errors.latest.clear()
    return messages


def record_fmi3(_environment: int | None, status: int, _category: bytes, text: bytes | None) -> None:
    message = (text or b"").decode(errors="replace").strip()
    if status == WARNING:
        log_once(logging.WARNING, f"FMU: {_OWN_FOLDER.sub(f'{FOLDER_PREFIX}*', message)}")
    else:
        logger.debug("FMU: %s", message)
    if status >= DISCARD:
        _errors.latest.append(message)


@cache
def fmi2_callbacks() -> Any:
    # FMPy's proxy, which fills in printf arguments, holds one logger for the process: it must never be freed.
    fmpy, fmi2 = require("fmpy", "fmu"), require("fmpy.fmi2", "fmu")
    callbacks = fmi2.fmi2CallbackFunctions()
    callbacks.logger = fmi2.fmi2CallbackLoggerTYPE(_record_fmi2)
    callbacks.allocateMemory = fmi2.fmi2CallbackAllocateMemoryTYPE(fmpy.calloc)
    callbacks.freeMemory = fmi2.fmi2CallbackFreeMemoryTYPE(fmpy.free)
    require("fmpy.logging", "fmu").addLoggerProxy(byref(callbacks))
    return callbacks


def _record_fmi2(
    environment: int | None, _name: bytes, status: int, category: bytes, text: bytes | None
) -> None:
    record_fmi3(environment, status, category, text)
