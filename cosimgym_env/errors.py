"""Everything that this package raises, and the wording that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class CosimError(RuntimeError):
    """The base of every error of this package. The message says what is wrong and, if known, the fix."""


class ScenarioError(CosimError):
    """A scenario cannot run as written. The message lists all of its problems, each with its place.

    It is raised while the scenario is planned, as in `gym.make`, before any federation starts.
    """


class CausalityError(ScenarioError):
    """Federates need each other's output of the same step, so none of them can go first.

    The message names the cycle. Give one of its links `causality: next_step` or `causality: iterate`.
    """


class StartupSyncError(CosimError):
    """Raised by `reset` if an input is missing or invalid, and `startup_sync` has the policy `error`."""


class FederateError(CosimError):
    """A federate raised, gave an unusable output, hung or died. The message names it.

    It is raised by `reset` or `step`. The episode is lost, but the env is not: the next `reset` starts the
    federates again.
    """


class NoProgramme(CosimError):
    """A scenario cannot be stated as a linear programme. The message names the model, link or term."""


class NoConstraints(NoProgramme):
    """The reason is a federate that states no constraints and is not linear, so a surrogate would help."""

    def __init__(self, message: str, federate: str = "") -> None:
        super().__init__(message)
        self.federate = federate


class ParameterError(CosimError):
    """Raised by a model to refuse a parameter, so that the `ScenarioError` points at that line.

    Raise it in the model's constructor or in `prepare`.

    Args:
        parameter: The parameter's name. A dotted name such as "columns.price" points inside its value.
        message: What is wrong with the value, and how to correct it.
    """

    def __init__(self, parameter: str, message: str) -> None:
        super().__init__(parameter, message)
        self.parameter, self.message = parameter, message

    def __str__(self) -> str:
        return f"{self.parameter}: {self.message}"


def check_file(path: Path, parameter: str = "path") -> None:
    """Refuse a model's parameter that names no file, and suggest one of the files beside it."""
    if not path.is_file():
        message = f"there is no file {path.absolute()}; a relative path starts at the scenario file."
        files = sorted(each.name for each in path.parent.glob("*") if each.is_file())
        raise ParameterError(parameter, f"{message} {suggest(path.name, files)}" if files else message)


def suggest(name: object, valid: Iterable[object]) -> str:
    """The sentence that follows "unknown ...": the nearest valid name, or else the choice."""
    names = [str(each) for each in valid]
    by_lower_case = {each.lower(): each for each in names}
    if nearest := get_close_matches(str(name).lower(), by_lower_case, n=1):
        return f"Did you mean '{by_lower_case[nearest[0]]}'?"
    if not names:
        return "There are none to choose from."
    return f"Choose from: {', '.join(names[:15])}{', ...' if len(names) > 15 else '.'}"


def shortened(text: str, length: int) -> str:
    """The text, without its middle if it is longer than that."""
    return text if len(text) <= length else f"{text[: length // 2]} [...] {text[-length // 2 :]}"
