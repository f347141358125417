"""`cosimgym energyplus`."""

import argparse
from datetime import date
from pathlib import Path

from cosimgym_env.cli.options import Commands
from cosimgym_env.plan.describe import table

_WEATHER = "pyenergyplus:USA_IL_Chicago-OHare.Intl.AP.725300_TMY3.epw"
_DAY = date(2023, 1, 2)  # what a building offers is the same on every day


def register(commands: Commands) -> None:
    parser = commands.add(_energyplus)
    parser.add_argument("path", metavar="FILE", help="an IDF or epJSON file, or pyenergyplus:NAME")
    parser.add_argument("words", nargs="*", metavar="WORD", help="list only rows that have all these words")
    parser.add_argument("--weather", default=_WEATHER, metavar="FILE", help="an EPW file (default: Chicago)")
    parser.add_argument("--installation", type=Path, metavar="FOLDER", help="use an installed EnergyPlus")


def _energyplus(arguments: argparse.Namespace) -> None:
    """List the variables, meters and actuators of an EnergyPlus file."""
    from cosimgym_env.models.simulators.energyplus.actuators import why_not_usable
    from cosimgym_env.models.simulators.energyplus.files import read_files

    files = read_files(arguments.path, arguments.weather, arguments.installation)
    # EnergyPlus names a variable's keys only when it is asked for that variable, so it runs twice.
    names = [each.name for each in files.describe(files.job(_DAY, _DAY, ())).variables.values()]
    contents = files.describe(files.job(_DAY, _DAY, names))
    tables: dict[tuple[str, ...], list[tuple[str, ...]]] = {
        ("VARIABLE", "KEY", "UNITS"): [
            (each.name, key, each.units) for each in contents.variables.values() for key in each.keys
        ],
        ("METER", "UNITS"): [(each.name, each.units) for each in contents.meters.values()],
        ("ACTUATOR COMPONENT", "CONTROL", "KEY", "UNITS"): [
            (*actuator, units)
            for actuator, units in contents.actuators.items()
            if not why_not_usable(actuator)
        ],
    }
    texts = []
    for header, rows in tables.items():
        found = [
            row for row in rows if all(word.lower() in " ".join(row).lower() for word in arguments.words)
        ]
        if found:
            texts.append(table(header, sorted(found)))
    print("\n\n".join(texts) or f"Nothing in {files.path.name} has all of: {', '.join(arguments.words)}")
