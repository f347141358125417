"""A HELICS program that is not ours has no model, so the scenario declares its ports."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import Port
from cosimgym_env.plan import units
from cosimgym_env.plan.data import FederatePlan, Foreign, MessageRoute
from cosimgym_env.plan.draft import Draft
from cosimgym_env.scenario.problems import Place
from cosimgym_env.scenario.schema import FederateConfig, ForeignPort, PublicationConfig, SubscriptionConfig


def describe(draft: Draft, place: Place, config: FederateConfig, federate: FederatePlan) -> FederatePlan:
    """The federate, with the ports that `subscribes` and `publishes` declare."""
    _refuse_what_it_sets_itself(draft, place, config)
    inputs, outputs, receives, sends = {}, {}, {}, {}
    for index, subscription in enumerate(config.subscribes):
        with draft.at(*place, "subscribes", index) as here:
            inputs[subscription.key] = _port(subscription)
            _check_keys(draft, here, subscription)
            if subscription.endpoint:
                route = MessageRoute(subscription.endpoint, subscription.source, subscription.send)
                receives[subscription.key] = route
    for index, publication in enumerate(config.publishes):
        with draft.at(*place, "publishes", index) as here:
            outputs[publication.key] = _output(publication)
            _check_keys(draft, here, publication)
            if publication.endpoint:
                sends[publication.key] = _route_from(publication)
    foreign = Foreign(
        config.command,
        str(_directory(draft, place, config)),
        reads={each.key: _topic(federate.name, each) for each in config.subscribes},
        writes={each.key: _topic(federate.name, each) for each in config.publishes},
        published_at_end=[each.key for each in config.publishes if each.published_at == "end"],
        receives=receives,
        sends=sends,
        input_names={each.key: each.input_name for each in config.subscribes if each.input_name},
        env=config.env,
        log_file=config.log_file,
        n_federates=config.n_federates,
        may_end_early=_is_player(config) if config.may_end_early is None else config.may_end_early,
    )
    return replace(federate, inputs=inputs, outputs=outputs, foreign=foreign, placement="external")


def check_command_keys(draft: Draft, place: Place, config: FederateConfig) -> None:
    if config.command is None:
        keys = {"directory", "env", "log_file"} | (
            set() if config.is_foreign else {"n_federates", "may_end_early"}
        )
        for key in config.model_fields_set & keys:
            draft.problems.add((*place, key), "this applies only to a `command`; remove it")


def check_names(draft: Draft) -> None:
    """HELICS lets only one federate register a name. We register the topics that programs read."""
    ports = list(_ports(draft))
    publishers = {_topic(name, port): name for name, _, port in ports if isinstance(port, PublicationConfig)}
    owners = {port.endpoint: name for name, _, port in ports if port.endpoint}
    readers: dict[str, str] = {}
    for name, place, port in ports:
        topic = _topic(name, port)
        key, own = (
            ("destination", port.destination)
            if isinstance(port, PublicationConfig)
            else ("source", port.source)
        )
        if port.endpoint and own in owners:
            draft.problems.add(
                (*place, key),
                f"'{own}' is an endpoint of {owners[own]}, but this key names one that the env opens. "
                "Programs exchange messages with each other by themselves, without an entry",
            )
        if isinstance(port, PublicationConfig) or port.endpoint:
            continue
        if topic in publishers:
            draft.problems.add(
                place,
                f"{publishers[topic]} publishes '{topic}', so {name} gets it directly; remove this entry",
            )
        elif topic in readers:
            draft.problems.add(
                place,
                f"'{topic}' is already sent for {readers[topic]}, and all subscribers get it; remove this",
            )
        readers[topic] = name


def _is_player(config: FederateConfig) -> bool:
    """A player's file lists changes, and it leaves after the last."""
    program, *arguments = config.command or [""]
    return Path(program).stem == "helics_player" or (
        Path(program).stem in ("helics", "helics_app") and arguments[:1] == ["player"]
    )


def _ports(draft: Draft) -> Iterator[tuple[str, Place, PublicationConfig | SubscriptionConfig]]:
    for name, config in draft.scenario.federate_configs.items():
        for side in ("publishes", "subscribes") if config.is_foreign else ():
            for index, port in enumerate(getattr(config, side)):
                yield name, ("federate_configs", name, side, index), port


def _topic(name: str, port: ForeignPort) -> str:
    if port.endpoint:
        return f"{name}#{port.key}#{'sent' if isinstance(port, PublicationConfig) else 'received'}"
    return port.topic or f"{name}/{port.key}"


def _port(declared: ForeignPort, **more: Any) -> Port:
    if declared.units:
        units.check(declared.units)
    return Port(
        declared.units, declared.low, declared.high, declared.default, type=declared.type or "double", **more
    )


def _output(declared: PublicationConfig) -> Port:
    port = _port(declared, known_ahead=declared.published_at == "start", size=declared.size)
    if declared.receive == "latest":
        return port
    if declared.receive == "all":
        return replace(port, type="string", default="[]")
    return replace(port, type="integer", default=0)


def _route_from(declared: PublicationConfig) -> MessageRoute:
    assert declared.endpoint
    if declared.destination is None:
        raise CosimError(
            "add `destination`: the name of the endpoint to which the program sends these messages"
        )
    return MessageRoute(declared.endpoint, declared.destination, declared.receive)


def _check_keys(draft: Draft, place: Place, declared: PublicationConfig | SubscriptionConfig) -> None:
    def refuse(keys: set[str], reason: str) -> None:
        for key in declared.model_fields_set & keys:
            draft.problems.add((*place, key), f"{reason}; remove this")

    if not declared.endpoint:
        refuse({"destination", "receive", "source", "send"}, "this applies only to a port with an `endpoint`")
        return
    refuse({"topic", "input_name"}, "a port with an `endpoint` carries messages, not published values")
    if isinstance(declared, PublicationConfig) and declared.receive != "latest":
        refuse(
            {"type", "units", "default", "size"}, f"`receive: {declared.receive}` decides what the port holds"
        )


def _directory(draft: Draft, place: Place, config: FederateConfig) -> Path:
    folder = draft.folder / Path(config.directory or "").expanduser()
    if config.directory and not folder.is_dir():
        draft.problems.add((*place, "directory"), f"there is no folder {folder}")
    return folder


def _refuse_what_it_sets_itself(draft: Draft, place: Place, config: FederateConfig) -> None:
    own = [
        (key,) for key in ("model", "parameters", "n_instances", "flags") if key in config.model_fields_set
    ]
    timing = [("timing_configs", key) for key in config.timing_configs.model_fields_set - {"real_period"}]
    for key in [*own, *timing]:
        draft.problems.add((*place, *key), "a program of its own sets this itself; remove it here")
    if config.placement not in (None, "external"):
        draft.problems.add(
            (*place, "placement"), "a command always runs on this machine, by itself; remove this"
        )
    if config.command is None and draft.scenario.broker.port is None:
        draft.problems.add(
            (*place, "placement"), "a program that attaches by itself must know where; set broker.port"
        )
