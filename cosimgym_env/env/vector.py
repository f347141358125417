"""Many copies of `CosimGym-v0` in one federation."""

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from cosimgym_env.env.engine import Engine
from cosimgym_env.env.recorder import BatchRecorder, Folder, new_recording, topics_to_record
from cosimgym_env.env.rewards import split_terms
from cosimgym_env.env.schedule import drawn_seeds, each_seed, reset_mask
from cosimgym_env.env.separate_federations import SeparateFederations
from cosimgym_env.env.snapshot import Snapshot, restore_snapshot, take_snapshot
from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.build import CompiledScenario, build
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.plan.episodes import listed
from cosimgym_env.results.graph import federation_svg
from cosimgym_env.results.recording import Recording
from cosimgym_env.scenario.load import ScenarioLike

logger = logging.getLogger("cosimgym_env")

AnyVectorEnv = VectorEnv[Any, Any, Any]


def make_vector_env(
    num_envs: int = 1,
    scenario: ScenarioLike | CompiledScenario = "house",
    overrides: Mapping[str, Any] | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    render_mode: str | None = None,
    record: Folder | None = None,
    record_topics: Sequence[str] | None = None,
    workers: int | None = None,
    cluster: Any = None,
    max_episode_steps: int | None = None,
) -> AnyVectorEnv:
    """What `gym.make_vec` calls: one federation for all copies or, where that cannot be, one each.

    `workers` spreads the copies over that many processes: on this machine, or on the Dask `cluster`.
    """
    modes = {name: mode for mode in AutoresetMode for name in (mode, mode.value)}
    if autoreset_mode not in modes:
        raise CosimError(
            f"Unknown autoreset_mode. {suggest(autoreset_mode, [mode.value for mode in AutoresetMode])}"
        )
    _check_count("num_envs", num_envs)
    if max_episode_steps is not None:
        _check_count("max_episode_steps", max_episode_steps)
    compiled = build(scenario, overrides, topics_to_record(record, record_topics))
    plan, mode = compiled.plan, modes[autoreset_mode]
    recording = new_recording(record, plan, has_copies=True) if plan.agent and record is not None else None
    make = partial(_make_in_this_process, compiled, mode, render_mode, max_episode_steps)
    if workers is None and cluster is None:
        return make(num_envs, recording)
    from cosimgym_env.env.workers.vector import WorkerVectorEnv  # most envs are spared this import

    return WorkerVectorEnv(compiled, make, num_envs, recording, workers, cluster)


def _make_in_this_process(
    compiled: CompiledScenario,
    mode: AutoresetMode,
    render_mode: str | None,
    max_episode_steps: int | None,
    num_envs: int,
    recording: Recording | None,
) -> AnyVectorEnv:
    plan = compiled.plan
    if reason := "each is rendered" if render_mode else why_not_batched(plan, mode):
        listens = any(each.placement != "inprocess" for each in plan.federates.values())
        if num_envs > 1 and plan.broker.port and listens:
            raise CosimError(
                f"Each copy needs a federation of its own, because {reason}, but broker.port allows only "
                "one. Use one copy, or remove broker.port."
            )
        logger.info("Each of the %d copies gets a federation of its own, because %s.", num_envs, reason)
        return SeparateFederations(compiled, num_envs, mode, recording, render_mode, max_episode_steps)
    return CosimVectorEnv(compiled, num_envs, mode, recording, max_episode_steps)


def _check_count(name: str, value: Any) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < 1:
        raise CosimError(f"{name} is {value!r}, but must be at least 1, and a whole number.")


def why_not_batched(plan: Plan, mode: AutoresetMode) -> str | None:
    """Why copies cannot share one federation, if they cannot."""
    if plan.agent is None:
        return None
    if plan.agent.reset == "none" and plan.agent.conditions and mode is AutoresetMode.NEXT_STEP:
        return "a copy that goes on after terminating would have to stand still for the reset step"
    if plan.agent.warmup and plan.agent.conditions:
        return "a copy that terminates would have to warm up alone"
    for name, federate in plan.federates.items():
        if federate.needs_cold_reset:
            return f"{name} cannot reset warmly"
        if plan.federates[AGENT].period % federate.period or federate.first_tick:
            return f"the steps of {name} do not line up with the agent's"
    return None


class CosimVectorEnv(AnyVectorEnv):
    """Copy i of a batch seeded s runs exactly as a single env seeded s + i does."""

    def __init__(
        self,
        compiled: CompiledScenario,
        num_envs: int,
        mode: AutoresetMode,
        recording: Recording | None = None,
        max_steps: int | None = None,
    ) -> None:
        self._engine = engine = Engine(compiled, num_envs, max_steps)
        self.plan, self.num_envs, self.autoreset_mode = engine.plan, num_envs, mode
        self.metadata = {"autoreset_mode": mode, "render_modes": []}
        self.single_observation_space, self.observation_names = (
            engine.observations.space,
            engine.observations.names,
        )
        self.single_action_space, self.action_names = engine.actions.space, engine.actions.names
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._ended, self._everyone = np.zeros(num_envs, bool), np.ones(num_envs, bool)
        self._recorder = BatchRecorder(engine, recording) if recording else None

    @property
    def granted_time(self) -> float:
        return self._engine.granted_time

    @property
    def test_episodes(self) -> list[dict[str, Any]]:
        """The episodes of the test periods, each as the arguments of a single env's `reset`."""
        return listed(self.plan, "test")

    @property
    def np_random(self) -> np.random.Generator:
        """Setting it seeds the episodes from the next reset on, with numbers that are drawn from it."""
        return super().np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = generator, -1
        self._engine.seed(np.ones(self.num_envs, bool), drawn_seeds(generator, self.num_envs))

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of each copy, as Gymnasium's own vector envs give it. The copies share them all."""
        return (getattr(self, f"single_{name}" if name.endswith("_space") else name),) * self.num_envs

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Begin episodes in all copies, or in those of the option `reset_mask`."""
        options = dict(options or {})
        mask = reset_mask(options.pop("reset_mask", None), self.num_envs)
        check_partial_reset(mask, self.plan, self.autoreset_mode)
        if seed is not None:
            seeds = each_seed(seed, self.num_envs)
            if isinstance(seed, Integral):
                super().reset(seed=seeds[0])
            seeded = mask & np.array([each is not None for each in seeds])
            self._engine.seed(seeded, [seeds[copy] for copy in np.flatnonzero(seeded).tolist()])
        self._engine.reset(mask, options)
        self._began(mask)
        self._ended &= ~mask
        return self._observe(), self._info(mask)

    def snapshot(self) -> Snapshot:
        """All state of all copies between two steps. Taking it changes nothing."""
        return take_snapshot(self._engine, self._ended)

    def restore(self, state: Snapshot, seed: int | Sequence[int] | None = None) -> tuple[Any, dict[str, Any]]:
        """Let every copy go on from a single env's snapshot, or each from its own in that of as many copies.

        With a `seed`, copy i makes all later random draws as a single env does with `seed + i`.
        """
        seeds = None if seed is None else each_seed(seed, self.num_envs)
        self._ended = restore_snapshot(self._engine, state, seeds)
        self._began(self._everyone)
        return self._observe(), self._info(self._everyone)

    def step(self, actions: Any) -> tuple[Any, NDArray[np.float64], Mask, Mask, dict[str, Any]]:
        has_ended = np.count_nonzero(self._ended)  # quicker than `any`
        outcome = self._step_and_reset(actions, self._ended) if has_ended else self._step_all(actions)
        if self._recorder:  # last, so that a full disk leaves the copies in order
            self._recorder.commit()
        return outcome

    def close_extras(self, **_options: Any) -> None:
        try:
            self._engine.close()
        finally:
            if self._recorder:
                self._recorder.flush()

    def _repr_svg_(self) -> str:
        return federation_svg(self.plan)

    def _began(self, mask: Mask) -> None:
        if self._recorder:
            self._recorder.begin(mask)

    def _step_all(self, actions: Any) -> tuple[Any, NDArray[np.float64], Mask, Mask, dict[str, Any]]:
        applied, rewards, terms, terminated, truncated = self._step(actions)
        self._ended = ended = terminated | truncated
        info = self._info(self._everyone, applied, terms)
        if self.autoreset_mode is AutoresetMode.SAME_STEP and ended.any():
            final = {
                "final_obs": self._each_observation(ended),
                "final_info": self._info(ended, applied, terms),
            }
            self._engine.reset(ended)
            self._began(ended)
            self._ended = np.zeros_like(ended)
            info = self._info(self._everyone, applied, terms, ~ended) | _masked(final, ended)
        return self._observe(), rewards, terminated, truncated, info

    def _step(
        self, actions: Any, ignored: Mask | None = None
    ) -> tuple[Any, NDArray[np.float64], dict[str, Any], Mask, Mask]:
        engine, count = self._engine, self.num_envs
        applied, reward, terms, terminated = engine.step(actions, ignored)
        terms = {name: _by_copy(value, count) for name, value in terms.items()}
        truncated = engine.ends <= engine.time.tick
        applied, rewards = applied.reshape(count, -1), _by_copy(reward, count)
        terminated = np.zeros(count, bool) if terminated is False else _by_copy(terminated, count)
        if self._recorder:
            self._recorder.take(~self._ended, applied, rewards, *terms.values(), terminated, truncated)
        return applied, rewards, terms, terminated, truncated

    def _step_and_reset(
        self, actions: Any, resetting: Mask
    ) -> tuple[Any, NDArray[np.float64], Mask, Mask, dict[str, Any]]:
        """The step after an episode's end: those copies ignore their action and give a first observation."""
        engine, stepping, everyone = self._engine, ~resetting, np.ones_like(resetting)
        if self.autoreset_mode is AutoresetMode.DISABLED:
            raise CosimError(
                f"The episode of copy {resetting.argmax()} has ended, and autoreset is disabled. "
                "Call reset(options={'reset_mask': ended})."
            )
        if not stepping.any():
            engine.reset(resetting)
            self._began(resetting)
            self._ended = stepping
            return (
                self._observe(),
                np.zeros(self.num_envs),
                stepping.copy(),
                stepping.copy(),
                self._info(everyone),
            )
        # All copies step together. These take that step in a dry run of their new episode, not in the
        # state that ended the last one, which a model may be unable to go on from.
        engine.actions.physical(actions, resetting)  # a wrong action is refused before anything changes
        engine.reset(resetting)
        applied, rewards, terms, terminated, truncated = self._step(actions, resetting)
        engine.reset_again()
        self._began(resetting)
        terminated, truncated = terminated & stepping, truncated & stepping
        self._ended = terminated | truncated
        info = self._info(everyone, applied, terms, stepping)
        return self._observe(), np.where(stepping, rewards, 0.0), terminated, truncated, info

    def _observe(self) -> Any:
        observations = self._engine.observations
        return observations.shaped(observations.rows)

    def _each_observation(self, mask: Mask) -> NDArray[Any]:
        observations, each = self._engine.observations, np.full(self.num_envs, None)
        for copy in np.flatnonzero(mask).tolist():
            each[copy] = observations.shaped(observations.rows[copy])
        return each

    def _info(
        self, mask: Mask, applied: Any = None, terms: Any = None, stepped: Mask | None = None
    ) -> dict[str, Any]:
        info = _masked({"time": self._engine.time.local_times()}, mask)
        if applied is not None:
            stepped = mask if stepped is None else stepped
            if self.plan.agent and self.plan.agent.constraints:
                terms, constraints = split_terms(terms)
                info |= _masked({"constraints": _masked(constraints, stepped)}, stepped)
            info |= _masked({"reward_terms": _masked(terms, stepped), "action": applied}, stepped)
        return info


def check_partial_reset(mask: Mask, plan: Plan, mode: AutoresetMode) -> None:
    """For copies that share a federation."""
    assert plan.agent
    if plan.agent.reset == "none" and mode is AutoresetMode.NEXT_STEP and not mask.all():
        raise CosimError("With `reset: none`, a reset_mask needs the autoreset_mode SameStep or Disabled.")
    if plan.agent.warmup and plan.agent.reset != "none" and not mask.all():
        raise CosimError("Copies warm up together, so with `warmup` all of them must reset at once.")


def _by_copy(value: Any, copies: int) -> NDArray[Any]:
    return value if type(value) is np.ndarray and value.ndim else np.full(copies, value)


def _masked(values: dict[str, Any], mask: Mask) -> dict[str, Any]:
    """Gymnasium's form of a batch's info: beside each key, the copies that it holds for."""
    masked = values.copy()
    for key in values:
        masked["_" + key] = mask.copy()
    return masked
