"""The reward terms and the `terminate` conditions in a programme. `env/terms.py` computes the same."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.errors import NoProgramme
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.model_api.expressions import (
    INSTANCES,
    STEPS,
    Array,
    Linear,
    as_array,
    bounds,
    take,
    total,
    where,
)
from cosimgym_env.model_api.programme import ForecastError, Objective, Statements
from cosimgym_env.models.surrogate.fit import Fit
from cosimgym_env.optimisation.predictor import CurrentState
from cosimgym_env.optimisation.reward_functions import Argument, RewardFunction
from cosimgym_env.optimisation.signals import Series, Signals, Ticks
from cosimgym_env.plan.data import AGENT, Condition, Link, Plan, Term

#: The limits of a band, each with the direction in which it is broken.
SIDES = {"low": -1.0, "high": 1.0}
_MARGIN = 1e-6  # keeps the solver's rounding from ending an episode
_DETERRENT = 100.0  # for each unit beyond a condition's limit, times its penalty
#: Breaking an enforced limit by its own size in one step costs so many times all that is at stake in a plan.
_PRICE_OF_A_LIMIT = 100.0
#: A surrogate's held-out errors leave out those of its forecasts, and discomfort costs more than it saves.
_ERRORS_INSIDE_A_BAND = 1.5

#: By federate and output: one for all copies, or one for each.
Margins = Mapping[tuple[str, str], float | Array]


@dataclass(frozen=True)
class Approximations:
    """For a plan on surrogates or grids. Margins and ranges go by federate and output, in its units."""

    fits: Mapping[str, Fit]
    #: How far the plan keeps from the limits of a `band` or a condition.
    margins: Margins
    #: It keeps so much further from them after its first step.
    ripples: Mapping[tuple[str, str], float]
    #: Where the value mostly lies, by instance.
    ranges: Mapping[tuple[str, str], tuple[Array, Array]]
    #: By the name of their term.
    functions: Mapping[str, RewardFunction]
    forecast_error: ForecastError | None = None


class RewardStatements:
    """States the reward of the ticks from the present to `end`, as far as each copy's episode lasts."""

    def __init__(
        self,
        plan: Plan,
        current: CurrentState,
        end: int,
        statements: Statements,
        signals: Signals,
        approximations: Approximations,
    ) -> None:
        assert plan.agent
        self._approximations = approximations
        self._plan, self._current, self._end = plan, current, end
        self._statements, self._signals, self._agent = statements, signals, plan.federates[AGENT]
        self._agents_in = {group.name: group.count for group in plan.agent.groups}

    def term(self, term: Term, actions: Sequence[Linear], share: float = 1.0, purpose: str = "") -> None:
        """A term may be stated again for another `purpose`, with a `share` of its weight."""
        if term.name in self._approximations.functions:
            self._function(term, actions, share, purpose)
            return
        links, resolution, ticks, values = self._arguments(term)
        counts = ticks[:, None, None] < self._current.ends[:, None]
        weight = share * term.weight * counts
        rate = weight * self._plan.seconds(resolution) / 3600
        shared = [
            self._signals.count(link) for role, link in links.items() if term.topics[role] not in term.own
        ]
        instances, of_agents = max(shared, default=1), self._for_each_agent(term, values)
        if term.group and instances == 1 and term.term in ("cost", "band", "total"):  # all agents at once
            instances, of_agents = self._agents_in[term.group], iter([term.parameters | values])

        for agent, own in enumerate(of_agents):
            owner = f"the reward term '{term.name}' {agent or ''}{purpose}".strip()
            objective = Objective(self._statements, owner, ticks, instances)
            if term.term == "cost":
                objective.gain(-rate * own["power"] * own["price"])
            elif term.term == "band":
                errors = _ERRORS_INSIDE_A_BAND if links["value"].source in self._approximations.fits else 1.0
                margin = self._margin(links["value"], ticks, errors)
                _band(objective, rate, own["value"], own.get("low"), own.get("high"), margin)
            elif term.term == "total":
                objective.gain(-rate / term.parameters["step_hours"] * own["value"])
            elif term.term == "ramp":
                _band(
                    objective, weight, _change(own["value"], self._memory(term, agent), ticks), 0.0, 0.0, 0.0
                )
            elif term.weight:
                power = total(take(own["power"], [each], INSTANCES) for each in range(instances))
                self._peak(term, agent, owner, ticks, power * counts)

    def enforce(self, constraints: Sequence[Term]) -> None:
        """After the reward. Breaking a limit costs more than it can gain, so there always is a plan."""
        stake = np.maximum(self._at_stake(), 1.0) if constraints else 0.0
        for term in constraints:
            links, _, ticks, values = self._arguments(term)
            counts = ticks[:, None, None] < self._current.ends[:, None]
            priority = term.weight / min(each.weight for each in constraints)
            for side, sign, limit in _limits(term, values):
                excess = sign * (values["value"] - limit) + self._margin(links["value"], ticks)
                if not isinstance(excess, Linear):
                    continue
                size = _size(excess, limit, counts)
                objective = Objective(
                    self._statements, f"{term.name}, {side}", ticks, excess.shape[INSTANCES]
                )
                outside = objective.variable(low=0.0)
                # A limit that the value cannot pass may be touched.
                objective.within(excess / size - outside, high=-_MARGIN * (bounds(excess)[1] > 0))
                penalty = outside * (-_PRICE_OF_A_LIMIT * priority * stake * counts)
                objective.gain(penalty)
                self._statements.penalties.append(penalty)

    def _arguments(self, term: Term) -> tuple[dict[str, Link], int, Ticks, dict[str, Series]]:
        """The term's links, the ticks between its samples, the ticks of those, and the samples."""
        links = {role: self._agent.links[key][0] for role, key in term.topics.items()}
        sources = [self._plan.federates[link.source] for link in links.values()]
        resolution = gcd(self._agent.period, *(gcd(each.period, each.first_tick) for each in sources))
        ticks = np.arange(self._current.tick, self._end, resolution)
        return (
            links,
            resolution,
            ticks,
            {role: self._signals.sample(link, ticks) for role, link in links.items()},
        )

    def _function(self, term: Term, actions: Sequence[Linear], share: float, purpose: str) -> None:
        """It takes each topic's mean over the agent's step, and the actions."""
        assert self._plan.agent
        period, arguments = self._agent.period, []
        ticks = np.arange(self._current.tick, self._end, period)
        for (link,) in (self._agent.links[key] for key in term.topics.values()):
            source = self._plan.federates[link.source]
            within = range(0, period, gcd(period, source.period, source.first_tick))
            mean = total(self._signals.sample(link, ticks + each) for each in within) / len(within)
            for at in range(self._signals.count(link)):
                value = take(mean, [at], INSTANCES)
                arguments.append(Argument(value, *self._usual_range(link, at, value)))
        for planned, action in zip(self._plan.agent.actions, actions, strict=True):
            arguments += [
                Argument(take(action, [at], INSTANCES), planned.low, planned.high)
                for at in range(len(planned.names))
            ]
        episodes = self._current.episodes
        times = episodes.starts["start"][:, None] + self._plan.seconds(
            ticks[:, None, None] - episodes.origins
        )
        objective = Objective(self._statements, f"the reward term '{term.name}'{purpose}", ticks, 1)
        counts = ticks[:, None, None] < self._current.ends[:, None]
        self._approximations.functions[term.name].state(
            objective, arguments, times, np.where(counts, share, 0.0)
        )

    def _usual_range(self, link: Link, at: int, value: Series) -> tuple[float, float]:
        if not isinstance(value, Linear):
            return 0.0, 0.0
        port, instance = self._plan.federates[link.source].outputs[link.port], link.instance
        ends = self._approximations.ranges.get((link.source, link.port))
        if ends:
            low, high = (
                each.item((instance if isinstance(instance, int) else at) % len(each)) for each in ends
            )
        elif port.low is not None and port.high is not None:
            low, high = port.low, port.high
        else:
            raise NoProgramme(f"it is a function of {link.topic}, whose port has no `low` and `high`")
        return low * link.scale + link.offset, high * link.scale + link.offset

    def _margin(self, link: Link, ticks: Ticks, errors: float = 1.0) -> float | Array:
        margin, ripple = (
            each.get((link.source, link.port), 0.0) * abs(link.scale)
            for each in (self._approximations.margins, self._approximations.ripples)
        )
        is_later = ticks[:, None, None] >= self._current.tick + self._agent.period
        return errors * margin + (ripple * is_later if ripple else 0.0)

    def condition(self, number: int, condition: Condition, is_strict: bool) -> None:
        """The episode must not terminate. Unless that `is_strict`, going beyond a limit only costs much."""
        (link,), period = self._agent.links[condition.link], self._agent.period
        ticks = np.arange(self._current.tick, self._end, period) + period - 1
        objective = Objective(self._statements, f"terminate {number}", ticks, self._signals.count(link))
        value = self._signals.sample(link, ticks)
        low = -np.inf if condition.below is None else condition.below
        high = np.inf if condition.above is None else condition.above
        if not is_strict:
            counts = ticks[:, None, None] < self._current.ends[:, None]
            rate = np.maximum(_DETERRENT * max(condition.penalty, 1.0), self._worth_of_a_unit(value, counts))
            margin = self._margin(link, ticks, errors=3)
            _band(objective, rate * counts, value, low + _MARGIN, high - _MARGIN, margin)
            return
        least, most = bounds(value)  # a limit that the value cannot pass may be touched
        objective.within(value, low + _MARGIN * (least < low), high - _MARGIN * (most > high))

    def _worth_of_a_unit(self, value: Series, counts: Mask) -> Array:
        """For each copy: all that the reward can change by within its bounds, over the range of the value."""
        width = (_width(value) * counts).max(axis=(STEPS, INSTANCES), keepdims=True)
        return self._at_stake() / np.where(width > 0, width, np.inf)

    def _at_stake(self) -> Array:
        widths = (_width(each) for _, each in self._statements.gains)
        return as_array(sum(each.sum(axis=(STEPS, INSTANCES), keepdims=True) for each in widths))

    def _for_each_agent(self, term: Term, values: dict[str, Series]) -> Iterator[dict[str, float | Series]]:
        for agent in range(1 if term.group is None else self._agents_in[term.group]):
            yield term.parameters | {
                role: take(value, [agent], INSTANCES) if term.topics[role] in term.own else value
                for role, value in values.items()
            }

    def _peak(self, term: Term, agent: int, owner: str, ticks: Ticks, power: Series) -> None:
        if term.weight < 0:
            raise NoProgramme("it rewards a high peak")
        once = Objective(self._statements, f"{owner}, once", np.zeros(1, np.int64), 1)
        rise = once.variable(low=0.0)
        once.gain(-term.weight * rise)
        Objective(self._statements, owner, ticks, 1).within(power - rise, high=self._memory(term, agent))

    def _memory(self, term: Term, agent: int) -> Array:
        memory, agents = self._current.memories[term.name], self._agents_in[term.group] if term.group else 1
        if np.ndim(memory):
            memory = np.reshape(memory, (self._statements.copies, agents, -1))[:, agent]
        return as_array(memory)


def _change(value: float | Series, latest: Array, ticks: Ticks) -> Series:
    """From the step before. An episode's first step has no `latest` value, and so no change."""
    steps = np.arange(len(ticks))
    is_first = (steps == 0)[:, None, None]
    before = where(is_first, np.nan_to_num(latest), take(value, np.maximum(steps - 1, 0), STEPS))
    change: Series = (value - before) * ~(is_first & np.isnan(latest))
    return change


def _limits(term: Term, values: Mapping[str, Series]) -> Iterator[tuple[str, float, float | Series]]:
    """Each limit that a band has: its key, the direction in which it is broken, and its value."""
    for side, sign in SIDES.items():
        limit = values.get(side, term.parameters.get(side, np.inf))
        if side in values or np.isfinite(limit):
            yield side, sign, limit


def _size(excess: Linear, limit: float | Series, counts: Mask) -> Array:
    """For each copy, a scale for a limited value: the lesser of its range and its limit that is not 0."""
    sizes = [
        np.nan_to_num(each * counts, posinf=0.0).max(axis=(STEPS, INSTANCES), keepdims=True)
        for each in (_width(excess), np.nan_to_num(abs(bounds(limit)[1]), posinf=0.0))
    ]
    least = np.minimum(*(np.where(each > 0, each, np.inf) for each in sizes))
    return np.where(np.isfinite(least), least, 1.0)


def _width(value: Series) -> Array:
    """Between the bounds of each entry, or 0 where it has none."""
    least, most = bounds(value)
    return np.nan_to_num(most - least, posinf=0.0)


def _band(
    objective: Objective,
    rate: NDArray[np.floating[Any]],
    value: float | Series,
    low: float | Series | None,
    high: float | Series | None,
    margin: float | Array,
) -> None:
    limits = [(sign, limit) for sign, limit in ((-1.0, low), (1.0, high)) if limit is not None]
    for sign, limit in limits:
        if isinstance(limit, float) and np.isinf(limit):
            continue
        excess = sign * (value - limit) + margin
        if isinstance(excess, Linear) and (rate >= 0).all():
            outside = objective.variable(low=0.0)
            objective.within(excess - outside, high=0.0)
        else:
            outside = objective.maximum(excess, 0.0)
        objective.gain(-rate * outside)
