"""The envs of a training run, for learning and for scoring. Importing this module imports PyTorch."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from cosimgym_env.adapters.sb3 import CosimVecEnv
from cosimgym_env.env.observations import ObsType
from cosimgym_env.env.vector import make_vector_env, why_not_batched
from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.rollout.batches import batch_size, needs_single_federation
from cosimgym_env.rollout.episodes import merits_in_vector_env
from cosimgym_env.rollout.independence import IndependenceCheck
from cosimgym_env.training.teachers import training_episodes
from cosimgym_env.training.validation import plan_validation

logger = logging.getLogger("cosimgym_env")

_CHECKED_EPISODES = 8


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
    """

    def __init__(self, compiled: CompiledScenario) -> None:
        config = compiled.loaded.scenario.training
        assert compiled.plan.agent
        self._compiled, self._stack, self.length = compiled, ExitStack(), compiled.plan.agent.length
        self.scoring_interrupts = self._must_borrow_copies()
        #: `for_learning` is the scenario without the validation days.
        self.validation, self.for_learning = plan_validation(compiled, not self.scoring_interrupts)
        self.learning = CosimVecEnv(
            self.for_learning,
            config.n_envs,
            bootstrap=config.bootstrap,
            group_size=config.group_size,
            workers=config.workers,
            cluster=config.cluster,
        )
        self._stack.callback(self.learning.close)
        self._scoring = self.learning.vector_env
        if not self.scoring_interrupts:
            copies = batch_size(compiled, len(self.validation.starts))
            longer = compiled.with_length(self.validation.steps)
            self._scoring = make_vector_env(
                copies, longer, None, AutoresetMode.DISABLED, workers=config.workers, cluster=config.cluster
            )
            self._stack.callback(self._scoring.close)

    def score(self, predict: Callable[[ObsType], ArrayLike]) -> Merit:
        merits = merits_in_vector_env(self._scoring, self.validation.episodes, predict)
        returned, missed = merits.mean(axis=0) * self.length / self.validation.steps
        return Merit(-float(missed), float(returned))

    def close(self) -> None:
        self._stack.close()

    def _must_borrow_copies(self) -> bool:
        """Refuses copies that cannot run side by side. It runs federations to check the user's models."""
        compiled, plan = self._compiled, self._compiled.plan
        several = compiled.loaded.scenario.training.n_envs > 1
        if several and plan.broker.port and (reason := why_not_batched(plan, AutoresetMode.DISABLED)):
            raise self._refusal(
                f"each copy needs a federation of its own, because {reason}, but broker.port allows only "
                "one. Set n_envs to 1, or remove broker.port"
            )
        if needs_single_federation(plan) and not several:
            return True
        check = IndependenceCheck(compiled, training_episodes(compiled, _CHECKED_EPISODES))
        if check.is_shared_state and several:
            raise self._refusal(f"the copies affect each other. {check.problem} Or set n_envs to 1")
        if check.problem:
            logger.warning(check.problem)
        return needs_single_federation(plan) or bool(check.problem and not several)

    def _refusal(self, message: str) -> CosimError:
        problems = self._compiled.loaded.problems
        problems.add(("training", "n_envs"), message)
        return problems.error()
