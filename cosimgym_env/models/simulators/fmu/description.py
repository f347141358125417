"""What an FMU file declares about itself. Nothing here loads its binary."""

import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any
from xml.etree import ElementTree
from zipfile import BadZipFile, ZipFile

from cosimgym_env.errors import ParameterError, check_file
from cosimgym_env.model_api import require
from cosimgym_env.models.simulators.fmu.variables import Variable, read_variables

_PROBLEM_CATEGORY = re.compile("warning|discard|error|fatal", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class ModelDescription:
    """The modelDescription.xml of one version of an FMU file that can be co-simulated on this platform."""

    path: Path
    fmi: int
    token: str
    identifier: str
    once_per_process: bool
    can_save_state: bool
    by_pythonfmu: bool
    tolerance: float | None
    #: A communication step must be a whole multiple of the FMU's own step, which it may state as `step_size`.
    has_fixed_step: bool
    step_size: float | None
    #: The start and stop time of the default experiment, if it states either.
    default_span: tuple[float, float] | None
    #: The log categories of warnings and errors.
    problem_categories: tuple[str, ...]
    variables: dict[str, Variable]


def describe(path: Path) -> ModelDescription:
    check_file(path)
    return _describe(path, path.stat().st_mtime_ns)


@lru_cache(maxsize=32)
def _describe(path: Path, _modified: int) -> ModelDescription:
    files, declared = _read(path)
    fmi = int(declared.fmiVersion.partition(".")[0])
    if fmi < 2:
        raise ParameterError("path", f"{path.name} is FMI {declared.fmiVersion}. Export it as FMI 2 or 3.")
    if declared.coSimulation is None:
        kind = "model exchange" if declared.modelExchange else "scheduled execution"
        raise ParameterError(
            "path", f"{path.name} is for {kind} only, so it has no solver. Export it for co-simulation."
        )
    identifier = declared.coSimulation.modelIdentifier
    _check_platform(path, files, fmi, identifier)
    interface, experiment = declared.coSimulation, declared.defaultExperiment
    categories = [each.name for each in declared.logCategories]
    tool = declared.generationTool or ""
    step_size = interface.fixedInternalStepSize or (experiment and experiment.stepSize)
    return ModelDescription(
        path=path,
        fmi=fmi,
        token=declared.guid,
        identifier=identifier,
        once_per_process=interface.canBeInstantiatedOnlyOncePerProcess,
        can_save_state=interface.canGetAndSetFMUstate and interface.canSerializeFMUstate,
        by_pythonfmu=tool.startswith("PythonFMU"),
        tolerance=float(experiment.tolerance) if experiment and experiment.tolerance else None,
        # Simulink's FMUs may declare a variable step, although their solver has a fixed one.
        has_fixed_step=bool(interface.fixedInternalStepSize)
        or not interface.canHandleVariableCommunicationStepSize
        or "Simulink" in tool,
        step_size=float(step_size) if step_size else None,
        default_span=_default_span(experiment),
        problem_categories=tuple(filter(_PROBLEM_CATEGORY.search, categories)),
        variables=read_variables(declared, fmi),
    )


def _default_span(experiment: Any) -> tuple[float, float] | None:
    if not (experiment and (experiment.startTime or experiment.stopTime)):
        return None
    start = float(experiment.startTime or 0)
    return start, float(experiment.stopTime or start)


def _read(path: Path) -> tuple[list[str], Any]:
    fmpy = require("fmpy", "fmu")
    try:
        with ZipFile(path) as archive:
            files = archive.namelist()
    except BadZipFile:
        raise ParameterError(
            "path", f"{path.name} is not a zip archive, as every FMU is. Export or download it again."
        ) from None
    if "modelDescription.xml" not in files:
        raise ParameterError(
            "path",
            f"{path.name} has no modelDescription.xml at its top. "
            "If you packed it yourself, zip the folder's contents rather than the folder.",
        )
    try:
        # Many tools export FMUs that run well and yet break some rule of the schema.
        declared = fmpy.read_model_description(path, validate=False)
        _add_relative_quantities(path, declared)
    except Exception as error:  # FMPy raises plain Exceptions
        raise ParameterError("path", f"cannot read {path.name}'s modelDescription.xml: {error}") from error
    return files, declared


def _add_relative_quantities(path: Path, declared: Any) -> None:
    """FMPy reads the attribute relativeQuantity of a type, but loses that of a variable."""
    with ZipFile(path) as archive:
        root = ElementTree.fromstring(archive.read("modelDescription.xml"))
    stated = {
        variable.get("name"): element.get("relativeQuantity") in ("true", "1")
        for variable in root.iterfind("ModelVariables/*")
        for element in variable.iter()  # FMI 2 has it on a child element
        if "relativeQuantity" in element.attrib
    }
    for variable in declared.modelVariables:
        variable.relativeQuantity = stated.get(variable.name)


def _check_platform(path: Path, files: list[str], fmi: int, identifier: str) -> None:
    fmpy = require("fmpy", "fmu")
    platform = fmpy.platform if fmi == 2 else fmpy.platform_tuple
    binary = f"binaries/{platform}/{identifier}{fmpy.sharedLibraryExtension}"
    if binary in files:
        return
    folders = [PurePosixPath(name).parts for name in files if not name.endswith("/")]
    others = sorted({parts[1] for parts in folders if len(parts) > 2 and parts[0] == "binaries"} - {platform})
    built = f"is built for {', '.join(others)}" if others else f"has no {binary}"
    has_sources = any(parts[0] == "sources" for parts in folders)
    otherwise = f", or build it from its sources with: fmpy compile {path.name}" if has_sources else "."
    raise ParameterError(
        "path", f"{path.name} {built}, and this machine is {platform}. Export it for {platform}{otherwise}"
    )
