"""What the rows and figures of a comparison mean, in words."""

from collections.abc import Iterator, Mapping
from math import isclose

from cosimgym_env.evaluation.kpis import RETURN
from cosimgym_env.evaluation.scores import GAIN, Comparison
from cosimgym_env.plan.agent.terms import PENALTY
from cosimgym_env.plan.data import AGENT, Plan, Term
from cosimgym_env.plan.describe import duration
from cosimgym_env.plan.units import conversion
from cosimgym_env.scenario.evaluation import Kpi
from cosimgym_env.scenario.load import load
from cosimgym_env.training.runs import Run

_BASELINES = {
    "random": "Draws each action uniformly at random.",
    "constant": "Holds each action at one value.",
    "rule": "The scenario's rule-based controller.",
    "mpc": "Model predictive control. It plans again and again with the true models and their state, "
    "but knows the future only through forecasts.",
    "search": "The best actions that a search found for an episode whose future is known. "
    "Better ones may exist, so it is no optimum.",
    "optimum": "The best actions for an episode whose future is known. No real controller can beat it.",
}
#: These rows know the future, so they are not controllers that one could use.
_FORESEEING = ("search", "optimum")
_MEASURES = {
    "mean": "The mean of {} over time and instances.",
    "min": "The lowest value of {}.",
    "max": "The highest value of {}.",
    "integral": "The integral of {} over time, summed over instances.",
    "change": "The change of {} from the start of the episode to its end, summed over instances.",
}


def best(comparison: Comparison) -> tuple[str | None, str]:
    """The controller with the highest mean return, and a sentence on whether its lead is certain."""
    returns = {
        name: score.figures[RETURN]
        for name, score in comparison.scores.items()
        if name not in _FORESEEING and score.kind != "seeds"
    }
    if len(returns) < 2:
        return None, ""
    first, second, *_ = sorted(returns, key=lambda name: -returns[name].mean)
    lead = comparison.lead(first, second)
    foreseeing = " and the ".join(name for name in _FORESEEING if name in comparison.scores)
    apart = foreseeing and f"Apart from the {foreseeing}, "
    if not lead.mean:
        return None, f"{apart}{first} and {second} share the highest mean return."
    text = f"{apart}{first} has the highest mean return. In the same episodes, it leads {second} by {lead}."
    is_certain = lead.ci is not None and lead.mean > lead.ci
    return first, text if is_certain else f"{text} With so few episodes, that may be chance."


def of_episodes(comparison: Comparison) -> str:
    """How long they are. One that a controller ended early counts with its longest trace."""
    layout = next(iter(comparison.traces.values()))[0].layout
    plan, period = layout.plan, layout.plan.federates[AGENT].period
    assert plan.agent
    steps = [plan.agent.length]
    lengths = " to ".join(dict.fromkeys(duration(plan, pick(steps) * period) for pick in (min, max)))
    counts = " to ".join(dict.fromkeys(f"{pick(steps):,}" for pick in (min, max)))
    return f"An episode lasts {lengths}, which is {counts} steps of {duration(plan, period)}."


def of_summary(comparison: Comparison, runs: Mapping[str, Run]) -> Iterator[tuple[str, str]]:
    yield RETURN, "The sum of an episode's rewards. Higher is better."
    if GAIN in comparison.units:
        yield (
            "gain over rule",
            "The return minus the rule's return in the same episode. Above 0 beats the rule.",
        )
    if any(score.gap_closed is not None for score in comparison.scores.values()):
        yield (
            "gap closed",
            "The gain as a share of the optimum's gain. The rule has 0 %, and the optimum 100 %.",
        )
    yield "±", "Half the width of the 95 % confidence interval of the mean over the episodes."
    for name, score in comparison.scores.items():
        if score.kind == "baseline" and name in _BASELINES:
            yield name, _BASELINES[name]
        elif name in runs:
            yield name, _of_run(runs[name])
        elif score.members:
            yield name, f"The mean of {', '.join(score.members)}. Its interval is over these runs."


def _of_run(run: Run) -> str:
    training = load(run.scenario).scenario.training
    start = f" It first imitated the {training.imitate}." if training.imitation_episodes else ""
    return f"A policy that was trained with {training.algorithm}.{start}"


def of_details(comparison: Comparison, plan: Plan, kpis: Mapping[str, Kpi]) -> Iterator[tuple[str, str]]:
    assert plan.agent
    meanings = {
        f"reward/{PENALTY}": "The part of the return that is the penalty for ending an episode early.",
        "terminated": "The share of episodes that a condition under terminate ended early.",
    }
    for term in plan.agent.terms:
        meanings[f"reward/{term.name}"] = f"The part of the return that comes from {_weighted(term)}."
    for term in plan.agent.constraints:
        meanings[term.name] = f"A constraint, which is no part of the return: the sum of {_weighted(term)}."
    for term in (*plan.agent.terms, *plan.agent.constraints):
        meanings |= _of_term(plan, term)
    meanings |= {name: _MEASURES[kpi.measure].format(kpi.topic) for name, kpi in kpis.items()}
    return ((figure, meanings[figure]) for figure in comparison.units if figure in meanings)


def _weighted(term: Term) -> str:
    given = ", ".join(f"{key}={value}" for key, value in term.parameters.items() if ":" in term.term)
    name = term.term.rpartition(":")[2]
    return f"the term {name}{given and f' ({given})'}, with its weight of {term.weight:g}"


def _price(plan: Plan, term: Term) -> str:
    """The plan has a term's `scale` in its constant price, or in the link that also converts the units."""
    if "price" in term.parameters:
        return f"the price {term.parameters['price']:g} for each kWh"
    agent, key = plan.federates[AGENT], term.topics["price"]
    (link,) = agent.links[key]
    scale = (
        link.scale
        / conversion(plan.federates[link.source].outputs[link.port].units, agent.inputs[key].units)[0]
    )
    return f"{'' if isclose(scale, 1) else f'{scale:g} times '}the price {link.topic}"


def _of_term(plan: Plan, term: Term) -> dict[str, str]:
    links, name = plan.federates[AGENT].links, term.name
    given = term.parameters | {role: links[key][0].topic for role, key in term.topics.items()}
    meanings: dict[str, str] = {}
    if term.term == "cost":
        meanings |= {
            f"{name}/cost": f"The cost of {given['power']} at {_price(plan, term)}, unweighted.",
            f"{name}/energy": f"The energy of {given['power']}.",
            f"{name}/peak": f"The total of {given['power']} that is furthest from zero.",
        }
    elif term.term == "band":
        units = plan.federates[AGENT].inputs[term.topics["value"]].units
        sides = [
            f"{word} {given[end]}" for end, word in (("low", "below"), ("high", "above")) if end in given
        ]
        meanings[f"{name}/outside"] = (
            f"How far {given['value']} was {' or '.join(sides)}"
            f"{f' (in {units})' if units else ''}, times the hours, summed over instances. "
            "Lower is better."
        )
    elif term.term == "peak":
        meanings[f"{name}/peak"] = f"The highest total of {given['power']}."
    return meanings
