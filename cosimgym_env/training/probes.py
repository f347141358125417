"""Short trials of a scenario, which tell what its steps cost and who can teach a policy."""

from contextlib import closing
from time import perf_counter, process_time

from gymnasium.vector import AutoresetMode

from cosimgym_env.env.vector import make_vector_env, why_not_batched
from cosimgym_env.optimisation.scope import find_scope
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.rollout.batches import most_copies, needs_single_federation
from cosimgym_env.rollout.independence import IndependenceCheck
from cosimgym_env.training.teachers import demonstrate, training_episodes

_FEW_COPIES, _MANY_COPIES, _MOST_COPIES = 4, 64, 256
_TRIAL_STEPS, _TRIAL_SECONDS = 20, 1.0
_SLOW_STEP = 5e-3  # seconds, beside which the overhead of a federation no longer counts
_SLOW_OPTIMUM = 6.0  # seconds
_MOST_PLANNED_ACTIONS = 20_000  # in an episode. A larger programme may take minutes.


def copies_allowed(compiled: CompiledScenario) -> int:
    """The most env copies that can run side by side, and are worth their memory."""
    plan = compiled.plan
    is_batched = not why_not_batched(plan, AutoresetMode.DISABLED)
    if not is_batched and needs_single_federation(plan):
        return 1
    if any(each.foreign or each.placement == "remote" for each in plan.federates.values()):
        return 1
    if IndependenceCheck(compiled, training_episodes(compiled, 2, 0)).problem:
        return 1
    has_processes = any(each.one_per_process for each in plan.federates.values())
    if not is_batched or has_processes or any(model.concurrent for model in compiled.models.values()):
        return _FEW_COPIES
    is_vectorised = all(model.vectorised for model in compiled.models.values())
    return min(_MOST_COPIES, most_copies(compiled)) if is_vectorised else _MANY_COPIES


def seconds_a_step(compiled: CompiledScenario, allowed: int) -> float:
    """Of one copy, in a batch that is large enough to spread the federation's overhead."""
    copies = min(allowed, _FEW_COPIES)
    seconds = _fastest_step(compiled, copies)
    if seconds < _SLOW_STEP and allowed > copies:
        copies = allowed
        seconds = _fastest_step(compiled, copies)
    return seconds / copies


def _fastest_step(compiled: CompiledScenario, copies: int) -> float:
    """The fastest one depends least on what else the machine is doing."""
    times: list[float] = []
    with closing(make_vector_env(copies, compiled, None, AutoresetMode.SAME_STEP)) as envs:
        envs.reset(seed=0)
        envs.action_space.seed(0)
        while len(times) < _TRIAL_STEPS and sum(times) < _TRIAL_SECONDS:
            actions, began = envs.action_space.sample(), perf_counter()
            envs.step(actions)
            times.append(perf_counter() - began)
    return min(times)


def seconds_an_optimum(compiled: CompiledScenario) -> float:
    """The CPU time to solve one episode, which a busy machine hardly changes. Raises `NoProgramme`."""
    assert compiled.plan.agent
    find_scope(compiled)
    times: list[float] = []
    # The first time includes imports and reading files, which matters only if solving is quick.
    while len(times) < 2 and sum(times) < _SLOW_OPTIMUM:
        began = process_time()
        demonstrate(compiled, "optimum", training_episodes(compiled, 1, 0))
        times.append(process_time() - began)
    return min(times)


def is_small_enough_to_solve(compiled: CompiledScenario) -> bool:
    agent = compiled.plan.agent
    assert agent
    return agent.length * sum(len(each.names) for each in agent.actions) <= _MOST_PLANNED_ACTIONS
