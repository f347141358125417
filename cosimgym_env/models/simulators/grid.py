"""What the models `pandapower` and `opendss` share, so that a scenario can use either."""

from dataclasses import replace

from cosimgym_env.model_api import Port

#: Elements by number, name or pattern.
Selection = int | str | list[int | str]

VOLTAGE = Port("pu", 0, 2)
_LOADING = Port("%", 0, 1e4)
_ANY_POWER = 1e9  # in kW, more than any grid carries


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
        "converged": Port(type="boolean", low=0, high=1, description="if not, the results are 0"),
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
