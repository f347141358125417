"""A group's part of what the env of all agents observes, does and earns."""

from dataclasses import replace

import numpy as np

from cosimgym_env.env.actions import Actions
from cosimgym_env.env.columns import action_columns, observation_columns
from cosimgym_env.env.observations import Observations
from cosimgym_env.env.rewards.evaluation import Terms
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.plan.agent.terms import CONSTRAINT, PENALTY, full_name
from cosimgym_env.plan.data import Group, Plan


class AgentGroup:
    """The agents of one entry of `agents`. `observations` and `action` are those of any one of them."""

    def __init__(self, plan: Plan, group: Group) -> None:
        assert plan.agent
        self.agents = group.agents
        self.sees, self.drives = observation_columns(plan, group), action_columns(plan, group)
        alone = _alone(plan, group)
        self.observations = Observations(alone, 1)
        self.action, self.actions = Actions(alone, 1), Actions(alone, group.count)

        owners = (group.name, None)
        names = [(term.group, term.name) for term in plan.agent.terms]
        names += dict.fromkeys((each.group, full_name(each.group, PENALTY)) for each in plan.agent.conditions)
        constraints = [(term.group, term.name.removeprefix(CONSTRAINT)) for term in plan.agent.constraints]
        #: For each term that these agents get, its name among all, and the name that they know it by.
        self._terms, self._constraints = (
            {name: name.removeprefix(full_name(owner, "")) for owner, name in listed if owner in owners}
            for listed in (names, constraints)
        )

    def rewards(self, terms: Terms, copies: int) -> tuple[FloatArray, dict[str, FloatArray]]:
        """The rewards and their terms as copies by agents, from the terms of all."""
        nothing = np.zeros((copies, len(self.agents)))
        own: dict[str, FloatArray] = {}
        for name, short in self._terms.items():
            own[short] = own.get(short, nothing) + np.reshape(terms[name], (copies, -1))
        return sum(own.values(), nothing), own

    def constraints(self, constraints: Terms) -> list[dict[str, float]]:
        """Those of each agent, from the constraints of all in a single env."""
        own = {
            short: np.broadcast_to(np.ravel(constraints[name]), len(self.agents))
            for name, short in self._constraints.items()
        }
        return [{name: values.item(row) for name, values in own.items()} for row in range(len(self.agents))]


def _alone(plan: Plan, group: Group) -> Plan:
    """The plan as it would be if the group's first agent were the only one."""
    agent = plan.agent
    assert agent
    observations = []
    for key, seen in group.observations.items():
        each = agent.observations[seen.position]
        names = each.names[: len(each.names) // group.count] if seen.is_own else each.names
        observations.append(replace(each, link=key, names=names))
    driven = [agent.actions[position] for position in group.actions]
    actions = [replace(each, names=[each.port] if group.for_each else each.names) for each in driven]
    own = replace(
        agent, observations=observations, actions=actions, observation_format=group.observation_format
    )
    return replace(plan, agent=own)
