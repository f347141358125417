"""Brings what a child logs to its parent's logger, and logs what recurs only once."""

import logging
from contextlib import suppress
from functools import lru_cache

from cosimgym_env.processes.connection import Connection

logger = logging.getLogger("cosimgym_env")


class _SendToParent(logging.Handler):
    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._connection = connection

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(ConnectionError):  # the object is closed after the parent has gone
            self._connection.send((record.levelno, record.getMessage()))


def log_to_parent(connection: Connection) -> None:
    """In a child: send the level and the text of each of the package's messages, between the replies."""
    logger.addHandler(_SendToParent(connection))
    logger.propagate = False


@lru_cache(maxsize=1024)
def log_once(level: int, text: str) -> None:
    """For a message that each reset, instance or child process would repeat."""
    logger.log(level, text)
