"""A grid in a programme: its outputs are variables, which `refinement.py` ties to the real power flow."""

from dataclasses import dataclass

import numpy as np

from cosimgym_env.errors import NoProgramme
from cosimgym_env.model_api import Port, Programme, Values
from cosimgym_env.model_api.expressions import INSTANCES, Array, Linear, bounds, take
from cosimgym_env.model_api.programme import Label, Statements
from cosimgym_env.model_api.vectors import Vector, placed
from cosimgym_env.models.simulators.grid import Grid, as_last_seen, input_columns
from cosimgym_env.optimisation.matrices import Indices
from cosimgym_env.optimisation.predictor import Predictor
from cosimgym_env.optimisation.signals import Ticks, with_vectors
from cosimgym_env.plan.data import AGENT

#: How closely a plan must agree with the power flow, by the units of the output.
TOLERANCES = {"pu": 2e-5, "%": 0.02, "kW": 0.01, "kvar": 0.01}
#: The grid's own power may grow by this factor from the episode's start, and the inputs' may add losses.
_GROWTH, _WITH_LOSSES = 50.0, 3.0


@dataclass(frozen=True)
class StatedGrid:
    """One instance. `inputs` has the `input_columns` along its last axis, and actions affect the `driven`."""

    predictor: Predictor
    instance: int
    ticks: Ticks
    inputs: Linear
    driven: Indices
    outputs: dict[str, Linear]
    #: The load shapes of the circuit itself are then those of the day before.
    hides_future: bool

    @property
    def name(self) -> str:
        return f"{self.predictor.federate.name}.{self.instance}"

    def driven_inputs(self, copies: int) -> tuple[Label, Linear]:
        label = Label(self.name, 0, self.ticks, (len(self.ticks), copies, len(self.driven)))
        return label, take(self.inputs, self.driven, INSTANCES)

    def serving(self, copy: int) -> tuple[Grid, Array]:
        """The model object of that copy, and for each step the local time at which it reads its shapes."""
        (served,) = (
            each
            for each in self.predictor.runner.objects()
            if copy in each.copies and each.instance in (None, self.instance)
        )
        assert isinstance(served.model, Grid)
        local = self.predictor.clock(served, self.ticks).local
        local = local[:, copy % local.shape[1], 0]
        return served.model, as_last_seen(local, local[0]) if self.hides_future else local


def state_grid(
    predictor: Predictor,
    inputs: Values,
    ticks: Ticks,
    wanted: list[str],
    statements: Statements,
    driven: set[str],
    hides_future: bool,
) -> tuple[Values, list[StatedGrid]]:
    """The `wanted` outputs, and each instance. `driven` are the federates that actions affect."""
    federate = predictor.federate
    if not federate.can_save_state:
        raise NoProgramme("its circuit has a state that cannot be restored after a trial")
    columns = input_columns(federate.inputs)
    places = {key: np.arange(at.start, at.stop) for key, at in columns.items()}
    moved = [
        key for key in columns if any(each.source in {AGENT, *driven} for each in federate.links.get(key, ()))
    ]
    joined, inputs = [], with_vectors(inputs, federate)
    for instance in range(federate.n_instances):
        parts = [
            (_entries(key, inputs[key], instance, len(at)), at - at[0], at) for key, at in places.items()
        ]
        joined.append(Linear(0.0, []) + placed(parts, sum(map(len, places.values()))))

    variables, programme = {}, Programme(statements, federate.name, ticks, federate.n_instances)
    for key in (each for each in wanted if each != "converged"):
        port = federate.outputs[key]
        if port.type != "double":
            raise NoProgramme(f"its linearised power flow does not give the output '{key}'")
        variables[key] = programme.variable(*_range(port, predictor, joined))
    chosen = np.concatenate([places[key] for key in moved])
    stated = [
        StatedGrid(
            predictor,
            n,
            ticks,
            each,
            chosen,
            {key: take(variables[key], [n], INSTANCES) for key in variables},
            hides_future,
        )
        for n, each in enumerate(joined)
    ]
    statements.watched += [each.driven_inputs(statements.copies) for each in stated]
    return variables | {"converged": np.ones((1, 1, 1))}, stated if variables else []


def _entries(key: str, value: Vector | Array | Linear, instance: int, size: int) -> Array | Linear:
    if not isinstance(value, Vector):
        return take(value, [instance], INSTANCES)
    if value.size != size:
        raise NoProgramme(f"{key} gets {value.size} values for {size} elements")
    entries: Array | Linear = value.of_instance(instance)
    return entries


def _range(port: Port, predictor: Predictor, inputs: list[Linear]) -> tuple[float | Array, float | Array]:
    """The bounds of the ports of powers fit the largest grid, and so are no scale for this one."""
    assert port.low is not None and port.high is not None
    if port.units not in ("kW", "kvar"):
        return port.low, port.high
    own = abs(np.asarray(predictor.initial["P"]) + 1j * np.asarray(predictor.initial["Q"]))
    given = sum(np.maximum(*map(abs, bounds(each))).sum(axis=INSTANCES, keepdims=True) for each in inputs)
    most = np.minimum(_GROWTH * (own + 1) + _WITH_LOSSES * given, port.high)
    return np.maximum(-most, port.low), most
