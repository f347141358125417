"""The reward term and the rule of the scenario `office`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

SETPOINT = "office.0/cooling_setpoint"
#: When the air conditioning starts and stops, by weekday. It has no hours on Sunday.
HOURS = [(6, 22)] * 5 + [(6, 18), (0, 0)]
#: When the tariff's expensive hours begin and end, from Monday to Friday.
PEAK = 14, 19


def discomfort(step: Any, high: float) -> float:
    """Minus the kelvin-hours above `high`, as a mean over the zones, times the share of people present."""
    excess = [max(value - high, 0.0) for topic, value in step.values.items() if "/T_" in topic]
    return -step.values["office.0/occupancy"] * sum(excess) / len(excess) * step.dt / 3600


@dataclass
class Precool:
    """Cools the building before the expensive hours, and lets it warm up at their end, when few are left."""

    precooling: float = 2.0  # K below the file's setpoint
    precool_from: float = 13.0  # the hour
    late_offset: float = 2.0  # K above the file's setpoint
    late_from: float = 18.0  # the hour

    def act(self, observation: dict[str, float], now: datetime) -> dict[str, float]:
        (opens, closes), hour = HOURS[now.weekday()], now.hour + now.minute / 60
        setpoint = 24.0 if opens <= hour < closes else 26.7  # as in the building's file
        if now.weekday() < 5 and self.precool_from <= hour < PEAK[0]:
            setpoint -= self.precooling
        if now.weekday() < 5 and self.late_from <= hour < PEAK[1]:
            setpoint += self.late_offset
        return {SETPOINT: setpoint}
