"""From a name in a scenario to the class or function that it means."""

import importlib
import sys
from functools import cache, reduce
from hashlib import blake2b
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.model import Model
from cosimgym_env.models.original.reward import as_term

ENTRY_POINT_GROUP = "cosimgym_env.models"
#: Before a reference, this marks a reward function of the original CosimGym's signature.
_ORIGINAL = "original:"

# Named rather than imported, so that a scenario loads only the libraries that it uses.
_BUILT_IN = {
    "base_csv_reader": "original.readers:BaseCSVReader",
    "battery": "storage:Battery",
    "building": "thermal:Building",
    "calendar": "schedules:Calendar",
    "ev_charger": "storage:EVCharger",
    "fmu": "fmu:FMU",
    "heat_pump": "thermal:HeatPump",
    "hot_water_tank": "thermal:HotWaterTank",
    "meter": "meter:Meter",
    "pandapower": "grid:Grid",
    "pid": "controllers:PID",
    "pv": "pv:PV",
    "simple_building": "original.heating:SimpleBuilding",
    "simple_heatpump": "original.heating:SimpleHeatPump",
    "simple_pid_controller": "original.heating:SimplePID",
    "spring": "spring:Spring",
    "tariff": "schedules:Tariff",
    "thermostat": "controllers:Thermostat",
    "timeseries": "timeseries:TimeSeries",
    "weather_csv_reader": "original.readers:WeatherCSVReader",
}


@cache
def catalog() -> dict[str, str]:
    """The `module:Class` of each catalog name. Another package cannot replace a built-in model."""
    plugged_in = {entry.name: entry.value for entry in entry_points(group=ENTRY_POINT_GROUP)}
    built_in = {name: f"{__package__}.{reference}" for name, reference in _BUILT_IN.items()}
    return dict(sorted((plugged_in | built_in).items()))


def anchor(reference: str, folder: Path) -> str:
    """The reference, with the path of a `file.py:Name` made absolute."""
    module, _, name = reference.rpartition(":")
    if module.startswith(_ORIGINAL):
        return _ORIGINAL + anchor(reference.removeprefix(_ORIGINAL), folder)
    return f"{(folder / Path(module).expanduser()).resolve()}:{name}" if module.endswith(".py") else reference


def find_model(reference: str | type) -> type[Model]:
    found: Any = reference
    if isinstance(reference, str):
        if ":" not in reference and reference not in catalog():
            raise CosimError(
                f"unknown model '{reference}'. {suggest(reference, catalog())} "
                "Your own model is named as file.py:Class or module:Class."
            )
        found = _import(catalog().get(reference, reference))
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise CosimError(f"{reference} is not a subclass of cosimgym_env.Model")
    return found


def load(reference: str) -> Any:
    """What a `module:name` or an anchored `file.py:name` refers to."""
    if reference.rpartition(":")[0].startswith(_ORIGINAL):
        return as_term(_import(reference.removeprefix(_ORIGINAL)))
    return _import(reference)


def _import(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    module = _run_file(Path(source)) if source.endswith(".py") else importlib.import_module(source)
    try:
        return reduce(getattr, name.split("."), module)
    except AttributeError:
        public = [each for each, value in vars(module).items() if callable(value) and each[0] != "_"]
        raise CosimError(f"{source} has no '{name}'. {suggest(name, public)}") from None


def _run_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise CosimError(f"there is no file {path}; a relative path starts at the scenario file")
    source = path.read_bytes()
    # The content is part of the name, so that a notebook gets the new code after an edit.
    name = f"{path.stem}_{blake2b(bytes(path) + source, digest_size=6).hexdigest()}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        sys.path.insert(0, str(path.parent))  # the file may import its neighbours, as a script can
        try:
            exec(compile(source, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
        finally:
            sys.path.remove(str(path.parent))
    return sys.modules[name]
