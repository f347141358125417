"""The warnings and errors of EnergyPlus, as its callback gives them line by line."""

import re
from itertools import chain

from cosimgym_env.models.simulators.energyplus.process import NODE, Names, capitals

_CONTINUED, _WARNING, _SEVERE, _FATAL = 0, 2, 3, 4
_LABELS = {_WARNING: "** Warning **", _SEVERE: "** Severe **", _FATAL: "** Fatal **"}
_SECOND_HANDLE = "already have tried to get an Actuator Handle"
_ACTUATOR = re.compile(r"componentType='(.*)', controlType='(.*)', uniqueKey='(.*)'")
_MISSING = re.compile(r"Missing '(.*)' for node named(?: named)? '(.*)'")
_LINES = 24


class Messages:
    """Some recur in every timestep, so only the latest is kept of those that differ just in numbers."""

    def __init__(self) -> None:
        self._new: dict[str, list[str]] = {}
        self._lines = [""]  # of the message that is being continued
        #: The setpoints that a component needs, and that nothing sets.
        self.open_setpoints: set[Names] = set()
        #: The actuators for which the API was asked twice, which only a plugin can have done.
        self.shared_actuators: set[Names] = set()

    def add(self, severity: int, message: bytes) -> None:
        text = message.decode("utf-8", "replace").strip()
        if severity == _CONTINUED:
            if _SECOND_HANDLE in self._lines[0] and (found := _ACTUATOR.search(text)):
                self.shared_actuators.add((found[1], found[2], found[3]))
            if text and len(self._lines) < _LINES:
                self._lines.append(f"  {text}")
            return
        self._lines = [f"{_LABELS.get(severity, '')} {text}"]
        if found := _MISSING.match(text):
            self.open_setpoints.add(capitals((NODE, found[1], found[2])))
        if severity >= _SEVERE or (severity == _WARNING and text.startswith("Version:")):
            kind = re.sub(r"-?\b\d+\.?\d*\b", "", text)
            self._new[kind] = self._lines

    def take_new(self) -> dict[str, str]:
        """By their kind, the severe errors since the last call, and the warning of a wrong version."""
        new, self._new = self._new, {}
        return {kind: "\n".join(lines) for kind, lines in new.items()}

    def errors(self) -> str:
        """Those that have led to a fatal one."""
        lines = list(chain(*self._new.values()))
        return "\n".join(
            lines if len(lines) <= _LINES else [*lines[: _LINES // 2], "...", *lines[-_LINES // 2 :]]
        )
