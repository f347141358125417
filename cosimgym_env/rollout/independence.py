"""Checks that env copies in one process do not affect each other.

A user's model may keep state outside its object, as in a simulator's global engine, or may mix the rows
of its arrays. A reward function may keep state in a global variable. The copies then run without an error,
and give wrong numbers.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from cosimgym_env.env.observations import ObsType
from cosimgym_env.env.vector import make_vector_env
from cosimgym_env.errors import CosimError
from cosimgym_env.importers.cosimgym.checkout.model import CheckoutModel
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.episodes import windows
from cosimgym_env.rollout.episodes import ResetArguments
from cosimgym_env.scenario.load import bundled_folder

_MOST_STEPS = 1000
_PLAIN_ADVICE = "If a model keeps state outside its object, set `one_per_process = True` on its class."
_VECTORISED_ADVICE = "A vectorised model must not mix the rows of its arrays, since each row is one copy."
_FMU_ADVICE = (
    'If an FMU has global variables, set canBeInstantiatedOnlyOncePerProcess="true" in its '
    "modelDescription.xml."
)
_CHECKOUT_ADVICE = "A model of a checkout must keep its state in its object, and not in its class or module."
_REWARD_ADVICE = "A reward function must keep its state in `step.state`."
_WARMUP_ADVICE = "A controller that has state must be a class, and keep that state in its object."


def advice_on_sharing(compiled: CompiledScenario) -> dict[str, str]:
    """For each piece of the user's code that serves several copies in one process, how to part them."""
    found = {}
    for name, model in compiled.models.items():
        federate = compiled.plan.federates[name]
        if federate.one_per_process:
            continue
        if federate.model == "fmu":
            found[name] = _FMU_ADVICE
        elif model is CheckoutModel:
            found[name] = _CHECKOUT_ADVICE
        elif not model.__module__.startswith("cosimgym_env."):
            found[name] = _VECTORISED_ADVICE if model.vectorised else _PLAIN_ADVICE
    for name, function in compiled.functions.items():
        if not _is_bundled(function):
            found[f"the reward term '{name}'"] = _REWARD_ADVICE
    if compiled.warmup and not _is_bundled(compiled.warmup[0]):
        found["the controller of the warm-up"] = _WARMUP_ADVICE
    return found


def _is_bundled(code: Callable[..., Any]) -> bool:
    file = getattr(sys.modules.get(getattr(code, "__module__", "")), "__file__", None)
    return file is not None and Path(file).resolve().is_relative_to(bundled_folder().resolve())


class IndependenceCheck:
    """Runs two episodes with random actions side by side, and then each alone, one federation at a time.

    `problem` is None if the results agree, and else a sentence with the fix. `is_shared_state` tells that
    the other copy is the cause: alone, the episodes ran without an error and could be repeated.
    """

    def __init__(self, compiled: CompiledScenario, episodes: Sequence[ResetArguments]) -> None:
        agent = compiled.plan.agent
        assert agent
        if not windows(compiled.plan):  # a copy whose episode has ended begins a training episode
            whole_span = replace(agent, train=[(compiled.plan.start, compiled.plan.end)])
            compiled = replace(compiled, plan=replace(compiled.plan, agent=whole_span))
        self._compiled = compiled
        self._starts = [episodes[index]["options"]["start_time"] for index in (0, -1)]
        self._seed = episodes[0]["seed"]
        self.problem: str | None = None
        self.is_shared_state = False
        self.advice = advice = advice_on_sharing(compiled)
        if advice:
            self._compare(", ".join(advice), " ".join(dict.fromkeys(advice.values())))

    def _compare(self, names: str, fix: str) -> None:
        together, finding = None, "gives other results"
        try:
            together = self._run(copies=2)
        except CosimError as error:
            finding = f"fails ({_summary(error)})"
        try:
            alone = self._run(copies=1)
            if together is not None and _agree(together, alone):
                return
            self.is_shared_state = _agree(self._run(copies=1), alone)
        except CosimError as error:
            self.problem = (
                f"Whether copies of {names} affect each other is unknown, since an episode with random "
                f"actions failed ({_summary(error)})."
            )
            return
        if self.is_shared_state:
            self.problem = f"Beside a second env copy, an episode {finding}: check {names}. {fix}"
        else:
            self.problem = (
                f"The same seed and actions give other results each time: check {names}. "
                f"Draw random numbers from `episode.rng`, and set all state in `reset`. {fix}"
            )

    def _run(self, copies: int) -> NDArray[np.float64]:
        """The observations and the rewards of both episodes, with a row for each episode."""
        agent = self._compiled.plan.agent
        assert agent
        rows = []
        with closing(make_vector_env(copies, self._compiled, None, AutoresetMode.SAME_STEP)) as envs:
            for first in range(0, 2, copies):
                seeds = list(range(first, first + copies))
                spaces = [deepcopy(envs.single_action_space) for _ in seeds]
                for space, seed in zip(spaces, seeds, strict=True):
                    space.seed(seed)
                options = {"start_time": self._starts[first : first + copies]}
                columns = _columns(envs.reset(seed=self._seed + first, options=options)[0])
                for _ in range(min(agent.length, _MOST_STEPS)):
                    observations, rewards, *_ = envs.step(np.array([space.sample() for space in spaces]))
                    columns += [*_columns(observations), rewards[:, None]]
                rows.append(np.hstack(columns, dtype=float))
        return np.vstack(rows)


def _summary(error: CosimError) -> str:
    return str(error).partition("\n")[0].rstrip(".")


def _columns(observations: ObsType) -> list[NDArray[np.floating[Any]]]:
    return list(observations.values()) if isinstance(observations, dict) else [observations]


def _agree(some: NDArray[np.float64], others: NDArray[np.float64]) -> bool:
    """Not exactly, since a batch rounds differently, and a solver stops within its tolerance."""
    return np.allclose(some, others, rtol=1e-4, atol=1e-5)
