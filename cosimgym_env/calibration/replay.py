"""A scenario as it ran while it was measured: logged inputs take the agent's place, and nothing is drawn."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario, build
from cosimgym_env.plan.data import AGENT, FederatePlan, Link, Plan, Value
from cosimgym_env.plan.draft import Draft
from cosimgym_env.plan.federates.parameters import fields_of, is_number, typical

_FOR_THE_AGENT = ("agent", "agents", "shared_reward", "training", "evaluation", "live")


class Topic(NamedTuple):
    """One port of one instance."""

    federate: str
    instance: int
    port: str

    def __str__(self) -> str:
        return f"{self.federate}.{self.instance}/{self.port}"


class Pair(NamedTuple):
    """`name` is the simulated topic as the user wrote it, which may stand for several instances."""

    name: str
    simulated: Topic
    measured: Topic


class Replay:
    """Plans the scenario without its agent, for any values of its keys."""

    def __init__(
        self, original: CompiledScenario, match: Mapping[str, str], inputs: Mapping[str, str | float]
    ) -> None:
        loaded, plan = original.loaded, original.plan
        self._draft = Draft(loaded.scenario, loaded.problems, loaded.folder, plan, plan.federates)
        self.pairs = [
            Pair(name, *both)
            for name, measured in match.items()
            for both in self._paired(self.outputs(name), measured)
        ]
        self.notes: list[str] = []
        self.data = {key: value for key, value in loaded.data.items() if key not in _FOR_THE_AGENT}
        self.data |= {"name": loaded.name, "folder": str(loaded.folder)}
        self.data["federate_configs"] = configs = {
            name: {**config, "subscribes": [*(config.get("subscribes") or ())]}
            for name, config in self.data["federate_configs"].items()
        }
        fed = {each for name, source in inputs.items() for each in self._feed(configs, name, source)}
        for config in configs.values():
            config["subscribes"] = [each for each in config["subscribes"] if each.get("targets")]
        if plan.agent:  # delays and offsets count ticks, so the agent's period must go on setting the tick
            period = {"real_period": plan.seconds(plan.federates[AGENT].period)}
            configs["(agent)"] = {"model": "calendar", "timing_configs": period}
        self.whole = build(self.data)
        self._check_actions(plan, fed)

    def outputs(self, topic: str) -> list[Topic]:
        link, port = self._draft.output(topic)
        if not port.is_number:
            raise CosimError(f"{topic} is a {port.type}, but calibration takes only numbers")
        return self._topics(link)

    def compiled(self, values: Mapping[str, Any], topics: Iterable[Topic]) -> CompiledScenario:
        """With those values by dotted key, and with only the federates that these topics depend on."""
        compiled = build(self.data, values) if values else self.whole
        plan = compiled.plan
        needed = _needed(plan, topics)
        federates = {
            name: self._without_draws(compiled, each)
            for name, each in plan.federates.items()
            if name in needed
        }
        loops = [loop for loop in plan.loops if loop.members[0] in needed]
        return replace(compiled, plan=replace(plan, federates=federates, loops=loops))

    def _topics(self, link: Link) -> list[Topic]:
        return [Topic(link.source, instance, link.port) for instance in self._draft.instances(link)]

    def _paired(self, topics: list[Topic], logged: str) -> list[tuple[Topic, Topic]]:
        sources = self.outputs(logged)
        if len(sources) not in (1, len(topics)):
            raise CosimError(
                f"{logged} has {len(sources)} instances, but is to stand for {len(topics)} of "
                f"{topics[0].federate}. Name one instance on each side, or as many on both."
            )
        return [(topic, sources[index % len(sources)]) for index, topic in enumerate(topics)]

    def _feed(self, configs: dict[str, Any], name: str, source: str | float) -> list[Topic]:
        """Let an input read a topic, or a number, in place of what the scenario feeds it."""
        link, _ = self._draft.input(name)
        topics, config, key = self._topics(link), configs[link.source], link.port
        federate = self._draft.federates[link.source]
        is_subscribed = any(each.source != AGENT for each in federate.links.get(key, ()))
        if len(topics) < federate.n_instances and (is_subscribed or is_number(source)):
            raise CosimError(f"{name} can be replaced only for all instances. Write {link.source}.*/{key}.")
        old: dict[str, Any] = next((each for each in config["subscribes"] if each["key"] == key), {})
        config["subscribes"] = [each for each in config["subscribes"] if each is not old]
        if isinstance(source, str):
            targets = {topic.instance: [str(logged)] for topic, logged in self._paired(topics, source)}
            earlier = {} if is_subscribed else old.get("targets") or {}
            port = old if federate.foreign else {"key": key}
            config["subscribes"].append(port | {"targets": earlier | targets})
        else:
            config["init_state"] = {**(config.get("init_state") or {}), key: source}
        return topics

    def _check_actions(self, plan: Plan, fed: set[Topic]) -> None:
        reached = {each[:2] for each in upstream(self.whole.plan, [pair.simulated for pair in self.pairs])}
        given, lacking = set(map(str, fed)), []
        for action in plan.agent.actions if plan.agent else ():
            for name in action.names:
                federate, _, instance = name.partition("/")[0].rpartition(".")
                if name in given or (federate, int(instance)) not in reached:
                    continue
                if action.is_optional:
                    self.notes.append(f"The action {name} was left to the model, since no input gives it.")
                else:
                    lacking.append(name)
        if lacking:
            raise CosimError(
                f"The agent sets {', '.join(lacking)}, on which the matched topics depend. Say what was "
                f"applied while you measured, as a topic or a number: inputs={{'{lacking[0]}': "
                f"'log.0/COLUMN'}}, or --input {lacking[0]}=log.0/COLUMN."
            )

    def _without_draws(self, compiled: CompiledScenario, federate: FederatePlan) -> FederatePlan:
        def fixed(block: str, key: str, value: Value) -> Value:
            if not value.is_redrawn:
                return value
            if not value.fits_an_array:
                raise CosimError(
                    f"federate_configs.{federate.name}.{block}.{key} is drawn for each episode, but the "
                    "measurements had one value of it. Give that value as an override, or with --set."
                )
            is_whole = block == "parameters" and fields_of(compiled.models[federate.name]).is_whole(key)
            return Value(round(typical(value)) if is_whole else typical(value))

        return replace(
            federate,
            parameters={key: fixed("parameters", key, each) for key, each in federate.parameters.items()},
            init_state={key: fixed("init_state", key, each) for key, each in federate.init_state.items()},
        )


def upstream(plan: Plan, topics: Iterable[Topic]) -> set[Topic]:
    """These topics, and all that reach them along links."""
    found, pending = set(), list(topics)
    while pending:
        if (topic := pending.pop()) in found:
            continue
        found.add(topic)
        for link in plan.federates[topic.federate].all_links:
            if link.reader_instance in (None, topic.instance):
                all_instances = range(plan.federates[link.source].n_instances)
                one = link.instance if isinstance(link.instance, int) else topic.instance
                instances = all_instances if link.instance == "all" else [one]
                pending += [Topic(link.source, each, link.port) for each in instances]
    return found


def _needed(plan: Plan, topics: Iterable[Topic]) -> set[str]:
    needed, pending = set(), [topic.federate for topic in topics]
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            pending += [link.source for link in plan.federates[name].all_links]
            if plan.federates[name].foreign:  # such programs may exchange values that the plan does not show
                pending += [other for other, each in plan.federates.items() if each.foreign]
    return needed
