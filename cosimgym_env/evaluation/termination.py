"""Charges an episode that terminates for the steps that it missed, so that ending early does not pay."""

from collections.abc import Iterable
from dataclasses import replace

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


def charged(trace: Trace, cost_of_step: float, optimum: Trace | None) -> Trace:
    """With its penalty raised to that cost for each missed step, if it is lower.

    Breaking a limit may itself pay. So the penalty also takes what the last step has earned, and all that
    the episode earns above the optimum.
    """
    if not trace.terminated:
        return trace
    names = penalty_terms(trace)
    paid = sum(trace.terms[name][-1] for name in names)
    more = trace.missed * cost_of_step + max(trace.rewards[-1] - paid, 0.0) + paid
    if optimum and not optimum.terminated:
        more = max(more, trace.rewards.sum() - optimum.rewards.sum())
    if more <= 0:
        return trace
    rewards, penalty = trace.rewards.copy(), trace.terms[names[0]].copy()
    rewards[-1] -= more
    penalty[-1] -= more
    return replace(trace, rewards=rewards, terms=trace.terms | {names[0]: penalty})
