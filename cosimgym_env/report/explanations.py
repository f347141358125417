"""What the rows and figures of a comparison mean, in words."""

from collections.abc import Iterator, Mapping

from cosimgym_env.evaluation.kpis import RETURN
from cosimgym_env.evaluation.scores import GAIN, Comparison
from cosimgym_env.plan.agent.terms import PENALTY
from cosimgym_env.plan.data import AGENT, Plan, Term
from cosimgym_env.scenario.evaluation import Kpi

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


def of_summary(comparison: Comparison) -> Iterator[tuple[str, str]]:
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
        elif score.members:
            yield name, f"The mean of {', '.join(score.members)}. Its interval is over these runs."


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
    return f"the term {term.term.rpartition(':')[2]}, with its weight of {term.weight:g}"


def _of_term(plan: Plan, term: Term) -> dict[str, str]:
    links, name = plan.federates[AGENT].links, term.name
    given = term.parameters | {role: links[key][0].topic for role, key in term.topics.items()}
    meanings: dict[str, str] = {}
    if term.term == "cost":
        meanings |= {
            f"{name}/cost": f"The cost of {given['power']} at the price {given['price']}, unweighted.",
            f"{name}/energy": f"The energy of {given['power']}.",
            f"{name}/peak": f"The total of {given['power']} that is furthest from zero.",
        }
    elif term.term == "band":
        sides = [
            f"{word} {given[end]}" for end, word in (("low", "below"), ("high", "above")) if end in given
        ]
        meanings[f"{name}/outside"] = (
            f"How far {given['value']} was {' or '.join(sides)}, times the hours, summed over instances. "
            "Lower is better."
        )
    elif term.term == "peak":
        meanings[f"{name}/peak"] = f"The highest total of {given['power']}."
    return meanings
