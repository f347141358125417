"""Finds EnergyPlus and the files that a user names, and makes a job of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from pathlib import Path

from cosimgym_env.errors import CosimError, ParameterError, check_file, suggest
from cosimgym_env.model_api import require
from cosimgym_env.models.simulators.energyplus import input_file
from cosimgym_env.models.simulators.energyplus.calendar import set_days
from cosimgym_env.models.simulators.energyplus.contents import Contents, describe
from cosimgym_env.models.simulators.energyplus.process import Job

#: What stands before the name of a building or weather file that comes with the extra.
PACKAGED = "pyenergyplus:"
_UPDATE = "Convert the building's file with the IDFVersionUpdater that comes with EnergyPlus"


@dataclass(frozen=True)
class Files:
    """A building and its weather as they were read, and the folder of the EnergyPlus that simulates them."""

    installation: Path
    path: Path
    building: bytes
    #: The content of each data file that the building reads, by its path as the building writes it.
    data_files: tuple[tuple[str, bytes], ...]
    weather: bytes
    #: The seconds by which the weather's standard time, which EnergyPlus runs in, is ahead of UTC.
    utc_offset: float

    def job(self, first: date, last: date, variables: Iterable[str]) -> Job:
        """A run over these days, in which variables of these names can be read."""
        return _job(self, first, last, tuple(sorted(set(variables))))

    def describe(self, job: Job) -> Contents:
        """What the building offers in that job. If EnergyPlus refuses it, the error has a way on."""
        try:
            return describe(job)
        except CosimError as error:
            message = f"{self.path.name}: {error}"
            if (version := self.parse().version()) and re.match(
                rf"EnergyPlus (?!{version} )[\d.]+ stopped", str(error)
            ):
                message += (
                    f"\nThe file is for EnergyPlus {version}, and fields change between versions. {_UPDATE}, "
                    f"or install EnergyPlus {version} and give its folder as `installation`."
                )
            raise ParameterError("path", message) from None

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
    elif "def set_console_output_status" not in (installation / "pyenergyplus" / "runtime.py").read_text(
        "utf-8"
    ):
        raise ParameterError(
            "installation", f"the EnergyPlus in {installation} is too old to be controlled. {_UPDATE}."
        )
    path, weather_path = _find("path", path, "model"), _find("weather", weather_path, "weather")
    content = weather_path.read_bytes()
    offset = input_file.utc_offset(weather_path.name, content)
    building = path.read_bytes()
    named = {name: path.parent / name.replace("\\", "/") for name in _data_files(path.name, building)}
    # EnergyPlus reports those that are missing.
    data_files = tuple((name, each.read_bytes()) for name, each in named.items() if each.is_file())
    return Files(installation.resolve(), path, building, data_files, content, offset)


@lru_cache(maxsize=8)
def _data_files(name: str, building: bytes) -> list[str]:
    return input_file.parse(name, building).data_files()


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
    calendar = set_days(building, files.weather, first, last)
    # EnergyPlus reads copies, so that all runs of a job are alike even if a file is edited between them.
    copies = {
        name: f"cosimgym-{number}{Path(name).suffix}" for number, (name, _) in enumerate(files.data_files)
    }
    building.rename_data_files(copies)
    building.set_reports(variables)
    return Job(
        str(files.installation),
        files.path.name,
        building.content(),
        building.suffix,
        str(files.path.parent),
        tuple((copies[name], content) for name, content in files.data_files),
        needs_expanding,
        calendar.weather,
        calendar.first_day,
        calendar.repeats_february_28,
    )
