"""The envs of a training run, for learning and for scoring. Importing this module imports PyTorch."""

import logging
from collections.abc import Callable
from contextlib import ExitStack

from gymnasium.vector import AutoresetMode
from numpy.typing import ArrayLike

from cosimgym_env.adapters.sb3 import CosimVecEnv
from cosimgym_env.env.observations import ObsType
from cosimgym_env.env.vector import make_vector_env, why_not_batched
from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import Plan
from cosimgym_env.plan.episodes import listed
from cosimgym_env.rollout.batches import batch_size, needs_single_federation
from cosimgym_env.rollout.episodes import ResetArguments, returns_in_vector_env
from cosimgym_env.rollout.independence import IndependenceCheck

logger = logging.getLogger("cosimgym_env")

# An evaluation takes more episodes where there are more env copies, within these bounds.
_LEAST_EPISODES, _MOST_EPISODES = 8, 128


def scoring_episodes(plan: Plan, n_envs: int) -> list[ResetArguments]:
    """The arguments of `reset` for the training episodes that give the learning curve."""
    return listed(plan, "train", min(_MOST_EPISODES, _LEAST_EPISODES + n_envs))


class TrainingEnvs:
    """The copies that learn, and those that score the policy: always on the same training episodes.

    Scoring has a federation of its own, which stays open. Where only one federation can run, it borrows
    the learning copies, and `scoring_interrupts` is true: they must be reset afterwards.
    """

    def __init__(self, compiled: CompiledScenario) -> None:
        plan, config = compiled.plan, compiled.loaded.scenario.training
        self._compiled, self._stack = compiled, ExitStack()
        self.episodes = scoring_episodes(plan, config.n_envs)
        if not self.episodes:
            raise CosimError(
                "No multiple of agent.episode.align leaves room for an episode; make it smaller."
            )
        reason = why_not_batched(plan, AutoresetMode.DISABLED)
        if reason and config.n_envs > 1 and plan.broker.port:
            raise self._refusal(
                f"each copy needs a federation of its own, because {reason}, but broker.port allows only "
                "one. Set n_envs to 1, or remove broker.port"
            )
        self.learning = CosimVecEnv(
            compiled,
            config.n_envs,
            bootstrap=config.bootstrap,
            group_size=config.group_size,
            workers=config.workers,
            cluster=config.cluster,
        )
        self._stack.callback(self.learning.close)
        self._scoring = self.learning.vector_env
        self.scoring_interrupts = needs_single_federation(plan)

    def prepare_scoring(self) -> None:
        """Call this once, before the first reset, since it runs federations to check the user's models."""
        compiled, several = self._compiled, self.learning.num_envs > 1
        config = compiled.loaded.scenario.training
        if self.scoring_interrupts and not several:
            return
        check = IndependenceCheck(compiled, self.episodes)
        if check.is_shared_state and several:
            raise self._refusal(f"the copies affect each other. {check.problem} Or set n_envs to 1")
        if check.problem:
            logger.warning(check.problem)
            self.scoring_interrupts |= not several
        if not self.scoring_interrupts:
            copies = batch_size(compiled, len(self.episodes))
            self._scoring = make_vector_env(
                copies, compiled, None, AutoresetMode.DISABLED, workers=config.workers, cluster=config.cluster
            )
            self._stack.callback(self._scoring.close)

    def score(self, predict: Callable[[ObsType], ArrayLike]) -> float:
        """The mean return. Test days are never used to select a checkpoint."""
        return float(returns_in_vector_env(self._scoring, self.episodes, predict).mean())

    def close(self) -> None:
        self._stack.close()

    def _refusal(self, message: str) -> CosimError:
        problems = self._compiled.loaded.problems
        problems.add(("training", "n_envs"), message)
        return problems.error()
