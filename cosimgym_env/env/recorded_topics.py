"""The recorded topics, over the interval that the last action governed."""

from dataclasses import dataclass
from math import gcd

from cosimgym_env.federation.federate_io import FederateIO
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.runners.values import LinkValue


@dataclass(frozen=True)
class RecordedTopic:
    """`names` has an entry for each instance, and `resolution` is the ticks that one value holds for."""

    topic: str
    names: list[str]
    units: str | None
    resolution: int


class RecordedTopics:
    """A value is a float where one copy reads one number, else an array of copies by instances."""

    def __init__(self, plan: Plan) -> None:
        assert plan.agent
        agent = plan.federates[AGENT]
        self._keys, self._period = list(plan.agent.recorded.values()), agent.period
        self.topics: list[RecordedTopic] = []
        for topic, key in plan.agent.recorded.items():
            (link,) = agent.links[key]
            publisher = plan.federates[link.source]
            instances = [link.instance] if isinstance(link.instance, int) else range(publisher.n_instances)
            names = [f"{link.source}.{instance}/{link.port}" for instance in instances]
            resolution = gcd(agent.period, publisher.period, publisher.first_tick)
            self.topics.append(RecordedTopic(topic, names, agent.inputs[key].units, resolution))

    def connect(self, io: FederateIO) -> None:
        readers = [io.inputs.by_key[key].readers[0] for key in self._keys]
        self._readers = list(zip(self.topics, readers, strict=True))

    def means(self, tick: int) -> list[LinkValue]:
        """For each topic, its mean over the interval before that tick."""
        period = self._period
        return [
            reader.sample(tick - period) if each.resolution == period else reader.read(tick)
            for each, reader in self._readers
        ]

    def series(self, tick: int) -> list[list[LinkValue]]:
        """For each topic, its values through the interval before that tick."""
        return [reader.series(tick, each.resolution) for each, reader in self._readers]
