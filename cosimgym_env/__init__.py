"""HELICS co-simulations as Gymnasium environments. Importing this package registers `CosimGym-v0`."""

from cosimgym_env.errors import (
    CausalityError,
    CosimError,
    FederateError,
    ParameterError,
    ScenarioError,
    StartupSyncError,
)
from cosimgym_env.model import Clock, Episode, Model, Port, Setting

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
    "Setting",
    "StartupSyncError",
]
