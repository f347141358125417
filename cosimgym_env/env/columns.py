"""Where each agent's values are in the rows that hold those of all. A result has a row for each agent."""

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.plan.data import Group, Plan

Columns = NDArray[np.intp]


def observation_columns(plan: Plan, group: Group) -> Columns:
    assert plan.agent
    widths = [len(each.names) * each.times for each in plan.agent.observations]
    return _columns(widths, [(each.position, each.is_own) for each in group.observations.values()], group)


def action_columns(plan: Plan, group: Group) -> Columns:
    assert plan.agent
    widths = [len(each.names) for each in plan.agent.actions]
    return _columns(widths, [(position, True) for position in group.actions], group)


def _columns(widths: list[int], parts: list[tuple[int, bool]], group: Group) -> Columns:
    every = np.split(np.arange(sum(widths)), np.cumsum(widths))
    return np.hstack(
        [
            every[position].reshape(group.count, -1) if is_own else np.tile(every[position], (group.count, 1))
            for position, is_own in parts
        ]
    )
