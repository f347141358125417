"""HELICS co-simulations as Gymnasium environments. Importing this package registers `CosimGym-v0`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

import gymnasium

from cosimgym_env import cpp_runtime
from cosimgym_env.errors import (
    CausalityError,
    CosimError,
    FederateError,
    ParameterError,
    ScenarioError,
    StartupSyncError,
)
from cosimgym_env.manager import ScenarioManager
from cosimgym_env.model_api import Clock, Episode, Model, Port, Programme, Setting, Source, Values

if TYPE_CHECKING:
    from cosimgym_env.calibration.calibrate import calibrate
    from cosimgym_env.check import check_model
    from cosimgym_env.evaluation.comparison import evaluate
    from cosimgym_env.evaluation.grid import evaluate_grid
    from cosimgym_env.results import load_recording
    from cosimgym_env.training.export import export_policy
    from cosimgym_env.training.policy import load_policy
    from cosimgym_env.training.seeds import train_seeds
    from cosimgym_env.training.train import train

__all__ = [
    "CausalityError",
    "Clock",
    "CosimError",
    "Episode",
    "FederateError",
    "Model",
    "ParameterError",
    "Port",
    "Programme",
    "ScenarioError",
    "ScenarioManager",
    "Setting",
    "Source",
    "StartupSyncError",
    "Values",
    "calibrate",
    "check_model",
    "evaluate",
    "evaluate_grid",
    "export_policy",
    "load_policy",
    "load_recording",
    "train",
    "train_seeds",
]

cpp_runtime.protect_cpp_runtime()

gymnasium.register(
    "CosimGym-v0",
    entry_point="cosimgym_env.env.single:CosimEnv",
    vector_entry_point="cosimgym_env.env.vector:make_vector_env",
    # Gymnasium's passive checker cannot step an env whose first reset raised. The tests run the full one.
    disable_env_checker=True,
    # The env enforces the order of calls itself, since `restore` can take the place of `reset`.
    order_enforce=False,
)


# Imported when first used, since they load HELICS, PyTorch or PyArrow.
_LATE = {
    "calibrate": "calibration.calibrate",
    "check_model": "check",
    "evaluate": "evaluation.comparison",
    "evaluate_grid": "evaluation.grid",
    "export_policy": "training.export",
    "load_policy": "training.policy",
    "load_recording": "results",
    "train": "training.train",
    "train_seeds": "training.seeds",
}


def __getattr__(name: str) -> Any:
    if name not in _LATE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LATE[name]}"), name)
