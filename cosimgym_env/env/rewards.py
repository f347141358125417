"""The reward and the `terminate` conditions, from the interval that the last action governed."""

from collections.abc import Callable
from datetime import datetime
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.env.terms import BUILT_IN, Context, Custom, Rows
from cosimgym_env.federation.seat import Seat
from cosimgym_env.plan.build import Blueprint
from cosimgym_env.plan.data import AGENT, Link
from cosimgym_env.plan.terms import PENALTY


class Rewards:
    def __init__(self, blueprint: Blueprint, copies: int, now: Callable[[int], datetime]) -> None:
        plan = blueprint.plan
        assert plan.agent
        agent = plan.federates[AGENT]
        self._period = agent.period
        keys = [key for term in plan.agent.terms for key in term.topics.values()]
        keys += [condition.link for condition in plan.agent.conditions]
        #: One key for each link that is read, since terms often read the same.
        self._keys: dict[Link, str] = {agent.links[key][0]: key for key in keys}
        column = {key: list(self._keys).index(agent.links[key][0]) for key in keys}
        sources = [plan.federates[link.source] for link in self._keys]
        self._resolution = gcd(agent.period, *(gcd(each.period, each.first_tick) for each in sources))
        self._context = Context(
            copies, plan.seconds(agent.period), plan.seconds(self._resolution) / 3600, now
        )

        self._constants: list[float] = []
        self._terms: list[tuple[str, float, Any]] = []
        for term in plan.agent.terms:
            columns = {role: column[key] for role, key in term.topics.items()}
            judge: Any
            if term.name in blueprint.functions:
                judge = Custom(term, blueprint.functions[term.name], columns, self._context)
            else:
                for role, constant in term.parameters.items():
                    columns[role] = len(self._keys) + len(self._constants)
                    self._constants.append(float(constant))
                judge = BUILT_IN[term.term](columns, self._context)
            self._terms.append((term.name, term.weight, judge))
        self._conditions = [
            (
                column[each.link],
                -np.inf if each.below is None else each.below,
                np.inf if each.above is None else each.above,
                each.penalty,
            )
            for each in plan.agent.conditions
        ]

    def connect(self, seat: Seat) -> None:
        self._taps = [seat.inputs.inlets[key].taps[0] for key in self._keys.values()]
        self._readers = [tap.sampler(self._period) for tap in self._taps]

    def begin(self, mask: NDArray[np.bool_]) -> None:
        for _, _, term in self._terms:
            term.reset(mask)

    def judge(self, tick: int, action: Any) -> tuple[Any, dict[str, Any], Any]:
        """The reward, its weighted terms and whether the episode terminates: numbers, or arrays by copy."""
        rows = self._rows(tick)
        self._context.action = action
        reward, terms, terminated = 0.0, {}, False
        for name, weight, term in self._terms:
            terms[name] = value = weight * term(rows)
            reward = reward + value
        if self._conditions:
            lost = 0.0
            for column, below, above, penalty in self._conditions:
                value = rows[-1][column]
                is_met = (value < below) | (value > above)
                is_met = is_met if type(value) is float else is_met.any(axis=1)
                terminated, lost = terminated | is_met, lost - penalty * is_met
            terms[PENALTY] = lost
            reward = reward + lost
        return reward, terms, terminated

    def _rows(self, tick: int) -> Rows:
        if self._resolution == self._period:
            row = []
            for read in self._readers:
                row.append(read(tick))
            return [row + self._constants]
        series = [tap.series(tick, self._resolution) for tap in self._taps]
        return [[*row, *self._constants] for row in zip(*series, strict=True)]
