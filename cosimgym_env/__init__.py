"""HELICS co-simulations as Gymnasium environments. Importing this package registers `CosimGym-v0`."""

from typing import TYPE_CHECKING, Any

import gymnasium

from cosimgym_env.errors import (
    CausalityError,
    CosimError,
    FederateError,
    ParameterError,
    ScenarioError,
    StartupSyncError,
)
from cosimgym_env.manager import ScenarioManager
from cosimgym_env.model import Clock, Episode, Model, Port, Setting

if TYPE_CHECKING:
    from cosimgym_env.check import check_model

__all__ = [
    "CausalityError",
    "Clock",
    "CosimError",
    "Episode",
    "FederateError",
    "Model",
    "ParameterError",
    "Port",
    "ScenarioError",
    "ScenarioManager",
    "Setting",
    "StartupSyncError",
    "check_model",
]

gymnasium.register(
    "CosimGym-v0",
    entry_point="cosimgym_env.env.single:CosimEnv",
    vector_entry_point="cosimgym_env.env.vector:make_vector_env",
    # Gymnasium's passive checker cannot step an env whose first reset raised. The tests run the full one.
    disable_env_checker=True,
)


def __getattr__(name: str) -> Any:
    if name == "check_model":  # it loads HELICS, which planning does without
        from cosimgym_env.check import check_model

        return check_model
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
