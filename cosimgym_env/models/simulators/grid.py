"""What the models `pandapower` and `opendss` share, so that a scenario can use either."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from math import sqrt
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Model, Port
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.model_api.clock import DAY

#: Elements by number, name or pattern.
Selection = int | str | list[int | str]

VOLTAGE = Port("pu", 0, 2)
_LOADING = Port("%", 0, 1e4)
_ANY_POWER = 1e9  # in kW, more than any grid carries

#: The results that an estimate takes to grow in proportion to all powers.
PROPORTIONAL = ("line_loading", "line_loading_max", "trafo_loading_max", "losses", "P", "Q")
NOT_CONVERGED = (
    "The power flow did not converge at %s, so the grid's outputs are estimates and `voltage_min` is 0. "
    "To end the episode there, give `terminate` its output `converged` with `below: 1`."
)


@dataclass(frozen=True)
class Flows:
    """Trial power flows, with a row for each case. The numbers of one that has not `converged` mean nothing.

    An output such as `voltage_min` is the extreme of its `parts`, each of which changes smoothly with the
    inputs. The parts of a loading are complex, so that they also tell the direction of each flow.
    """

    converged: Mask
    parts: Mapping[str, NDArray[Any]]
    #: At each end of each conductor, such that a voltage times the conjugate current is the power in kVA.
    voltages: NDArray[np.complex128]
    currents: NDArray[np.complex128]
    #: For each of these ends, the number of its branch.
    branches: NDArray[np.intp]

    def cases(self, chosen: NDArray[Any]) -> "Flows":
        parts = {output: each[chosen] for output, each in self.parts.items()}
        return Flows(
            self.converged[chosen], parts, self.voltages[chosen], self.currents[chosen], self.branches
        )

    def eased(self, output: str, amounts: FloatArray) -> "Flows":
        """With each part of the output better by its amount."""
        parts = self.parts[output]
        if np.iscomplexobj(parts):
            parts = parts - np.exp(1j * np.angle(parts)) * np.minimum(amounts, abs(parts) / 2)
        else:
            parts = parts - worse_side(output) * amounts
        return replace(self, parts={**self.parts, output: parts})

    def worst(self, output: str) -> tuple[NDArray[np.intp], NDArray[Any], FloatArray]:
        """For each case: the part that decides the output, its direction, and its size in that direction.

        The direction has the size 1. That of `voltage_min` is -1, so more is worse for every output.
        """
        parts = self.parts[output]
        sizes = abs(parts) if np.iscomplexobj(parts) else parts * worse_side(output)
        cases, chosen = np.arange(len(parts)), sizes.argmax(axis=1)
        if np.iscomplexobj(parts):
            return chosen, np.exp(1j * np.angle(parts[cases, chosen])), sizes[cases, chosen]
        return chosen, np.full(len(parts), worse_side(output)), sizes[cases, chosen]


class Grid(Model):
    """A model that takes part in a programme through its power flow, and not through `constrain`."""

    def flows(
        self, inputs: FloatArray, local: FloatArray, holds_controls: bool = False, only: Collection[str] = ()
    ) -> Flows:
        """Solve a case for each row of `inputs`, whose columns are the `input_columns`, at those local times.

        The cases follow each other as steps from the present state, which stays as it was. With
        `holds_controls`, taps and capacitors do not react, and results are precise enough for differences.
        If `only` some outputs are needed, the others may be left out, as may what only losses need.
        """
        raise NotImplementedError


def input_columns(inputs: Mapping[str, Port]) -> dict[str, slice]:
    """Where each input lies, if the entries of all are put in one row."""
    ends = np.cumsum([port.size or 1 for port in inputs.values()]).tolist()
    return {key: slice(end - (inputs[key].size or 1), end) for key, end in zip(inputs, ends, strict=True)}


def as_last_seen(local: FloatArray, now: float | FloatArray) -> FloatArray:
    """The same times of day, on the latest day on which they lie before `now`."""
    return local - DAY * ((local - now) // DAY + 1)


def is_extreme(output: str) -> bool:
    return output.endswith(("_min", "_max"))


def worse_side(output: str) -> float:
    return -1.0 if output == "voltage_min" else 1.0


def result_parts(
    voltages: FloatArray, lines: NDArray[Any], transformers: NDArray[Any], others: Mapping[str, FloatArray]
) -> dict[str, NDArray[Any]]:
    """The `parts` of `Flows`, from voltages that are 0 where a node is cut off, and complex loadings."""
    none = np.zeros((len(voltages), 1), complex)  # a grid may have no line, or no transformer
    return {
        "voltage_min": np.where(voltages > 0, voltages, VOLTAGE.high or 0),
        "voltage_max": voltages,
        "line_loading_max": np.hstack([lines, none]),
        "trafo_loading_max": np.hstack([transformers, none]),
    } | {output: each[:, None] for output, each in others.items()}


def is_pattern(selection: Selection) -> bool:
    return isinstance(selection, str) and ("*" in selection or "?" in selection)


def picks_one(selection: Selection) -> bool:
    return not (isinstance(selection, list) or is_pattern(selection))


def group_ports(name: str, size: int | None, holds_voltage: bool) -> dict[str, Port]:
    """Vectors, or without a size numbers. The reactive power of what holds a voltage is no input."""
    active = Port("kW", type="vector" if size else "double", size=size, description="generation is negative")
    reactive = Port("kvar", default=[0.0] * size if size else 0.0, type=active.type, size=size)
    return {f"{name}.P": active} if holds_voltage else {f"{name}.P": active, f"{name}.Q": reactive}


def group_voltage(size: int | None) -> Port:
    """The output `<group>.voltage`. Like the group's inputs, it is a number if it has no size."""
    return replace(VOLTAGE, type="vector" if size else "double", size=size, description="at each element")


def result_ports(nodes: int, lines: int) -> dict[str, Port]:
    return {
        "converged": Port(type="boolean", low=0, high=1, description="if not, the results are estimates"),
        "voltage": replace(VOLTAGE, type="vector", size=nodes, description="of every node"),
        "voltage_min": replace(VOLTAGE, description="lowest of the supplied nodes"),
        "voltage_max": replace(VOLTAGE, description="highest of the nodes"),
        "line_loading": replace(_LOADING, type="vector", size=lines, description="of every line"),
        "line_loading_max": replace(_LOADING, description="highest of the lines"),
        "trafo_loading_max": replace(_LOADING, description="highest of the transformers"),
        "losses": Port("kW", 0, _ANY_POWER, description="in lines and transformers"),
        "P": Port("kW", -_ANY_POWER, _ANY_POWER, description="drawn from the external grid"),
        "Q": Port("kvar", -_ANY_POWER, _ANY_POWER, description="drawn from the external grid"),
    }


def solve_at_limit(converges: Callable[[float], bool]) -> float:
    """The largest share of all powers, to 2 %, at which a power flow converges. It is the last one solved."""
    low, high = 0.5, 1.0
    while not converges(low):
        if low**2 == 0:
            raise CosimError("the power flow has no solution even without load. Check the grid's data")
        low, high = low**2, low
    while high > 1.02 * low:
        middle = sqrt(low) * sqrt(high)
        low, high = (middle, high) if converges(middle) else (low, middle)
    converges(low)
    return low
