"""`cosimgym plan`."""

import argparse

from cosimgym_env.cli.options import Commands, overrides
from cosimgym_env.plan.build import build
from cosimgym_env.plan.describe import describe
from cosimgym_env.plan.wiring import wire


def register(commands: Commands) -> None:
    plan = commands.add(_plan, takes_scenario=True)
    plan.add_argument("--json", action="store_true", help="print the plan as JSON")


def _plan(arguments: argparse.Namespace) -> None:
    """Validate a scenario, and show its stages, offsets and links."""
    plan = build(arguments.scenario, overrides(arguments)).plan
    wire(plan)
    print(plan.to_json(indent=2) if arguments.json else describe(plan))
