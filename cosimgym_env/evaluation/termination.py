"""Charges an episode that terminates for the steps that it missed, so that ending early does not pay."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import inf

from cosimgym_env.plan.agent.terms import PENALTY, full_name
from cosimgym_env.rollout.traces import Trace


def penalty_terms(trace: Trace) -> list[str]:
    """The names of the terms that hold the penalties of `terminate`."""
    assert trace.layout.plan.agent
    return list(dict.fromkeys(full_name(each.group, PENALTY) for each in trace.layout.plan.agent.conditions))


def cost_of_worst_step(traces: Iterable[Trace]) -> float:
    """Without penalties. It is 0 if no reward is negative."""
    earned = (trace.rewards - sum(trace.terms[name] for name in penalty_terms(trace)) for trace in traces)
    return max(0.0, -min(float(each.min()) for each in earned))


def charged(traces: Mapping[str, Sequence[Trace]], cost_of_step: float) -> dict[str, list[Trace]]:
    """Each penalty is raised until it covers the missed steps, and no row that got through earns less."""
    lowest = [
        min((float(each.rewards.sum()) for each in same if not each.terminated), default=inf)
        for same in zip(*traces.values(), strict=True)
    ]
    return {
        name: [_charged(trace, cost_of_step, most) for trace, most in zip(own, lowest, strict=True)]
        for name, own in traces.items()
    }


def _charged(trace: Trace, cost_of_step: float, most: float) -> Trace:
    if not trace.terminated:
        return trace
    names = penalty_terms(trace)
    paid = -sum(trace.terms[name][-1] for name in names)
    more = max(trace.missed * cost_of_step - paid, trace.rewards.sum() - most)
    if more <= 0:
        return trace
    rewards, penalty = trace.rewards.copy(), trace.terms[names[0]].copy()
    rewards[-1] -= more
    penalty[-1] -= more
    return replace(trace, rewards=rewards, terms=trace.terms | {names[0]: penalty})
