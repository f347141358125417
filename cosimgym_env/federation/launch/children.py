"""Federates in child processes: those of this package, and foreign commands."""

import os
import re
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Annotated, BinaryIO, Literal, NamedTuple

from pydantic import BaseModel, Field

from cosimgym_env.errors import FederateError
from cosimgym_env.federation.status import Activity, SendStatus, StatusMessage
from cosimgym_env.model_api import randomness
from cosimgym_env.plan.data import Plan
from cosimgym_env.processes.child import ChildProcess, ProcessDied
from cosimgym_env.processes.connection import Reply
from cosimgym_env.processes.python import POLL_INTERVAL, PythonProcess, start_python
from cosimgym_env.runners.episodes import ResetCommand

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


_SEEDS = 2**31  # so that a seed fits a C int, and the generators of NumPy and MATLAB


@dataclass(frozen=True)
class Command:
    """`environment` is added to that of this process."""

    arguments: list[str]
    folder: str
    environment: dict[str, str]
    log_file: str | None
    #: The line with which this episode begins in the log.
    heading: str


def command_for(plan: Plan, name: str, first: ResetCommand, broker: str, core_type: str) -> Command:
    """What a foreign program is told: where its broker is, and which episode it runs."""
    foreign, episode = plan.federates[name].foreign, first.episodes[0]
    assert foreign and foreign.command
    start, duration = episode["start"].item(), plan.seconds(episode["ticks"].item())
    about_episode = {
        "start_time": plan.time(start).isoformat(),
        "end_time": plan.time(start + duration).isoformat(),
        "duration": f"{duration:.15g}",
        "seed": str(randomness.derive(episode["seed"], name).item() % _SEEDS),
    }
    values = {"broker": broker, "core_type": core_type, "name": name} | about_episode

    def fill(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)

    environment = {
        "HELICS_BROKER_ADDRESS": broker,
        "HELICS_CORE_TYPE": core_type,
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
    } | {f"COSIMGYM_{key.upper()}": value for key, value in about_episode.items()}
    environment |= {key: fill(value) for key, value in foreign.env.items()}
    log_file = os.path.join(foreign.folder, fill(foreign.log_file)) if foreign.log_file else None
    heading = fill("--- {name}: the episode from {start_time}, with the seed {seed} ---\n")
    return Command([fill(each) for each in foreign.command], foreign.folder, environment, log_file, heading)


class ChildFederates:
    """A thread watches each child, since HELICS would take 17 seconds to notice its death."""

    def __init__(self, send_status: SendStatus) -> None:
        self._send_status = send_status
        self._federates: dict[str, tuple[PythonProcess, SimpleQueue[Reply]]] = {}
        self._threads: list[threading.Thread] = []
        self._commands: dict[str, threading.Thread] = {}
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
            log = self._to_close.enter_context(_open_log(command)) if command.log_file else None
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
        self._commands[name] = self._threads[-1]

    def wait_for_command(self, name: str, seconds: float | None) -> bool:
        """Whether it has ended within that time. If it has failed, that has then been reported."""
        if thread := self._commands.get(name):
            thread.join(seconds)
        return not (thread and thread.is_alive())

    def let_commands_finish(self, seconds: float | None) -> None:
        """For when they have left HELICS, after which many programs write their results."""
        for name in self._commands:
            if not self.wait_for_command(name, seconds):
                text = f"Federate '{name}' is ended {seconds:g} s after it left HELICS, by step_timeout."
                self._send_status(StatusMessage("warn", name, text))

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


@contextmanager
def _open_log(command: Command) -> Iterator[BinaryIO]:
    """It is added to, since earlier episodes and other env copies write to it too."""
    assert command.log_file
    with open(command.log_file, "ab", buffering=0) as log:
        log.write(command.heading.encode())
        yield log
