"""An MPC that tries actions in copies of the env, each restored from a snapshot of the present."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.env.engine import Engine
from cosimgym_env.env.snapshot import Snapshot, restore_snapshot, take_snapshot
from cosimgym_env.evaluation.sampling.forecast_models import Present, with_forecasts
from cosimgym_env.evaluation.sampling.local_search import LocalSearch
from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.rollout.episodes import batch_size
from cosimgym_env.rollout.policies import Act
from cosimgym_env.rollout.traces import Array

#: The first plan of an episode has no earlier one to start from, so it gets this many times the rounds.
FIRST_PLAN = 8


@dataclass
class SamplingMPC:
    """A `BatchPolicy` for an engine with one copy. `horizon` counts steps.

    `start` has the physical values that the first plan begins with. Close it after the last episode.
    """

    horizon: int
    samples: int
    rounds: int
    start: Array
    _trials: "_Trials | None" = None

    def __call__(self, engine: Engine, numbers: NDArray[np.intp]) -> Act:
        assert engine.plan.agent and engine.federation
        trials = self._trials = self._trials or _Trials(engine.compiled, self.samples)
        seed = engine.federation.io.episodes.starts["seed"].item()
        search = LocalSearch(engine.plan.agent.actions, self.samples, seed)
        plan, rounds = self.start[None], self.rounds * FIRST_PLAN

        def act(_: Any) -> Array:
            nonlocal plan, rounds
            steps = min(self.horizon, (engine.ends.item() - engine.time.tick) // engine.period)
            trials.start_from(take_snapshot(engine, np.zeros(1, bool)), steps, seed)
            extended = plan[np.minimum(np.arange(steps), len(plan) - 1)]
            best = search.improve(extended, trials.returns, rounds)
            plan, rounds = best[min(1, steps - 1) :], self.rounds
            return engine.actions.from_physical(best[:1])

        return act

    def close(self) -> None:
        if self._trials:
            self._trials.close()


class _Trials:
    """Runs sequences of actions from a snapshot, in the scenario as its forecasts show it."""

    def __init__(self, compiled: CompiledScenario, samples: int) -> None:
        self._present = Present()
        self._engine = Engine(with_forecasts(compiled, self._present), batch_size(compiled, samples))
        self.close = self._engine.close

    def start_from(self, snapshot: Snapshot, steps: int, seed: int) -> None:
        """All sequences meet the same draws, so that chance favours none. They are not the episode's own."""
        self._snapshot, self._seeds = snapshot, [seed] * self._engine.copies
        self._present.move_to(snapshot.tick, steps * self._engine.period)

    def returns(self, sequences: Array) -> Array:
        copies, count = self._engine.copies, len(sequences)
        batches = np.arange(-(-count // copies) * copies).reshape(-1, copies) % count
        return np.concatenate([self._batch_returns(sequences[batch]) for batch in batches])[:count]

    def _batch_returns(self, sequences: Array) -> Array:
        engine, snapshot = self._engine, self._snapshot
        restore_snapshot(engine, snapshot, self._seeds)
        totals, live = np.zeros(engine.copies), np.ones(engine.copies, bool)
        start = engine.plan.time(snapshot.episodes["start"].item())
        for actions in engine.actions.from_physical(sequences).swapaxes(0, 1):
            _, rewards, _, terminates = engine.step(actions)
            totals += np.where(live, rewards, 0.0)
            terminated = np.full(engine.copies, terminates)
            live &= ~terminated
            if not live.any():
                break
            if terminated.any():  # all copies step on, and a model may be unable to from where it failed
                engine.reset(terminated, {"start_time": start})
        return totals
