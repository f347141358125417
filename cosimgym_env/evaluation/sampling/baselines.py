"""The rows `search` and, without a programme, `mpc`. Each comes with notes that state its budget."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.evaluation import knowledge
from cosimgym_env.evaluation.evaluator import Evaluator
from cosimgym_env.evaluation.sampling.local_search import LocalSearch
from cosimgym_env.evaluation.sampling.mpc import FIRST_PLAN, SamplingMPC
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.rollout.batches import needs_single_federation
from cosimgym_env.rollout.episodes import ResetArguments, Rollouts, ranking
from cosimgym_env.rollout.policies import scripted
from cosimgym_env.rollout.traces import Trace
from cosimgym_env.scenario.evaluation import Budget

_SAMPLES_OF_ARRAYS, _SAMPLES_OF_OBJECTS = 128, 32
_SEARCH_ROUNDS, _MPC_ROUNDS = 60, 2

Row = tuple[list[Trace], list[str]]


def search(
    evaluator: Evaluator,
    episodes: Sequence[ResetArguments],
    budget: Budget,
    others: Mapping[str, list[Trace]],
) -> Row:
    """In each episode it starts from the best of the `others`, and so it is never worse than they are."""
    rollouts, found = evaluator.rollouts, []
    samples, rounds = _samples(evaluator.compiled, budget), budget.rounds or _SEARCH_ROUNDS
    with evaluator.progress.task("search", len(episodes) * rounds, "rounds") as advance:
        for number, episode in enumerate(episodes):
            start = _best_actions(rollouts, [traces[number] for traces in others.values()])
            returns_of = partial(_returns, rollouts, episode, advance)
            searcher = LocalSearch(rollouts.agent.actions, samples, episode["seed"])
            found.append(searcher.improve(start, returns_of, rounds))
    traces = rollouts.traces(episodes, scripted(rollouts.actions.from_physical(np.array(found))))
    origin = f", starting from the best of {', '.join(others)}" if others else ""
    return traces, [
        f"The search is the best of {_tried(rounds, samples)} in each episode{origin}. "
        "It has perfect foresight, but better actions may exist."
    ]


def mpc(
    evaluator: Evaluator,
    episodes: Sequence[ResetArguments],
    budget: Budget,
    horizon: int,
    constant: Mapping[str, float],
) -> Row:
    """`horizon` counts steps. The first plan of each episode starts from the `constant`, or else from 0."""
    compiled, rollouts = evaluator.compiled, evaluator.rollouts
    if needs_single_federation(compiled.plan):
        raise CosimError("it plans in a second federation, which broker.port and remote federates rule out")
    if not rollouts.batched:
        raise CosimError("it plans in copies of the env, which here would affect the env itself")
    samples, rounds = _samples(compiled, budget), budget.rounds or _MPC_ROUNDS
    start = np.array([constant.get(each.port, 0.0) for each in rollouts.agent.actions for _ in each.names])
    with closing(SamplingMPC(horizon, samples, rounds, start)) as policy:
        traces = evaluator.traces("mpc by sampling", episodes, policy, side_by_side=False)
    if not evaluator.repeats_alone(episodes[0], traces[0]):
        raise CosimError(
            "its actions earn other rewards when it does not plan beside the env. If a model keeps state "
            "outside its object, set `one_per_process = True` on its class"
        )
    notes = [
        f"The mpc samples: before each step it tries {_tried(rounds, samples)} over "
        f"{min(horizon, rollouts.agent.length)} steps, and {FIRST_PLAN * rounds} rounds before the first. "
        "It plans with forecasts, and with other random draws than the episode's."
    ]
    return traces, [*notes, *knowledge.of_mpc(compiled)]


def _samples(compiled: CompiledScenario, budget: Budget) -> int:
    if not (compiled.plan.agent and compiled.plan.agent.actions):
        raise CosimError("the agent has no actions to try")
    has_arrays = all(
        each.takes_arrays for each in compiled.plan.federates.values() if each.model or each.foreign
    )
    return budget.samples or (_SAMPLES_OF_ARRAYS if has_arrays else _SAMPLES_OF_OBJECTS)


def _tried(rounds: int, samples: int) -> str:
    return f"{rounds} round{'s' * (rounds > 1)} of {samples} action sequences"


def _best_actions(rollouts: Rollouts, traces: list[Trace]) -> FloatArray:
    """For all steps, also where the episode terminated before its end."""
    traces = [trace for trace in traces if not np.isnan(trace.actions).any()]  # left to a model
    if not traces:
        return np.zeros((rollouts.agent.length, len(rollouts.actions.names)))
    actions = max(traces, key=lambda trace: (-trace.missed, trace.rewards.sum())).actions
    return np.pad(actions, ((0, rollouts.agent.length - len(actions)), (0, 0)), "edge")


def _returns(
    rollouts: Rollouts, episode: ResetArguments, advance: Callable[[int], None], sequences: FloatArray
) -> FloatArray:
    merits = rollouts.merits([episode] * len(sequences), scripted(rollouts.actions.from_physical(sequences)))
    advance(1)
    return ranking(merits)
