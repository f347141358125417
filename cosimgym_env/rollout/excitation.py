"""Random actions that show how a federate responds, with feedback that keeps it near its usual range."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, pairwise

import numpy as np

from cosimgym_env.env.engine import Engine
from cosimgym_env.model_api.arrays import FloatArray, Mask
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.plan.episodes import StartTimes, no_training_episode, windows
from cosimgym_env.rollout.batches import ChooseActions, EpisodeNumbers
from cosimgym_env.rollout.episodes import BatchPolicy, ResetArguments

#: Test episodes, tuning, validation and learning have other seeds.
_FIRST_SEED = 7_000_000_000
_LEAST_EXPLAINED = 0.1
#: The first episodes are few, so later steps may be larger than any of theirs by this factor.
_SAFETY = 1.3
#: Of an action's range. With less, a fit would not know the levels that other weather needs.
_LEAST_REACH = 0.3


@dataclass(frozen=True)
class Limits:
    """The agent's input `value` should lie between `low` and `high`, which are inputs too or numbers."""

    value: str
    low: str | float
    high: str | float
    #: Passing them ends the episode.
    is_hard: bool


def training_episodes(plan: Plan, number: int, seed: int) -> list[ResetArguments]:
    """One from each of `number` equal parts of the training periods. They may overlap."""
    times, rng = StartTimes(plan), np.random.default_rng(seed)
    runs = [run for first, last in windows(plan) if (run := times.within(first, last))]
    if not runs:
        raise no_training_episode(plan)
    ends = np.cumsum([len(run) for run in runs])
    places = ((np.arange(number) + rng.uniform(0.2, 0.8, number)) * ends[-1] / number).astype(int)
    starts = [
        runs[at][place - ends[at]]
        for place, at in zip(places, ends.searchsorted(places, "right"), strict=True)
    ]
    return [
        {"seed": _FIRST_SEED + 10_000 * seed + at, "options": {"start_time": plan.time(times.time(start))}}
        for at, start in enumerate(starts)
    ]


class Excitation:
    """Holds each action at random levels for random times, from one step to a third of the `horizon`.

    Once it has `learnt` in which direction the actions move the values of `band` terms and `terminate`
    conditions, it steers back each value that has strayed. A simulator is far from linear out there, and no
    good controller goes there.
    """

    def __init__(self, plan: Plan, horizon: int, seed: int) -> None:
        assert plan.agent
        self._agent, self._horizon, self._seed = plan.agent, horizon, seed
        self._low, self._high = np.array([(a.low, a.high) for a in plan.agent.actions for _ in a.names]).T
        self._limits = [
            Limits(
                term.topics["value"],
                term.topics.get("low", term.parameters.get("low", -np.inf)),
                term.topics.get("high", term.parameters.get("high", np.inf)),
                is_hard=False,
            )
            for term in (*plan.agent.terms, *plan.agent.constraints)
            if term.term == "band"
        ]
        self._limits += [
            Limits(
                each.link,
                -np.inf if each.below is None else each.below,
                np.inf if each.above is None else each.above,
                True,
            )
            for each in plan.agent.conditions
        ]
        self._period = plan.federates[AGENT].period
        #: For each episode and step: the actions as shares of their ranges, and the limited values before.
        self._seen: dict[int, list[tuple[FloatArray, FloatArray]]] = {}
        #: For each limited value: the sign of each action's effect, and how much the value varies.
        self._signs: FloatArray | None = None
        self._spread = np.zeros(0)
        #: The most that each has fallen and risen in one step.
        self._jumps = np.zeros((2, 0))
        #: For each action, the middle and the width of the shares that it takes before any feedback.
        self._middle, self._reach = np.full(self._low.shape, 0.5), np.ones(self._low.shape)
        self._rounds = count()

    def policy(self) -> BatchPolicy:
        """Each call gives other random actions."""
        this_round = next(self._rounds)

        def begin(engine: Engine, numbers: EpisodeNumbers) -> ChooseActions:
            drawn = [self._draw(np.random.default_rng([self._seed, this_round, each])) for each in numbers]
            levels, margins = (np.stack(each, axis=1) for each in zip(*drawn, strict=True))
            steps, correction = count(), np.zeros(levels.shape[1:])

            def act(live: Mask) -> FloatArray:
                step, (values, low, high) = next(steps), self._read(engine)
                shares = levels[step]
                if self._signs is not None:
                    is_hard = self._is_hard
                    width = np.where(np.isfinite(high - low), high - low, self._spread)
                    scale = np.clip(width, 0.1 * self._spread, self._spread) + 1e-12
                    # It must turn back while one more step cannot yet end the episode.
                    inside = np.maximum(self._jumps, 0.2 * scale[:, None])
                    inside *= np.minimum(0.9 * (high - low) / inside.sum(axis=1), 1)[:, None]
                    room = np.where(is_hard, -inside, (margins[step] * scale)[:, None])
                    beyond = np.maximum(low - room[:, 0] - values, 0)
                    beyond -= np.maximum(values - high - room[:, 1], 0)
                    push = np.tanh(beyond * np.where(is_hard, 100, 1) / scale @ self._signs)
                    # It begins gently and grows, so that a quick plant does not chatter between its limits.
                    grown = correction + self._reach * push / 6
                    correction[...] = np.clip(np.where(push, grown, 0.9 * correction), -1, 1)
                    shares = self._middle + self._reach * (shares - 0.5) + correction
                    shares = np.clip(shares + push * (1 if is_hard.any() else 0.3 * self._reach), 0, 1)
                for copy in np.flatnonzero(live):
                    self._seen.setdefault(numbers.item(copy), []).append((shares[copy], values[copy]))
                return engine.actions.from_physical(self._low + shares * (self._high - self._low))

            return act

        self._seen = {}
        return begin

    def learn(self, pairs: Sequence[tuple[int, int]]) -> None:
        """From the last policy's episodes. Those of a pair differ only in their actions."""
        from scipy.signal import lfilter

        causes, effects, values = [], [], []
        for pair in pairs:
            steps = min(len(self._seen[each]) for each in pair)
            first, second = (
                [np.array(side) for side in zip(*self._seen[each][:steps], strict=True)] for each in pair
            )
            # Both are smoothed alike. The values lose their slow part, which earlier actions have caused.
            rate = min(8 / self._horizon, 1.0)
            causes.append(lfilter([rate], [1, rate - 1], (first[0] - second[0])[:-1], 0))
            apart = first[1] - second[1]
            effects.append(
                lfilter([rate], [1, rate - 1], apart[1:] - (1 - rate / 2) * apart[:-1], 0)
                if apart.size
                else apart[1:]
            )
            values += [first[1], second[1]]
        cause, effect = np.concatenate(causes), np.concatenate(effects)
        if len(cause) > cause.shape[1] and effect.size:
            sizes = np.linalg.lstsq(cause, effect)[0].T * cause.std(axis=0)
            least = np.maximum(0.4 * abs(sizes).max(axis=1), _LEAST_EXPLAINED * effect.std(axis=0))
            self._signs = np.sign(sizes) * (abs(sizes) > least[:, None] + 1e-12)
            self._spread = np.concatenate(values).std(axis=0)
            changes = np.concatenate([np.diff(each, axis=0) for each in values])
            jumps = np.array([-changes.min(axis=0), changes.max(axis=0)])
            # Episodes that ended early may have gone in one direction only.
            self._jumps = _SAFETY * np.maximum(jumps, jumps[::-1] / 2)
            self._narrow(self._signs != 0)

    def _narrow(self, moves: Mask) -> None:
        """An action that can cross a whole band in one step stays near the level that keeps that band."""
        low, high = self._bands
        width = np.where(self._is_hard | (high <= low), np.inf, high - low)
        reaches = np.where(moves, (width / (self._jumps.max(axis=0) + 1e-12))[:, None], np.inf)
        self._reach = reaches.min(axis=0).clip(_LEAST_REACH, 1)
        steps = [(now[0], then[1]) for each in self._seen.values() for now, then in pairwise(each)]
        shares, results = map(np.array, zip(*steps, strict=True))
        for action in np.flatnonzero(self._reach < 1):
            at = reaches[:, action].argmin()
            nearest = abs(results[:, at] - (low[at] + high[at]) / 2).argsort()[: len(results) // 5 + 1]
            half = self._reach[action] / 2
            self._middle[action] = np.clip(shares[nearest, action].mean(), half, 1 - half)

    def _draw(self, rng: np.random.Generator) -> tuple[FloatArray, FloatArray]:
        """For each step, the share of each action's range, and how far beyond its limits a value may go."""
        steps = self._agent.length

        def held(levels: FloatArray) -> FloatArray:
            lengths = np.exp(rng.uniform(0, np.log(max(self._horizon / 3, 2) + 1), steps)).astype(int)
            return np.repeat(levels, lengths)[:steps]

        # Controllers often rest at an end of the range, so those come up more often.
        shares = [held(rng.uniform(-0.2, 1.2, steps).clip(0, 1)) for _ in self._low]
        return np.column_stack(shares), held(rng.uniform(-0.3, 0.3, steps))[:, None]

    def _read(self, engine: Engine) -> tuple[FloatArray, FloatArray, FloatArray]:
        """The limited values of the last interval and their limits, each as copies by values."""
        assert engine.federation
        inputs, tick, parts = engine.federation.io.inputs.by_key, engine.time.tick, []
        for each in self._limits:
            three = [
                inputs[key].read(tick) if isinstance(key, str) else key
                for key in (each.value, each.low, each.high)
            ]
            parts.append(np.broadcast_arrays(*three, np.full((engine.copies, 1), each.is_hard))[:4])
        columns = np.concatenate([np.zeros((4, engine.copies, 0)), *map(np.array, parts)], axis=-1)
        self._bands, self._is_hard = columns[1:3, 0], columns[3, 0] > 0
        return columns[0], columns[1], columns[2]
