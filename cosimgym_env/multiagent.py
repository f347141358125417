"""The `agents` of a scenario, for PettingZoo and for Stable-Baselines3."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cosimgym_env.model_api import require
from cosimgym_env.plan.build import build
from cosimgym_env.scenario.load import ScenarioLike

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv

    from cosimgym_env.adapters.pettingzoo import CosimParallelEnv

__all__ = ["parallel_env", "shared_policy_env"]


def parallel_env(
    scenario: ScenarioLike = "district", overrides: Mapping[str, Any] | None = None
) -> "CosimParallelEnv":
    """A PettingZoo `ParallelEnv`, in which a step of all agents is one HELICS time grant.

    `scenario` is a path, a bundled name or a dict, and `overrides` maps dotted paths in it to values.
    """
    require("pettingzoo", "multiagent")
    from cosimgym_env.adapters.pettingzoo import CosimParallelEnv

    return CosimParallelEnv(build(scenario, overrides, per_agent=True))


def shared_policy_env(
    scenario: ScenarioLike = "district",
    copies: int = 1,
    overrides: Mapping[str, Any] | None = None,
    *,
    bootstrap: bool = True,
) -> "VecEnv":
    """A Stable-Baselines3 `VecEnv` with a slot for each agent of each copy, to train one policy for all.

    Without `bootstrap`, the policy learns that nothing counts after an episode's end.
    """
    from cosimgym_env.adapters.shared_policy import SharedPolicyVecEnv

    return SharedPolicyVecEnv(build(scenario, overrides, per_agent=True), copies, bootstrap)
