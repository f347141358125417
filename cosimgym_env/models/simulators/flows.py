"""Which outputs of another program are flows, and so are given as their mean over a step."""

from functools import cache

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api.unit_parser import parse

_FLOWS = ("W", "W/m^2", "kg/s", "m^3/s")


@cache
def is_flow(units: str | None) -> bool:
    """Whether these are the units of a power, a power for each area, or a flow of mass or volume."""
    if units is None:
        return False
    try:
        unit = parse(units).base
    except CosimError:  # a simulator may have units of its own, which matter only where a link converts them
        return False
    return any(unit.is_compatible_with(each) for each in _FLOWS)
