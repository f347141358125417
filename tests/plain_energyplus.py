"""EnergyPlus by itself, without a callback or any of the package's code, as the reference for the model."""

import re
import subprocess
import sys
import tempfile
from datetime import timedelta
from itertools import chain, repeat
from pathlib import Path

import pyenergyplus

DATA = Path(pyenergyplus.__file__).parent / "data"
CHICAGO = DATA / "weather" / "USA_IL_Chicago-OHare.Intl.AP.725300_TMY3.epw"
_PROGRAM = (
    "import sys; from pyenergyplus.api import EnergyPlusAPI; api = EnergyPlusAPI();"
    "sys.exit(api.runtime.run_energyplus(api.state_manager.new_state(), sys.argv[1:]))"
)


def run(text, first, last, outputs):
    """A row of its .eso file for each timestep. An output is a meter's name, or a variable's name and key."""
    requests = (
        f"Output:Meter,{each},Timestep;"
        if isinstance(each, str)
        else f"Output:Variable,{each[1]},{each[0]},Timestep;"
        for each in outputs
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.idf").write_text(for_days(text, first, last) + "\n".join(requests), "latin-1")
        ended = subprocess.run(
            [sys.executable, "-c", _PROGRAM, "-w", CHICAGO], cwd=folder, capture_output=True
        )
        assert ended.returncode == 0, Path(folder, "eplusout.err").read_text()
        head, _, body = Path(folder, "eplusout.eso").read_text("latin-1").partition("End of Data Dictionary")
    numbers = {name.lower(): number for number, name in re.findall(r"(?m)^(\d+),1,([^[]*) \[.*!", head)}
    names = (each if isinstance(each, str) else f"{each[1]},{each[0]}" for each in outputs)
    columns = [map(float, re.findall(rf"(?m)^{numbers[name.lower()]},(.*)", body)) for name in names]
    return [list(row) for row in zip(*columns, strict=True)]


def schedule(name, first, values, timesteps_an_hour=4):
    """A Schedule:Compact with a value for each timestep from the midnight of `first`. The last one stays."""
    fields, count = [name, ""], 24 * timesteps_an_hour
    days = -(-len(values) // count)
    rest = chain(values, repeat(values[-1]))
    for day in range(days):
        fields += [f"Through: {first + timedelta(day):%m/%d}", "For: AllDays"]
        for timestep in range(1, count + 1):
            hours, minutes = divmod(timestep * 60 // timesteps_an_hour, 60)
            fields += [f"Until: {hours}:{minutes:02}", repr(float(next(rest)))]
    return f"Schedule:Compact,{','.join(fields)},Through: 12/31,For: AllDays,Until: 24:00,{values[-1]};\n"


def program(actuator, calling_point, first, values, timesteps_an_hour=4):
    """An EMS program that gives an actuator a value for each timestep, or with 0 leaves it alone."""
    component, control, key = actuator
    return f"""{schedule("Planned", first, values, timesteps_an_hour)}
    EnergyManagementSystem:Sensor, Planned, Planned, Schedule Value;
    EnergyManagementSystem:Actuator, Target, {key}, {component}, {control};
    EnergyManagementSystem:Program, Follow, SET Target = Null, IF Planned > 0, SET Target = Planned, ENDIF;
    EnergyManagementSystem:ProgramCallingManager, Follower, {calling_point}, Follow;
    """


def as_epjson(path, folder):
    """An IDF file, converted by EnergyPlus into that folder."""
    subprocess.run([sys.executable, "-c", _PROGRAM, "--convert-only", "-d", folder, path], check=True)
    return folder / f"{path.stem}.epJSON"


def for_days(text, first, last):
    """The IDF text with that run period, and without its reports."""
    objects = [
        [field.strip() for field in each.split(",")] for each in re.sub("!.*", "", text).split(";")[:-1]
    ]
    control = next(each for each in objects if each[0] == "SimulationControl")
    control[4:6] = "No", "Yes"
    period = next(each for each in objects if each[0] == "RunPeriod")
    period[2:9] = map(str, (first.month, first.day, first.year, last.month, last.day, last.year, ""))
    kept = (each for each in objects if each is period or not re.match("RunPeriod$|Output", each[0]))
    return "".join(",".join(each) + ";\n" for each in kept)
