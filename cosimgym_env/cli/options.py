"""What the subcommands share."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cosimgym_env.errors import CosimError
from cosimgym_env.scenario.problems import Problems
from cosimgym_env.scenario.reader import parse_yaml


class Commands:
    """The subcommands of `cosimgym`."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(
        self, run: Callable[[argparse.Namespace], None], takes_scenario: bool = False
    ) -> argparse.ArgumentParser:
        """A subcommand under the function's name, with its docstring as help."""
        parser = self._subparsers.add_parser(
            run.__name__.strip("_"), help=run.__doc__, description=run.__doc__
        )
        parser.set_defaults(run=run)
        if takes_scenario:
            parser.add_argument("scenario", help="a YAML file or a bundled name")
            add_set(parser)
        return parser


def add_set(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override a dotted key"
    )


def check_output(path: Path, *suffixes: str) -> None:
    """Before the work whose result it is to hold."""
    if path.suffix not in suffixes or not path.parent.is_dir():
        raise CosimError(
            f"--output {path}: name a file in a folder that exists, ending in {', '.join(suffixes)}"
        )


def count(text: str) -> int:
    """The type of an argument that is a whole number from 0 up."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number from 0 up")
    return int(text)


def overrides(arguments: argparse.Namespace) -> dict[str, Any]:
    """The values of `--set`, by dotted key."""
    found = {}
    for setting in arguments.set:
        key, equals, text = setting.partition("=")
        if not equals:
            raise CosimError(f"--set {setting}: write KEY=VALUE, such as agent.episode.length=48")
        found[key] = parse_yaml(text.encode(), Problems(f"--set {key}"))
    return found
