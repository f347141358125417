"""The model that a scenario names as `fmu`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from cosimgym_env.errors import CosimError, ParameterError, suggest
from cosimgym_env.model_api import Clock, Episode, Model, Setting, Values
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.model_api.durations import to_seconds
from cosimgym_env.model_api.quantities import Positive
from cosimgym_env.model_api.timezones import to_timestamp
from cosimgym_env.models.simulators.flows import is_flow
from cosimgym_env.models.simulators.fmu.description import ModelDescription, describe
from cosimgym_env.models.simulators.fmu.instance import FmuInstance, InstanceState
from cosimgym_env.models.simulators.fmu.log import logger
from cosimgym_env.models.simulators.fmu.substeps import count_steps
from cosimgym_env.models.simulators.fmu.variables import Variable


@dataclass
class FMU(Model):
    """An FMI 2 or 3 co-simulation FMU, with the ports that its model description declares.

    `start_values` and the federate's `init_state` set its parameters and initial states. `expose` adds
    ports: an input for a tunable parameter, an output for any other variable. The FMU's time counts seconds
    from `time_origin`. Each episode gets a new instance, or with `reuse_instance` the FMU's own reset.
    The outputs in `mean`, by default the powers and flows, are means over communication steps of `step_size`.
    """

    path: Path
    start_values: dict[str, bool | int | float | str | list[float]] = field(default_factory=dict)
    expose: list[str] = field(default_factory=list)
    time_origin: Literal["year", "episode"] | datetime = "year"
    reuse_instance: bool | None = None
    mean: list[str] | None = None
    step_size: Annotated[Positive, BeforeValidator(to_seconds)] | None = None

    def prepare(self, setting: Setting) -> None:
        self._description = description = describe(self.path)
        self._setting = setting
        self.one_per_process = description.once_per_process
        self.can_save_state = description.can_save_state
        self._check_starts("start_values", self.start_values)
        self._set_ports()
        means = self._choose_means()
        count = count_steps(description, setting.dt, self.step_size, means)
        self._origin = self._origin_timestamp(setting)
        self._check_start_time(setting.span[0])
        # Many FMUs reset incompletely. pythonfmu's reset is exact, while each new instance leaks memory.
        reuse = description.by_pythonfmu if self.reuse_instance is None else self.reuse_instance
        self._instance = FmuInstance(description, self.inputs, self.outputs, reuse, means, count)

    def reset(self, episode: Episode) -> Values:
        init_state = dict(episode.init_state)
        self._check_starts("init_state", init_state)
        self._check_start_time(episode.timestamp)
        self._start_time = self._fmu_time(episode.timestamp)
        self._end_time = self._start_time + self._setting.span[1] - episode.timestamp
        self._given = self.start_values | init_state
        self._has_stepped = False
        return self._start(self._start_time, self._given)

    def step(self, inputs: Values, clock: Clock) -> Values:
        time = self._start_time + clock.elapsed
        if not self._has_stepped:
            self._start_again_if_needed(time, inputs)
            self._has_stepped = True
        return self._instance.step(inputs, time, clock.dt)

    def get_state(self) -> tuple[InstanceState, bool]:
        return self._instance.get_state(), self._has_stepped

    def set_state(self, state: tuple[InstanceState, bool]) -> None:
        instance_state, self._has_stepped = state
        self._instance.set_state(instance_state)

    def close(self) -> None:
        if hasattr(self, "_instance"):
            self._instance.close()

    def _set_ports(self) -> None:
        variables = self._description.variables.values()
        declared = [each for each in variables if each.causality in ("input", "output")]
        exposed = [self._find("expose", name) for name in self.expose]
        inputs, outputs = {}, {}
        for variable in declared + exposed:
            name, port = variable.name, variable.linkable_port()
            if variable.causality == "input" or variable.tunable:
                inputs[name] = replace(port, default=self.start_values.get(name, port.default))
            else:
                outputs[name] = port
        self.inputs, self.outputs = inputs, outputs

    def _choose_means(self) -> list[str]:
        variables = self._description.variables
        real = [name for name in self.outputs if variables[name].is_real]
        if self.mean is None:
            return [name for name in real if is_flow(self.outputs[name].units) and variables[name].varies]
        for name in self.mean:
            if name not in real:
                raise ParameterError("mean", f"'{name}' is no output of a real type. {suggest(name, real)}")
        self.outputs = {
            name: replace(port, is_state=False) if name in self.mean else port
            for name, port in self.outputs.items()
        }
        return self.mean

    def _start(self, time: float, start_values: Values) -> Values:
        # A federate may take one step beyond the end, and EnergyPlus's FMUs simulate whole days only.
        days = math.ceil((self._end_time + self._setting.dt - time) / DAY)
        return self._instance.start(time, time + days * DAY, start_values)

    def _start_again_if_needed(self, time: float, inputs: Values) -> None:
        """Initialise with the first step's time and inputs, unless they are those that `reset` assumed.

        The initial state may depend on the inputs. One that the scenario gives a start value keeps it.
        The time differs where a `time_offset` delays the first step.
        """
        changed = {
            name: inputs[name]
            for name, port in self.inputs.items()
            if name not in self._given and not np.array_equal(inputs[name], port.default)
        }
        if changed or time != self._start_time:
            self._start(time, self._given | changed)

    def _fmu_time(self, episode_start: float) -> float:
        return 0.0 if self._origin is None else episode_start - self._origin

    def _check_start_time(self, episode_start: float) -> None:
        span = self._description.default_span
        if self.time_origin != "year" or span is None:
            return
        time = self._fmu_time(episode_start)
        if time != span[0] and not span[0] < time < span[1]:
            _warn_of_start_time(self._description, span, self._setting.start_time)

    def _origin_timestamp(self, setting: Setting) -> float | None:
        if self.time_origin == "episode":
            return None
        origin = datetime(setting.start_time.year, 1, 1) if self.time_origin == "year" else self.time_origin
        return to_timestamp(origin if origin.tzinfo else origin.replace(tzinfo=setting.timezone))

    def _find(self, parameter: str, name: str) -> Variable:
        variables = self._description.variables
        if name not in variables:
            raise ParameterError(
                parameter, f"{self.path.name} has no variable '{name}'. {suggest(name, variables)}"
            )
        return variables[name]

    def _check_starts(self, parameter: str, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            variable = self._find(parameter, name)
            try:
                variable.check_start(value)
            except CosimError as error:
                raise ParameterError(parameter, str(error)) from None


@lru_cache(maxsize=32)  # one warning for all instances, copies and episodes
def _warn_of_start_time(description: ModelDescription, span: tuple[float, float], start: datetime) -> None:
    logger.warning(
        "%s has a DefaultExperiment from %.12g s to %.12g s, but `time_origin: year` starts it outside that "
        "span, at the seconds since 1 January. An FMU that expects its own start time then gives wrong "
        "results. Write `time_origin: episode` to start it at 0 s, or `time_origin: %d-01-01T00:00:00` to "
        "keep the time of year without this warning.",
        description.path.name,
        *span,
        start.year,
    )
