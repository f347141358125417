"""From a runner file to a scenario."""

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from math import gcd
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.importers.helics_run.broker import broker_block, option
from cosimgym_env.importers.helics_run.config import Config, to_config
from cosimgym_env.importers.helics_run.documents import read
from cosimgym_env.importers.helics_run.ports import Entry
from cosimgym_env.importers.helics_run.replacement import Replacement
from cosimgym_env.importers.helics_run.runner import Program, read_runner
from cosimgym_env.importers.helics_run.search import find_configs

_START = datetime(2024, 1, 1)  # HELICS has no calendar
_ONE_DAY = 86400.0
_WIDE_BOUNDS = -1e9, 1e9  # an action is clipped to its bounds, which must not happen unasked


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
    replaced = entries.pop(agent) if agent else None
    for name, entry in entries.items():
        if not entry.configs:
            note(f"No config was found for {name}. Name it with --config {name}=FILE, or check its ports.")
        for each in entry.publications:
            entry.add_output(each.name, {"topic": each.name, **entry.type_and_units(each)})

    periods = [each.period for each in (*entries.values(), replaced) if each and each.period]
    if not periods:
        note("No config has a period, so real_period is 1s. Set the step that the programs take.")
    period = min(periods, default=1.0)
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
        "broker": broker_block(
            runner.broker_options, [c for each in entries.values() for c in each.configs], note
        ),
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
    expected, found = option(broker_options, "federates|f"), sum(len(each.configs) or 1 for each in entries)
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
    period = replaced.period or common_period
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
    return block | {
        "observations": replacement.observations,
        "actions": [entry.topic(port) for entry, port in replacement.actions],
        "normalize_actions": False,
    }
