"""The reward and the `terminate` conditions, from the interval that the last action governed."""

from collections.abc import Callable
from datetime import datetime
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.env.columns import action_columns
from cosimgym_env.env.rewards.terms import BUILT_IN, Context, Custom, Peak, Rows, in_any_instance
from cosimgym_env.federation.federate_io import FederateIO
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.agent.terms import PENALTY, full_name
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT, Group, Link

Outcome = tuple[Any, dict[str, Any], Any]


class Rewards:
    """`evaluate` gives the reward, its weighted terms and whether the episode terminates.

    They are numbers, or arrays by copy. In a plan `per_agent`, a group's terms are copies by agents.
    """

    def __init__(self, compiled: CompiledScenario, copies: int, now: Callable[[int], datetime]) -> None:
        agent = compiled.plan.agent
        assert agent
        self._per_agent, self._copies = agent.per_agent, copies
        self._common = _RewardEvaluator(compiled, None, copies, now)
        self._groups = [_GroupEvaluator(compiled, group, copies, now) for group in agent.groups]
        self.evaluate = self._evaluate_all if self._groups else self._common.evaluate

    def connect(self, io: FederateIO) -> None:
        for each in (self._common, *self._groups):
            each.connect(io)

    def begin(self, mask: Mask) -> None:
        for each in (self._common, *self._groups):
            each.begin(mask)

    def get_state(self) -> list[list[Any]]:
        return [each.get_state() for each in (self._common, *self._groups)]

    def set_state(self, state: list[list[Any]]) -> None:
        for each, saved in zip((self._common, *self._groups), state, strict=True):
            each.set_state(saved)

    def peaks(self) -> dict[str, Any]:
        """The highest value so far of each `peak` term."""
        return {name: peak for each in (self._common, *self._groups) for name, peak in each.peaks().items()}

    def _evaluate_all(self, tick: int, action: Any, ignored: Mask | None) -> Outcome:
        reward, shared, terminated = self._common.evaluate(tick, action, ignored)
        terms: dict[str, Any] = {}
        for group in self._groups:
            own, own_terms, is_met = group.evaluate(tick, action, ignored)
            reward, terminated = reward + own.sum(axis=1), terminated | is_met.any(axis=1)
            terms |= {
                name: value if self._per_agent else value.sum(axis=1) for name, value in own_terms.items()
            }
        if self._per_agent and self._copies == 1:
            # Given plain numbers, the single env hands the terms on as they are.
            return reward.item(), terms | shared, terminated.item()
        return reward, terms | shared, terminated


class _RewardEvaluator:
    """The terms and conditions of one group, or those that belong to none."""

    def __init__(
        self, compiled: CompiledScenario, group: str | None, copies: int, now: Callable[[int], datetime]
    ) -> None:
        plan = compiled.plan
        assert plan.agent
        agent = plan.federates[AGENT]
        self._period, self._penalty = agent.period, full_name(group, PENALTY)
        terms = [term for term in plan.agent.terms if term.group == group]
        conditions = [condition for condition in plan.agent.conditions if condition.group == group]
        is_own = {key: key in term.own for term in terms for key in term.topics.values()}
        is_own |= {condition.link: condition.is_own for condition in conditions}
        reads = {key: (agent.links[key][0], own) for key, own in is_own.items()}
        #: One key for each way in which a link is read, since terms often read the same.
        self._keys: dict[tuple[Link, bool], str] = {read: key for key, read in reads.items()}
        column = {key: list(self._keys).index(read) for key, read in reads.items()}
        sources = [plan.federates[link.source] for link, _ in self._keys]
        self._resolution = gcd(agent.period, *(gcd(each.period, each.first_tick) for each in sources))
        self._context = Context(
            copies, plan.seconds(agent.period), plan.seconds(self._resolution) / 3600, now
        )

        self._constants: list[float] = []
        self._terms: list[tuple[str, float, Any]] = []
        for term in terms:
            columns = {role: column[key] for role, key in term.topics.items()}
            evaluate: Any
            if term.name in compiled.functions:
                evaluate = Custom(term, compiled.functions[term.name], columns, self._context)
            else:
                for role, constant in term.parameters.items():
                    columns[role] = len(self._keys) + len(self._constants)
                    self._constants.append(float(constant))
                evaluate = BUILT_IN[term.term](columns, self._context)
            self._terms.append((term.name, term.weight, evaluate))
        self._conditions = [
            (
                column[each.link],
                -np.inf if each.below is None else each.below,
                np.inf if each.above is None else each.above,
                each.penalty,
            )
            for each in conditions
        ]

    def connect(self, io: FederateIO) -> None:
        self._link_readers = [io.inputs.by_key[key].readers[0] for key in self._keys.values()]
        self._readers = [reader.sampler(self._period) for reader in self._link_readers]

    def begin(self, mask: Mask) -> None:
        for _, _, term in self._terms:
            term.reset(mask)

    def get_state(self) -> list[Any]:
        return [term.get_state() for _, _, term in self._terms]

    def set_state(self, state: list[Any]) -> None:
        for (_, _, term), saved in zip(self._terms, state, strict=True):
            term.set_state(saved)

    def peaks(self) -> dict[str, Any]:
        return {name: term.get_state() for name, _, term in self._terms if isinstance(term, Peak)}

    def evaluate(self, tick: int, action: Any, ignored: Mask | None) -> Outcome:
        rows = self._rows(tick)
        self._context.action, self._context.ignored = action, ignored
        reward, terms, terminated = 0.0, {}, False
        for name, weight, term in self._terms:
            terms[name] = value = weight * term(rows)
            reward = reward + value
        if self._conditions:
            lost = 0.0
            for column, below, above, penalty in self._conditions:
                value = rows[-1][column]
                is_met = (value < below) | (value > above)
                is_met = is_met if type(value) is float else in_any_instance(is_met)
                terminated, lost = terminated | is_met, lost - penalty * is_met
            terms[self._penalty] = lost
            reward = reward + lost
        return reward, terms, terminated

    def _rows(self, tick: int) -> Rows:
        if self._resolution == self._period:
            row = []
            for read in self._readers:
                row.append(read(tick))
            return [row + self._constants]
        series = [reader.series(tick, self._resolution) for reader in self._link_readers]
        return [[*row, *self._constants] for row in zip(*series, strict=True)]


class _GroupEvaluator(_RewardEvaluator):
    """Shows the terms each agent of each copy as a copy of its own, so that they need not know of agents."""

    def __init__(
        self, compiled: CompiledScenario, group: Group, copies: int, now: Callable[[int], datetime]
    ) -> None:
        super().__init__(compiled, group.name, copies * group.count, lambda row: now(row // group.count))
        self._shape, self._row_count = (copies, group.count), copies * group.count
        self._actions = action_columns(compiled.plan, group)
        self._is_own = [own for _, own in self._keys] + [False] * len(self._constants)

    def begin(self, mask: Mask) -> None:
        super().begin(mask.repeat(self._shape[1]))

    def evaluate(self, tick: int, action: Any, ignored: Mask | None) -> Outcome:
        """All of it as copies by agents."""
        action = action[..., self._actions].reshape(self._row_count, -1)
        ignored = None if ignored is None else ignored.repeat(self._shape[1])
        reward, terms, terminated = super().evaluate(tick, action, ignored)
        terms = {name: self._by_agent(value) for name, value in terms.items()}
        return self._by_agent(reward), terms, self._by_agent(terminated)

    def _by_agent(self, value: Any) -> NDArray[Any]:
        return np.full(self._row_count, value).reshape(self._shape)

    def _rows(self, tick: int) -> Rows:
        return [[*map(self._by_row, row, self._is_own)] for row in super()._rows(tick)]

    def _by_row(self, value: Any, is_own: bool) -> Any:
        if type(value) is float:
            return value
        if not is_own:
            value = np.broadcast_to(value[:, None], (*self._shape, value.shape[1]))
        return value.reshape(self._row_count, -1)
