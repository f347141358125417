"""The elements of a circuit: picking them by name, and reading what the script says of them."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

import numpy as np

from cosimgym_env.errors import ParameterError, suggest
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.models.simulators.grid import Selection

if TYPE_CHECKING:
    from opendssdirect.OpenDSSDirect import OpenDSSDirect


def select(kind: str, names: list[str], selection: Selection, parameter: str) -> list[int]:
    """The positions in `names` of what a scenario picks. As in OpenDSS, case does not matter.

    Many feeders number their buses and loads, so a number is a name too.
    """
    positions: list[int] = []
    for choice in selection if isinstance(selection, list) else [selection]:
        pattern = str(choice).lower().replace("[", "[[]")
        found = [position for position, name in enumerate(names) if fnmatchcase(name.lower(), pattern)]
        if not found:
            raise ParameterError(parameter, f"the circuit has no {kind} '{choice}'. {suggest(choice, names)}")
        positions += found
    return positions


def doubles(dss: "OpenDSSDirect", function: str) -> FloatArray:
    """The result of a function of the C API. OpenDSSDirect's own methods would make a list of it."""
    return dss._api_util.get_float64_array(getattr(dss.dss_lib, function))


def numbers(text: str) -> FloatArray:
    """The value of a property that is a number or an array."""
    return np.array(text.strip("[] ").replace(",", " ").split(), float)


def each_enabled(dss: "OpenDSSDirect", kind: str) -> Iterator[str]:
    """Make each enabled element of an OpenDSS class the active one in turn, and give its name."""
    dss.Circuit.SetActiveClass(kind)
    for name in dss.ActiveClass.AllNames() if dss.ActiveClass.Count() else []:
        dss.Circuit.SetActiveElement(f"{kind}.{name}")
        if dss.CktElement.Enabled():
            yield name.lower()


_ADMITTANCE = 2
_STATIC_CONTROL, _NO_CONTROL = 0, -1
_WITH_MEMORY = (
    *("Storage", "StorageController", "InvControl", "ExpControl", "GenDispatcher", "ESPVLControl", "UPFC"),
    *("Fuse", "Recloser", "Relay", "SwtControl", "Fault", "AutoTrans", "IndMach012", "VSConverter"),
)


def has_hidden_state(dss: "OpenDSSDirect", dt: float) -> bool:
    """Whether a step depends on more of the past than voltages, taps and capacitor steps.

    OpenDSS has no way to set the rest, such as pending control actions or an inverter's last voltage.
    """
    read = dss.Properties.Value

    def number(name: str) -> float:
        return float(read(name))

    def is_on(name: str) -> bool:
        return read(name).lower() in ("yes", "true")

    return (
        dss.Solution.ControlMode() not in (_STATIC_CONTROL, _NO_CONTROL)
        or any(True for kind in _WITH_MEMORY for _ in each_enabled(dss, kind))
        or any(is_on("Reversible") or is_on("Cogen") for _ in each_enabled(dss, "RegControl"))
        or any(number("DeadTime") > dt for _ in each_enabled(dss, "CapControl"))
        or any(number("%CutIn") != number("%CutOut") for _ in each_enabled(dss, "PVSystem"))
        or any(
            holds_voltage(dss) or number("DispValue") > 0 or is_on("UseFuel")
            for _ in each_enabled(dss, "Generator")
        )
    )


def holds_voltage(dss: "OpenDSSDirect") -> bool:
    """Whether the active element is a generator whose reactive power is a result."""
    return dss.CktElement.Name().lower().startswith("generator.") and dss.Properties.Value("Model") == "3"


def replace_admittance_model(dss: "OpenDSSDirect", driven: set[str]) -> None:
    """`LoadModel=Admittance` would ignore inputs. Make each other element a constant impedance instead."""
    if dss.Solution.LoadModel() != _ADMITTANCE:
        return
    dss.Text.Command("Set LoadModel=PowerFlow")
    for kind in ("load", "generator", "pvsystem", "storage"):
        for name in each_enabled(dss, kind):
            if f"{kind}.{name}" not in driven:
                dss.Properties.Value("Model", "2")
