"""The elements of a network that a scenario picks by index, name or pattern."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cosimgym_env.errors import ParameterError, suggest
from cosimgym_env.models.simulators.grid import Selection, is_pattern, picks_one

if TYPE_CHECKING:
    from pandapower import pandapowerNet

Table = Literal["load", "sgen", "gen", "storage", "asymmetric_load", "asymmetric_sgen"]


@dataclass(frozen=True)
class Group:
    """Rows of one table, whose power is an input. The inputs are numbers if `is_single`, else vectors."""

    name: str
    table: Table
    rows: tuple[int, ...]
    is_single: bool


def pick_group(net: "pandapowerNet", name: str, choice: dict[Table, Selection]) -> Group:
    if len(choice) != 1:
        raise ParameterError(
            "groups", f"'{name}' must pick from exactly one table, as in {name}: {{load: 'House *'}}"
        )
    ((table, selection),) = choice.items()
    if net[table].empty and table in ("load", "sgen") and len(net[f"asymmetric_{table}"]):
        raise ParameterError("groups", f"the network has no {table}. Pick from its table asymmetric_{table}")
    rows = select(net, table, selection, "groups")
    if not rows:
        raise ParameterError("groups", f"'{name}' is empty; list at least one {table}")
    return Group(name, table, tuple(rows), picks_one(selection))


def labels(table: Any) -> list[str]:
    """Each row's name, or its index where it has no name of its own."""
    named = table["name"].notna() & (table["name"] != "") & ~table["name"].duplicated(keep=False)
    return [
        str(name if own else index)
        for index, name, own in zip(table.index, table["name"], named, strict=True)
    ]


def select(net: "pandapowerNet", table: str, selection: Selection, parameter: str) -> list[int]:
    """The positions in a table of what a scenario picks by index, name or pattern."""
    elements = net[table]
    names = elements["name"].astype("string").fillna("").tolist()
    in_service = elements["in_service"].tolist()
    rows: list[int] = []
    for choice in selection if isinstance(selection, list) else [selection]:
        if isinstance(choice, int):
            found = np.flatnonzero(elements.index == choice).tolist()
        else:
            pattern = choice.replace("[", "[[]")  # brackets are common in names
            found = [row for row, name in enumerate(names) if fnmatchcase(name, pattern)]
        if not found:
            by_name = isinstance(choice, str) and any(names)
            hint = (
                suggest(choice, filter(None, names))
                if by_name
                else f"By index: {suggest('', elements.index)}"
            )
            raise ParameterError(parameter, f"the network has no {table} {choice!r}. {hint}")
        if not (found := [row for row in found if in_service[row]]):
            raise ParameterError(parameter, f"{table} {choice!r} is out of service in the network")
        if len(found) > 1 and not is_pattern(choice):
            indices = elements.index[found].tolist()
            raise ParameterError(
                parameter, f"more than one {table} is named {choice!r}. Use indices: {indices}"
            )
        rows += found
    return rows
