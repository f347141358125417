"""The model that a scenario names as `energyplus`."""

from array import array
from dataclasses import dataclass, field, replace
from datetime import date, timedelta
from math import ceil, isinf
from pathlib import Path
from typing import Annotated

from pydantic import Field

from cosimgym_env.errors import CosimError, ParameterError
from cosimgym_env.model_api import Clock, Episode, Model, Setting, Values
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.model_api.quantities import NonNegative
from cosimgym_env.models.simulators.energyplus.actuators import with_actuators
from cosimgym_env.models.simulators.energyplus.checkpoints import Position
from cosimgym_env.models.simulators.energyplus.contents import Contents
from cosimgym_env.models.simulators.energyplus.files import PACKAGED, read_files
from cosimgym_env.models.simulators.energyplus.ports import Actuator, Meter, Variable
from cosimgym_env.models.simulators.energyplus.process import Job, Names
from cosimgym_env.models.simulators.energyplus.simulation import Simulation
from cosimgym_env.processes.python import Fork

#: A path, or a packaged file's name. That stays text, so that no scenario's folder is put before it.
File = Annotated[Annotated[str, Field(pattern=f"^{PACKAGED}")] | Path, Field(union_mode="left_to_right")]
_EPOCH = date(1970, 1, 1)


@dataclass
class EnergyPlus(Model):
    """A building in EnergyPlus, from an IDF or epJSON file that is never modified.

    An episode starts in the state that an uncontrolled run from the scenario's `start_time` has at that
    moment. `actuators` are the inputs, and `variables` and `meters` the outputs. `installation` is the
    folder of an EnergyPlus to use in place of the extra's. Checkpoints make resets quick, and those of all
    buildings in this process take at most `checkpoint_memory` MB. They never change a result.
    """

    path: File
    weather: File
    variables: dict[str, Variable] = field(default_factory=dict)
    meters: dict[str, Meter] = field(default_factory=dict)
    actuators: dict[str, Actuator] = field(default_factory=dict)
    installation: Path | None = None
    checkpoint_memory: NonNegative = 1500.0

    concurrent = True
    states = ()

    def __post_init__(self) -> None:
        # In Python, the entries may be written as in a scenario.
        self.variables = {name: Variable.model_validate(each) for name, each in self.variables.items()}
        self.meters = {name: Meter.model_validate(each) for name, each in self.meters.items()}
        self.actuators = {name: Actuator.model_validate(each) for name, each in self.actuators.items()}
        self._simulation: Simulation | None = None
        self._process: Fork | None = None

    def find_utc_offset(self, setting: Setting) -> float:
        """The seconds by which the weather's standard time is ahead of UTC."""
        return read_files(self.path, self.weather, self.installation).utc_offset

    def prepare(self, setting: Setting) -> None:
        files = read_files(self.path, self.weather, self.installation)
        # EnergyPlus runs in the weather's standard time. So does a scenario without a zone or an offset.
        ahead = 0.0 if setting.timezone else setting.utc_offset
        offset = 0.0 if ahead is None else files.utc_offset - ahead
        start, end = setting.span
        end = start + ceil((end - start) / setting.dt) * setting.dt
        first, last = (start + offset) // DAY, ceil((end + offset) / DAY) - 1
        names = (each.name for each in self.variables.values())
        job = files.job(_EPOCH + timedelta(first), _EPOCH + timedelta(last), names)
        self._midnight = (job.first_day - _EPOCH).days * DAY - offset
        contents = files.describe(job)
        self._timestep = 3600 / contents.timesteps_an_hour
        timesteps = self._count_timesteps(setting.dt)
        if not timesteps:
            raise ParameterError(
                "path",
                f"the period of {setting.dt / 60:g} min is not a multiple of the timestep of "
                f"{files.path.name}, {self._timestep / 60:g} min. Change real_period, or its Timestep.",
            )
        if self._count_timesteps(start - self._midnight) is None:
            raise ParameterError("path", f"start_time {self._between_timesteps()}")
        self._job = self._with_ports(replace(job, timesteps_a_step=timesteps), contents)

    def reset(self, episode: Episode) -> Values:
        start = self._count_timesteps(episode.timestamp - self._midnight)
        if start is None:
            raise CosimError(f"the episode's start, {episode.start}, {self._between_timesteps()}")
        process = self._move_to(Position(start))
        assert self._simulation
        outputs = self._simulation.outputs_at_start(process, start, self.checkpoint_memory * 1e6)
        return dict(zip(self.outputs, outputs, strict=True))

    def step(self, inputs: Values, clock: Clock) -> Values:
        assert self._simulation and self._process
        outputs = self._simulation.advance(self._process, self._job.timesteps_a_step, self._note_step(inputs))
        return dict(zip(self.outputs, outputs, strict=True))

    def get_state(self) -> Position:
        """What led to the state, so that any object can reach it. A checkpoint makes that quick."""
        assert self._simulation and self._process
        position = self._position()
        self._simulation.keep(self._process, position, self.checkpoint_memory * 1e6)
        return position

    def set_state(self, state: Position) -> None:
        self._move_to(state)

    def close(self) -> None:
        simulation, self._simulation = self._simulation, None
        self._close_process()
        if simulation:
            simulation.release()

    def _with_ports(self, job: Job, contents: Contents) -> Job:
        taken: set[str] = set()
        for group in ("variables", "meters", "actuators"):
            for name in getattr(self, group):
                if name in taken:
                    raise ParameterError(f"{group}.{name}", "another port has this name; rename one")
                taken.add(name)
        inputs = {name: each.resolve(f"actuators.{name}", contents) for name, each in self.actuators.items()}
        outputs = {name: each.resolve(f"variables.{name}", contents) for name, each in self.variables.items()}
        outputs |= {name: each.resolve(f"meters.{name}", contents) for name, each in self.meters.items()}
        self.inputs = {name: port for name, (port, _) in inputs.items()}
        self.outputs = {name: port for name, (port, _) in outputs.items()}
        ports: dict[Names, str] = {}
        for name, (_, drive) in inputs.items():
            if ports.setdefault(drive.names, name) != name:
                raise ParameterError(f"actuators.{name}", f"'{ports[drive.names]}' is the same actuator")
        job = with_actuators(job, {name: drive for name, (_, drive) in inputs.items()}, contents)
        return replace(job, readings=tuple(each for _, each in outputs.values()))

    def _count_timesteps(self, seconds: float) -> int | None:
        """None if they are not a whole number."""
        count = round(seconds / self._timestep)
        return count if abs(count * self._timestep - seconds) < 1e-3 else None

    def _between_timesteps(self) -> str:
        return f"lies between two of the building's timesteps, which begin every {self._timestep / 60:g} min"

    def _note_step(self, inputs: Values) -> list[float]:
        """Add a step to the position, and give its actuator values."""
        values = [float(inputs[name]) for name in self.inputs]
        if any(map(isinf, values)):
            raise CosimError(f"an actuator's value is infinite: {inputs}")
        self._steps += 1
        self._values.extend(values)
        return values

    def _position(self) -> Position:
        return Position(self._start, self._steps, self._values.tobytes())

    def _move_to(self, position: Position) -> Fork:
        self._close_process()
        self._simulation = self._simulation or Simulation.acquire(self._job, round(DAY / self._timestep))
        self._process = self._simulation.open(position, self.checkpoint_memory * 1e6)
        self._start, self._steps, self._values = position.start, position.steps, array("d", position.values)
        return self._process

    def _close_process(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()
