"""The keys of `training`, which `cosimgym train` reads."""

from typing import Annotated, Any, Literal

from pydantic import Field

from cosimgym_env.scenario.block import Block
from cosimgym_env.scenario.quantities import Duration

Algorithm = Literal["PPO", "SAC", "TD3", "DQN", "A2C"]


class Training(Block):
    algorithm: Algorithm = "PPO"
    steps: Annotated[int, Field(ge=1)] = 100_000
    time_limit: Duration | None = None
    n_envs: Annotated[int, Field(ge=1)] = 1
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    hyperparameters: dict[str, Any] = {}
    normalize_observations: bool = True
    normalize_rewards: bool = True
    bootstrap: bool = True
    evaluations: Annotated[int, Field(ge=1)] = 20
