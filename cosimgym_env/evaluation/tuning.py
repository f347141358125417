"""Finds the parameters with which a controller earns most."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np

from cosimgym_env.errors import CosimError
from cosimgym_env.evaluation.episodes import tuning_episodes
from cosimgym_env.evaluation.evaluator import Controller, Evaluator
from cosimgym_env.model_api import require
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.plan.cache import Cache, code_hashes
from cosimgym_env.plan.episodes import windows
from cosimgym_env.rollout.episodes import ResetArguments, Rollouts, ranking

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult

_TOLERANCE = 1e-4
_WITHOUT_EFFECT_ON_TUNING = {
    ("evaluation", key) for key in ("baselines", "continuous", "episodes", "workers")
}


class _Best(TypedDict):
    """The best candidate, as the cache keeps it."""

    values: list[float]
    #: Its mean return and mean missed steps.
    merits: list[float]
    #: The error of each candidate that failed.
    failures: list[str]


@dataclass(frozen=True)
class Tuning:
    """A search for the best value in each range. One that `parameters` gives is among those tried."""

    name: str
    controller: Controller
    #: The controller as the scenario names it.
    reference: str | Callable[..., Any]
    parameters: Mapping[str, Any]
    ranges: Mapping[str, Sequence[float]]
    generations: int


class Tuner:
    """Tunes on the scenario's own training episodes, once for all periods that are evaluated."""

    def __init__(self, evaluator: Evaluator, cache: Cache) -> None:
        self._evaluator, self._cache = evaluator, cache
        self.has_episodes = bool(windows(evaluator.compiled.plan))
        self._found: dict[tuple[str, bool], tuple[dict[str, Any], list[str]]] = {}

    def tuned(self, tuning: Tuning, running: Evaluator) -> tuple[dict[str, Any], list[str]]:
        """All parameters, with the values that were found, and notes on them. `running` may be closed."""
        key = tuning.name, self._evaluator.rollouts.batched
        if not tuning.ranges:
            return dict(tuning.parameters), []
        if key not in self._found:
            if running is self._evaluator:
                self._found[key] = self._tune(tuning)
            else:
                running.close()
                with closing(self._evaluator):
                    self._found[key] = self._tune(tuning)
        return self._found[key]

    def _tune(self, tuning: Tuning) -> tuple[dict[str, Any], list[str]]:
        evaluator, cache, loaded = self._evaluator, self._cache, self._evaluator.compiled.loaded
        episodes = tuning_episodes(evaluator, loaded.scenario.evaluation.tuning_episodes)
        code = code_hashes(tuning.reference, loaded.folder)
        starts = [(each["seed"], each["options"]["start_time"].isoformat()) for each in episodes]
        key = cache.key(
            evaluator.compiled, code, tuning.parameters, tuning.ranges, tuning.generations, starts
        )
        with evaluator.rollouts_for(tuning.controller) as rollouts:
            search, best = _Search(tuning, rollouts, episodes), cache.read(key)
            if best and search.still_earns(best):
                evaluator.progress.say(f"The tuned {tuning.name} is taken from the cache.")
            else:
                label = f"Tuning the {tuning.name}"
                with evaluator.progress.task(label, tuning.generations + 1, "generations") as advance:
                    best = search.run(advance)
                cache.write(key, best)
        found = dict(zip(tuning.ranges, best["values"], strict=True))
        count = f"{len(episodes)} training episode{'s' * (len(episodes) > 1)}"
        is_changed = bool(loaded.problems.overridden - _WITHOUT_EFFECT_ON_TUNING)
        where = f"{count} of this scenario{', overrides included' * is_changed}"
        notes = [f"The {tuning.name} was tuned on {where}: {listed_values(found)}."]
        if failures := best["failures"]:
            notes.append(
                f"In tuning the {tuning.name}, {len(failures)} of the candidates failed, and so lost. "
                f"The first had {failures[0].removesuffix('.')}."
            )
        return {**tuning.parameters, **found}, notes


def listed_values(values: Mapping[str, float]) -> str:
    return ", ".join(f"{name} = {value:.4g}" for name, value in values.items())


class _Search:
    """Differential evolution for the fewest missed steps and, among those, the highest return."""

    def __init__(self, tuning: Tuning, rollouts: Rollouts, episodes: Sequence[ResetArguments]) -> None:
        self._tuning, self._rollouts, self._episodes = tuning, rollouts, list(episodes)
        #: The mean return and the mean missed steps of each candidate so far. One that failed has NaN.
        self._tried: dict[tuple[float, ...], FloatArray] = {}
        self._failures: list[str] = []

    def still_earns(self, best: _Best) -> bool:
        """A model may depend on more than the cache's key covers, such as a file that it opens itself."""
        return np.allclose(self._merits([tuple(best["values"])]), best["merits"], rtol=1e-9, atol=1e-12)

    def run(self, advance: Callable[[int], None]) -> _Best:
        def losses(columns: FloatArray) -> FloatArray:
            merits = self._merits([*map(tuple, columns.T.tolist())])
            advance(1)
            if all(np.isnan(each[0]) for each in self._tried.values()):
                raise CosimError(f"every candidate failed. The first had {self._failures[0]}")
            return np.nan_to_num(-ranking(merits), nan=np.inf)

        def has_converged(intermediate_result: "OptimizeResult") -> bool:
            """SciPy's own test is relative to the losses, which missed steps make huge."""
            found, best_return = intermediate_result.population_energies, self._best()["merits"][0]
            return bool(np.isfinite(found).all() and found.std() <= _TOLERANCE * abs(best_return))

        ranges, parameters = self._tuning.ranges, self._tuning.parameters
        low, high = np.array(list(ranges.values())).T
        # A Latin hypercube that includes the ends, since the best constant is often "off" or "full".
        shares = np.random.default_rng(0).permuted(
            np.linspace(np.zeros(len(low)), 1, 3 + 3 * len(low)), axis=0
        )
        start = [parameters.get(name, sum(ends) / 2) for name, ends in ranges.items()]
        require("scipy.optimize", "train").differential_evolution(
            losses,
            list(ranges.values()),
            init=np.vstack([start, low + shares * (high - low)]),
            maxiter=self._tuning.generations,
            tol=0,
            callback=has_converged,
            mutation=(0.4, 0.9),
            seed=0,
            polish=False,
            vectorized=True,
            updating="deferred",
        )
        return self._best()

    def _best(self) -> _Best:
        working = {values: merits for values, merits in self._tried.items() if not np.isnan(merits[0])}
        best = min(working, key=lambda values: (working[values][1], -working[values][0]))
        return _Best(values=list(best), merits=working[best].tolist(), failures=self._failures)

    def _merits(self, candidates: list[tuple[float, ...]]) -> FloatArray:
        """A whole generation runs as one batch, with each candidate in every episode.

        One candidate that fails ends the whole batch. Each then runs by itself.
        """
        tuning, episodes = self._tuning, self._episodes
        varying = dict(
            zip(tuning.ranges, np.transpose(candidates).repeat(len(episodes), axis=1), strict=True)
        )
        try:
            policy = tuning.controller.policy(tuning.parameters, varying)
            merits = self._rollouts.merits(episodes * len(candidates), policy)
        except CosimError as error:
            if len(candidates) > 1:
                return np.vstack([self._merits([each]) for each in candidates])
            values = listed_values(dict(zip(tuning.ranges, candidates[0], strict=True)))
            self._failures.append(f"{values}: {error}")
            merits = np.full((len(episodes), 2), np.nan)
        means: FloatArray = merits.reshape(len(candidates), -1, 2).mean(axis=1)
        self._tried |= zip(candidates, means, strict=True)
        return means
