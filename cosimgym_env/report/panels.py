"""Which plots an episode gets, and how each takes its values from a trace."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.plan.data import AGENT, Link, Term
from cosimgym_env.results.picture import with_units
from cosimgym_env.rollout.traces import Trace, TraceLayout

#: The optimum holds values on a limit. They are not outside if they pass it by this share of the largest.
_ROUNDING = 1e-6


@dataclass(frozen=True)
class Band:
    """A `band` term, and the link by which it reads its value."""

    term: Term
    link: Link

    def limits(self, trace: Trace) -> dict[str, FloatArray]:
        """`low`, `high` or both, in the units of the topic."""
        arguments = trace.arguments(self.term)
        ends = [end for end in ("low", "high") if end in arguments and np.isfinite(arguments[end]).any()]
        return {end: (arguments[end] - self.link.offset) / self.link.scale for end in ends}

    def outside(self, trace: Trace) -> FloatArray:
        """The distance from the band in the units of the topic, as intervals by instances."""
        arguments = trace.arguments(self.term)
        value = arguments["value"]
        distance = np.maximum(arguments.get("low", -np.inf) - value, value - arguments.get("high", np.inf))
        counts = distance > _ROUNDING * np.nanmax(np.abs(value))
        return np.where(counts, distance / abs(self.link.scale), 0).reshape(-1, value.shape[1])


@dataclass(frozen=True)
class Panel:
    """One plot. `values` gives a row for each step or interval, and a column for each of `names`."""

    title: str
    names: Sequence[str]
    values: Callable[[Trace], FloatArray]
    bands: Sequence[Band] = ()
    #: If it shows a state, which has one more row: the values from the episode's start to its end.
    states: Callable[[Trace], FloatArray | None] = lambda _: None

    def drawn(self, trace: Trace) -> FloatArray:
        states = self.states(trace)
        return self.values(trace) if states is None else states

    def outside(self, trace: Trace) -> FloatArray:
        """The sum of the distances from its bands."""
        return np.sum([band.outside(trace) for band in self.bands], axis=0)


def panels(layout: TraceLayout) -> Iterator[Panel]:
    """The actions, what the terms read, what else is read apart from the clock, and the return."""
    federates, agent = layout.plan.federates, layout.plan.agent
    assert agent
    links = federates[AGENT].links
    first = 0
    for action in agent.actions:
        columns, first = slice(first, first + len(action.names)), first + len(action.names)
        yield Panel(
            with_units(f"action {action.port}", action.units), action.names, partial(_action, columns)
        )
    terms = [*agent.terms, *agent.constraints]
    bands = [Band(term, links[term.topics["value"]][0]) for term in terms if term.term == "band"]
    rewarded = [links[key][0].topic for term in terms for key in term.topics.values()]
    clock = {
        link.topic for each in links.values() for link in each if federates[link.source].model == "calendar"
    }
    drawn = []
    for topic in [*rewarded, *layout.topic_names]:
        names = layout.topic_names.get(topic)
        if names and names not in drawn and topic not in clock:
            drawn.append(names)
            own = [band for band in bands if layout.topic_names[band.link.topic] == names]
            title, states = with_units(topic, layout.units[topic]), partial(Trace.states, topic=topic)
            yield Panel(title, names, partial(_topic, topic), own, states)
    yield Panel("return so far", ["return"], lambda trace: _return_so_far(trace)[1:], (), _return_so_far)


def _return_so_far(trace: Trace) -> FloatArray:
    return np.append(0.0, trace.rewards.cumsum())[:, None]


def _action(columns: slice, trace: Trace) -> FloatArray:
    return trace.actions[:, columns]


def _topic(topic: str, trace: Trace) -> FloatArray:
    return trace.topics[topic]
