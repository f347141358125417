"""The model `opendss`."""

import logging
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime, time
from pathlib import Path
from typing import Any, Literal

import numpy as np

from cosimgym_env.errors import CosimError, ParameterError
from cosimgym_env.model_api import Clock, Episode, Setting, Values
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.model_api.timezones import to_timestamp
from cosimgym_env.models.simulators.grid import (
    NOT_CONVERGED,
    PROPORTIONAL,
    Flows,
    Grid,
    Selection,
    input_columns,
    solve_at_limit,
)
from cosimgym_env.models.simulators.opendss.controls import Controls, Positions
from cosimgym_env.models.simulators.opendss.elements import has_hidden_state, replace_admittance_model
from cosimgym_env.models.simulators.opendss.engines import error_type, release_engine, take_engine
from cosimgym_env.models.simulators.opendss.groups import Groups, Table
from cosimgym_env.models.simulators.opendss.results import Results
from cosimgym_env.models.simulators.opendss.script import read_script
from cosimgym_env.models.simulators.opendss.shapes import Shapes

logger = logging.getLogger("cosimgym_env")

Mode = Literal["daily", "yearly", "duty", "snapshot"]
#: The voltages that the next solution starts from, as OpenDSS holds them, and the taps and steps.
State = tuple[bytes, Positions]

_MODES = {"snapshot": 0, "daily": 1, "yearly": 2, "duty": 6}
_WHOLE_MATRIX = 2
_KEEP_LOAD_ADMITTANCES = 0x10000000  # AlwaysResetYPrimInvalid
_ITERATIONS = 100  # OpenDSS's own limits are too low for large feeders
_CONTROLS_DID_NOT_SETTLE = 485
_NO_CONTROL = -1
_TOLERANCE_OF_DIFFERENCES = 1e-9  # pu


@dataclass
class OpenDSS(Grid):
    """An OpenDSS circuit: powers, taps and capacitor steps in; an unbalanced power flow out.

    Each of `groups` picks elements of one class, and becomes the inputs `<group>.P` and `<group>.Q`. Each of
    `regulators` and `capacitors` becomes an input, and the others follow their own controls. Each of `buses`
    gets outputs for its voltages. `mode` says which load shapes apply, if the script does not.
    """

    path: Path
    groups: dict[str, dict[Table, Selection]] = field(default_factory=dict)
    buses: Selection = field(default_factory=list)
    regulators: Selection = field(default_factory=list)
    capacitors: Selection = field(default_factory=list)
    mode: Mode | None = None

    states = ()

    def __post_init__(self) -> None:
        self._dss: Any = None

    def prepare(self, setting: Setting) -> None:
        dss = self._dss = take_engine()
        self._dt = setting.dt
        try:
            self._script = read_script(dss, self.path)
            self._script.run(dss)
            self._mode = _MODES[self.mode] if self.mode else self._mode_of_script()
            first_day = datetime.combine(setting.start_time, time())
            is_yearly = self._mode == _MODES["yearly"]
            self._origin = to_timestamp(first_day.replace(month=1, day=1) if is_yearly else first_day)
            self._groups = Groups(dss, self.groups)
            self._controls = Controls(dss, self.regulators, self.capacitors)
            self._connect(self._origin)
            self.can_save_state = not has_hidden_state(dss, self._dt)
            dss.Text.Command("MakeBusList")
        except error_type() as error:
            raise ParameterError("path", f"OpenDSS cannot use {self.path.name}: {error}") from error
        self._results = Results(dss, self.buses, self._groups.members)
        self.inputs = self._groups.ports | self._controls.inputs
        self.outputs = self._results.ports | self._controls.outputs
        self._warned = False

    def reset(self, episode: Episode) -> Values:
        dss, clock, given = self._dss, Clock(episode, 0.0, 0.0), dict(episode.init_state)
        self._script.run(dss)
        self._connect(clock.local)
        self._groups.take(given)
        self._last_solved: State | None = None
        if self.can_save_state:
            # Otherwise the matrix holds the loads as they were when a tap last moved, which is hidden state.
            dss.YMatrix.SolverOptions(_KEEP_LOAD_ADMITTANCES)
            dss.YMatrix.BuildYMatrixD(_WHOLE_MATRIX, True)
        else:
            # A matrix that is built before the inputs are set misleads generators that hold a voltage.
            dss.Text.Command("MakeBusList")
        dss.YMatrix.SolutionInitialized(False)
        outputs = self._solve(dss.Solution.SolveSnap, given, clock, clock.local - self._dt)
        self._groups.take(self.inputs)
        if self.can_save_state:
            dss.YMatrix.BuildYMatrixD(_WHOLE_MATRIX, False)
        return outputs

    def step(self, inputs: Values, clock: Clock) -> Values:
        return self._solve(self._dss.Solution.Solve, inputs, clock, clock.local)

    def flows(
        self, inputs: FloatArray, local: FloatArray, holds_controls: bool = False, only: Collection[str] = ()
    ) -> Flows:
        solution, columns, cases = self._dss.Solution, input_columns(self.inputs), []
        mode, tolerance = solution.ControlMode(), solution.Convergence()
        if holds_controls:
            solution.ControlMode(_NO_CONTROL)
            solution.Convergence(_TOLERANCE_OF_DIFFERENCES)
        try:
            for row, when in zip(inputs, local.tolist(), strict=True):
                given = {key: row[at if self.inputs[key].size else at.start] for key, at in columns.items()}
                converged = self._try(solution.Solve, given, when, when) is None
                if not converged:
                    self._recover()
                cases.append((converged, *self._results.raw(), self._voltages()[:]))
        finally:
            solution.ControlMode(mode)
            solution.Convergence(tolerance)
            self.set_state(self._last_solved)
        return self._results.flows(*zip(*cases, strict=True))

    def get_state(self) -> State | None:
        return self._last_solved

    def set_state(self, state: State | None) -> None:
        self._last_solved = state
        self._dss.YMatrix.SolutionInitialized(state is not None)
        self._controls.set_positions(state[1] if state else self._initial_positions)
        if state:
            self._voltages()[:] = state[0]

    def close(self) -> None:
        if self._dss is not None:
            release_engine(self._dss)
            self._dss = None

    def _mode_of_script(self) -> int:
        if (mode := self._dss.Solution.Mode()) in (_MODES["daily"], _MODES["yearly"], _MODES["duty"]):
            return mode
        return _MODES["yearly" if self._script.shapes.are_yearly(self._dss) else "daily"]

    def _set_mode(self) -> None:
        solution = self._dss.Solution
        if solution.Mode() != self._mode:  # setting it also resets the controls
            solution.Mode(self._mode)
        solution.Number(1)
        solution.StepSize(self._dt)
        # With fewer, convergence is judged against the previous step, which is no part of the state.
        solution.MinIterations(max(solution.MinIterations(), 2))
        solution.MaxIterations(max(solution.MaxIterations(), _ITERATIONS))
        solution.MaxControlIterations(max(solution.MaxControlIterations(), _ITERATIONS))

    def _connect(self, local: float) -> None:
        """Take over a newly loaded circuit, with the shapes of the step that ends at `local`."""
        self._set_mode()
        self._dss.YMatrix.SolverOptions(0)
        replace_admittance_model(self._dss, self._groups.elements)
        self._shapes = Shapes(self._dss, self._script.shapes)
        self._shapes.apply(local - self._dt, self._dt, self._origin)
        self._groups.connect()
        self._controls.connect()
        self._initial_positions = self._controls.get_positions()

    def _solve(self, solve: Callable[[], None], inputs: Values, clock: Clock, shapes_from: float) -> Values:
        try:
            failure = self._try(solve, inputs, clock.local, shapes_from)
        except error_type() as error:
            raise CosimError(f"OpenDSS failed at {clock.now}: {error}") from error
        if failure is None:
            self._last_solved = self._voltages()[:], self._controls.get_positions()
            return self._results.read() | self._controls.read()
        if not self._warned:
            self._warned = True
            logger.warning(NOT_CONVERGED, f"{clock.now} ({failure})")
        return self._estimate(inputs, shapes_from)

    def _try(self, solve: Callable[[], None], inputs: Values, local: float, shapes_from: float) -> str | None:
        """Why the power flow has failed, if it has."""
        solution = self._dss.Solution
        hour, seconds = divmod(max(local - self._origin, 0.0), 3600)
        solution.Hour(int(hour))
        solution.Seconds(seconds)
        self._shapes.apply(shapes_from, self._dt, self._origin)
        self._groups.apply(inputs)
        self._controls.apply(inputs)
        try:
            solve()
        except error_type() as error:
            if error.args[0] != _CONTROLS_DID_NOT_SETTLE:
                raise
            return f"the controls did not settle in {solution.MaxControlIterations()} iterations"
        return None if self._has_converged() else f"no solution in {solution.MaxIterations()} iterations"

    def _has_converged(self) -> bool:
        # OpenDSS takes voltages that have overflowed for a solution.
        return self._dss.Solution.Converged() and bool(np.isfinite(np.frombuffer(self._voltages())).all())

    def _estimate(self, inputs: Values, shapes_from: float) -> Values:
        """The results without control actions, scaled up from the most power that has a solution."""
        solution = self._dss.Solution
        load, generation = solution.LoadMult(), solution.GenMult()

        def converges(share: float) -> bool:
            self._recover()
            solution.LoadMult(share * load)
            solution.GenMult(share * generation)
            self._shapes.apply(shapes_from, self._dt, self._origin)
            self._shapes.scale_actual(share)
            self._groups.apply(inputs, share)
            self._controls.apply(inputs)
            solution.SolveNoControl()
            return self._has_converged()

        share = 1.0 if converges(1.0) else solve_at_limit(converges)
        outputs = self._results.read() | self._controls.read()
        solution.LoadMult(load)
        solution.GenMult(generation)
        self._recover()
        scaled = {name: outputs[name] / share for name in PROPORTIONAL}
        return outputs | scaled | {"converged": False, "voltage_min": 0.0}

    def _recover(self) -> None:
        """Return to the last solution, since a diverged one is no start for the next."""
        self._dss.Text.Command("Get Mode")  # any command lifts OpenDSS's refusal to solve after a failure
        self._dss.CtrlQueue.DoAllQueue()  # a control does nothing more until its pending action is done
        self._dss.CtrlQueue.ClearQueue()
        self.set_state(self._last_solved)

    def _voltages(self) -> Any:
        """OpenDSS's own memory of a complex voltage for the ground and for each node."""
        return self._dss.dss_ffi.buffer(self._dss.YMatrix.VVector(), 16 * (self._dss.Circuit.NumNodes() + 1))
