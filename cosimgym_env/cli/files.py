"""`cosimgym convert` and `schema`."""

import argparse
import json
import os
import sys
from pathlib import Path

from cosimgym_env.cli.options import Commands, overrides
from cosimgym_env.errors import CosimError
from cosimgym_env.importers import helics_run
from cosimgym_env.model_api.durations import to_seconds
from cosimgym_env.model_api.helics_types import NUMBERS
from cosimgym_env.models.catalog import catalog, find_model
from cosimgym_env.passwords import public, without_passwords
from cosimgym_env.plan.build import build
from cosimgym_env.plan.federates.parameters import fields_of
from cosimgym_env.scenario.json_schema import json_schema
from cosimgym_env.scenario.load import BUNDLED, Loaded, ScenarioLike
from cosimgym_env.scenario.writer import to_yaml
from cosimgym_env.user_code import users_code
from cosimgym_env.whole_files import replacing


def register(commands: Commands) -> None:
    convert = commands.add(_convert, takes_scenario=True)
    for parser in (convert, commands.add(_schema)):
        parser.add_argument(
            "--output", "-o", type=Path, metavar="FILE", help="write a new file, not the screen"
        )
    add = convert.add_argument_group("for a runner file").add_argument
    add("--agent", metavar="FEDERATE", help="put the agent in this federate's place")
    add("--duration", type=_duration, help="how long the programs run, such as 7d (default: 1d)")
    add("--bounds", type=float, nargs=2, metavar=("LOW", "HIGH"), help="the bounds of all actions")
    add("--sends", choices=NUMBERS, help="the type of the messages that the agent sends (default: double)")
    add("--config", action="append", metavar="FEDERATE=FILE", help="a federate's config, if it is not found")


def _convert(arguments: argparse.Namespace) -> None:
    """Write a scenario for a runner file of `helics run`, or for a file of the original CosimGym."""
    notes: list[str] = []
    try:
        loaded = build(_source(arguments, notes), overrides(arguments)).loaded
    finally:
        for note in dict.fromkeys(notes):
            print(f"note: {without_passwords(note)}", file=sys.stderr)
    write_scenario(loaded, arguments.output)


def write_scenario(loaded: Loaded, output: Path | None) -> None:
    """To a new file or the screen, so that its relative paths still resolve."""
    # Nobody knows where printed text will be saved, so only an absolute folder is sure to hold.
    folder = str(loaded.folder.resolve())
    if output:
        folder = Path(os.path.relpath(folder, output.resolve().parent)).as_posix()
    data = {key: value for key, value in loaded.data.items() if key != "folder"}
    if folder != ".":
        data = {"folder": f"./{folder}" if folder == BUNDLED else folder} | data
    if (url := loaded.scenario.redis_url) and public(url) != url:
        data["redis_url"] = public(url)
        print("note: redis_url is written without its password. Give it as an override.", file=sys.stderr)
    if not output and (shown := without_passwords(data)) != data:
        data = shown
        print("note: Passwords are not printed. To keep them, write a file with --output.", file=sys.stderr)
    _write(to_yaml({"name": loaded.name} | data), output)


def _source(arguments: argparse.Namespace, notes: list[str]) -> ScenarioLike:
    path = Path(arguments.scenario).expanduser()
    if not helics_run.is_runner_file(path):
        given = [key for key in ("agent", "duration", "bounds", "sends", "config") if getattr(arguments, key)]
        if given:
            found = 'has no "exec"' if path.is_file() else "does not exist"
            raise CosimError(f"--{given[0]} is for a JSON runner file of `helics run`, but {path} {found}")
        return str(arguments.scenario)
    if not arguments.agent and (arguments.bounds or arguments.sends):
        raise CosimError("--bounds and --sends describe the agent's actions; add --agent FEDERATE")
    config_files = {}
    for setting in arguments.config or ():
        name, equals, file = setting.partition("=")
        if not equals:
            raise CosimError(f"--config {setting}: write FEDERATE=FILE, such as Battery=battery.json")
        config_files[name] = Path(file).expanduser()
    return helics_run.translate(
        path,
        notes.append,
        agent=arguments.agent,
        duration=arguments.duration,
        bounds=arguments.bounds,
        message_type=arguments.sends,
        config_files=config_files,
    )


def _duration(text: str) -> float:
    try:
        seconds = to_seconds(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if not 0 < seconds < 1e10:
        raise argparse.ArgumentTypeError(f"'{text}' must be above 0, and below 300 years")
    return seconds


def _schema(arguments: argparse.Namespace) -> None:
    """Write the JSON Schema of scenario files, for an editor to complete and check them."""
    schema = json_schema({name: _parameters(name) for name in catalog()})
    _write(json.dumps(schema, indent=2) + "\n", arguments.output)


def _parameters(model: str) -> list[str] | None:
    try:
        with users_code(f"loading {model}"):
            return fields_of(find_model(model)).names
    except CosimError as error:
        print(f"warning: the parameters of {model} are left unchecked: {error}", file=sys.stderr)
        return None


def _write(text: str, path: Path | None) -> None:
    if path is None:
        sys.stdout.write(text)
        return
    refuse_existing(path)
    with replacing(path) as draft:
        draft.write_text(text, "utf-8")
    print(f"Wrote {path}")


def refuse_existing(path: Path) -> None:
    if os.path.lexists(path):
        raise CosimError(f"--output {path}: this file exists; remove it, or choose another name")
