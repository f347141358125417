"""Keeps the data of test periods out of the observations of other episodes."""

from math import inf

import numpy as np
from numpy.typing import NDArray

from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.plan.episodes import TIME_TOLERANCE
from cosimgym_env.runners.episodes import RunningEpisodes

_WITHOUT_DATA = ("calendar", "tariff")


class HeldOutData:
    """Where an episode ends just before a test period, its forecasts and its last observation reach into it.

    Each such value is replaced by the one before it.
    """

    def __init__(self, plan: Plan, slices: list[slice]) -> None:
        """`slices` are the columns of each observation."""
        assert plan.agent
        agent, self._plan, self._agent = plan.federates[AGENT], plan, plan.agent
        self._step = plan.seconds(agent.period)
        #: For one time of an observation: its columns, those that stand in, and the ticks from now to it.
        self._times: list[tuple[NDArray[np.intp], NDArray[np.intp] | None, int]] = []
        for each, columns in zip(plan.agent.observations, slices, strict=True):
            (link,) = agent.links[each.link]
            present = np.arange(columns.start + each.history, columns.stop, each.times)
            for index, lead in enumerate([0, *each.leads]):
                ahead = lead * agent.period - link.lag
                if ahead >= 0 and plan.federates[link.source].model not in _WITHOUT_DATA:
                    self._times.append((present + index, present + index - 1 if index else None, ahead))
        self._reach = max((ahead for _, _, ahead in self._times), default=-inf)
        self._starts, self._ends = np.array([*plan.agent.test, (inf, inf)]).T
        #: For each copy, the tick at which the next test period begins.
        self._limits = np.empty(0)
        #: Before this tick, nothing is to be replaced.
        self.first_tick = inf

    def begin(self, episodes: RunningEpisodes) -> None:
        """The episodes have changed. One that itself reaches into a test period sees all."""
        if not (self._times and self._agent.test):
            return
        begun = episodes.starts["start"]
        start = begun + self._agent.warmup * self._step
        following = self._starts[self._ends.searchsorted(start + TIME_TOLERANCE)]
        is_before = start + self._agent.length * self._step <= following + TIME_TOLERANCE
        ticks = episodes.origins[:, 0] + (following - begun - TIME_TOLERANCE) / self._plan.seconds(1)
        self._limits = np.where(is_before, ticks, inf)
        self.first_tick = self._limits.min() - self._reach

    def hide(self, rows: NDArray[np.float32], before: NDArray[np.float32], tick: int) -> None:
        """`before` are the rows of the last step."""
        for columns, earlier, ahead in self._times:
            copies = np.flatnonzero(tick + ahead >= self._limits)[:, None]
            rows[copies, columns] = before[copies, columns] if earlier is None else rows[copies, earlier]
