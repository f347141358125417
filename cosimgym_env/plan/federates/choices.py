"""Which values of the form `{choice: [...]}` are drawn together."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from cosimgym_env.plan.data import Value
from cosimgym_env.plan.draft import Draft
from cosimgym_env.plan.federates.parameters import fields_of

#: A federate's name, "parameters" or "init_state", and a key.
Address = tuple[str, str, str]


def group_choices(draft: Draft) -> None:
    """Federates that choose from the same files get the same one, as a house and its PV need one weather."""
    by_files: dict[frozenset[str], dict[Address, Value]] = defaultdict(dict)
    for address, value in _choices(draft):
        if files := _files(draft, address, value):
            by_files[frozenset(files)][address] = value
    for members in by_files.values():
        ungrouped = {address: value for address, value in members.items() if value.group is None}
        groups = sorted({value.group for value in members.values() if value.group is not None})
        if len(groups) > 1:
            for address in ungrouped:
                message = f"the groups {' and '.join(groups)} choose from these files; name one as `group`"
                draft.problems.add(("federate_configs", *address), message)
        elif len(members) > 1 and ungrouped:
            # They follow a choice that has a group, if there is one.
            leader = min(members, key=lambda address: (address in ungrouped, address))
            group = members[leader].group or "/".join(leader)
            for address, value in ungrouped.items():
                _put(draft, address, replace(value, given=members[leader].given, group=group))
    _check_groups(draft)


def _choices(draft: Draft) -> Iterator[tuple[Address, Value]]:
    for name, federate in draft.federates.items():
        for block, values in (("parameters", federate.parameters), ("init_state", federate.init_state)):
            yield from (((name, block, key), each) for key, each in values.items() if each.kind == "choice")


def _files(draft: Draft, address: Address, value: Value) -> list[str]:
    name, block, key = address
    if block != "parameters":
        return []
    checked = [fields_of(draft.models[name]).validate(key, each) for each in value.given]
    return [os.path.realpath(each) for each in checked] if all(isinstance(x, Path) for x in checked) else []


def _put(draft: Draft, address: Address, value: Value) -> None:
    name, _, key = address
    federate = draft.federates[name]
    draft.federates[name] = replace(federate, parameters={**federate.parameters, key: value})


def _check_groups(draft: Draft) -> None:
    firsts: dict[str, tuple[Address, Value]] = {}
    for address, value in _choices(draft):
        if value.group is None:
            continue
        other, first = firsts.setdefault(value.group, (address, value))
        together = f"this choice is drawn together with {'.'.join(other)}"
        if len(value.given) != len(first.given):
            message = f"{together}, so it needs {len(first.given)} options too, but has {len(value.given)}"
            draft.problems.add(("federate_configs", *address), message)
        elif value.once != first.once:
            draft.problems.add(("federate_configs", *address), f"{together}, so give both the same `draw`")
