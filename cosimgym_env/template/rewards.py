"""A reward term to start from."""

from typing import Any


def wear(step: Any, power: str, cost_per_kw: float) -> float:
    """Charge each change of the pump's power. The arguments after `step` are the term's `parameters`."""
    now = step.values[power]
    before = step.state.get("power", now)  # `state` is empty when an episode begins
    step.state["power"] = now
    return -cost_per_kw * abs(now - before)
