"""One running instance of an FMU, with the differences between FMI 2 and 3 hidden."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Values, require
from cosimgym_env.models.simulators.fmu import binary, log, substeps
from cosimgym_env.models.simulators.fmu.calls import VariableGroup, group_by_type
from cosimgym_env.models.simulators.fmu.description import ModelDescription

_LAST_SUCCESSFUL_TIME, _TERMINATED = 2, 3  # values of fmi2StatusKind


class InstanceState(NamedTuple):
    """The FMU's serialised state, and the time at which it ended the simulation, if it has."""

    serialised: bytes
    ended_at: float | None


class FmuInstance:
    """An FMU that can be started again and again. Its library is loaded by the first `start`.

    With `reuse`, a start tries the FMU's own reset before it makes a new instance. Each step is `count`
    communication steps, over which the outputs in `means` are averaged.
    """

    def __init__(
        self,
        description: ModelDescription,
        inputs: Iterable[str],
        outputs: Iterable[str],
        reuse: bool,
        means: Iterable[str],
        count: int,
    ) -> None:
        self._description = description
        self._name = binary.new_instance_name(description)
        self._inputs = [description.variables[name] for name in inputs]
        self._outputs = [description.variables[name] for name in outputs]
        self._means = [description.variables[name] for name in means]
        self._reuse, self._count = reuse, count
        self._never_rolls_back = not description.can_save_state
        self._files: binary.UnpackedFmu | None = None
        self._fmu: Any = None
        self._input_groups: list[VariableGroup] = []
        self._output_groups: list[VariableGroup] = []
        self._mean_groups: list[VariableGroup] = []
        self._running = False
        self._ended_at: float | None = None

    def start(self, time: float, stop_time: float, start_values: Mapping[str, Any]) -> Values:
        """Initialise at `time`, and give the outputs."""
        self._files = self._files or binary.unpack(self._description)
        try:
            if not self._reset():
                self._renew(self._files)
            self._initialise(time, stop_time, start_values)
            return self._read(self._output_groups)
        except Exception as error:  # FMPy raises plain Exceptions
            raise self._failure(f"could not start at its time {time:.12g} s", error) from error

    def step(self, inputs: Values, time: float, dt: float) -> Values:
        """Simulate one step. The FMU may end the simulation in it, and only a further step is an error."""
        if self._ended_at is not None:
            raise CosimError(
                f"{self._description.path.name} asked to end the simulation at its time "
                f"{self._ended_at:.12g} s, and the episode goes on. Shorten the episode, or check the "
                "FMU's inputs and `time_origin`."
            )
        try:
            for group in self._input_groups:
                group.write(self._fmu.component, inputs)
            samples, length = [], dt / self._count
            for index in range(self._count):
                self._ended_at = self._do_step(time + index * length, length)
                samples.append(self._read(self._mean_groups))
                if self._ended_at is not None:
                    break
            outputs = self._read(self._output_groups)
        except Exception as error:
            raise self._failure(f"failed in the step from its time {time:.12g} s", error) from error
        for name in samples[0]:
            outputs[name] = substeps.mean([each[name] for each in samples])
        if self._ended_at is not None and self._ended_at < time + dt * (1 - 1e-6):
            log.logger.warning(
                "%s ended the simulation at its time %.12g s, within the step to %.12g s. "
                "The step's outputs are those of that moment.",
                self._description.path.name,
                self._ended_at,
                time + dt,
            )
        return outputs

    def get_state(self) -> InstanceState:
        self._check_has_state()
        try:
            held = self._fmu.getFMUState()
            serialised = self._fmu.serializeFMUState(held)
            self._fmu.freeFMUState(held)
        except Exception as error:
            raise self._failure("could not save its state", error) from error
        return InstanceState(serialised, self._ended_at)

    def set_state(self, state: InstanceState) -> None:
        self._check_has_state()
        try:
            held = self._fmu.deserializeFMUState(state.serialised)
            self._fmu.setFMUState(held)
            self._fmu.freeFMUState(held)
        except Exception as error:
            raise self._failure("could not restore its state", error) from error
        self._running, self._ended_at = True, state.ended_at

    def close(self) -> None:
        try:
            self._free()
        finally:
            self._unload()
            self._files = None

    def _do_step(self, time: float, dt: float) -> float | None:
        """Gives the time that the FMU reached if it ended the simulation, and otherwise None."""
        if self._description.fmi == 3:
            _, has_ended, _, reached = self._fmu.doStep(time, dt, self._never_rolls_back)
            return reached if has_ended else None
        try:
            self._fmu.doStep(time, dt, self._never_rolls_back)
        except Exception as error:
            if getattr(error, "status", None) == log.DISCARD and self._reports_its_end():
                return self._fmu.getRealStatus(_LAST_SUCCESSFUL_TIME)
            raise
        return None

    def _reports_its_end(self) -> bool:
        """Whether an FMI 2 FMU discarded a step to end the simulation. Many cannot answer that."""
        try:
            return bool(self._fmu.getBooleanStatus(_TERMINATED))
        except require("fmpy.fmi1", "fmu").FMICallException:
            return False

    def _reset(self) -> bool:
        if not (self._running and self._reuse):
            return False
        self._running = False
        try:
            self._fmu.reset()
        except require("fmpy.fmi1", "fmu").FMICallException as error:
            log.logger.warning("%s Each episode gets a new instance.", self._failure("cannot reset", error))
            self._reuse = False
        return self._reuse

    def _renew(self, files: binary.UnpackedFmu) -> None:
        description = self._description
        self._free()
        if description.once_per_process:
            self._unload()  # its state is in the library's globals, which a new instance may inherit
        if self._fmu is None:
            self._fmu = files.load(self._name)
            self._input_groups = group_by_type(self._fmu, description.fmi, self._inputs)
            self._output_groups = group_by_type(self._fmu, description.fmi, self._outputs)
            self._mean_groups = group_by_type(self._fmu, description.fmi, self._means)
        binary.instantiate(self._fmu, description)

    def _initialise(self, time: float, stop_time: float, start_values: Mapping[str, Any]) -> None:
        fmu, description = self._fmu, self._description
        given = [description.variables[name] for name in start_values]
        inputs = [each for each in given if each.causality == "input"]
        others = [each for each in given if each.causality != "input"]
        experiment = {"tolerance": description.tolerance, "startTime": time, "stopTime": stop_time}
        if description.fmi == 2:
            fmu.setupExperiment(**experiment)
        for group in group_by_type(fmu, description.fmi, others):
            group.write(fmu.component, start_values)
        if description.fmi == 2:
            fmu.enterInitializationMode()
        else:
            fmu.enterInitializationMode(**experiment)
        for group in group_by_type(fmu, description.fmi, inputs):
            group.write(fmu.component, start_values)
        fmu.exitInitializationMode()
        self._running, self._ended_at = True, None

    def _read(self, groups: list[VariableGroup]) -> Values:
        outputs: Values = {}
        for group in groups:
            group.read_into(self._fmu.component, outputs)
        return outputs

    def _check_has_state(self) -> None:
        name = self._description.path.name
        if not self._description.can_save_state:
            raise CosimError(f"{name} cannot save its state. Export it with state functions that serialise.")
        if self._fmu is None or not self._fmu.component:
            raise CosimError(f"{name} has no state until it is reset.")

    def _free(self) -> None:
        fmu, was_running = self._fmu, self._running
        self._running = False
        if fmu is None or not fmu.component:
            return
        try:
            if was_running:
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
        if getattr(error, "status", None) == log.FATAL:
            self._fmu = None  # FMI allows no further call, not even to free the instance
        said = "".join(f"\nThe FMU says: {message}" for message in log.take_errors())
        return CosimError(f"{self._description.path.name} {what}: {error}{said}")
