"""The envs of a training run, for learning and for scoring. Importing this module imports PyTorch."""

import logging
from collections.abc import Callable
from contextlib import closing
from math import ceil
from typing import NamedTuple

from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from cosimgym_env.adapters.sb3 import CosimVecEnv
from cosimgym_env.env.observations import ObsType
from cosimgym_env.env.vector import CosimVectorEnv, make_vector_env, why_not_batched
from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import Plan
from cosimgym_env.rollout.batches import batch_size, needs_single_federation
from cosimgym_env.rollout.episodes import merits_in_vector_env
from cosimgym_env.training.episodes_in_a_row import in_a_row
from cosimgym_env.training.preparation import Preparation
from cosimgym_env.training.validation import plan_validation

logger = logging.getLogger("cosimgym_env")


class Merit(NamedTuple):
    """For the length of one episode. Of two, the greater is better, so terminating early never wins."""

    minus_missed_steps: float
    mean_return: float

    def charged_return(self, worst_reward: float) -> float:
        """Each missed step counts as one with that reward."""
        return self.mean_return - self.minus_missed_steps * worst_reward


class TrainingEnvs:
    """The copies that learn, and those that score the policy on the validation days.

    Scoring has a federation of its own, which stays open. Where only one federation can run, it borrows
    the learning copies, and `scoring_interrupts` is true: they must be reset afterwards.

    The copies that learn may run on `surrogates`. Scoring always runs the real scenario.
    """

    def __init__(self, compiled: CompiledScenario, preparation: Preparation) -> None:
        config = compiled.loaded.scenario.training
        assert compiled.plan.agent
        self._compiled, self._config = compiled, config
        #: The steps of the scenario's own episode, and of one in the copies that learn.
        self.length = compiled.plan.agent.length
        self.learnt_length = self.length * config.episodes_in_a_row
        self.surrogates = preparation.surrogates if config.surrogate is True else None
        if self.surrogates:
            #: `for_learning` is the scenario without the validation days.
            self.validation, self.for_learning = preparation.slow_validation[0], self.surrogates.scenario
            self.scoring_interrupts = self._must_borrow_copies(
                self.for_learning.plan, preparation.of_surrogates
            )
        else:
            self.scoring_interrupts = self._must_borrow_copies(compiled.plan, preparation)
            may_be_longer = not (self.scoring_interrupts or preparation.episode_clocks)
            self.validation, self.for_learning = plan_validation(compiled, may_be_longer, config.n_envs)
        self.learning = CosimVecEnv(
            self._as_learnt(self.for_learning),
            config.n_envs,
            bootstrap=bool(config.bootstrap),
            group_size=config.group_size,
            workers=config.workers,
            cluster=config.cluster,
        )
        self._is_batched = not self.surrogates or preparation.is_batched
        borrows = self.scoring_interrupts and not self.surrogates
        self._scoring = self.learning.vector_env if borrows else self._for_scoring()

    def stagger(self, rollout: int) -> None:
        """Let a rollout that is shorter than an episode show every part of one, if episodes are drawn."""
        assert self._compiled.plan.agent
        if self._compiled.plan.agent.reset == "random":
            self.learning.stagger(rollout, ceil(self.learnt_length / rollout))

    def score(self, predict: Callable[[ObsType], ArrayLike]) -> Merit:
        merits = merits_in_vector_env(self._scoring, self.validation.episodes, predict)
        returned, missed = merits.mean(axis=0) * self.length / self.validation.steps
        return Merit(-float(missed), float(returned))

    def refit(self, predict: Callable[[ObsType], ArrayLike]) -> None:
        """Fit the surrogates to what that policy does too. The learning copies must be reset afterwards."""
        assert self.surrogates
        if needs_single_federation(self._compiled.plan) or not self._is_batched:
            self._scoring.close()
            self._scoring = self._for_scoring()
        self.surrogates = self.surrogates.refitted(predict, self._config.seed, self._is_batched)
        self.learning.close()
        self.learning.vector_env = self._vector_env(
            self._config.n_envs, self._as_learnt(self.surrogates.scenario)
        )

    def close(self) -> None:
        with closing(self.learning):
            self._scoring.close()

    def _as_learnt(self, compiled: CompiledScenario) -> CompiledScenario:
        compiled = in_a_row(compiled, self._config.episodes_in_a_row)
        return compiled.per_agent() if compiled.loaded.scenario.has_shared_policy else compiled

    def _for_scoring(self) -> CosimVectorEnv:
        copies = batch_size(self._compiled, len(self.validation.starts)) if self._is_batched else 1
        return self._vector_env(copies, self._compiled.with_length(self.validation.steps))

    def _vector_env(self, copies: int, compiled: CompiledScenario) -> CosimVectorEnv:
        workers, cluster = self._config.workers, self._config.cluster
        return make_vector_env(
            copies, compiled, None, AutoresetMode.DISABLED, workers=workers, cluster=cluster
        )

    def _must_borrow_copies(self, plan: Plan, preparation: Preparation) -> bool:
        """Refuses copies that cannot run side by side. It runs federations to check the user's models."""
        several = self._config.n_envs > 1
        if several and plan.broker.port and (reason := why_not_batched(plan, AutoresetMode.DISABLED)):
            raise self._refusal(
                f"each copy needs a federation of its own, because {reason}, but broker.port allows only "
                "one. Set n_envs to 1, or remove broker.port"
            )
        if needs_single_federation(plan) and not several:
            return True
        check = preparation.independence
        if check.is_shared_state and several:
            raise self._refusal(f"the copies affect each other. {check.problem} Or set n_envs to 1")
        if check.problem:
            logger.warning(check.problem)
        return needs_single_federation(plan) or bool(check.problem and not several)

    def _refusal(self, message: str) -> CosimError:
        problems = self._compiled.loaded.problems
        problems.add(("training", "n_envs"), message)
        return problems.error()
