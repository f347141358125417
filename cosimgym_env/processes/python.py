"""The parent's end of a child process that runs a module of this package."""

import os
import pickle
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from cosimgym_env.processes.child import ChildProcess
from cosimgym_env.processes.connection import Connection, Reply, encode
from cosimgym_env.processes.logs import log_once

#: Seconds. A notebook's interrupt, and the request to stop a thread, are only noticed between two waits.
POLL_INTERVAL = 0.2

_BOOTSTRAP = str(Path(__file__).with_name("bootstrap.py"))
_EXIT_DELAY = 1.0  # seconds between the end of a child's connection and that of its process


def start_python(
    name: str,
    module: str,
    *,
    is_bare: bool = False,
    environment: dict[str, str] | None = None,
    temporary_folder: str | None = None,
) -> "PythonProcess":
    """Run `main(connection)` of that module in a new Python, which can import what this one can.

    It does not import the parent's script, so that needs no main guard. `name` stands for it in errors.
    `is_bare` is for a module that wraps a simulator. It starts quickly and with only one thread, since it
    imports nothing but what the module names, and its output shows only in errors.
    """
    ours, theirs = socket.socketpair()
    with theirs:
        python = [sys.executable, "-P", "-X", "faulthandler", *(["-S"] if is_bare else [])]
        child = ChildProcess(
            [*python, _BOOTSTRAP, module, str(theirs.fileno()), "bare" if is_bare else "full"],
            {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))} | (environment or {}),
            is_quiet=is_bare,
            temporary_folder=temporary_folder,
            pass_fds=[theirs.fileno()],
        )
    return PythonProcess(name, child, ours)


class PythonProcess:
    """Sending to one that has died does nothing. Waiting for it raises `ProcessDied`."""

    def __init__(self, name: str, child: ChildProcess, end: socket.socket) -> None:
        self.name, self.child = name, child
        self._connection = Connection(end, POLL_INTERVAL)
        #: A call has been sent, and its reply has not been taken.
        self.is_in_call = False

    def call(self, method: str, *arguments: object) -> Any:
        """Call a method of the object that the child serves. Its error is raised here."""
        self.begin_call(method, *arguments)
        return self.result()

    def begin_call(self, method: str, *arguments: object) -> None:
        """`call` without waiting. `result` does the rest."""
        self.is_in_call = True
        self.send((method, arguments))

    def result(self) -> Any:
        """What a child sends through `log_to_parent` meanwhile is logged."""
        while not isinstance(reply := self.receive(), Reply):
            log_once(*reply)
        self.is_in_call = False
        return reply.unwrap()

    def send(self, message: object) -> None:
        self.send_bytes(encode(message))

    def send_bytes(self, data: bytes, fd: int | None = None) -> None:
        with suppress(OSError):
            self._connection.send_bytes(data, fd)

    def receive(self) -> Any:
        while (data := self.poll_bytes()) is None:
            pass
        return pickle.loads(data)

    def poll_bytes(self) -> bytes | None:
        """The next message, or None if it does not come within a moment."""
        with suppress(OSError):  # the connection has ended
            with suppress(TimeoutError):
                return self._connection.receive_bytes()
            if self._status(0) is None:  # the connection stays open while a fork of a dead child has it
                return None
        raise self.child.death(self.name, self._status(_EXIT_DELAY))

    def fork(self) -> "Fork":
        """Call the method `fork` of a bare child's object, which must call `Connection.fork`."""
        ours, theirs = socket.socketpair()
        with theirs:
            self.send_bytes(encode(("fork", ())), theirs.fileno())
        return Fork(self.name, self.child, ours)

    def disconnect(self) -> None:
        """Ask it to end, without waiting for that."""
        self._connection.close()

    def close(self, grace: float = 0) -> None:
        """Ask it to end. After that many seconds, kill it with all that descends from it."""
        self.disconnect()
        self.child.close(grace)

    def _status(self, seconds: float) -> int | None:
        return self.child.wait(seconds)


class Fork(PythonProcess):
    """A copy of a child, in that child's process group. Call `wait_until_ready` before using it."""

    id: int | None = None

    def wait_until_ready(self) -> None:
        self.id = self.result()

    def close(self, grace: float = 0) -> None:
        """Kill this process only, at once."""
        process, self.id = self.id, None
        with suppress(ProcessLookupError):
            if process and os.getpgid(process) == self.child.group_id:  # else its id has been used again
                os.kill(process, signal.SIGKILL)
        self.disconnect()

    def _status(self, seconds: float) -> None:
        """Only its own parent could tell."""
