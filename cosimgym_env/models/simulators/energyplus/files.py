"""Finds EnergyPlus and the files that a user names, and makes a job of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path

from cosimgym_env.errors import ParameterError, check_file, suggest
from cosimgym_env.model_api import require
from cosimgym_env.models.simulators.energyplus import input_file
from cosimgym_env.models.simulators.energyplus.process import Job

#: What stands before the name of a building or weather file that comes with the extra.
PACKAGED = "pyenergyplus:"


@dataclass(frozen=True)
class Files:
    """A building and its weather as they were read, and the folder of the EnergyPlus that simulates them."""

    installation: Path
    path: Path
    building: bytes
    weather: bytes
    #: The seconds by which the weather's standard time, which EnergyPlus runs in, is ahead of UTC.
    utc_offset: float

    def job(self, first: date, last: date, variables: Iterable[str]) -> Job:
        """A run over these days, in which variables of these names can be read."""
        return _job(self, first, last, tuple(sorted(set(variables))))

    def parse(self) -> input_file.InputFile:
        return input_file.parse(self.path.name, self.building)


def read_files(path: str | Path, weather_path: str | Path, installation: Path | None) -> Files:
    if installation is None:
        installation = _package().parent
    elif not (installation / "pyenergyplus" / "api.py").is_file():
        raise ParameterError(
            "installation",
            f"{installation} has no pyenergyplus/api.py. Give the folder that EnergyPlus is installed in, "
            "such as /usr/local/EnergyPlus-25-2-0.",
        )
    path, weather_path = _find("path", path, "model"), _find("weather", weather_path, "weather")
    content = weather_path.read_bytes()
    offset = input_file.utc_offset(weather_path.name, content)
    return Files(installation.resolve(), path, path.read_bytes(), content, offset)


def _package() -> Path:
    return Path(require("pyenergyplus", "energyplus").__path__[0])


def _find(parameter: str, given: str | Path, kind: str) -> Path:
    if str(given).startswith(PACKAGED):
        name = str(given).removeprefix(PACKAGED)
        packaged = {each.name: each for each in sorted((_package() / "data" / kind).glob("*"))}
        if name not in packaged:
            raise ParameterError(parameter, f"pyenergyplus has no file '{name}'. {suggest(name, packaged)}")
        return packaged[name]
    path = Path(given).absolute()
    check_file(path, parameter)
    return path


@lru_cache(maxsize=8)
def _job(files: Files, first: date, last: date, variables: tuple[str, ...]) -> Job:
    building = files.parse()
    needs_expanding = any(kind.startswith("hvactemplate:") for kind in building.types())
    if needs_expanding and not (building.suffix == ".idf" and (files.installation / "Energy+.idd").is_file()):
        raise ParameterError(
            "path",
            f"{files.path.name} has HVACTemplate objects, which only an installed EnergyPlus can expand, and "
            "only in an IDF file. Set `installation`, or give the file that ExpandObjects makes of it.",
        )
    building.set_run_period(first, last)
    building.set_reports(variables)
    return Job(
        str(files.installation),
        building.content(),
        building.suffix,
        str(files.path.parent),
        needs_expanding,
        input_file.weather_for_days(files.weather, first, last),
        first,
    )
