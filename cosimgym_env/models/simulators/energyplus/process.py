"""What a process of EnergyPlus is to simulate, and how it is started. simulator.py runs in it."""

import tempfile
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Literal, NamedTuple

from cosimgym_env.processes.python import Fork, start_python

#: The component type, control type and key of an actuator.
Names = tuple[str, str, str]

NODE, AIR_LOOP = "SYSTEM NODE SETPOINT", "AIRLOOPHVAC"
#: What stands before the type of a plant's equipment, in the component of its switch.
PLANT_COMPONENT = "PLANT COMPONENT "
NODE_TEMPERATURE, NODE_FLOW = "System Node Temperature", "System Node Mass Flow Rate"


def upper(name: str) -> str:
    """As in EnergyPlus, only ASCII letters change."""
    return name.encode("utf-8", "surrogateescape").upper().decode("utf-8", "surrogateescape")


def capitals(names: Names) -> Names:
    component, control, key = map(upper, names)
    return component, control, key


def temperature_setpoint(node: str) -> Names:
    return NODE, "TEMPERATURE SETPOINT", node


class Schedules(NamedTuple):
    """The actuators of two schedules, through which an EMS program learns of an input."""

    is_driven: Names
    value: Names


@dataclass(frozen=True)
class Drive:
    """An actuator, by its names in capitals."""

    names: Names
    #: Its value while nothing drives it. Without one, it is left to the file.
    default: float | None = None
    schedules: Schedules | None = None


class MixedAir(NamedTuple):
    """A SetpointManager:MixedAir, which gives `nodes` a setpoint from that of the node `reference`."""

    reference: str
    nodes: tuple[str, ...]
    fan_inlet: str
    fan_outlet: str


class Pretreat(NamedTuple):
    """Likewise a SetpointManager:OutdoorAirPretreat."""

    reference: str
    nodes: tuple[str, ...]
    mixed_air: str
    outdoor_air: str
    return_air: str
    low: float
    high: float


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
    #: The name of the user's file.
    name: str
    #: The content of the input file, whose run period begins at the midnight of `first_day`.
    building: bytes
    suffix: str
    folder: str
    #: The name and content of each data file that the building reads.
    data_files: tuple[tuple[str, bytes], ...]
    needs_expanding: bool
    weather: bytes
    first_day: date
    repeats_february_28: bool
    #: Stop once EnergyPlus is set up, and answer with what the building offers.
    describe: bool = False
    timesteps_a_step: int = 1
    readings: tuple[Reading, ...] = ()
    actuators: tuple[Drive, ...] = ()
    #: Those that derive other setpoints from the actuators', in the order in which they run.
    managers: tuple[MixedAir | Pretreat, ...] = ()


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
