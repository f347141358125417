"""What a process of EnergyPlus is to simulate, and how it is started. simulator.py runs in it."""

import tempfile
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal

from cosimgym_env.processes.python import Fork, start_python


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


class ProcessTree:
    """One start of EnergyPlus: its temporary folder, and a root process from which all its forks descend."""

    def __init__(self) -> None:
        self._folder = tempfile.mkdtemp(prefix="cosimgym-energyplus-")
        module = "cosimgym_env.models.simulators.energyplus.simulator"
        self._root = start_python("EnergyPlus", module, is_bare=True, temporary_folder=self._folder)

    def start(self, job: Job) -> Fork:
        """The first fork. Its `result` comes when the run period is about to begin, or is the description."""
        first = self._root.fork()
        first.wait_until_ready()
        first.send((Path(self._folder).resolve(), job))
        return first

    def has_ended(self) -> bool:
        return self._root.child.wait(0) is not None

    def close(self) -> None:
        self._root.close()
