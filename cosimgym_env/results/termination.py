"""Lets recordings write their rows when a signal ends the process, which skips Python's exit hooks."""

import logging
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from weakref import WeakKeyDictionary

from cosimgym_env.errors import CosimError

logger = logging.getLogger("cosimgym_env")

#: From `kill` or a job's time limit, and from a terminal that is closed.
_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
_actions: WeakKeyDictionary[object, Callable[[], None]] = WeakKeyDictionary()


def handle_signals() -> None:
    """Only the main thread can. A signal that the program handles or ignores is left to it."""
    if threading.current_thread() is threading.main_thread():
        for number in _SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _terminate)


def before_termination(user: object, action: Callable[[], None]) -> None:
    """It holds for as long as `user` exists."""
    _actions[user] = action
    handle_signals()


def _terminate(number: int, _frame: FrameType | None) -> None:
    try:
        for action in list(_actions.values()):
            try:
                action()
            except CosimError as error:
                logger.error("%s", error)
    finally:
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
        os._exit(128 + number)  # the first process of a container is immune to the signal
