"""Finds the parameters with which a controller earns most."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from math import isclose
from typing import Any, TypedDict

import numpy as np

from cosimgym_env.evaluation.cache import Cache, code_hashes
from cosimgym_env.evaluation.evaluator import Controller, Evaluator
from cosimgym_env.model_api import require
from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.rollout.episodes import ResetArguments, Rollouts

#: The best candidate and its mean return, as the cache keeps them.
_Best = TypedDict("_Best", {"values": list[float], "return": float})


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

    def run(self, evaluator: Evaluator, episodes: Sequence[ResetArguments], cache: Cache) -> dict[str, Any]:
        """All parameters, with the values that were found."""
        if not self.ranges:
            return dict(self.parameters)
        code = code_hashes(self.reference, evaluator.compiled.loaded.folder)
        starts = [(each["seed"], each["options"]["start_time"].isoformat()) for each in episodes]
        key = cache.key(evaluator.compiled, code, self.parameters, self.ranges, self.generations, starts)
        with evaluator.rollouts_for(self.controller) as rollouts:
            best = cache.read(key)
            if best and self._still_earns(rollouts, episodes, best):
                evaluator.progress.say(f"The tuned {self.name} is taken from the cache.")
            else:
                with evaluator.progress.task(
                    f"Tuning the {self.name}", self.generations + 1, "generations"
                ) as advance:
                    best = self._search(rollouts, episodes, advance)
                cache.write(key, best)
        return {**self.parameters, **dict(zip(self.ranges, best["values"], strict=True))}

    def _still_earns(self, rollouts: Rollouts, episodes: Sequence[ResetArguments], best: _Best) -> bool:
        """A model may depend on more than the cache's key covers, such as a file that it opens itself."""
        (earned,) = self._returns(rollouts, episodes, np.array(best["values"])[:, None])
        return isclose(earned, best["return"], rel_tol=1e-9, abs_tol=1e-12)

    def _returns(
        self, rollouts: Rollouts, episodes: Sequence[ResetArguments], candidates: FloatArray
    ) -> FloatArray:
        """A whole generation runs as one batch: each candidate, which is a column, in every episode."""
        varying = dict(zip(self.ranges, candidates.repeat(len(episodes), axis=1), strict=True))
        count = candidates.shape[1]
        returns = rollouts.returns(list(episodes) * count, self.controller.policy(self.parameters, varying))
        return returns.reshape(count, -1).mean(axis=1)

    def _search(
        self, rollouts: Rollouts, episodes: Sequence[ResetArguments], advance: Callable[[int], None]
    ) -> _Best:
        def losses(candidates: FloatArray) -> FloatArray:
            returns = self._returns(rollouts, episodes, candidates)
            advance(1)
            return -returns

        low, high = np.array(list(self.ranges.values())).T
        # A Latin hypercube that includes the ends, since the best constant is often "off" or "full".
        shares = np.random.default_rng(0).permuted(
            np.linspace(np.zeros(len(low)), 1, 3 + 3 * len(low)), axis=0
        )
        start = [self.parameters.get(name, sum(ends) / 2) for name, ends in self.ranges.items()]
        best = require("scipy.optimize", "train").differential_evolution(
            losses,
            list(self.ranges.values()),
            init=np.vstack([start, low + shares * (high - low)]),
            maxiter=self.generations,
            tol=1e-4,
            mutation=(0.4, 0.9),
            seed=0,
            polish=False,
            vectorized=True,
            updating="deferred",
        )
        return {"values": best.x.tolist(), "return": -float(best.fun)}
