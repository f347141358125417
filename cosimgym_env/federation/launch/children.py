"""Federates in child processes: those of this package, and foreign commands."""

import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Annotated, Literal, NamedTuple, TextIO

from pydantic import BaseModel, Field

from cosimgym_env.errors import FederateError
from cosimgym_env.federation.launch.commands import Command
from cosimgym_env.federation.status import Activity, SendStatus, StatusMessage
from cosimgym_env.processes.child import ChildProcess, ProcessDied
from cosimgym_env.processes.connection import Reply
from cosimgym_env.processes.python import POLL_INTERVAL, PythonProcess, start_python

HEARTBEAT = 0.2  # seconds
_HOST = r"[0-9A-Za-z][0-9A-Za-z.-]*"


class FederateJob(BaseModel, frozen=True, extra="forbid"):
    """One federate to run. It may come from Redis, so what goes into HELICS's options is held to a form."""

    federate: str
    model: str
    broker: Annotated[str, Field(pattern=rf"^tcp://{_HOST}:[0-9]+$")]
    core_type: Literal["zmq", "tcp"]
    interface: Annotated[str, Field(pattern=f"^{_HOST}$")]
    first_reset: str


class PlanInRedis(NamedTuple):
    url: str
    run: str


class ChildFederates:
    """A thread watches each child, since HELICS would take 17 seconds to notice its death."""

    def __init__(self, send_status: SendStatus) -> None:
        self._send_status = send_status
        self._federates: dict[str, tuple[PythonProcess, SimpleQueue[Reply]]] = {}
        self._threads: list[threading.Thread] = []
        self._heartbeats: dict[str, tuple[float, Activity]] = {}
        self._to_close = ExitStack()
        self._is_stopping = False

    def start_federate(self, job: FederateJob, plan: str | PlanInRedis) -> None:
        """`plan` is JSON, or where to find that, which may hold a password."""
        process = start_python(f"Federate '{job.federate}'", "cosimgym_env.federation.launch.program")
        self._to_close.callback(process.close)
        self._federates[job.federate] = process, SimpleQueue()
        self._start_thread(partial(self._watch_federate, job, plan))

    def start_command(self, name: str, command: Command) -> None:
        try:
            log = self._to_close.enter_context(_open_log(command.log_file)) if command.log_file else None
        except OSError as error:
            raise FederateError(f"Federate '{name}' cannot write its log_file: {error}.") from None
        try:
            child = ChildProcess(command.arguments, command.environment, cwd=command.folder, log=log)
        except OSError as error:
            raise FederateError(
                f"Federate '{name}' cannot start {command.arguments[0]!r}: {error}. Check its command."
            ) from None
        self._to_close.callback(child.close)
        self._start_thread(partial(self._watch_command, name, child))

    def call(self, name: str, method: str, *arguments: object) -> object:
        """Call a method of a child's `Federate`, beside HELICS."""
        process, replies = self._federates[name]
        process.begin_call(method, *arguments)
        while True:
            with suppress(Empty):
                return replies.get(timeout=POLL_INTERVAL).unwrap()

    def activities(self) -> dict[str, Activity]:
        found = {}
        for name, (heard, activity) in dict(self._heartbeats).items():
            if monotonic() - heard > 3 * HEARTBEAT:
                activity = Activity(activity.calls, "in code that holds the GIL, or its process is stopped")
            found[name] = activity
        return found

    def is_running(self) -> bool:
        """False once every child has ended, and its status messages have been passed on."""
        return any(thread.is_alive() for thread in self._threads)

    def stop(self, grace: float) -> None:
        deadline = monotonic() + grace
        try:
            for thread in self._threads:
                thread.join(max(0.0, deadline - monotonic()))
        finally:
            self._is_stopping = True
            self._to_close.close()
        for thread in self._threads:
            thread.join(0.5)

    def _start_thread(self, watch: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=watch, name="cosimgym child", daemon=True))
        self._threads[-1].start()

    def _watch_federate(self, job: FederateJob, plan: str | PlanInRedis) -> None:
        name, is_done = job.federate, False
        process, replies = self._federates[name]
        process.send((job, plan))  # on this thread, since a large plan waits until the child has started
        try:
            while True:
                match process.receive():
                    case Reply() as reply:
                        replies.put(reply)
                    case StatusMessage(kind="alive") as status:
                        self._heartbeats[name] = monotonic(), Activity(status.calls, status.text)
                    case StatusMessage(kind="done"):
                        is_done = True
                    case status:
                        self._send_status(status)
        except ProcessDied as death:
            self._heartbeats.pop(name, None)
            replies.put(Reply(None, death))
            if not (is_done and process.child.wait() == 0):
                self._report(name, death)

    def _watch_command(self, name: str, child: ChildProcess) -> None:
        if status := child.wait():
            self._report(name, child.death(f"Federate '{name}'", status))

    def _report(self, name: str, death: ProcessDied) -> None:
        if not self._is_stopping:
            self._send_status(StatusMessage("FederateError", name, str(death)))


def _open_log(path: str) -> TextIO:
    return open(path, "w", buffering=1, encoding="utf-8")
