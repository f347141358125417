"""Puts the agent in a federate's place: it observes what that one received, and sends what it sent."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.importers.helics_run.config import Endpoint, ValueInterface
from cosimgym_env.importers.helics_run.ports import Entry
from cosimgym_env.model_api.helics_types import NUMBERS, TYPES


@dataclass
class Replacement:
    """Adds ports to the entries of the `others`, and collects the agent's observations and actions."""

    replaced: Entry
    others: list[Entry]
    #: The type of the messages that the agent sends, if the user has given it.
    message_type: str | None = None
    observations: list[Any] = field(default_factory=list)
    #: Each with the entry and the port that it drives.
    actions: list[tuple[Entry, dict[str, Any]]] = field(default_factory=list)

    def connect(self) -> None:
        replaced = self.replaced
        for topic, reader in dict(self._topics_read()).items():
            self._observe_value(topic, reader)
        for publication in replaced.publications:
            self._drive_value(publication)
        self._exchange_messages()
        for config in replaced.configs:
            for each in config.filters_and_translators:
                replaced.note(f"{config.path.name} has {each}, which is left out with {replaced.name}.")
            if config.offset:
                replaced.note(f"{replaced.name} has an offset of {config.offset:g} s. The agent has none.")
            if keys := [*config.other_keys, *["realtime"] * config.is_realtime]:
                listed = ", ".join(f"`{key}`" for key in keys)
                replaced.note(f"{config.path.name} sets {listed}. The agent does not take that over.")
        if not self.actions:
            raise CosimError(
                f"the agent would have no action: the configs show no number that {replaced.name} sends to "
                "another program. Convert without --agent, and add the `subscribes` and the `agent` by hand."
            )
        if not self.observations:
            self._observe_all()

    def _topics_read(self) -> Iterator[tuple[str, ValueInterface]]:
        for reader in self.replaced.inputs:
            yield from ((topic, reader) for topic in reader.targets)
            for other in self.others:
                yield from ((each.name, reader) for each in other.publications if reader.name in each.targets)

    def _observe_value(self, topic: str, reader: ValueInterface) -> None:
        wanted = self.replaced.type_and_units(reader)
        found = [
            (each, port) for each in self.others for port in each.publishes if port.get("topic") == topic
        ]
        if not found and (owner := self._without_config(topic)):
            found = [(owner, owner.add_output(topic, {"topic": topic, **wanted}))]
        if not found:
            self.replaced.note(f"No other config publishes '{topic}', so the agent does not observe it.")
            return
        entry, port = found[0]
        if port["type"] == "complex":
            units = {"units": port["units"]} if "units" in port else {}
            port = entry.add_output(f"{topic}_parts", {"topic": topic, "type": "vector", "size": 2, **units})
        elif port["type"] not in NUMBERS:
            fix = "Give its port a `size`" if port["type"] == "vector" else "Let a model turn it into numbers"
            self.replaced.note(f"The agent cannot observe the {port['type']} '{topic}' as it is. {fix}.")
            return
        is_converted = "units" in port and wanted.get("units", port["units"]) != port["units"]
        topic = entry.topic(port)
        self.observations.append({"topic": topic, "units": wanted["units"]} if is_converted else topic)

    def _observe_all(self) -> None:
        for entry in self.others:
            self.observations += [entry.topic(port) for port in entry.publishes if port["type"] in NUMBERS]
        if not self.observations:
            raise CosimError(
                "the agent would have no observation: the configs show no number that another program "
                "publishes. Convert without --agent, and add the `publishes` and the `agent` by hand."
            )
        self.replaced.note(
            f"{self.replaced.name} reads no number, so the agent observes all that are published."
        )

    def _drive_value(self, publication: ValueInterface) -> None:
        topic, note = publication.name, self.replaced.note
        readers = [
            (entry, each)
            for entry in self.others
            for each in entry.inputs
            if topic in each.targets or each.name in publication.targets
        ]
        entry = readers[0][0] if readers else self._without_config(next(iter(publication.targets), topic))
        if entry is None:
            note(f"No other config reads '{topic}', so it is not an action.")
            return
        if publication.type.lower() not in TYPES and readers:
            publication = replace(publication, type=readers[0][1].type)
        keys: dict[str, Any] = {"topic": topic, **self.replaced.type_and_units(publication)}
        if keys["type"] not in NUMBERS:
            note(
                f"Nothing sends the {keys['type']} '{topic}' now: an action is a number. Let a model send it."
            )
            return
        if publication.targets:
            keys["input_name"] = (
                publication.targets[0] if len(publication.targets) == 1 else publication.targets
            )
        self.actions.append((entry, entry.add_input(topic, keys)))

    def _exchange_messages(self) -> None:
        pairs = [
            (entry, theirs, own)
            for entry in self.others
            for theirs in entry.endpoints
            for own in self.replaced.endpoints
            if _sends(theirs, own) or _sends(own, theirs)
        ]
        known = {each.name for entry in (self.replaced, *self.others) for each in entry.endpoints}
        for own in self.replaced.endpoints:
            for name in (each for each in own.destinations if each not in known):
                if owner := self._without_config(name):
                    pairs.append((owner, Endpoint(name, "", [], []), own))
            if not any(own == each for _, _, each in pairs):
                self.replaced.note(
                    f"The configs do not say who exchanges messages with '{own.name}'. Add such ports."
                )
        peers = Counter(theirs.name for _, theirs, _ in pairs)
        for entry, theirs, own in pairs:
            label = own.name if peers[theirs.name] > 1 else theirs.name
            # An endpoint without a destination can only answer the endpoints that write to it.
            if _sends(theirs, own) or not theirs.destinations:
                keys = {"endpoint": theirs.name, "destination": own.name, "type": _number_type(theirs)}
                self.observations.append(entry.topic(entry.add_output(label, keys)))
            if _sends(own, theirs) or not own.destinations:
                kind = self.message_type or _number_type(own)
                keys = {"endpoint": theirs.name, "source": own.name, "type": kind}
                keys |= {} if _sends(own, theirs) else {"send": "reply"}
                self.actions.append((entry, entry.add_input(f"{label}_in", keys)))
        if self.message_type and not any("endpoint" in port for _, port in self.actions):
            raise CosimError(f"{self.replaced.name} sends no messages, so remove --sends")
        if pairs and not self.message_type:
            self.replaced.note(
                "A config does not say what messages hold. Each is taken to be one number, written as text. "
                "If a program expects a whole number from the agent, see --sends."
            )

    def _without_config(self, interface: str) -> Entry | None:
        """The program to which an interface belongs that no config has."""
        unknown = [each for each in self.others if not each.configs]
        by_name = [each for each in unknown if interface.lower().startswith(each.name.lower())]
        return max(by_name, key=lambda each: len(each.name), default=unknown[0] if unknown else None)


def _sends(sender: Endpoint, receiver: Endpoint) -> bool:
    return receiver.name in sender.destinations or sender.name in receiver.sources


def _number_type(endpoint: Endpoint) -> str:
    kind = TYPES.get(endpoint.type.lower())
    return kind if kind in NUMBERS else "double"
