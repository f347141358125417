"""The model that a scenario names as `gridlabd`."""

import logging
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from math import ceil
from pathlib import Path

from cosimgym_env.errors import CosimError, ParameterError, check_file
from cosimgym_env.model_api import Clock, Episode, Model, Setting, Values
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.models.simulators.gridlabd.clock import UNNAMED, FileClock
from cosimgym_env.models.simulators.gridlabd.ports import Binding, Input, Output
from cosimgym_env.models.simulators.gridlabd.process import Process
from cosimgym_env.models.simulators.gridlabd.simulator import Address, Value

logger = logging.getLogger("cosimgym_env")


@dataclass
class GridLabD(Model):
    """A GridLAB-D model file, whose objects' properties are the `inputs` and `outputs`.

    Each episode loads the file anew, and starts from its initial values at the episode's start. An input acts
    from the first second of its step. A power or a flow is the mean over the step, and any other output
    the value at its end.
    """

    path: Path
    # These hold the scenario's entries until `prepare` replaces them with their ports.
    inputs: dict[str, Input] = field(default_factory=dict)  # type: ignore[assignment]
    outputs: dict[str, Output] = field(default_factory=dict)  # type: ignore[assignment]

    states = ()
    one_per_process = True
    can_save_state = False

    def __post_init__(self) -> None:
        # In Python, the entries may be written as in a scenario.
        self._input_entries = {name: Input.model_validate(each) for name, each in self.inputs.items()}
        self._output_entries = {name: Output.model_validate(each) for name, each in self.outputs.items()}
        self._process: Process | None = None
        self._warned = False

    def prepare(self, setting: Setting) -> None:
        check_file(self.path)
        if self.path.suffix != ".glm" == self.path.suffix.lower():
            raise ParameterError(
                "path", f"GridLAB-D needs the ending .glm in lower case; rename {self.path.name}"
            )
        if b"\r" in (content := self.path.read_bytes()).strip() and b"\n" not in content.strip():
            raise ParameterError(
                "path",
                f"the lines of {self.path.name} end with CR alone, so GridLAB-D reads them as one. "
                "Save it with LF or CRLF line ends",
            )
        if setting.dt % 1 or setting.start_time.microsecond:
            raise ParameterError("path", "GridLAB-D counts whole seconds; change real_period or start_time")
        if both := sorted(self._input_entries.keys() & self._output_entries.keys()):
            raise ParameterError(f"outputs.{both[0]}", "an input has this name; rename one")
        start, end = setting.span
        self._duration = ceil(end - start + setting.dt + DAY)  # objects act differently at the stop time
        with closing(Process(UNNAMED)) as process:
            try:
                self._clock = FileClock(self.path, process.call("load", self.path.resolve(), 1), setting)
                self._bind(process)
                process.call("begin", self._clock.timestamp(setting.start_time), self._duration, {}, [], [])
                self._check_inputs(process)
            except ParameterError:
                raise
            except CosimError as error:
                raise ParameterError("path", f"{self.path.name}: {error}") from None
        model: Model = self  # for which these attributes are ports
        model.inputs = {name: each.port for name, each in self._inputs.items()}
        model.outputs = {name: each.port for name, each in self._outputs.items()}

    def reset(self, episode: Episode) -> Values:
        self.close()
        self._process = Process(self._clock.name, self._clock.rules)
        self._process.call("load", self.path.resolve(), int(episode.rng.integers(1, 2**31)))
        settable = {name: each for name, each in (self._outputs | self._inputs).items() if each.is_writable}
        initial = _to_properties(settable, {name: episode.init_state.get(name) for name in settable})
        at_end: list[Address] = []
        averaged: list[Address] = []
        for each in self._outputs.values():
            (averaged if each.is_mean else at_end).extend(each.addresses)
        start = self._clock.timestamp(episode.start)
        return self._to_outputs(
            *self._process.call("begin", start, self._duration, initial, at_end, averaged)
        )

    def step(self, inputs: Values, clock: Clock) -> Values:
        assert self._process
        at_end, means, lost = self._process.call("step", _to_properties(self._inputs, inputs), int(clock.dt))
        if lost and not self._warned:
            self._warned = True
            logger.warning(
                f"GridLAB-D changed {lost[0][0]}.{lost[0][1]}, which is an input, in the step from "
                f"{clock.now}. If a controller in {self.path.name} sets it, remove that."
            )
        return self._to_outputs(at_end, means)

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            process.close()

    def _bind(self, process: Process) -> None:
        objects = list(process.call("objects"))
        self._inputs = {
            name: each.bind(f"inputs.{name}", process, objects) for name, each in self._input_entries.items()
        }
        self._outputs = {
            name: each.bind(f"outputs.{name}", process, objects)
            for name, each in self._output_entries.items()
        }
        owners: dict[Address, str] = {}
        played = set(process.call("played"))
        for name, each in self._inputs.items():
            for address in each.addresses:
                if address[:2] in played:
                    raise ParameterError(
                        f"inputs.{name}",
                        f"a player in {self.path.name} sets {address[0]}.{address[1]}, and would override "
                        "this input. Remove the player",
                    )
                if address in owners:
                    raise ParameterError(
                        f"inputs.{name}", f"'{owners[address]}' already sets {address[0]}.{address[1]}"
                    )
                owners[address] = name

    def _check_inputs(self, process: Process) -> None:
        """Set each input once, to find those that GridLAB-D refuses or overwrites at once."""
        for name, each in self._inputs.items():
            for keyword in each.keywords or ():
                try:
                    process.call("try_value", each.addresses[0], keyword)
                except CosimError as error:
                    raise ParameterError(f"inputs.{name}.values", str(error)) from None
            numbers = [address for address in each.addresses if address[2] in ("double", "real", "imag")]
            before = process.call("read", numbers)
            others = {address: old * 1.0001 + 1e-4 for address, old in zip(numbers, before, strict=True)}
            process.call("step", others, 1)
            for address, old, new in zip(numbers, before, process.call("read", numbers), strict=True):
                if new == old:
                    raise ParameterError(
                        f"inputs.{name}",
                        f"GridLAB-D overwrites {address[0]}.{address[1]}, so this input would do nothing. "
                        f"If {self.path.name} gives it a schedule or a formula, write a number there.",
                    )

    def _to_outputs(self, at_end: list[Value], means: list[Value]) -> Values:
        last, averaged = iter(at_end), iter(means)
        outputs = {}
        for name, each in self._outputs.items():
            values = averaged if each.is_mean else last
            outputs[name] = each.to_port(name, list(islice(values, len(each.addresses))))
        return outputs


def _to_properties(bindings: dict[str, Binding], values: Values) -> dict[Address, Value]:
    properties: dict[Address, Value] = {}
    for name, each in bindings.items():
        if values[name] is not None:
            properties |= each.to_properties(name, values[name])
    return properties
