"""How far a surrogate's outputs swing about a plan, where an action has only a few levels.

After its first step, a plan may run a device at any part of its load. One that is only on or off overshoots
such a plan by about half of what one step changes. So a plan must keep that far from a limit.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from cosimgym_env.models.surrogate.fit import Fit
from cosimgym_env.plan.data import AGENT, Action, Link, Plan


def ripples(plan: Plan, fits: Mapping[str, Fit]) -> dict[tuple[str, str], float]:
    """By federate and output, in its units."""
    found: dict[tuple[str, str], float] = {}
    for name, fit in fits.items():
        dynamics, links = fit.dynamics, plan.federates[name].links
        # Two standard deviations are about the range of an input that is often at its ends.
        shape = len(dynamics.low), len(dynamics.inputs.names)
        drives = dynamics.drive_values(np.ones(shape)) - dynamics.drive_values(-np.ones(shape))
        at_rest = np.zeros((shape[0], len(dynamics.time_constants), len(dynamics.drives)))
        effects = abs(dynamics.driven(drives, at_rest)) * dynamics.outputs.scale[:, None]
        shares = np.array([_smallest_share(plan, links[key]) for key in dynamics.inputs.names])
        sizes = (effects * shares[:, None]).max(axis=(0, 1), initial=0.0) / 2
        found |= {(name, key): sizes.item(at) for at, key in enumerate(dynamics.outputs.names)}
    return found


def _smallest_share(plan: Plan, links: Sequence[Link]) -> float:
    """The smallest change of any action that reaches those links, as a share of its range."""
    assert plan.agent
    upstream = list(links)
    for link in upstream:  # it grows meanwhile
        if link.source != AGENT:
            upstream += [each for each in plan.federates[link.source].all_links if each not in upstream]
    ports = {link.port for link in upstream if link.source == AGENT}
    return min((_spacing(plan, each) for each in plan.agent.actions if each.port in ports), default=0.0)


def _spacing(plan: Plan, action: Action) -> float:
    if action.bins:
        return 1 / (action.bins - 1)
    is_whole = plan.federates[AGENT].outputs[action.port].type != "double"
    return is_whole / max(action.high - action.low, 1.0)
