"""Our end of a process that runs EnergyPlus. simulator.py is the other."""

import os
import pickle
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import date
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from pathlib import Path
from typing import Any, Literal, NamedTuple

from cosimgym_env.errors import CosimError


@dataclass(frozen=True)
class Reading:
    """A variable, or without a key a meter, and how the values of a step's timesteps become one."""

    name: str
    key: str | None
    over_step: Literal["last", "mean", "sum", "power"]
    #: It must be gathered in the HVAC timesteps, of which a zone timestep may have several.
    in_hvac_timesteps: bool = False


@dataclass(frozen=True)
class Job:
    """All that decides what a simulation gives. Equal jobs can share their checkpoints."""

    installation: str
    #: The content of the input file, whose run period begins at the midnight of `first_day`.
    building: bytes
    suffix: str
    folder: str
    needs_expanding: bool
    weather: bytes
    first_day: date
    #: Stop once EnergyPlus is set up, and answer with what the building offers.
    describe: bool = False
    timesteps_a_step: int = 1
    readings: tuple[Reading, ...] = ()
    #: The component type, control type and key of each.
    actuators: tuple[tuple[str, str, str], ...] = ()


class Memory(NamedTuple):
    """The bytes that only one process uses, and those with its share of the ones that it has in common."""

    private: int
    proportional: int


class ProcessEnded(CosimError):
    """A simulator's process is gone, and has not said why."""

    def __str__(self) -> str:
        return "the process of EnergyPlus ended without a message: it crashed, or was killed"


class Process:
    """A simulation that waits between two timesteps."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._id: int | None = None
        self.is_advancing = False

    def start(self, job: Job) -> None:
        self.send(asdict(job))

    def wait_until_ready(self) -> None:
        self._id = self.receive()

    def memory(self) -> Memory:
        """Only on Linux."""
        try:
            lines = Path(f"/proc/{self._id}/smaps_rollup").read_text().splitlines()[1:]
        except (FileNotFoundError, ProcessLookupError):  # the next command will find that it has ended
            return Memory(0, 0)
        sizes = {name: int(size) * 1024 for name, size, _ in map(str.split, lines)}
        return Memory(sizes["Private_Dirty:"], sizes["Pss:"])

    def send(self, message: object) -> None:
        try:
            self._connection.send_bytes(pickle.dumps(message))  # quicker than `send`
        except OSError:
            raise ProcessEnded from None

    def receive(self) -> Any:
        self.is_advancing = False
        try:
            status, content = self._connection.recv()
        except (EOFError, OSError):
            raise ProcessEnded from None
        if status == "error":
            raise CosimError(content)
        return content

    def advance(self, timesteps: int, values: Sequence[float]) -> list[float]:
        """Simulate with these actuator values, where NaN leaves one to the file, and give the outputs."""
        self.send(("advance", timesteps, values))
        return self.receive()

    def begin_advance(self, timesteps: int, values: Sequence[float]) -> None:
        """`advance` without waiting. `receive` then gives the outputs."""
        self.send(("advance", timesteps, values))
        self.is_advancing = True

    def fork(self) -> "Process":
        """A copy. Wait until it is ready before using it."""
        ours, theirs = Pipe()
        with theirs:
            self.send(("fork",))
            try:
                send_handle(self._connection, theirs.fileno(), 0)
            except OSError:
                raise ProcessEnded from None
        return Process(ours)

    def close(self) -> None:
        """The process ends once it has carried out what it was sent."""
        # Closing alone would neither wake a thread that waits for an answer, nor reach a fork of ours.
        with suppress(OSError), socket.socket(fileno=os.dup(self._connection.fileno())) as shared:
            shared.shutdown(socket.SHUT_RDWR)
        self._connection.close()


class ProcessGroup:
    """A newly started EnergyPlus, `first`, with all forks that descend from it and their folder."""

    def __init__(self) -> None:
        ours, theirs = Pipe()
        program, nowhere = Path(__file__).with_name("watchdog.py"), subprocess.DEVNULL
        with theirs:
            self._watchdog = subprocess.Popen(
                [sys.executable, "-I", "-S", str(program), str(os.getpid()), str(theirs.fileno())],
                stdin=nowhere,
                stdout=nowhere,
                stderr=nowhere,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        self.first = Process(ours)

    def has_ended(self) -> bool:
        return self._watchdog.poll() is not None

    def close(self) -> None:
        """Return when no process and no file is left."""
        self._watchdog.terminate()
        self._watchdog.wait()
        self.first.close()
