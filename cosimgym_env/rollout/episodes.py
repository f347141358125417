"""Runs listed episodes with a given policy, as many at once as the scenario allows."""

from collections.abc import Callable, Iterator, Sequence
from math import ceil, gcd
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from cosimgym_env.env.engine import Engine
from cosimgym_env.env.rewards import split_terms
from cosimgym_env.env.vector import why_not_batched
from cosimgym_env.model_api.arrays import Mask
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import Plan
from cosimgym_env.rollout.traces import Array, Trace, TraceLayout

#: The arguments of `reset`.
ResetArguments = dict[str, Any]
#: Given the engine and the number of the episode in each copy, a function from the live copies to actions.
BatchPolicy = Callable[[Engine, NDArray[np.intp]], Callable[[Mask], Any]]

_INSTANCES_AT_ONCE = 4096
_OBJECTS_AT_ONCE = 16


class Rollouts:
    """Gives the returns or the traces of episodes. Unless it is `batched`, they run one after another."""

    def __init__(self, compiled: CompiledScenario, *, batched: bool = True) -> None:
        self._compiled, self.plan, self.batched = compiled, compiled.plan, batched
        self._engine = engine = Engine(compiled, 1)
        assert self.plan.agent
        self.agent, self.actions, topics = self.plan.agent, engine.actions, engine.recorded.topics
        units = {name: each.units for each in topics for name in (each.topic, *each.names)}
        units |= {f"action/{name}": each.units for each in self.agent.actions for name in each.names}
        self.layout = TraceLayout(
            self.plan,
            engine.observations.names,
            engine.actions.names,
            {each.topic: each.names for each in topics},
            units,
            engine.period // gcd(engine.period, *(each.resolution for each in topics)),
        )

    def returns(self, episodes: Sequence[ResetArguments], policy: BatchPolicy) -> Array:
        found = np.zeros(len(episodes))
        for numbers, live in self._batches(episodes):
            totals = np.zeros(len(live))
            for _, reward, _, _ in self._steps(episodes, numbers, live, policy):
                totals += np.where(live, reward, 0.0)
            found[numbers[0] : numbers[-1] + 1] = totals[: numbers[-1] + 1 - numbers[0]]
        return found

    def traces(self, episodes: Sequence[ResetArguments], policy: BatchPolicy) -> list[Trace]:
        return [trace for batch in self._batches(episodes) for trace in self._trace(episodes, *batch, policy)]

    def close(self) -> None:
        self._engine.close()

    def _batches(self, episodes: Sequence[ResetArguments]) -> Iterator[tuple[NDArray[np.intp], Mask]]:
        """Begin each batch. The last is filled up with copies that are not live."""
        copies = batch_size(self._compiled, len(episodes)) if self.batched else 1
        if copies != len(self._engine.ends):
            self.close()
            self._engine = Engine(self._compiled, copies)
        for first in range(0, len(episodes), copies):
            wanted = np.arange(first, first + copies)
            numbers = np.minimum(wanted, len(episodes) - 1)
            self._reset(episodes, numbers, np.ones(copies, bool))
            yield numbers, wanted == numbers

    def _reset(self, episodes: Sequence[ResetArguments], numbers: NDArray[np.intp], mask: Mask) -> None:
        self._engine.seed(mask, [episodes[number]["seed"] for number in numbers[mask]])
        self._engine.reset(mask, {"start_time": [episodes[n]["options"]["start_time"] for n in numbers]})

    def _steps(
        self, episodes: Sequence[ResetArguments], numbers: NDArray[np.intp], live: Mask, policy: BatchPolicy
    ) -> Iterator[tuple[Any, Any, dict[str, Any], Any]]:
        """Each step's outcome. After it, the copies that terminated are taken out of `live`."""
        engine = self._engine
        act = policy(engine, numbers)
        for _ in range(engine.length):
            outcome = engine.step(act(live))
            yield outcome
            terminated = np.full(len(live), outcome[-1])
            live &= ~terminated
            if not live.any():
                return
            if terminated.any():  # all copies step on, and a model may be unable to from where it failed
                self._reset(episodes, numbers, terminated)

    def _trace(
        self, episodes: Sequence[ResetArguments], numbers: NDArray[np.intp], live: Mask, policy: BatchPolicy
    ) -> Iterator[Trace]:
        engine, copies, wanted = self._engine, len(live), np.flatnonzero(live)
        starts, initial, lengths = engine.time.timestamps(), self._topics(), np.zeros(copies, int)
        seen, applied, earned, of_terms, of_topics = [engine.observations.rows.copy()], [], [], [], []
        for action, reward, parts, _ in self._steps(episodes, numbers, live, policy):
            lengths += live
            seen.append(engine.observations.rows.copy())
            applied.append(action.reshape(copies, -1))
            earned.append(np.full(copies, reward))
            of_terms.append({name: np.full(copies, value) for name, value in parts.items()})
            of_topics.append(self._topics())
        observations, actions, rewards = (np.stack(steps, axis=1) for steps in (seen, applied, earned))
        (terms, constraints), topics = split_terms(_stacked(of_terms)), _stacked(of_topics)
        for copy in wanted:
            own = copy, slice(lengths[copy])
            yield Trace(
                self.layout,
                starts.item(copy),
                observations[own],
                actions[own],
                rewards[own],
                {name: values[own] for name, values in terms.items()},
                {topic: values[own].reshape(-1, values.shape[-1]) for topic, values in topics.items()},
                {topic: each[copy, -1] for topic, each in initial.items()},
                terminated=not live[copy],
                constraints={name: values[own] for name, values in constraints.items()},
            )

    def _topics(self) -> dict[str, Array]:
        """Over the last step, as copies by intervals by instances."""
        engine, found = self._engine, {}
        for recorded, series in zip(
            engine.recorded.topics, engine.recorded.series(engine.time.tick), strict=True
        ):
            shape = (len(engine.ends), len(recorded.names))
            values = np.stack([np.broadcast_to(value, shape) for value in series], axis=1, dtype=float)
            found[recorded.topic] = values.repeat(self.layout.intervals_a_step // len(series), axis=1)
        return found


def _stacked(steps: list[dict[str, Array]]) -> dict[str, Array]:
    """From a dict for each step to one dict of arrays, which go by copy and then by step."""
    return {name: np.stack([step[name] for step in steps], axis=1) for name in steps[0]}


def needs_single_federation(plan: Plan) -> bool:
    """A port serves one broker, and remote workers may have room for no more than one federation."""
    return bool(plan.broker.port) or any(each.placement == "remote" for each in plan.federates.values())


def batch_size(compiled: CompiledScenario, episodes: int) -> int:
    """The copies with which that many episodes make the fewest batches, of nearly equal size."""
    batches = ceil(episodes / most_copies(compiled))
    return ceil(episodes / batches)


def most_copies(compiled: CompiledScenario) -> int:
    federates = compiled.plan.federates.values()
    # Another number of copies needs a new federation, and a remote worker may have room for only one.
    if why_not_batched(compiled.plan, AutoresetMode.DISABLED) or any(
        each.placement == "remote" for each in federates
    ):
        return 1
    is_cheap = all(model.vectorised for model in compiled.models.values())
    most = _INSTANCES_AT_ONCE * 8 // max(8, *(each.n_instances for each in federates))
    return max(1, most if is_cheap else min(most, _OBJECTS_AT_ONCE))
