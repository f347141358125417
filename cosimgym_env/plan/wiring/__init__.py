"""The plan as HELICS will see it: its federates, their publications, and who waits for whom.

This is a pure function of the plan, so every process works it out for itself.
"""

from cosimgym_env.plan.wiring.build import wire
from cosimgym_env.plan.wiring.data import (
    BEFORE,
    REPEAT,
    STEPS,
    FederateWiring,
    Forecast,
    PublicationPlan,
    Wiring,
)
from cosimgym_env.plan.wiring.solvers import PREVIOUS

__all__ = [
    "BEFORE",
    "PREVIOUS",
    "REPEAT",
    "STEPS",
    "FederateWiring",
    "Forecast",
    "PublicationPlan",
    "Wiring",
    "wire",
]
