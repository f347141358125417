"""Messages between a parent and its child. Each is pickled, so neither end may ever be another party.

A call is the name of a method with its arguments, and gets one `Reply`. Any other message, such as a
heartbeat, is a matter between the child's module and whoever started it.
"""

import os
import pickle
import socket
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle

from cosimgym_env.errors import CosimError, FederateError

#: What a method returns if it will send its reply itself.
REPLIES_LATER = object()

_HEADER = 8  # the bytes before a message, which give its length
_CHUNK = 2**16  # bytes


class Reply(NamedTuple):
    """What a method has returned, or else what it has raised."""

    result: Any
    error: CosimError | None = None

    def unwrap(self) -> Any:
        if self.error:
            raise self.error
        return self.result


def encode(message: object) -> bytes:
    return cloudpickle.dumps(message)


def as_cosim_error(error: Exception) -> CosimError:
    if isinstance(error, CosimError):
        return error
    return FederateError(f"A child process failed:\n{''.join(traceback.format_exception(error)).rstrip()}")


class Connection:
    """One end of a pair of sockets. It raises `ConnectionError` once the other end has gone.

    With a `timeout`, no system call waits for longer than that. Any thread may send.
    """

    def __init__(self, end: socket.socket, timeout: float | None = None) -> None:
        end.settimeout(timeout)
        self._socket, self._sending = end, threading.Lock()
        self._received = bytearray()
        self._received_fds: list[int] = []
        #: In the child: a call is being carried out.
        self.is_answering = False

    def send(self, message: object) -> None:
        self.send_bytes(encode(message))

    def send_bytes(self, data: bytes, fd: int | None = None) -> None:
        """The other process gets a copy of the file descriptor `fd`."""
        rest = memoryview(len(data).to_bytes(_HEADER) + data)
        with self._sending:
            if fd is not None:
                rest = rest[socket.send_fds(self._socket, [rest], [fd]) :]
            while rest:
                with suppress(TimeoutError):
                    rest = rest[self._socket.send(rest) :]

    def receive(self) -> Any:
        return pickle.loads(self.receive_bytes())

    def receive_bytes(self) -> bytes:
        """After a `TimeoutError`, the next call goes on with the same message."""
        while len(self._received) < (end := _HEADER + int.from_bytes(self._received[:_HEADER])):
            data, fds, _, _ = socket.recv_fds(self._socket, _CHUNK, 1)
            if not data:
                raise ConnectionResetError("the other process has closed the connection")
            self._received += data
            self._received_fds += fds
        message = bytes(self._received[_HEADER:end])
        del self._received[:end]
        return message

    def close(self) -> None:
        with self._socket, suppress(OSError):  # it may be closed already
            self._socket.shutdown(socket.SHUT_RDWR)  # unlike closing, this works if a fork holds a copy

    def serve(self, target: object, explain: Callable[[Exception], CosimError] = as_cosim_error) -> None:
        """In the child: answer calls of the target's methods, until the parent closes the connection."""
        with suppress(ConnectionError):
            while True:
                self.answer(target, explain)

    def answer(self, target: object, explain: Callable[[Exception], CosimError] = as_cosim_error) -> None:
        """Answer one call. `explain` makes an error that the parent can load of one that is raised."""
        call = self.receive_bytes()
        self.is_answering = True
        try:
            method, arguments = pickle.loads(call)
            result = getattr(target, method)(*arguments)
            if result is REPLIES_LATER:
                return
            reply = encode(Reply(result))
        except Exception as error:
            reply = encode(Reply(None, explain(error)))
        finally:
            self.is_answering = False
        self.send_bytes(reply)

    def fork(self) -> bool:
        """In the child, for `PythonProcess.fork`. It gives True in the fork, which sends the reply."""
        with socket.socket(fileno=self._received_fds.pop(0)) as end:
            if os.fork():
                return False
            os.dup2(end.fileno(), self._socket.fileno(), inheritable=False)
        self._socket.setblocking(True)
        self.send(Reply(os.getpid()))
        return True
