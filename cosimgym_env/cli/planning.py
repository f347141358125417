"""`cosimgym plan`."""

import argparse
from pathlib import Path

from cosimgym_env.cli.options import Commands, overrides
from cosimgym_env.errors import CosimError
from cosimgym_env.plan.agent.recorded_topics import with_recording_agent
from cosimgym_env.plan.build import build
from cosimgym_env.plan.describe import describe
from cosimgym_env.plan.wiring import wire
from cosimgym_env.results.graph import federation_svg


def register(commands: Commands) -> None:
    plan = commands.add(_plan, takes_scenario=True)
    plan.add_argument("--json", action="store_true", help="print the plan as JSON")
    plan.add_argument("--svg", type=Path, metavar="FILE", help="also draw the federation in this .svg file")


def _plan(arguments: argparse.Namespace) -> None:
    """Validate a scenario, and show its stages, offsets and links."""
    if arguments.svg and arguments.svg.suffix != ".svg":
        raise CosimError(f"--svg {arguments.svg}: name a file that ends in .svg")
    plan = build(arguments.scenario, overrides(arguments)).plan
    wire(plan if plan.agent else with_recording_agent(plan))
    if arguments.svg:
        arguments.svg.write_text(federation_svg(plan), encoding="utf-8")
    print(plan.to_json(indent=2) if arguments.json else describe(plan))
