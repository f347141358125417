"""The scenario's `broker`, which must be where the programs look for it."""

import re
from collections.abc import Callable
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.importers.helics_run.config import Config

_DEFAULT_PORTS = {"zmq": 23404, "tcp": 24160}
_THIS_MACHINE = ("127.0.0.1", "localhost")


def broker_block(broker_options: str, configs: list[Config], note: Callable[[str], None]) -> dict[str, Any]:
    core_type = _core_type(broker_options, configs)
    ports = {"the runner's broker": option(broker_options, "port|localport")}
    for config in configs:
        address = option(config.core_options, "brokeraddress|broker")
        host, _, port = address.rpartition("//")[2].partition(":")
        is_address = "." in host or host in _THIS_MACHINE  # `broker` may also be a broker's name
        if is_address and host not in _THIS_MACHINE:
            note(f"{config.path.name} looks for its broker on {host}. Change that, or broker.interface.")
        default = str(_DEFAULT_PORTS[core_type]) if is_address else ""
        ports[config.path.name] = option(config.core_options, "brokerport") or port or default
    ports = {where: port for where, port in ports.items() if port}
    if len(set(ports.values())) > 1 or not all(port.isdecimal() for port in ports.values()):
        found = ", ".join(f"{port} in {where}" for where, port in ports.items())
        raise CosimError(f"a scenario has one broker on one port, but the ports are {found}")
    block: dict[str, Any] = {} if core_type == "zmq" else {"core_type": core_type}
    if ports:
        where, port = ports.popitem()
        block["port"] = int(port)
        note(f"The port {port} is fixed by {where}, so only one env of this scenario can run at a time.")
    return block


def option(options: str, names: str) -> str:
    """The value of an option on a HELICS command line. `names` are its spellings, without underscores."""
    for name, value in re.findall(r"(--[\w-]+|(?<!\S)-[a-z])[= ]?\s*([^\s-]\S*)?", options):
        if name.strip("-").lower().replace("_", "") in names.split("|"):
            return str(value)
    return ""


def _core_type(broker_options: str, configs: list[Config]) -> str:
    types = {each.path.name: each.core_type for each in configs}
    types["the runner's broker"] = option(broker_options, "coretype|type|t").lower()
    types = {where: kind for where, kind in types.items() if kind not in ("", "default")}
    if len(set(types.values())) > 1 or not set(types.values()) <= _DEFAULT_PORTS.keys():
        found = ", ".join(f"{kind} in {where}" for where, kind in types.items())
        raise CosimError(f"all programs must use the core type zmq, or all tcp, but it is {found}")
    return next(iter(types.values()), "zmq")
