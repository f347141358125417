"""The keys of `training`, which `cosimgym train` reads."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator, model_validator

from cosimgym_env.scenario.config import Config
from cosimgym_env.scenario.quantities import Duration

Algorithm = Literal["PPO", "SAC", "TD3", "DQN", "A2C"]
#: The `steps` of a training that only its time limit ends.
NO_STEP_LIMIT = 10**12
_Deviations = Annotated[list[Annotated[float, Field(gt=0, le=10)]], Field(min_length=2, max_length=2)]


class Training(Config):
    """The `training` block. `hyperparameters` are checked when training starts, against the algorithm."""

    algorithm: Algorithm = "PPO"
    policy: Literal["shared", "central"] | None = None
    derive: bool | None = None
    surrogate: Literal["auto"] | bool | None = None
    imitate: Literal["auto", "optimum", "mpc", "rule", "none"] | None = None
    imitation_episodes: Annotated[int, Field(ge=1)] | None = None
    steps: Annotated[int, Field(ge=1)] = 100_000
    time_limit: Duration | None = None
    n_envs: Annotated[int, Field(ge=1)] = 1
    workers: Annotated[int, Field(ge=1)] | None = None
    cluster: str | None = None
    group_size: Annotated[int, Field(ge=1)] = 1
    group_critic: bool = False
    optimizer: Literal["Adam", "SOAP"] = "Adam"
    exploration: _Deviations | None = None
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    hyperparameters: dict[str, Any] = {}
    normalize_observations: bool = True
    normalize_rewards: bool = True
    bootstrap: bool | Annotated[float, Field(gt=0, lt=1)] = True
    episodes_in_a_row: Annotated[int, Field(ge=1)] = 1
    evaluations: Annotated[int, Field(ge=1)] = 20

    @property
    def is_derived(self) -> bool:
        """Whether the keys that are left out are derived from the scenario, and do not get their defaults."""
        return self.algorithm == "PPO" and not self.hyperparameters if self.derive is None else self.derive

    @property
    def may_use_surrogates(self) -> bool:
        return self.is_derived if self.surrogate is None else bool(self.surrogate)

    @property
    def may_imitate(self) -> bool:
        return self.imitate != "none" if self.imitate else self.is_derived

    @property
    def own_exploration(self) -> str | None:
        """A hyperparameter that sets how much the policy explores."""
        network = self.hyperparameters.get("policy_kwargs")
        written = {*self.hyperparameters, *(network if isinstance(network, dict) else ())}
        return next((key for key in ("ent_coef", "log_std_init", "use_sde") if key in written), None)

    @field_validator("imitate", mode="before")
    @classmethod
    def _from_switch(cls, written: Any) -> Any:
        return ("auto" if written else "none") if isinstance(written, bool) else written

    @model_validator(mode="after")
    def _fits_the_algorithm(self) -> "Training":
        if self.algorithm != "PPO":
            wanted = {"derive": self.derive, "group_critic": self.group_critic, "imitate": self.may_imitate}
            wanted |= {"optimizer": self.optimizer != "Adam", "exploration": bool(self.exploration)}
            if key := next(filter(wanted.get, wanted), None):
                raise ValueError(f"{key} works only with PPO; remove it, or choose PPO")
        if self.exploration and self.own_exploration:
            raise ValueError(f"exploration replaces the hyperparameter {self.own_exploration}; remove one")
        if self.imitation_episodes and not self.may_imitate:
            raise ValueError("nothing is imitated; remove imitation_episodes, or set imitate")
        return self

    @model_validator(mode="after")
    def _groups_fit(self) -> "Training":
        if self.group_size > 1 and self.algorithm not in ("PPO", "A2C"):
            raise ValueError(f"{self.algorithm} has no use for groups; set group_size to 1, or choose PPO")
        if isinstance(self.bootstrap, float) and self.algorithm not in ("PPO", "A2C"):
            raise ValueError(
                f"{self.algorithm} takes no share for bootstrap; write true or false, or choose PPO"
            )
        is_open = {"n_envs", "group_size"} - self.model_fields_set if self.is_derived else set()
        if self.group_critic and self.group_size == 1 and "group_size" not in is_open:
            raise ValueError("group_critic compares the copies of a group; set group_size to 2 or more")
        if self.n_envs % self.group_size and not is_open:
            raise ValueError(f"n_envs ({self.n_envs}) must be a multiple of group_size ({self.group_size})")
        return self
