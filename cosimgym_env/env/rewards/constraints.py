"""Constraints: terms that are computed like those of the reward, but are only reported."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from cosimgym_env.env.rewards.evaluation import Outcome, Rewards
from cosimgym_env.federation.federate_io import FederateIO
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.agent.terms import CONSTRAINT
from cosimgym_env.plan.build import CompiledScenario


class RewardsAndConstraints:
    """It is used like `Rewards`. The constraints follow the reward's terms, under their names in the plan."""

    def __init__(self, compiled: CompiledScenario, copies: int, now: Callable[[int], datetime]) -> None:
        plan = compiled.plan
        assert plan.agent
        as_reward = replace(plan, agent=replace(plan.agent, terms=plan.agent.constraints, conditions=[]))
        self._rewards = Rewards(compiled, copies, now)
        self._constraints = Rewards(replace(compiled, plan=as_reward), copies, now)
        self._gives_numbers = copies == 1 and not plan.agent.per_agent

    def connect(self, io: FederateIO) -> None:
        self._rewards.connect(io)
        self._constraints.connect(io)

    def begin(self, mask: Mask) -> None:
        self._rewards.begin(mask)
        self._constraints.begin(mask)

    def peaks(self) -> dict[str, Any]:
        return self._rewards.peaks()

    def get_state(self) -> Any:
        return self._rewards.get_state(), self._constraints.get_state()

    def set_state(self, state: Any) -> None:
        self._rewards.set_state(state[0])
        self._constraints.set_state(state[1])

    def evaluate(self, tick: int, action: Any, ignored: Mask | None) -> Outcome:
        reward, terms, terminated = self._rewards.evaluate(tick, action, ignored)
        _, constraints, _ = self._constraints.evaluate(tick, action, ignored)
        if self._gives_numbers:
            constraints = {name: np.asarray(value).item() for name, value in constraints.items()}
        return reward, terms | constraints, terminated


def split_terms(terms: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The reward's terms, and the constraints under the names that the scenario gives them."""
    rewarded, constraints = {}, {}
    for name, value in terms.items():
        if name.startswith(CONSTRAINT):
            constraints[name.removeprefix(CONSTRAINT)] = value
        else:
            rewarded[name] = value
    return rewarded, constraints
