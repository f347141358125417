"""The episodes to evaluate on, and those to tune on."""

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.evaluation.evaluator import Evaluator
from cosimgym_env.plan.data import Plan
from cosimgym_env.plan.episodes import listed, no_training_episode, whole_periods
from cosimgym_env.rollout.episodes import ResetArguments

_WITHOUT_TEST_PERIODS = 16


def held_out_episodes(plan: Plan, most: int | None) -> list[ResetArguments]:
    assert plan.agent
    if found := listed(plan, "test", most):
        return found
    raise CosimError(
        f"No episode of {plan.agent.length} steps fits into a test period of '{plan.name}'. "
        "Lengthen agent.episode.test, or shorten agent.episode.length."
    )


def in_place_of_test_episodes(evaluator: Evaluator, most: int | None) -> list[ResetArguments]:
    """Training episodes, with other draws than in tuning."""
    found = tuning_episodes(evaluator, most or _WITHOUT_TEST_PERIODS)
    return [each | {"seed": seed} for seed, each in enumerate(found)]


def continuous_episodes(plan: Plan, most: int | None) -> list[tuple[ResetArguments, int]]:
    """One for each period, with its steps."""
    periods = whole_periods(plan)
    if not periods:
        raise CosimError(f"No step fits into a test period of '{plan.name}'. Lengthen agent.episode.test.")
    chosen = np.unique(np.linspace(0, len(periods) - 1, most or len(periods)).round().astype(int)).tolist()
    return [({"seed": n, "options": {"start_time": periods[n][0]}}, periods[n][1]) for n in chosen]


def tuning_episodes(evaluator: Evaluator, most: int) -> list[ResetArguments]:
    """With `reset: full` training knows one start. It is repeated only if other draws make a difference."""
    plan = evaluator.compiled.plan
    assert plan.agent
    found = listed(plan, "train", most)
    if not found:
        raise no_training_episode(plan)
    if plan.agent.reset != "full":
        return found
    count = most if most > 1 and evaluator.depends_on_seed else 1
    return [found[0] | {"seed": found[0]["seed"] + number} for number in range(count)]
