"""The timing rules in plain Python, with no stages, offsets or HELICS, and random graphs to try them on."""

from dataclasses import dataclass, replace
from functools import cache
from math import ceil, gcd
from statistics import fmean

from hypothesis import strategies as st

from cosimgym_env.model_api import randomness
from toys import ArrayMixer, Mixer, Sawtooth, mix, scenario


@dataclass(frozen=True)
class Edge:
    source: str
    causality: str
    mean: bool = False
    #: The least and the most minutes.
    delay: tuple[float, float] = (0, 0)
    loss: float = 0.0
    noise: float = 0.0


@dataclass(frozen=True)
class Node:
    period: int
    edges: tuple[Edge, ...]
    instances: int = 1
    output_delay: int = 0
    input_delay: int = 0
    vectorised: bool = False
    on_change: bool = False
    is_source: bool = False


_imperfections = st.fixed_dictionaries(
    {
        "delay": st.sampled_from([(0, 0), (0, 0), (1.5, 1.5), (0, 3), (1, 7.5)]),
        "loss": st.sampled_from([0, 0, 0.3, 0.8]),
        "noise": st.sampled_from([0, 0, 2.5]),
    }
)


@st.composite
def graphs(draw, periods=(1,), agent_periods=(1,), delays=(0,), imperfect=False):
    """Nodes by name, in a random key order. The agent drives an input of each node with an edge from it."""
    names = draw(st.permutations(["agent", *(f"f{n}" for n in range(draw(st.integers(1, 5))))]))
    driven = draw(st.sampled_from([name for name in names if name != "agent"]))
    names.insert(
        draw(st.integers(0, [n for n in names if n != "agent"].index(driven))),
        names.pop(names.index("agent")),
    )
    nodes = {}
    for position, name in enumerate(names):
        edges = [Edge("agent", "same_step", draw(st.booleans()))] if name == driven else []
        sources = st.sampled_from([each for each in names if each != "agent"])
        for source in draw(st.lists(sources, min_size=name == "agent", max_size=3)):
            # A same_step edge only from earlier in `names`, so that there is no cycle.
            kinds = ["same_step", "next_step"] if source in names[:position] else ["next_step"]
            edges.append(Edge(source, draw(st.sampled_from(kinds)), draw(st.integers(0, 3)) == 3))
        if imperfect:
            edges = [replace(edge, **draw(_imperfections)) for edge in edges]
        delay = {key: draw(st.sampled_from(delays)) for key in ("output_delay", "input_delay")}
        if name == "agent":
            nodes[name] = Node(draw(st.sampled_from(agent_periods)), tuple(edges), **delay)
        else:
            kind = {"vectorised": draw(st.booleans()), "on_change": draw(st.booleans())}
            kind["is_source"] = not edges and draw(st.integers(0, 3)) > 0
            nodes[name] = Node(
                draw(st.sampled_from(periods)),
                tuple(edges),
                draw(st.sampled_from([1, 1, 2])),
                **delay,
                **kind,
            )
    return {name: nodes[name] for name in draw(st.permutations(names))}


def total_mean(step):
    return sum(float(value.sum()) for value in step.means.values())


def to_scenario(nodes, naps=False, **agent_keys):
    def timing(node):
        delays = {key: f"{getattr(node, key)}min" for key in ("output_delay", "input_delay")}
        return {"real_period": node.period * 60, **delays}

    def transfer(edge):
        low, high = (minutes * 60 for minutes in edge.delay)
        delay = low if low == high else {"uniform": [low, high]}
        return {
            "aggregate": "mean" if edge.mean else "last",
            "delay": delay,
            "loss": edge.loss,
            "noise": edge.noise,
        }

    def reading(edge):
        return {"causality": edge.causality} | transfer(edge)

    federates, actions = {}, []
    for name, node in nodes.items():
        if name == "agent":
            continue
        subscribes = []
        for n, edge in enumerate(node.edges):
            if edge.source == "agent":
                actions += [
                    {"topic": f"{name}.{i}/x{n}", "low": 0, "high": 9} | transfer(edge)
                    for i in range(node.instances)
                ]
            else:
                subscribes.append(
                    {"key": f"x{n}", "targets": [f"{edge.source}.*/y"], "multi_input_handling": "sum"}
                    | reading(edge)
                )
        federates[name] = {
            "model": ArrayMixer if node.vectorised else Mixer,
            "parameters": {"count": len(node.edges), "salt": int(name[1:]), "naps": naps},
            "n_instances": node.instances,
            "subscribes": subscribes,
            "timing_configs": timing(node),
            "flags": {"only_transmit_on_change": node.on_change},
        }
        if node.is_source:
            federates[name] |= {"model": Sawtooth, "parameters": {"salt": int(name[1:])}}
    agent = {
        "observations": [{"topic": f"{edge.source}.*/y"} | reading(edge) for edge in nodes["agent"].edges],
        "actions": actions,
        "normalize_actions": False,
        "reward": [{"term": total_mean, "uses": [f"{name}.*/y" for name in sorted(federates)]}],
        "timing_configs": timing(nodes["agent"]),
        "episode": {"length": 20, "reset": "random"},
    }
    return scenario(federates, agent | agent_keys)


def simulate(nodes, start_minute, actions, seed=0, observed=()):
    """The observations and the rewards of an episode with those actions. Times are minutes.

    Imperfect links draw from the episode's `seed`. `observed` has the plan's name for each observation,
    since a link's name is part of its random numbers.
    """
    tick = gcd(*(node.period for node in nodes.values()))

    @cache
    def output(name, instance, step):
        node = nodes[name]
        if name == "agent":
            return actions[step] if step >= 0 else 0
        salt, time = int(name[1:]), step * node.period
        if node.is_source:
            return (start_minute + time) % 50 + salt + instance
        if step < 0:
            return salt + instance + start_minute % 7
        values = [sum(seen(name, instance, n, time)) for n in range(len(node.edges))]
        return mix(output(name, instance, step - 1), values, (start_minute + time) % 50, salt)

    def during(name, instance, minute):
        return output(name, instance, minute // nodes[name].period)

    @cache
    def fate(link, edge, instance, step):
        """The minutes that a value is under way, or None if it is lost, and its error."""
        low, high = edge.delay
        delay = low + (high - low) * randomness.uniform(seed, f"{link} delay", instance, step)
        is_lost = randomness.uniform(seed, f"{link} loss", instance, step) < edge.loss
        error = edge.noise * randomness.normal(seed, f"{link} noise", instance, step)
        return None if is_lost else ceil(delay / tick) * tick, error

    def latest(link, edge, instance, time, must_have_ended, first):
        """The most recently sent of the values that have arrived, or else that of the step `first`."""
        period = nodes[edge.source].period
        for step in range(time // period, -1, -1):
            delay, error = fate(link, edge, instance, step)
            if delay is not None and (step + must_have_ended) * period + delay <= time:
                return output(edge.source, instance, step) + error
        return output(edge.source, instance, first)

    def seen(name, own_instance, n, time):
        reader = nodes[name]
        edge, source = reader.edges[n], nodes[reader.edges[n].source]
        key = observed[n] if observed and name == "agent" else f"x{n}"
        link = f"{name}/{key} {own_instance if edge.source == 'agent' else 0}"
        lag = ceil((source.output_delay + reader.input_delay) / tick) * tick
        time -= lag
        # A model begins with a source's first step, and the agent with the last that had arrived.
        first = 0 if source.is_source else -1
        if source.is_source and name == "agent":
            lag += ceil(edge.delay[0] / tick) * tick if edge.delay[0] == edge.delay[1] else 0
            first = (
                -lag - (1 if edge.mean else source.period * (edge.causality == "next_step"))
            ) // source.period
        for instance in range(source.instances):
            if edge.mean:
                minutes = range(time - reader.period, time)
                yield fmean(latest(link, edge, instance, minute, False, first) for minute in minutes)
            else:
                yield latest(link, edge, instance, time, edge.causality == "next_step", first)

    agent = nodes["agent"]
    times = [step * agent.period for step in range(len(actions) + 1)]
    observations = [
        [value for n in range(len(agent.edges)) for value in seen("agent", 0, n, time)] for time in times
    ]
    rewards = [
        sum(
            fmean(during(name, instance, minute) for minute in range(time, time + agent.period))
            for name, node in nodes.items()
            for instance in range(node.instances)
            if name != "agent"
        )
        for time in times[:-1]
    ]
    return observations, rewards
