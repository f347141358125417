"""What the models `pandapower` and `opendss` share, so that a scenario can use either."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Port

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


def is_pattern(selection: Selection) -> bool:
    return isinstance(selection, str) and ("*" in selection or "?" in selection)


def picks_one(selection: Selection) -> bool:
    return not (isinstance(selection, list) or is_pattern(selection))


def group_ports(name: str, size: int | None, holds_voltage: bool) -> dict[str, Port]:
    """Vectors, or without a size numbers. The reactive power of what holds a voltage is no input."""
    active = Port("kW", type="vector" if size else "double", size=size, description="generation is negative")
    reactive = Port("kvar", default=[0.0] * size if size else 0.0, type=active.type, size=size)
    return {f"{name}.P": active} if holds_voltage else {f"{name}.P": active, f"{name}.Q": reactive}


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
