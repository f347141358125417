"""HELICS co-simulations as Gymnasium environments. Importing this package registers `CosimGym-v0`."""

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
]

gymnasium.register(
    "CosimGym-v0",
    entry_point="cosimgym_env.env.single:CosimEnv",
    vector_entry_point="cosimgym_env.env.vector:make_vector_env",
)
