"""Improves a sequence of actions by trying changes to it. It sees nothing but their returns."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.model_api.arrays import FloatArray
from cosimgym_env.plan.data import Action

_SMALLEST_CHANGE = 0.01  # as a share of an action's range
_SHARE_COMBINED = 0.25
_TIE = 1e-10  # returns that differ by less than this share count as equal


class LocalSearch:
    """Each round tries `samples` sequences, as samples by steps by columns of physical values.

    Most change the best sequence in one or two windows of time. Changes in different places often add up,
    so the others combine those that gained in the round before. The best sequence is never lost.
    """

    def __init__(self, actions: Sequence[Action], samples: int, seed: int) -> None:
        self._samples, self._rng = samples, np.random.default_rng(seed)
        #: For each column, the number of the action that it is an instance of.
        self._action = np.repeat(np.arange(len(actions)), [len(each.names) for each in actions])
        self._low, self._high, self._bins = np.array(
            [(each.low, each.high, each.bins or 0) for each in actions]
        )[self._action].T
        self._range = self._high - self._low
        self._bin_width = self._range / np.maximum(self._bins - 1, 1)

    def improve(
        self, start: FloatArray, returns_of: Callable[[FloatArray], FloatArray], rounds: int
    ) -> FloatArray:
        """The best sequence found. `start` is among those tried."""
        best = self._allowed(start)
        gainful = np.empty((0, *best.shape))
        for _ in range(rounds):
            combined = self._combined(best, gainful)
            changed = self._changed(best, self._samples - 1 - len(combined))
            trials = self._allowed(np.concatenate([best[None], combined, changed]))
            returns = self._with_ties_broken(returns_of(trials), trials)
            order = np.argsort(-returns, kind="stable")
            others = order[1:][(returns[order[1:]] > returns[0]) & (order[1:] > len(combined))]
            best, gainful = trials[order[0]], trials[others] - best
        return best

    def _with_ties_broken(self, returns: FloatArray, trials: FloatArray) -> FloatArray:
        """Of equal returns, the smaller actions win, where 0 is allowed.

        A command beyond what a store can follow hides the effect of every small change to it.
        """
        allows_zero = (self._low <= 0) & (self._high >= 0)
        size = (np.abs(trials) / self._range * allows_zero).mean(axis=(1, 2))
        return returns - _TIE * abs(returns[0]) * size

    def _allowed(self, sequences: FloatArray) -> FloatArray:
        nearest_bin = np.rint((sequences - self._low) / self._bin_width) * self._bin_width + self._low
        return np.clip(np.where(self._bins > 0, nearest_bin, sequences), self._low, self._high)

    def _combined(self, best: FloatArray, gainful: FloatArray) -> FloatArray:
        """Random subsets of the changes, which come in the order of their gain. Early ones are likelier."""
        count = min(int(self._samples * _SHARE_COMBINED), 2 * len(gainful))
        if not count:
            return gainful[:0]
        reach = self._log_uniform(1, 2 * len(gainful), (count, 1))
        is_taken = self._rng.random((count, len(gainful))) < np.exp(-np.arange(len(gainful)) / reach)
        weights = is_taken * self._rng.choice([0.5, 1.0, 1.0], (count, 1))
        return best + np.tensordot(weights, gainful, axes=1)

    def _changed(self, best: FloatArray, count: int) -> FloatArray:
        rng, shape = self._rng, (count, 1, 1)
        columns = self._columns(count)
        window, other = self._windows(count, len(best)), self._windows(count, len(best))
        size = np.maximum(self._log_uniform(_SMALLEST_CHANGE, 1, shape) * self._range, self._least_step())
        added = rng.choice([-1.0, 1.0], shape) * size * window
        # What a store takes in at one time, it gives back at another, less its losses.
        balance = rng.uniform(0.8, 1.25, shape) * added.sum(axis=1, keepdims=True)
        earlier, later = np.vstack([best[1:], best[-1:]]), np.vstack([best[:1], best[:-1]])
        levels = np.array([self._low, self._high, np.zeros_like(self._low)])[rng.integers(3, size=(count, 1))]
        to_level = (np.clip(levels, self._low, self._high) - best) * window
        mean = (best * window).sum(axis=1, keepdims=True) / window.sum(axis=1, keepdims=True)
        share = other / other.sum(axis=1, keepdims=True)
        kinds = [
            added,
            added - balance * share,
            to_level,
            to_level - rng.uniform(0.5, 1.25, shape) * to_level.sum(axis=1, keepdims=True) * share,
            (np.where(rng.random(shape) < 0.5, earlier, later) - best) * window,
            (mean - best) * window,
        ]
        chosen = rng.choice(len(kinds), shape, p=[0.3, 0.25, 0.15, 0.15, 0.1, 0.05])
        return best + np.choose(chosen, kinds) * columns

    def _least_step(self) -> FloatArray:
        return np.where(self._bins > 0, self._bin_width, 0.0)

    def _columns(self, count: int) -> NDArray[np.bool_]:
        """One column, or neighbouring instances of one action, or all of its instances."""
        rng, numbers = self._rng, np.arange(len(self._action))
        centre = rng.integers(len(numbers), size=(count, 1, 1))
        reach = self._log_uniform(0.5, 4 * len(numbers), (count, 1, 1))
        return (self._action == self._action[centre]) & (np.abs(numbers - centre) < reach)

    def _windows(self, count: int, steps: int) -> NDArray[np.bool_]:
        """Runs of steps of any length, from one step to all."""
        centre = self._rng.integers(steps, size=(count, 1, 1))
        length = self._log_uniform(1, steps + 1, (count, 1, 1)).astype(int)
        first = centre - self._rng.integers(length)
        numbers = np.arange(steps)[:, None]
        return (first <= numbers) & (numbers < first + length)

    def _log_uniform(self, low: float, high: float, shape: tuple[int, ...]) -> FloatArray:
        return np.exp(self._rng.uniform(np.log(low), np.log(high), shape))
