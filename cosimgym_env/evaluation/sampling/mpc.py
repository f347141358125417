"""An MPC that tries actions in copies of the env, each restored from a snapshot of the present."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cosimgym_env.env.engine import Engine
from cosimgym_env.env.snapshot import Snapshot, restore_snapshot, take_snapshot
from cosimgym_env.evaluation.sampling.forecast_models import ForecastWindow, with_forecasts
from cosimgym_env.evaluation.sampling.local_search import LocalSearch
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.rollout.batches import (
    ChooseActions,
    EpisodeNumbers,
    StepOutcome,
    batch_size,
    merits_in_batches,
    run_batch,
)
from cosimgym_env.rollout.episodes import ranking
from cosimgym_env.rollout.policies import scripted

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
    start: FloatArray
    _trials: "_Trials | None" = None

    def __call__(self, engine: Engine, numbers: EpisodeNumbers) -> ChooseActions:
        assert engine.plan.agent and engine.federation
        trials = self._trials = self._trials or _Trials(engine, self.samples)
        seed = engine.federation.io.episodes.starts["seed"].item()
        search = LocalSearch(engine.plan.agent.actions, self.samples, seed)
        plan, rounds = self.start[None], self.rounds * FIRST_PLAN

        def act(live: Mask) -> FloatArray:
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

    def __init__(self, real: Engine, samples: int) -> None:
        compiled, self._window = real.compiled, ForecastWindow()
        self._engine = Engine(with_forecasts(compiled, self._window), batch_size(compiled, samples))
        self._engine.fingerprint = real.fingerprint  # its models differ, but it takes that one's snapshots
        self.close = self._engine.close

    def start_from(self, snapshot: Snapshot, steps: int, seed: int) -> None:
        """All sequences meet the same draws, so that chance favours none. They are not the episode's own."""
        self._snapshot, self._seeds = snapshot, [seed] * self._engine.copies
        self._window.move_to(snapshot.tick, steps * self._engine.period)

    def returns(self, sequences: FloatArray) -> FloatArray:
        engine, snapshot = self._engine, self._snapshot
        starts = [engine.plan.time(snapshot.episodes["start"].item())] * engine.copies
        policy = scripted(engine.actions.from_physical(sequences))

        def run(numbers: EpisodeNumbers, live: Mask) -> Iterator[StepOutcome]:
            restore_snapshot(engine, snapshot, self._seeds)
            return run_batch(engine, policy(engine, numbers), live, sequences.shape[1], starts)

        return ranking(merits_in_batches(len(sequences), engine.copies, sequences.shape[1], run))
