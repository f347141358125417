"""What training finds out about a scenario before it learns. Each of these is costly, and is done once."""

from functools import cached_property
from pathlib import Path

from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.rollout import costs
from cosimgym_env.rollout.batches import most_copies
from cosimgym_env.rollout.independence import IndependenceCheck
from cosimgym_env.runners.episode_clock import episode_clock_observations
from cosimgym_env.training.surrogates import Surrogates
from cosimgym_env.training.teachers import training_episodes
from cosimgym_env.training.validation import Validation, plan_validation

_CHECKED_EPISODES = 8


class Preparation:
    """Nothing here depends on the settings that are derived. `stored` is a run's file of surrogates."""

    def __init__(self, compiled: CompiledScenario, stored: Path | None = None) -> None:
        self._compiled, self._stored = compiled, stored

    @cached_property
    def independence(self) -> IndependenceCheck:
        return IndependenceCheck(self._compiled, training_episodes(self._compiled, _CHECKED_EPISODES))

    @property
    def is_batched(self) -> bool:
        """Whether listed episodes may run side by side."""
        return most_copies(self._compiled) > 1 and not self.independence.problem

    @cached_property
    def episode_clocks(self) -> list[str]:
        return episode_clock_observations(self._compiled)

    @cached_property
    def slow_validation(self) -> tuple[Validation, CompiledScenario]:
        """That of a run on surrogates. It is as short as if the real simulators were learnt on."""
        return plan_validation(self._compiled, not self.episode_clocks, costs.FEW_COPIES)

    @cached_property
    def surrogates(self) -> Surrogates:
        """Raises `CosimError` if they cannot be fitted."""
        compiled, real = self._compiled, self.slow_validation[1]
        if self._stored and self._stored.exists():
            return Surrogates.read(self._stored, real)
        names = costs.federates_to_replace(compiled)
        for name, federate in compiled.plan.federates.items():
            if federate.placement == "remote" and name not in names:
                raise CosimError(f"{name} would still run on a remote worker")
        return Surrogates.fitted(real, names, self.is_batched)

    @cached_property
    def of_surrogates(self) -> "Preparation":
        return Preparation(self.surrogates.scenario)
