"""One running instance of an FMU, with the differences between FMI 2 and 3 hidden."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.model import Values, require
from cosimgym_env.models.fmu import binary
from cosimgym_env.models.fmu.description import Description, Variable


class Batch:
    """Variables of one FMI type, which one call gets or sets."""

    def __init__(self, fmu: Any, variables: list[Variable]) -> None:
        fmi_type = variables[0].fmi_type
        self._get, self._set = getattr(fmu, f"get{fmi_type}"), getattr(fmu, f"set{fmi_type}")
        self._variables = variables
        self._names = [each.name for each in variables]
        self._references = [each.reference for each in variables]
        self._all_doubles = all(each.port.type == "double" for each in variables)
        self._length = sum(1 if each.port.size is None else each.port.size for each in variables)

    def write(self, values: Mapping[str, Any]) -> None:
        if self._all_doubles:
            flat = [values[name] for name in self._names]
        else:
            flat = [element for each in self._variables for element in each.encode(values[each.name])]
        self._set(self._references, flat)

    def read_into(self, values: Values) -> None:
        if self._all_doubles:
            values.update(zip(self._names, self._get(self._references), strict=True))
            return
        # Only FMI 3 has arrays, and only its getters take a length.
        length = () if self._length == len(self._references) else (self._length,)
        flat = iter(self._get(self._references, *length))
        for variable in self._variables:
            port = variable.port
            value = next(flat) if port.size is None else np.fromiter(flat, float, port.size)
            if isinstance(value, bytes):
                value = value.decode(errors="replace")
            values[variable.name] = bool(value) if port.type == "boolean" else value


def _batches(fmu: Any, variables: Iterable[Variable]) -> list[Batch]:
    by_type: dict[str, list[Variable]] = {}
    for variable in variables:
        by_type.setdefault(variable.fmi_type, []).append(variable)
    return [Batch(fmu, each) for each in by_type.values()]


class Instance:
    """An FMU that can be started again and again. Its library is loaded by the first `start`."""

    def __init__(self, description: Description, inputs: Iterable[str], outputs: Iterable[str]) -> None:
        self._description = description
        self._inputs = [description.variables[name] for name in inputs]
        self._outputs = [description.variables[name] for name in outputs]
        self._files: binary.Unpacked | None = None
        self._fmu: Any = None
        self._running = False
        self._can_reset = True

    def start(self, time: float, start_values: Mapping[str, Any], reuse: bool) -> Values:
        """Initialise at `time`, and give the outputs. With `reuse`, try the FMU's own reset."""
        self._files = self._files or binary.unpack(self._description)
        try:
            if not (reuse and self._reset()):
                self._renew(self._files)
            self._initialise(time, start_values)
            return self._read()
        except Exception as error:  # FMPy raises plain Exceptions
            raise self._failure(f"could not start at its time {time:.12g} s", error) from error

    def step(self, inputs: Values, time: float, dt: float) -> Values:
        try:
            for batch in self._writers:
                batch.write(inputs)
            outcome = self._fmu.doStep(time, dt)
            if self._description.fmi == 3 and outcome[1]:
                raise CosimError("it asked to end the simulation.")
            return self._read()
        except Exception as error:
            raise self._failure(f"failed in the step from its time {time:.12g} s", error) from error

    def close(self) -> None:
        try:
            self._free()
        finally:
            self._unload()
            self._files = None

    def _reset(self) -> bool:
        if not (self._running and self._can_reset):
            return False
        self._running = False
        try:
            self._fmu.reset()
        except require("fmpy.fmi1", "fmu").FMICallException as error:
            binary.logger.warning(
                "%s Each episode gets a new instance.", self._failure("cannot reset", error)
            )
            self._can_reset = False
        return self._can_reset

    def _renew(self, files: binary.Unpacked) -> None:
        self._free()
        if self._description.once_per_process:
            self._unload()  # its state is in the library's globals, which a new instance may inherit
        if self._fmu is None:
            self._fmu = files.load()
            self._writers = _batches(self._fmu, self._inputs)
            self._readers = _batches(self._fmu, self._outputs)
        binary.instantiate(self._fmu, self._description)

    def _initialise(self, time: float, start_values: Mapping[str, Any]) -> None:
        fmu, description = self._fmu, self._description
        given = [description.variables[name] for name in start_values]
        experiment = {"tolerance": description.tolerance, "startTime": time}
        if description.fmi == 2:
            fmu.setupExperiment(**experiment)
        for batch in _batches(fmu, (each for each in given if each.causality != "input")):
            batch.write(start_values)
        fmu.enterInitializationMode(**(experiment if description.fmi == 3 else {}))
        for batch in _batches(fmu, (each for each in given if each.causality == "input")):
            batch.write(start_values)
        fmu.exitInitializationMode()
        self._running = True

    def _read(self) -> Values:
        outputs: Values = {}
        for batch in self._readers:
            batch.read_into(outputs)
        return outputs

    def _free(self) -> None:
        fmu, running, self._running = self._fmu, self._running, False
        if fmu is None or not fmu.component:
            return
        try:
            if running:
                fmu.terminate()
        finally:
            # FMPy's freeInstance would unload the library as well.
            getattr(fmu, f"fmi{self._description.fmi}FreeInstance")(fmu.component)
            fmu.component = None

    def _unload(self) -> None:
        if self._fmu is not None:
            self._fmu.freeLibrary()
            self._fmu = None

    def _failure(self, what: str, error: Exception) -> CosimError:
        self._running = False
        if getattr(error, "status", None) == binary.FATAL:
            self._fmu = None  # FMI allows no further call, not even to free the instance
        said = "".join(f"\nThe FMU says: {message}" for message in binary.take_complaints())
        return CosimError(f"{self._description.path.name} {what}: {error}{said}")
