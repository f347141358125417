"""The variables, meters and actuators that a building offers. Only EnergyPlus knows, once it is set up."""

import re
import threading
from contextlib import closing
from dataclasses import dataclass, replace
from functools import lru_cache

from cosimgym_env.models.simulators.energyplus.process import Job, Names, ProcessTree, capitals

# A line of the .rdd and .mdd files, such as "HVAC,Average,Fan Electricity Rate [W]".
_DECLARATION = re.compile(r"(?m)^(Zone|HVAC),(Average|Sum|Meter),(.*) \[(.*)\]$")
# A line at the head of the .eso file, such as "7,11,CORE_ZN,Zone Mean Air Temperature [C] !RunPeriod".
_REQUEST = re.compile(r"(?m)^\d+,\d+,([^,]*),([^,]*) \[[^,]*\] !RunPeriod")
_lock = threading.Lock()


@dataclass(frozen=True)
class Quantity:
    """A variable or a meter, with its units as EnergyPlus writes them."""

    name: str
    units: str
    #: Each value is an amount for its timestep, such as an energy.
    is_summed: bool
    in_hvac_timesteps: bool
    #: The objects that have this variable. They are known only if the job asked for it.
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Contents:
    """What a building offers. Variables and meters are by their names in lower case."""

    timesteps_an_hour: int
    variables: dict[str, Quantity]
    meters: dict[str, Quantity]
    #: The units of each component type, control type and key.
    actuators: dict[Names, str]
    #: The setpoints of nodes that nothing in the file sets, in capitals.
    unset_setpoints: frozenset[Names]
    #: Those of them that a component needs.
    open_setpoints: frozenset[Names]
    #: The file that ExpandObjects has made, if it had HVACTemplate objects.
    expanded: bytes | None


def describe(job: Job) -> Contents:
    with _lock:  # objects that are prepared at the same time wait for one answer
        return _describe(replace(job, describe=True))


@lru_cache(maxsize=64)
def _describe(job: Job) -> Contents:
    with closing(ProcessTree()) as tree, closing(tree.start(job)) as process:
        found = process.result()
    keys: dict[str, dict[str, None]] = {}
    for key, name in _REQUEST.findall(found["requests"]):
        keys.setdefault(name.lower(), {})[key] = None
    variables, meters = (
        {
            name.lower(): Quantity(
                name, units, kind != "Average", timestep == "HVAC", tuple(keys.get(name.lower(), ()))
            )
            for timestep, kind, name, units in _DECLARATION.findall(found[group])
        }
        for group in ("variables", "meters")
    )
    actuators = {names: units.strip("[ ]") for names, units in found["actuators"].items()}
    unset = frozenset(map(capitals, found["unset"]))
    needed = frozenset(found["open"])
    return Contents(
        found["timesteps_an_hour"], variables, meters, actuators, unset, needed, found["expanded"]
    )
