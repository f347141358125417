"""The guard's own copies of the federates' models, which it steps from the present as often as it likes."""

from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api import Values
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.model_api.saved_state import SavedState, state_before_call
from cosimgym_env.models.simulators.grid import Grid, as_last_seen, input_columns, worse_side
from cosimgym_env.models.simulators.sensitivities import WITH_LOSSES, Sensitivities
from cosimgym_env.optimisation.predictor import CurrentState, Predictor, at_start
from cosimgym_env.optimisation.states import Path, States
from cosimgym_env.runners.plain import ScalarRunner

#: Outputs by name, each as copies by instances.
Outputs = dict[str, FloatArray]

PARTS, WORST, DIRECTION, _CURRENTS, _INPUTS = "#parts", "#worst", "#direction", "#currents", "#inputs"

_MOST_HALVINGS = 20
_FAR = 1e4  # beyond any limit of a voltage, a loading or a power in kW


class TrialModel:
    """One federate's model. Inputs and outputs are copies by instances, and a vector has a third axis."""

    def __init__(self, predictor: Predictor, outputs: list[str]) -> None:
        self.predictor, self.federate, self.outputs = predictor, predictor.federate, outputs
        self._is_scalar = isinstance(predictor.runner, ScalarRunner)
        self._has_stepped, self._episodes = False, b""
        #: The state of the only object at present, if that is enough to go back there.
        self._present: SavedState | None = None
        #: The further outputs that `show` its states.
        self.states: list[str] = []
        self._paths: list[Path] = []

    def follow(self, current: CurrentState, episodes: bytes) -> None:
        """`episodes` changes whenever a copy begins an episode, or gets other seeds."""
        predictor, state = self.predictor, current.states.get(self.federate.name)
        if self._present is not None and state and len(state.objects) == 1 and episodes == self._episodes:
            predictor.move_on(state)
        else:
            predictor.follow(current, hides_draws=True)
        served, *others = predictor.runner.objects()
        self._model, self._episode = served.model, served.episode
        self._has_stepped, self._episodes, self._present = False, episodes, None
        if served.model.vectorised and not others:
            self._present = state_before_call(served.model, served.episode)

    @property
    def has_states_in_attributes(self) -> bool:
        """Only then can a trial read and set them."""
        state = self._model.get_state()
        return isinstance(state, dict) and state.keys() <= vars(self._model).keys()

    def restart(self) -> None:
        """Go back to the present."""
        if self._has_stepped and self._present is not None:
            self._model.set_state(self._present.load(self._model, self._episode))
        elif self._has_stepped:
            self.predictor.restart()
        self._has_stepped = False

    def step(self, inputs: Values, tick: int) -> Outputs:
        self._has_stepped, shape = True, self.predictor.shape
        if self._is_scalar:
            inputs = {key: each[0, 0] if each.ndim == 3 else each.item() for key, each in inputs.items()}
        given = self.predictor.runner.step(inputs, tick)
        if self.states:
            given = {**given, **dict(zip(self.states, self._read_states(), strict=True))}
        return {key: filled(shape, given[key]) for key in self.outputs}

    def show(self, states: States) -> None:
        self._paths, self.states = list(states.values), [f"#state {at}" for at in range(len(states.values))]
        self._are_attributes = all(len(path) == 1 for path in self._paths)
        self.outputs = [*self.outputs, *self.states]

    def present_states(self) -> FloatArray:
        """States by copies by instances."""
        self.restart()
        return np.array([filled(self.predictor.shape, each) for each in self._read_states()])

    def set_states(self, values: FloatArray) -> None:
        self._has_stepped = True
        if self._present is None or not self._are_attributes:
            States(dict(zip(self._paths, values, strict=True))).write(self.predictor)
            return
        for (name,), each in zip(self._paths, values, strict=True):
            setattr(self._model, name, each.item() if self._is_scalar else each.copy())

    def _read_states(self) -> Iterable[Any]:
        if self._present is None or not self._are_attributes:
            return States(dict.fromkeys(self._paths, np.zeros(0))).read(self.predictor).values()
        return [getattr(self._model, name, 0.0) for (name,) in self._paths]


class TrialGrid(TrialModel):
    """It solves only the power flows whose inputs have changed.

    Beside each output it gives, under its name with a suffix, its `PARTS` as in `Flows`, and the number and
    the `DIRECTION` of the `WORST` of those.
    """

    def __init__(self, predictor: Predictor, outputs: list[str]) -> None:
        super().__init__(predictor, outputs)
        self.columns = input_columns(self.federate.inputs)
        self._shape = (*predictor.shape, max(each.stop for each in self.columns.values()))
        #: For each tick, the latest outputs.
        self._solved: dict[int, Outputs] = {}

    def follow(self, current: CurrentState, episodes: bytes) -> None:
        super().follow(current, episodes)
        self._solved, self._now = {}, current.tick

    def step(self, inputs: Values, tick: int) -> Outputs:
        rows, before = self._as_rows(inputs, self._shape), self._solved.get(tick, {})
        has_changed = (rows != before[_INPUTS]).any(axis=2) if before else np.ones(rows.shape[:2], bool)
        if not has_changed.any():
            return before
        values = {key: each.copy() for key, each in before.items() if key != _INPUTS} | {_INPUTS: rows}
        for served in self.predictor.runner.objects():
            is_served = np.zeros_like(has_changed)
            is_served[served.copies, slice(None) if served.instance is None else served.instance] = True
            if (cases := has_changed & is_served).any():
                assert isinstance(served.model, Grid)
                now, then = self.predictor.clock(served, np.array([self._now, tick])).local
                local = np.broadcast_to(as_last_seen(then, now), cases.shape)  # as the MPC knows load shapes
                for key, found in self._solve(served.model, rows[cases], local[cases]).items():
                    if key not in values:
                        values[key] = np.empty(cases.shape + found.shape[1:], found.dtype)
                    values[key][cases] = found
        self._solved[tick] = values
        return values

    def gradients(self, outputs: Values, key: str, columns: slice) -> FloatArray:
        """How one of a step's outputs changes with those `columns`, which are a further axis."""
        if key == "converged":
            return np.zeros((*outputs[key].shape, self._shape[2]))[..., columns]
        worst = outputs[key + WORST], outputs[key + DIRECTION], outputs.get(_CURRENTS)
        return self._sensitivities.gradients(key, *worst, columns) * worse_side(key)

    def rises(self, outputs: Values, key: str) -> tuple[FloatArray, FloatArray]:
        """How much worse the `WORST` part is than without load: in the power flow, and by the gradients."""
        worst = outputs[key + WORST], outputs[key + DIRECTION]
        without_load, linear = self._sensitivities.linear(key, *worst, outputs[_INPUTS])
        return outputs[key] * worse_side(key) - without_load, linear

    def _solve(self, grid: Grid, rows: FloatArray, local: FloatArray) -> dict[str, NDArray[Any]]:
        """A case without a solution is far beyond all limits, with the gradients of lower powers."""
        flows = grid.flows(rows, local, only=self.outputs)
        has_failed, found = ~flows.converged, dict[str, NDArray[Any]]()
        for _ in range(_MOST_HALVINGS):
            if flows.converged.all():
                break
            is_power = self._as_rows({key: key.endswith((".P", ".Q")) for key in self.columns}, (1, 1))[0] > 0
            rows = np.where(~flows.converged[:, None] & is_power, rows / 2, rows)
            flows = grid.flows(rows, local, only=self.outputs)
        for key in self.outputs:
            if key == "converged":
                found[key] = 1.0 - has_failed
                continue
            part, direction, size = flows.worst(key)
            found[key], found[key + PARTS] = size * worse_side(key), flows.parts[key]
            found[key + WORST], found[key + DIRECTION] = part, direction
            if key in WITH_LOSSES:
                found[_CURRENTS] = flows.currents
            if has_failed.any():
                outward = np.sign((self.gradients(found, key, slice(None)) * rows).sum(axis=1))
                found[key] += _FAR * outward * has_failed
        return found

    def _as_rows(self, inputs: Values, shape: tuple[int, ...]) -> FloatArray:
        rows = np.empty((*shape[:2], self._shape[2]))
        for key, columns in self.columns.items():
            value = np.asarray(inputs[key])
            value = np.array(value.tolist()) if value.dtype == object else value
            rows[..., columns] = value[..., None] if value.ndim == 2 else value
        return rows

    @cached_property
    def _sensitivities(self) -> Sensitivities:
        """Without load at the scenario's start, so that they are the same in every copy and episode."""
        plan = self.predictor.plan
        with closing(Predictor(plan, self.federate, self.predictor.model, 1)) as fresh:
            fresh.follow(at_start(plan, plan.start, self.federate.period), hides_draws=False)
            served = fresh.runner.objects()[0]
            assert isinstance(served.model, Grid)
            local, width = fresh.clock(served, np.array([0])).local.item(0), self._shape[2]
            return Sensitivities(served.model, np.zeros(width), local, np.arange(width), np.ones(width))


def trial_model(predictor: Predictor, outputs: list[str]) -> TrialModel:
    results = ("converged", "voltage", "line_loading", "trafo_loading", "losses")
    are_results = all(key.startswith(results) or key in ("P", "Q") for key in outputs)
    return (TrialGrid if issubclass(predictor.model, Grid) and are_results else TrialModel)(
        predictor, outputs
    )


def filled(shape: tuple[int, ...], value: Any, kind: type = float) -> FloatArray:
    """`np.full`, which takes several times as long."""
    array: FloatArray = np.empty(shape, kind)
    array[...] = value
    return array
