"""What a federate has to say beside its values. It does not travel through HELICS, which may be stuck."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from cosimgym_env.errors import CosimError, FederateError, ScenarioError, StartupSyncError, shortened

_ERRORS = {each.__name__: each for each in (FederateError, ScenarioError, StartupSyncError)}
_LONGEST_ERROR, _LONGEST_LINE = 20_000, 2_000  # characters


@dataclass(frozen=True)
class Activity:
    """How many calls a federate's models have finished, and where it is if it is inside one."""

    calls: int = 0
    where: str = ""


@dataclass(frozen=True)
class StatusMessage:
    """`kind` is an error's class name, a start-up policy (warn, ignore), or one of these:

    alive     a heartbeat, whose `calls` and `text` are the federate's `Activity`
    done      the federate has left
    refused   a worker does not take the federate, for the reason in `text`
    """

    kind: str
    federate: str
    text: str = ""
    cause: BaseException | None = None
    calls: int = 0

    @staticmethod
    def failure(federate: str, text: str) -> "StatusMessage":
        return StatusMessage("FederateError", federate, f"Federate '{federate}' {text}")

    @staticmethod
    def heartbeat(federate: str, activity: Activity) -> "StatusMessage":
        return StatusMessage("alive", federate, activity.where, calls=activity.calls)

    @staticmethod
    def from_json(line: str) -> "StatusMessage":
        kind, federate, text, calls = json.loads(line)
        return StatusMessage(kind, federate, text, calls=calls)

    def to_json(self) -> str:
        """One line, for another process. The cause stays behind."""
        return json.dumps([self.kind, self.federate, self._short_text(), self.calls])

    def error(self) -> CosimError | None:
        return _ERRORS[self.kind](self._short_text()) if self.kind in _ERRORS else None

    def _short_text(self) -> str:
        lines = [shortened(line, _LONGEST_LINE) for line in self.text.split("\n")]
        return shortened("\n".join(lines), _LONGEST_ERROR)


SendStatus = Callable[[StatusMessage], None]


class CallTimer:
    """Times one wait for a time grant. The time-out holds for each call of a model, not for their sum."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._latest_call = monotonic()
        #: For each federate: its count of calls, whether it is inside one, and since when both are so.
        self._seen: dict[str, tuple[int, bool, float]] = {}

    def has_expired(self, activities: dict[str, Activity]) -> bool:
        """Whether one call has lasted for the time-out, or none has finished in that time."""
        now = monotonic()
        for name, activity in activities.items():
            calls, was_busy, _ = self._seen.setdefault(name, (activity.calls, bool(activity.where), now))
            if activity.calls != calls:
                self._latest_call = now
            if activity.calls != calls or bool(activity.where) != was_busy:
                self._seen[name] = activity.calls, bool(activity.where), now
        busy_since = [
            since for name, (_, is_busy, since) in self._seen.items() if is_busy and name in activities
        ]
        return now - min([self._latest_call, *busy_since]) >= self._timeout
