"""A plan as text for people: stages, offsets, links, and what the agent sees and does."""

from collections.abc import Sequence

from cosimgym_env.plan.agent.terms import CONSTRAINT
from cosimgym_env.plan.data import AGENT, Action, AgentPlan, Link, Loop, Observation, Plan


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    cells = [[str(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def describe(plan: Plan) -> str:
    federates = [
        (
            each.name,
            each.stage,
            f"{each.time_offset:g}",
            duration(plan, each.period),
            each.n_instances,
            each.placement,
        )
        for each in plan.federates.values()
    ]
    links = [
        (link.topic, _reader(name, key, link), link.causality, _notes(plan, link, each.combine.get(key)))
        for name, each in plan.federates.items()
        for key, links in each.links.items()
        for link in links
        if name != AGENT
    ]
    parts = [
        f"{plan.name}: {plan.time(plan.start)} to {plan.time(plan.end)}, in ticks of {duration(plan, 1)}",
        table(("FEDERATE", "STAGE", "OFFSET", "PERIOD", "INSTANCES", "PLACEMENT"), federates),
        *([table(("FROM", "TO", "CAUSALITY", ""), links)] if links else []),
        *(_loop(loop) for loop in plan.loops),
        *(_agent(plan, plan.agent) if plan.agent else []),
    ]
    return "\n\n".join(parts)


def _loop(loop: Loop) -> str:
    return (
        f"Loop: {' -> '.join([*loop.members, loop.members[0]])}. In each step it repeats until the links "
        f"that iterate are within their tolerance, at most {loop.max_iterations} times."
    )


def _agent(plan: Plan, agent: AgentPlan) -> list[str]:
    federate = plan.federates[AGENT]
    observations = [
        (link.topic, each.units or "", link.causality, _looks(plan, each, link))
        for each in agent.observations
        for link in federate.links[each.link]
    ]
    actions = [
        (each.port, each.units or "", f"{each.low:g} to {each.high:g}", _zero(each, agent))
        for each in agent.actions
    ]
    terms, constraints = (
        [
            (
                each.name.removeprefix(CONSTRAINT),
                f"{each.weight:g}",
                ", ".join(federate.links[key][0].topic for key in each.topics.values()),
            )
            for each in listed
        ]
        for listed in (agent.terms, agent.constraints)
    )
    groups = [
        (
            f"{each.name}_0 to {each.name}_{each.count - 1}" if each.for_each else each.name,
            ", ".join(each.observations),
            ", ".join(agent.actions[position].port for position in each.actions),
        )
        for each in agent.groups
    ]
    return [
        *([table(("AGENT", "OBSERVES", "DRIVES"), groups)] if groups else []),
        table(("OBSERVATION", "UNITS", "CAUSALITY", "LOOKS"), observations),
        table(("ACTION", "UNITS", "RANGE", "ACTION 0 MEANS"), actions),
        *([table(("REWARD TERM", "WEIGHT", "READS"), terms)] if terms else []),
        *([table(("CONSTRAINT", "WEIGHT", "READS"), constraints)] if constraints else []),
        f"An episode is {agent.length} steps of {duration(plan, federate.period)}; reset: {agent.reset}.",
    ]


def _looks(plan: Plan, observation: Observation, link: Link) -> str:
    """Where the last interval that it shows ends, counted from the moment at which the agent acts."""
    period = plan.federates[AGENT].period
    shown = 0 if link.span else plan.federates[link.source].period
    ahead = max(observation.leads, default=0) * period + shown - link.lag
    reach = f"{duration(plan, abs(ahead))} {'ahead' if ahead > 0 else 'ago'}" if ahead else "now"
    history = [f"with {observation.history} earlier values"] if observation.history else []
    return ", ".join([f"up to {reach}", *history, *_random_effects(plan, link)])


def _zero(action: Action, agent: AgentPlan) -> str:
    if all(each.bins for each in agent.actions):
        return f"{action.low:g}, the first of {action.bins} bins"
    middle = (action.low + action.high) / 2
    value = middle if agent.normalize_actions else min(max(0, action.low), action.high)
    if not action.bins:
        return f"{value:g}"
    width = (action.high - action.low) / (action.bins - 1)
    return f"{action.low + round((value - action.low) / width) * width:g}, the nearest of {action.bins} bins"


def _reader(name: str, key: str, link: Link) -> str:
    return f"{name}/{key}" if link.reader_instance is None else f"{name}.{link.reader_instance}/{key}"


def _notes(plan: Plan, link: Link, combine: str | None) -> str:
    notes = [
        combine,
        link.span and "mean",
        link.scale != 1 and f"times {link.scale:g}",
        link.offset and f"plus {link.offset:g}",
        link.tolerance and f"within {link.tolerance:g}",
        *imperfections(plan, link),
    ]
    return ", ".join(str(note) for note in notes if note)


def lag(plan: Plan, link: Link) -> int:
    """In ticks: the reader gets the output of the step that covers the time so long before its own."""
    source = plan.federates[link.source]
    return link.lag + source.period * source.is_published_at_end(link.port)


def imperfections(plan: Plan, link: Link) -> list[str]:
    """The link's delay beyond what its causality implies, its loss and its noise, in words."""
    delay = lag(plan, link)
    if link.causality == "next_step" and not link.span:
        delay -= plan.federates[link.source].period
    return [*([f"delayed by {duration(plan, delay)}"] if delay > 0 else []), *_random_effects(plan, link)]


def _random_effects(plan: Plan, link: Link) -> list[str]:
    notes = []
    if link.drawn_delay:
        low, high = (duration(plan, ticks) for ticks in link.drawn_delay)
        notes.append(f"delayed at random by {low} to {high}")
    if link.loss:
        notes.append(f"{100 * link.loss:g} % lost")
    if link.noise:
        notes.append(f"noise of {link.noise:g}")
    return notes


def duration(plan: Plan, ticks: float) -> str:
    seconds = plan.seconds(ticks)
    if not seconds:
        return "0s"
    size, unit = next(
        ((size, unit) for size, unit in ((86400, "d"), (3600, "h"), (60, "min")) if seconds % size == 0),
        (1, "s"),
    )
    return f"{seconds / size:g}{unit}"
