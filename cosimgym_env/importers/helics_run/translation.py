"""From a runner file to a scenario."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from math import ceil, gcd
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.importers.helics_run.config import Config, plain, read, to_config
from cosimgym_env.importers.helics_run.ports import Entry
from cosimgym_env.importers.helics_run.replacement import Replacement
from cosimgym_env.importers.helics_run.runner import Program, find_configs, read_runner

_START = datetime(2024, 1, 1)  # HELICS has no calendar
_ONE_DAY = 86400.0
_WIDE_BOUNDS = -1e9, 1e9  # an action is clipped to its bounds, which must not happen unasked
_DEFAULT_PORTS = {"zmq": 23404, "tcp": 24160}
_CORE_TYPES = {"0mq": "zmq", "zeromq": "zmq", "tcpip": "tcp", "def": "", "default": ""}
#: The options of `helics_broker` that the scenario takes over, or that change no result.
_BROKER_OPTIONS = re.compile(
    "(f|federates|port|localport|t|type|coretype|n|name|.*loglevel|logfile|autobroker)$"
)
_DEFAULT_TIMEOUT = 120.0  # seconds
_THIS_MACHINE = ("127.0.0.1", "localhost")


def translate(
    path: Path,
    note: Callable[[str], None],
    *,
    agent: str | None = None,
    duration: float | None = None,
    bounds: tuple[float, float] | None = None,
    message_type: str | None = None,
    config_files: Mapping[str, Path] | None = None,
) -> dict[str, Any]:
    """The scenario, with the agent in place of the federate named `agent`. `note` is told what to check."""
    runner, config_files = read_runner(path), config_files or {}
    programs = {each.name: each for each in runner.programs}
    for name in [*config_files, *([agent] if agent else [])]:
        if name not in programs:
            raise CosimError(f"{path} has no federate '{name}'. {suggest(name, programs)}")
    entries = {
        name: Entry(_allowed(name), _configs(program, config_files.get(name), note), note)
        for name, program in programs.items()
    }
    if len({each.name for each in entries.values()}) < len(entries):
        raise CosimError(
            f"{path}: two names differ only in /, # or *, which a scenario does not allow; rename one"
        )
    _check_count(runner.broker_options, list(entries.values()), note)
    for config in (each for entry in entries.values() for each in entry.configs):
        for written, meant in config.misspelt.items():
            note(f"HELICS ignores `{written}` in {config.path.name}, and so does this. It reads `{meant}`.")
    replaced = entries.pop(agent) if agent else None
    for name, entry in entries.items():
        if programs[name].host not in ("", *_THIS_MACHINE):
            note(f"{name} has the host {programs[name].host}, but its command runs on this machine.")
        if not entry.configs:
            note(f"No config was found for {name}. Name it with --config {name}=FILE, or check its ports.")
        for each in entry.publications:
            entry.add_output(each.name, {"topic": each.name, **entry.type_and_units(each)})

    periods = [each.period for each in (*entries.values(), replaced) if each and each.period]
    period = min(periods, default=max(1.0, min((each.least_step for each in entries.values()), default=0)))
    if not periods:
        note(f"No config has a period, so real_period is {period:g}s. Set the step that the programs take.")
    configs = [config for each in entries.values() for config in each.configs]
    longest_wait = max((max(each.period, each.time_delta) for each in configs if each.is_realtime), default=0)
    own_periods = {entry.name: entry.period or period for entry in entries.values()}
    agent_block = None
    if replaced:
        replacement = Replacement(replaced, list(entries.values()), message_type)
        agent_block = _agent(replacement, period, own_periods, bounds)
    if duration is None:
        note("A runner file has no duration, so the scenario lasts one day; see --duration.")
    scenario = {
        "folder": str(path.absolute().parent),
        "name": runner.name,
        "start_time": _START,
        "end_time": _START + timedelta(seconds=duration or _ONE_DAY),
        "real_period": timedelta(seconds=period),
        "time_unit": "1s",
        "step_timeout": longest_wait and timedelta(seconds=longest_wait + _DEFAULT_TIMEOUT),
        "broker": _broker(runner.broker_options, configs, note),
        "federate_configs": {
            entry.name: _federate(programs[name], entry, own_periods[entry.name], period)
            for name, entry in entries.items()
        },
        "agent": agent_block,
    }
    return {key: value for key, value in scenario.items() if value}


def _configs(program: Program, given: Path | None, note: Callable[[str], None]) -> list[Config]:
    if given is None:
        return find_configs(program, note)
    if config := to_config(read(given), given, program.name):
        return [config]
    raise CosimError(f"{given} is not a HELICS config: it has no interfaces, period or core type")


def _allowed(name: str) -> str:
    return "agent_program" if name == "agent" else re.sub(r"[/#*]", "_", name)


def _check_count(broker_options: str, entries: list[Entry], note: Callable[[str], None]) -> None:
    expected, found = _option(broker_options, "federates|f"), sum(len(each.configs) or 1 for each in entries)
    if expected.isdecimal() and int(expected) > found:
        note(
            f"The runner's broker waits for {expected} federates, but {found} were found. "
            "Set `n_federates` on a command that makes several, or add the missing programs."
        )


def _federate(program: Program, entry: Entry, period: float, common_period: float) -> dict[str, Any]:
    keys = {
        "command": program.command,
        "directory": None if Path(program.directory) == Path() else program.directory,
        "env": program.env,
        "log_file": f"{entry.name}.log",
        "n_federates": len(entry.configs) if len(entry.configs) > 1 else None,
        "timing_configs": None if period == common_period else {"real_period": timedelta(seconds=period)},
        "subscribes": entry.subscribes,
        "publishes": entry.publishes,
    }
    return {key: value for key, value in keys.items() if value}


def _agent(
    replacement: Replacement,
    common_period: float,
    own_periods: dict[str, float],
    bounds: tuple[float, float] | None,
) -> dict[str, Any]:
    """The `agent` block. Shortens those of `own_periods` with which a program would miss actions."""
    replaced = replacement.replaced
    if not replaced.configs:
        raise CosimError(
            f"no config was found for {replaced.name}, so the agent's ports are not known. "
            f"Name it with --config {replaced.name}=FILE."
        )
    replacement.connect()
    period = replaced.least_step if replaced.period else max(replaced.least_step, common_period)
    for entry, port in replacement.actions:
        if port["type"] != "boolean":
            port["low"], port["high"] = bounds or _WIDE_BOUNDS
        own = own_periods[entry.name]
        own_periods[entry.name] = gcd(round(own * 1e6), round(period * 1e6)) / 1e6
        if own_periods[entry.name] != own:
            replaced.note(
                f"{entry.name} steps every {own:g} s. Its real_period is {own_periods[entry.name]:g} s, "
                "so that it gets each action."
            )
    if bounds is None and any("low" in port for _, port in replacement.actions):
        replaced.note(
            "A config has no bounds. Set `low` and `high` of each action before you train; see --bounds."
        )
    replaced.note("The agent has no reward yet. Add terms under agent.reward.")
    block: dict[str, Any] = {} if period == common_period else {"real_period": timedelta(seconds=period)}
    tick = gcd(*(round(each * 1e6) for each in (period, *own_periods.values()))) / 1e6
    if delays := _delays(replaced, tick):
        block["timing_configs"] = delays
    return block | {
        "observations": replacement.observations,
        "actions": [entry.topic(port) for entry, port in replacement.actions],
        "normalize_actions": False,
    }


def _delays(replaced: Entry, tick: float) -> dict[str, timedelta]:
    input_delay = max(each.input_delay for each in replaced.configs)
    output_delay = max(each.output_delay for each in replaced.configs)
    if input_delay or output_delay:
        replaced.note(
            f"The agent takes over the delays of {replaced.name}: {input_delay:g} s for its inputs, and "
            f"{output_delay:g} s for its outputs."
        )
    # An action leaves just after its time, so that its first tick of delay is there already.
    further = max(ceil(round(output_delay / tick, 9)) - 1, 0) * tick
    delays = {"input_delay": input_delay, "output_delay": further}
    return {key: timedelta(seconds=each) for key, each in delays.items() if each}


def _broker(broker_options: str, configs: list[Config], note: Callable[[str], None]) -> dict[str, Any]:
    """The scenario's `broker`, which must be where the programs look for it."""
    core_type = _core_type(broker_options, configs)
    ports = {"the runner's broker": _option(broker_options, "port|localport")}
    if left_out := [name for name, _ in _options(broker_options) if not _BROKER_OPTIONS.match(name)]:
        note(f"The env's broker does not take over these options of the runner's: {', '.join(left_out)}.")
    for config in configs:
        if _option(config.core_options, "brokerkey") or "--encrypted" in config.core_options:
            raise CosimError(
                f"{config.path} has a broker key or encryption, and the env's broker has neither; remove it"
            )
        if own := _option(config.core_options, "localport|port"):
            note(f"{config.path.name} listens on the port {own}, so only one env can run at a time.")
        address = _option(config.core_options, "brokeraddress|broker")
        host, _, port = address.rpartition("//")[2].partition(":")
        is_address = "." in host or host in _THIS_MACHINE  # `broker` may also be a broker's name
        if is_address and host not in _THIS_MACHINE:
            note(f"{config.path.name} looks for its broker on {host}. Change that, or broker.interface.")
        if named := _option(config.core_options, "brokername") or ("" if is_address else host):
            note(f"{config.path.name} names its broker, '{named}'. The env's broker has a name of its own.")
        default = str(_DEFAULT_PORTS[core_type]) if is_address else ""
        ports[config.path.name] = _option(config.core_options, "brokerport") or port or default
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


def _option(options: str, names: str) -> str:
    """The value of an option on a HELICS command line. `names` are its spellings, without underscores."""
    return next((value for name, value in _options(options) if name in names.split("|")), "")


def _options(options: str) -> list[tuple[str, str]]:
    found = re.findall(r"(--[\w-]+|(?<!\S)-[a-z])[= ]?\s*([^\s-]\S*)?", options)
    return [(plain(name.strip("-")), value) for name, value in found]


def _core_type(broker_options: str, configs: list[Config]) -> str:
    types = {each.path.name: each.core_type for each in configs}
    types["the runner's broker"] = _option(broker_options, "coretype|type|t")
    types = {
        where: kind for where, each in types.items() if (kind := _CORE_TYPES.get(each.lower(), each.lower()))
    }
    if len(set(types.values())) > 1 or not set(types.values()) <= _DEFAULT_PORTS.keys():
        found = ", ".join(f"{kind} in {where}" for where, kind in types.items())
        raise CosimError(f"all programs must use the core type zmq, or all tcp, but it is {found}")
    return next(iter(types.values()), "zmq")
