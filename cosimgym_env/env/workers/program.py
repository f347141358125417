"""What runs in a worker's process: it makes one object, and calls its methods as the parent requests.

Before its reply to a call, it sends heartbeats, and the level and the text of what the package logs.
"""

import _thread
import logging
import signal
import threading
import time
from contextlib import suppress
from pathlib import Path

from cosimgym_env.env.workers.transfer import Package, has_same_files
from cosimgym_env.processes.connection import Connection
from cosimgym_env.processes.logs import log_to_parent

logger = logging.getLogger("cosimgym_env")

HEARTBEAT = None
_HEARTBEAT_INTERVAL = 0.25  # seconds


class _Worker:
    """`folder` takes the files that it is sent. One on the parent's machine needs none."""

    has_same_files = staticmethod(has_same_files)

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._target: object = None

    def create(self, package: Package, arguments: tuple[object, ...]) -> None:
        log_level, make = package.unpack(self._folder)
        logger.setLevel(log_level)
        self._target = make(*arguments)

    def call(self, method: str, package: Package | None, arguments: tuple[object, ...]) -> object:
        """Call a method of the object with the contents of the package, and then with the arguments."""
        shared = package.unpack(self._folder) if package else ()
        return getattr(self._target, method)(*shared, *arguments)

    def close(self) -> None:
        if self._target is not None:
            self.call("close", None, ())


def _send_heartbeats(connection: Connection) -> None:
    try:
        while True:
            time.sleep(_HEARTBEAT_INTERVAL)
            if connection.is_answering:
                connection.send(HEARTBEAT)
    except ConnectionError:  # nobody waits for the reply any more
        _thread.interrupt_main()


def main(connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits it as ignored
    log_to_parent(connection)
    worker = _Worker(connection.receive())
    threading.Thread(target=_send_heartbeats, args=(connection,), daemon=True).start()
    with suppress(KeyboardInterrupt):
        connection.serve(worker)
    worker.close()
