"""Links from subscriptions, and the check that each input is fed in one way."""

from collections import defaultdict
from dataclasses import replace

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.model_api import Port
from cosimgym_env.model_api.helics_types import NUMBERS
from cosimgym_env.plan.data import AGENT, FederatePlan, Link
from cosimgym_env.plan.draft import Draft, LinkRequest, in_units, input_port, with_imperfections
from cosimgym_env.scenario.problems import Place
from cosimgym_env.scenario.schema import SubscriptionConfig

_COMBINABLE = {"complex": ("sum", "average"), "vector": ("sum", "average"), "string": ()}


def add_subscriptions(draft: Draft) -> None:
    for name, federate in list(draft.federates.items()):
        keys = set()
        for index, subscription in enumerate(draft.scenario.federate_configs[name].subscribes):
            with draft.at("federate_configs", name, "subscribes", index) as place:
                if subscription.key in keys:
                    raise CosimError(
                        f"'{subscription.key}' is subscribed twice; list all targets in one entry"
                    )
                keys.add(subscription.key)
                _subscribe(draft, place, federate, subscription)
        _check_required_inputs(draft, federate)
        subscriptions = draft.scenario.federate_configs[name].subscribes
        combine = {each.key: each.multi_input_handling for each in subscriptions if each.multi_input_handling}
        draft.federates[name] = replace(federate, combine=combine)
    default = draft.scenario.synchronization.default_startup_sync
    if default.required_inputs and len(draft.federates) == len(draft.scenario.federate_configs):
        inputs = {key for federate in draft.federates.values() for key in federate.inputs}
        for key in set(default.required_inputs) - inputs:
            place = ("synchronization", "default_startup_sync", "required_inputs")
            draft.problems.add(place, f"no federate has an input '{key}'. {suggest(key, sorted(inputs))}")


def check_inputs_are_fed_once(draft: Draft) -> None:
    """Run once the actions are linked: no input is fed twice, and none is subscribed to nothing."""
    feeds: dict[tuple[str, str], list[LinkRequest]] = defaultdict(list)
    for request in draft.requests:
        others = feeds[request.reader, request.key]
        instance = request.link.reader_instance
        if request.link.source == AGENT and any(
            instance is None or other.link.reader_instance in (None, instance) for other in others
        ):
            draft.problems.add(
                request.place,
                f"{request.reader}'s input '{request.key}' is already fed by a subscription or action; "
                "keep one",
            )
        others.append(request)
    agent_is_whole = not any(place[0] == AGENT for place in draft.problems.dropped)
    for name, config in draft.scenario.federate_configs.items():
        inputs = draft.federates[name].inputs if name in draft.federates else {}
        for index, each in enumerate(config.subscribes):
            if agent_is_whole and not each.targets and each.key in inputs and not feeds[name, each.key]:
                draft.problems.add(
                    ("federate_configs", name, "subscribes", index),
                    "it has no targets, and no action drives it; "
                    f"add targets, or the action {name}.0/{each.key}",
                )


def _subscribe(draft: Draft, place: Place, reader: FederatePlan, subscription: SubscriptionConfig) -> None:
    port = input_port(reader, subscription.key)
    _check_keys(draft, place, reader, subscription, port)
    causality = subscription.causality or draft.scenario.synchronization.default_subscription_causality
    tolerance = subscription.tolerance if causality == "iterate" else None
    max_iterations = (
        subscription.max_iterations if "max_iterations" in subscription.model_fields_set else None
    )
    for written, topics in subscription.targets.items():
        instance = _reader_instance(written, reader, subscription)
        sources = 0
        for topic in topics:
            with draft.at(*place, "targets"):
                link, source = draft.output(topic, reader.n_instances)
                link = _convert(link, source, port, subscription)
                link = with_imperfections(link, source, subscription, draft.frame)
                if link.instance == "each" and instance is not None:
                    link = replace(link, instance=instance)
                link = replace(link, reader_instance=instance, causality=causality, tolerance=tolerance)
                draft.requests.append(
                    LinkRequest(
                        reader.name,
                        subscription.key,
                        link,
                        place,
                        subscription.aggregate,
                        max_iterations=max_iterations,
                    )
                )
                sources += draft.count(link) if link.instance == "all" else 1
        if sources > 1 and subscription.multi_input_handling is None:
            raise CosimError(
                f"{sources} targets feed '{subscription.key}'; "
                "add multi_input_handling: sum, average, min, max or vectorize"
            )


def _check_keys(
    draft: Draft, place: Place, reader: FederatePlan, subscription: SubscriptionConfig, port: Port
) -> None:
    given, add = subscription.model_fields_set, draft.problems.add
    if not reader.foreign:
        for key in given & {"topic", "low", "high", "default", "units"}:
            add((*place, key), "the model's port decides this; remove it (`scale` multiplies a value)")
        for key in given & {"endpoint", "source", "send", "input_name"}:
            add(
                (*place, key),
                "this is for a foreign program's port; a model reads such a port through `targets`",
            )
        vectorized = subscription.multi_input_handling == "vectorize" and subscription.type == "vector"
        if subscription.type not in (None, port.type) and not vectorized:
            add((*place, "type"), f"the port is a {port.type}; write that, or remove this")
    if subscription.causality != "iterate":
        for key in given & {"tolerance", "max_iterations"}:
            add((*place, key), "this applies only with `causality: iterate`; add that, or remove this")
    if not subscription.targets:
        for key in given & {
            "causality",
            "multi_input_handling",
            "aggregate",
            "scale",
            "delay",
            "loss",
            "noise",
        }:
            add((*place, key), "this applies to targets, and there are none; add them, or remove this")


def _reader_instance(written: str, reader: FederatePlan, subscription: SubscriptionConfig) -> int | None:
    if list(subscription.targets) == ["*"]:
        return None
    if not written.isdecimal() or int(written) >= reader.n_instances:
        raise CosimError(
            f"targets names the instance '{written}', but they count from 0 to {reader.n_instances - 1}"
        )
    return int(written) if reader.n_instances > 1 else None


def _convert(link: Link, source: Port, port: Port, subscription: SubscriptionConfig) -> Link:
    combine = subscription.multi_input_handling
    if combine == "vectorize":
        accepted: tuple[str, ...] = NUMBERS if port.is_number or port.type == "vector" else ()
    else:
        accepted = NUMBERS if port.is_number else (port.type,)
    if source.type not in accepted:
        raise CosimError(
            f"{link.topic} is a {source.type}, which cannot feed this {port.type} input in this way"
        )
    if combine and not source.is_number and combine not in _COMBINABLE[source.type]:
        raise CosimError(f"there is no {combine} of {source.type} values; use one target")
    if source.type == "string" and (subscription.scale != 1 or subscription.aggregate == "mean"):
        raise CosimError("a string cannot be scaled or averaged")
    link, _ = in_units(link, source, port.units)
    return replace(link, scale=link.scale * subscription.scale, offset=link.offset * subscription.scale)


def _check_required_inputs(draft: Draft, federate: FederatePlan) -> None:
    own = draft.scenario.federate_configs[federate.name].startup_sync
    for key in (own and own.required_inputs) or ():
        with draft.at("federate_configs", federate.name, "startup_sync", "required_inputs"):
            input_port(federate, key)
