"""The training loop: progress, evaluations on validation days, and checkpoints."""

import logging
from collections import deque
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from math import ceil
from time import monotonic

import numpy as np

from cosimgym_env.adapters.agent_groups import groups_of
from cosimgym_env.adapters.sb3 import GroupBaseline
from cosimgym_env.errors import CosimError
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.progress import Progress, Task
from cosimgym_env.scenario.training import NO_STEP_LIMIT
from cosimgym_env.training.algorithms import optimizers, pytorch_set_for
from cosimgym_env.training.bootstrap import PartialBootstrap
from cosimgym_env.training.callbacks import Callback, Callbacks, TrainingEvaluation
from cosimgym_env.training.envs import Merit, TrainingEnvs
from cosimgym_env.training.learner import Learner, kind_of_policy
from cosimgym_env.training.policy import Checkpoint, Policy, SharedPolicy, load_policy, policy_of
from cosimgym_env.training.preparation import Preparation
from cosimgym_env.training.runs import (
    CHECKPOINTS,
    Run,
    RunFinished,
    copy_checkpoint,
    cut_curve,
    extend_curve,
    store_validation,
    surrogates_file,
)
from cosimgym_env.training.surrogates import Surrogates
from cosimgym_env.training.teachers import demonstrate, for_teacher, return_of_rule, training_episodes
from cosimgym_env.user_code import users_code

# isort: split
# By now `adapters.sb3` has said which extra to install, if this library is missing.
from stable_baselines3.common.callbacks import BaseCallback

logger = logging.getLogger("cosimgym_env")

_SEEDS_OF_A_RUN = 2**32
_LEAST_TURNS = 10
#: Of a time limit, the share that a run on surrogates may spend in scoring on the real simulators.
_SHARE_FOR_SCORING = 0.15
#: Of a time limit, the share after which the MPC begins no further episodes for imitation.
_SHARE_FOR_THE_MPC = 0.25


class _TimeIsUp(Exception):
    """Ends learning in the middle of an update."""


class _CallbackStops(Exception):
    """Ends learning just after an evaluation."""


class Trainer:
    """Making one checks the `training` block. `learn` then trains into a run, after `restore` to resume."""

    def __init__(
        self,
        compiled: CompiledScenario,
        callbacks: Callback | Sequence[Callback] = (),
        preparation: Preparation | None = None,
    ) -> None:
        self._callbacks = Callbacks(callbacks)
        preparation = preparation or Preparation(compiled)
        self._compiled = compiled
        self._plan, self._config = compiled.plan, compiled.loaded.scenario.training
        self._steps, self._seconds = 0, 0.0
        self._best: Merit | None = None
        self._began, self._evaluations_done = monotonic(), 0
        self._seconds_of_scoring = 0.0
        self._rule: float | None = None
        self._envs = TrainingEnvs(compiled, preparation)
        groups = groups_of(self._plan) if compiled.loaded.scenario.has_shared_policy else [None]
        self._learners = [
            Learner(compiled, self._envs.learning, group, self._done, self._diverged) for group in groups
        ]
        #: The one whose turn it is.
        self._learner = self._learners[0]
        if self._config.group_critic:
            self._envs.stagger(self._learner.model.n_steps)

    @property
    def surrogates(self) -> Surrogates | None:
        return self._envs.surrogates

    def close(self) -> None:
        self._envs.close()

    def restore(self, run: Run) -> None:
        """Take up the run's latest checkpoint, if it has any. An off-policy algorithm refills its buffer."""
        readable = _readable_checkpoints(run)
        if readable:
            which = "last" if "last" in readable else "best"
            self._load(run, which, readable[which])
        if "best" in readable:  # an earlier release may have scored it on other days
            best = load_policy(run, "best")
            best.check(self._plan)
            self._best = self._envs.score(best.predict)
        cut_curve(run, self._steps)

    def learn(self, run: Run, progress: bool) -> None:
        config, model = self._config, self._learner.model
        if not self._steps:
            store_validation(run, self._envs.validation)
        if progress and self._compiled.loaded.scenario.agents:
            print(kind_of_policy(self._learners), flush=True)
        self._rule = self._return_of_rule() if progress else None
        self._seed()
        self._began, self._evaluations_done = monotonic() - self._seconds, self._evaluations_due()
        if self.surrogates:
            self.surrogates.write(surrogates_file(run))
            self._began -= 0 if self._steps else self.surrogates.seconds
            if progress:
                print(self.surrogates.description, flush=True)
        if config.imitation_episodes and not self._steps:
            self._imitate(config.imitation_episodes, progress)
        self._seconds = monotonic() - self._began
        self._learning_from = self._steps, self._done()
        total = None if config.steps == NO_STEP_LIMIT else config.steps
        callback = _Callback(self, run, Task(str(run.folder), total, "steps", self._steps, progress))
        callbacks: list[BaseCallback] = [callback]
        if config.group_size > 1:
            callbacks.append(GroupBaseline(config.group_size))
        callbacks += self._callbacks.of_sb3
        if isinstance(config.bootstrap, float):
            callbacks.append(PartialBootstrap(config.bootstrap))
        if config.time_limit:
            for optimizer in (each for learner in self._learners for each in optimizers(learner.model)):
                optimizer.register_step_post_hook(self._stop_at_time_limit)
        try:
            with closing(callback.progress), pytorch_set_for(model), suppress(_CallbackStops):
                # What a callback raises must keep its type, as Optuna needs in order to prune.
                with nullcontext() if self._callbacks else users_code(config.algorithm), suppress(_TimeIsUp):
                    self._learn(callbacks)
                self._evaluate(run, callback.progress)
        except KeyboardInterrupt:
            self._save(run, self._checkpoint(), None)
            logger.warning(
                "Interrupted at %s steps. Go on with: cosimgym train --resume %s", self._steps, run.folder
            )
            raise

    def on_step(self, progress: Task) -> None:
        self._steps = sum(each.steps for each in self._learners)
        self._stop_at_time_limit()
        # Imitation may have used up a part of the time limit, and tells nothing of the pace of learning.
        steps, done = self._steps - self._learning_from[0], self._done() - self._learning_from[1]
        progress.reach(self._steps, self._steps + round(steps * (1 - self._done()) / max(done, 1e-9)))

    def on_rollout_start(self, run: Run, progress: Task) -> None:
        learner = self._learner
        learner.follow_schedule(self._done())
        if hasattr(learner.model, "rollout_buffer"):  # an off-policy rollout is often a single step
            learner.check_weights()
        limit = self._config.time_limit or np.inf
        if self.surrogates and self.surrogates.is_refit_due(self._steps, self._done(), limit - self._seconds):
            self._refit(run, progress)
        if self._evaluations_done == self._evaluations_due():
            return
        if (
            self.surrogates
            and self._seconds_of_scoring > _SHARE_FOR_SCORING * self._seconds
            and limit < np.inf
        ):
            return
        interrupts = self._envs.scoring_interrupts
        if interrupts and not any(each.model.ep_info_buffer for each in self._learners):
            return  # frequent evaluations must not keep learning from ever reaching an episode's end
        self._evaluations_done = self._evaluations_due()
        self._evaluate(run, progress)
        if interrupts:
            self._restart_episodes()

    def _refit(self, run: Run, progress: Task) -> None:
        progress.report("refitting on the policy's own episodes")
        self._envs.refit(self._policy(self._checkpoint()).predict)
        assert self.surrogates
        self.surrogates.write(surrogates_file(run))
        self._restart_episodes()

    def _learn(self, callbacks: list[BaseCallback]) -> None:
        """Several networks take turns, of an episode each."""
        config, learners = self._config, self._learners
        if len(learners) == 1:
            self._learn_for(config.steps - self._steps, callbacks)
            return
        turn = ceil(
            min(self._envs.learnt_length * config.n_envs, config.steps / _LEAST_TURNS / len(learners))
        )
        self._learner.reset()
        while self._steps < config.steps:
            self._learner = min(learners, key=lambda each: each.steps)
            self._learner.take_turn([each for each in learners if each is not self._learner])
            if not self._learn_for(min(turn, config.steps - self._steps), callbacks):
                return

    def _learn_for(self, steps: int, callbacks: list[BaseCallback]) -> bool:
        """False if a callback of Stable-Baselines3 ends the training."""
        learner, end = self._learner, self._steps + steps
        try:
            learner.model.learn(steps * learner.agents, callbacks, reset_num_timesteps=False)
        except RuntimeError:  # PyTorch cannot draw a bin from the NaN of a network that has diverged
            learner.check_weights()
            raise
        return self._steps >= end

    def _return_of_rule(self) -> float | None:
        if not self._compiled.loaded.scenario.evaluation.rule:
            return None
        try:
            validation = self._envs.validation
            return return_of_rule(self._compiled, validation) * self._envs.length / validation.steps
        except CosimError as error:
            logger.warning("The rule's return is not shown: %s.", str(error).rstrip("."))
            return None

    def _imitate(self, count: int, progress: bool) -> None:
        config, teacher = self._config, str(self._config.imitate)
        if progress:
            print(f"Imitating the {teacher} in {count} training episodes.", flush=True)
        compiled = for_teacher(self._envs.for_learning, config)
        assert compiled.plan.agent
        first_seed, steps = (config.seed + 2) * _SEEDS_OF_A_RUN - count, compiled.plan.agent.length
        deadline = monotonic() + _SHARE_FOR_THE_MPC * (config.time_limit or np.inf)
        try:
            with Progress(progress).task(f"the {teacher}", count * steps, "steps") as advance:
                episodes = training_episodes(compiled, count, first_seed)
                shown = demonstrate(
                    compiled,
                    teacher,
                    episodes,
                    advance,
                    lambda: monotonic() < deadline,
                    config.bootstrap is True,
                )
        except CosimError as error:
            raise CosimError(
                f"The {teacher} cannot be imitated: {str(error).rstrip('.')}. "
                "To train without it, set training.imitate to none."
            ) from error
        for learner in self._learners:
            learner.imitate(shown)

    def _load(self, run: Run, which: str, saved: Checkpoint) -> None:
        path, wanted = run.checkpoint(which), self._checkpoint()
        saved.check(self._plan)
        is_alike = (saved.algorithm, saved.hyperparameters) == (wanted.algorithm, wanted.hyperparameters)
        if not is_alike or bool(saved.group) != bool(wanted.group):
            raise CosimError(
                f"{path} holds {saved.algorithm}'s network with {saved.hyperparameters or 'its defaults'}, "
                f"but {run.scenario} asks for another. Undo that change, or start a new run."
            )
        self._steps, self._seconds = saved.steps, saved.seconds
        if self._done() >= 1:
            raise RunFinished(
                f"{run.folder} has finished, after {saved.steps:,} steps in {saved.seconds:.0f} s. "
                "To go on, raise --steps or --time-limit."
            )
        learners = {each.name: each for each in self._learners}
        for number, network in enumerate(saved.networks):
            learners[network.group].load(path, number, network, (saved.steps + number) // len(learners))

    def _seed(self) -> None:
        # Copy i takes the seed plus i, so runs whose seeds are neighbours would otherwise share streams.
        self._envs.learning.seed((self._config.seed + 1) * _SEEDS_OF_A_RUN + self._steps % _SEEDS_OF_A_RUN)

    def _restart_episodes(self) -> None:
        """Start the interrupted episodes again, so that a rolling schedule keeps its place."""
        learning = self._envs.learning
        self._seed()
        learning.set_options([{"start_time": info["time"]} for info in learning.reset_infos])
        self._learner.reset()

    def _stop_at_time_limit(self, *_: object) -> None:
        self._seconds = monotonic() - self._began
        if self._seconds >= (self._config.time_limit or np.inf):
            raise _TimeIsUp

    def _done(self) -> float:
        config = self._config
        return min(1.0, max(self._steps / config.steps, self._seconds / (config.time_limit or np.inf)))

    def _evaluations_due(self) -> int:
        return int(self._done() * self._config.evaluations)

    def _diverged(self) -> CosimError:
        return CosimError(
            f"Training diverged after {self._steps:,} steps: the network's numbers grew without bound. "
            "Lower training.hyperparameters.learning_rate, and keep normalize_observations and "
            "normalize_rewards on. The checkpoints from before that are kept."
        )

    def _evaluate(self, run: Run, progress: Task) -> None:
        checkpoint, began = self._checkpoint(), monotonic()
        merit = self._envs.score(self._policy(checkpoint).predict)
        self._seconds_of_scoring += monotonic() - began
        worst = sum(each.normalized.worst_reward * each.agents for each in self._learners)
        score, best = merit.charged_return(worst), max(merit, self._best or merit).charged_return(worst)
        self._save(run, replace(checkpoint, eval_return=score), merit)
        recent = [each for learner in self._learners for each in learner.take_returns()]
        exploring = float(np.mean(recent)) / self._config.episodes_in_a_row if recent else None
        extend_curve(run, self._steps, round(self._seconds, 2), "" if exploring is None else exploring, score)
        rule = "" if self._rule is None else f", untuned rule {self._rule:.5g}"
        early = " (ends episodes early)" if merit.minus_missed_steps else ""
        progress.report(f"return {score:.5g}{early}, best {best:.5g}{rule}")
        if not self._callbacks.go_on(TrainingEvaluation(run, self._steps, self._seconds, exploring, score)):
            raise _CallbackStops

    def _save(self, run: Run, checkpoint: Checkpoint, merit: Merit | None) -> None:
        checkpoint.save([each.model for each in self._learners], run.checkpoint("last"))
        if self._best is None or (merit and merit > self._best):
            copy_checkpoint(run, "last", "best")
            self._best = merit

    def _checkpoint(self) -> Checkpoint:
        first, *others = (each.checkpoint(self._steps, self._seconds) for each in self._learners)
        return replace(first, others=others)

    def _policy(self, checkpoint: Checkpoint) -> Policy | SharedPolicy:
        policy = policy_of(checkpoint, [each.model.policy for each in self._learners])
        policy.check(self._plan)
        return policy


def _readable_checkpoints(run: Run) -> dict[str, Checkpoint]:
    """Those that are whole. A damaged one is an error only if there is no other."""
    found, errors = {}, []
    for which in CHECKPOINTS:
        if run.checkpoint(which).exists():
            try:
                found[which] = Checkpoint.read(run.checkpoint(which))
            except CosimError as error:
                errors.append(str(error))
    if errors and not found:
        raise CosimError(" ".join([*errors, "Nothing is left to resume from, so start a new run."]))
    for message in errors:
        logger.warning("%s Going on from %s.zip; the damaged file will be replaced.", message, *found)
    return found


class _Callback(BaseCallback):
    """Hands the events of Stable-Baselines3's loop to the trainer."""

    def __init__(self, trainer: Trainer, run: Run, progress: Task) -> None:
        super().__init__()
        self._trainer, self._run, self.progress = trainer, run, progress

    def _on_training_start(self) -> None:
        # All episodes since the last evaluation, and not only 100.
        self.model.ep_info_buffer = deque(self.model.ep_info_buffer or ())

    def _on_step(self) -> bool:
        self._trainer.on_step(self.progress)
        return True

    def _on_rollout_start(self) -> None:
        self._trainer.on_rollout_start(self._run, self.progress)
