"""When each copy's next episode starts, and with which seed."""

from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from cosimgym_env.errors import CosimError
from cosimgym_env.federation.orders import EPISODES
from cosimgym_env.model import randomness
from cosimgym_env.model.clock import DAY
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.plan.ticks import timestamp


class Schedule:
    """A copy's episodes depend only on its last seed and on their number, so a batch equals single envs."""

    def __init__(self, plan: Plan, copies: int) -> None:
        assert plan.agent
        self._plan, self._agent = plan, plan.agent
        self._step = plan.seconds(plan.federates[AGENT].period)
        self._duration = self._agent.length * self._step
        #: The latest start, after `start_time`, that leaves room for the episode and for looking ahead.
        self._room = max(0.0, plan.end - plan.start - self._duration - plan.seconds(self._agent.lookahead))
        self._days = self._aligned_days() if self._agent.reset == "random" else None
        self._seeds = np.random.default_rng().integers(2**63, size=copies, dtype=np.uint64)
        self._counts = np.zeros(copies, np.uint64)
        self._next_start = np.full(copies, plan.start)

    def seed(self, mask: NDArray[np.bool_], seeds: list[int]) -> None:
        self._seeds[mask] = [seed % 2**64 for seed in seeds]
        self._counts[mask], self._next_start[mask] = 0, self._plan.start

    def fits(self, start: Any) -> Any:
        return start - self._plan.start <= self._room + 1e-6

    def next(self, mask: NDArray[np.bool_], start_time: Any = None) -> NDArray[Any]:
        """The episodes for an order, in which the masked copies begin."""
        plan, agent = self._plan, self._agent
        episodes = np.empty(len(mask), EPISODES)
        episodes["mask"], episodes["seed"] = (
            mask,
            randomness.derive(randomness.derive(self._seeds, 0), self._counts),
        )
        if start_time is not None:
            starts = self._chosen(start_time)
        elif agent.reset == "random":
            starts = self._drawn(episodes["seed"])
        else:
            starts = self._next_start if agent.reset == "rolling" else plan.start
        episodes["start"] = starts
        ticks = agent.length * plan.federates[AGENT].period
        episodes["ticks"] = plan.ticks_within(plan.end - plan.start) if agent.reset == "none" else ticks
        self._counts += mask
        if agent.reset == "rolling":
            later = episodes["start"][mask] + agent.rolling_window * self._step
            self._next_start[mask] = np.where(self.fits(later), later, plan.start)
        return episodes

    def _drawn(self, seeds: NDArray[np.uint64]) -> Any:
        if self._days is not None:
            return self._days[seeds % np.uint64(len(self._days))]
        choices = int((self._room + 1e-6) // self._agent.align) + 1
        return self._plan.start + seeds % np.uint64(choices) * self._agent.align

    def _aligned_days(self) -> NDArray[Any] | None:
        """Whole days are counted on the wall clock, so that midnight stays midnight in summer time."""
        plan, align = self._plan, self._agent.align
        if plan.timezone is None or align % DAY:
            return None
        first = plan.time(plan.start)
        days = np.array(
            [(first + timedelta(0, n * align)).timestamp() for n in range(int(self._room // align) + 2)]
        )
        return days[self.fits(days)]

    def _chosen(self, start_time: Any) -> float:
        plan = self._plan
        try:
            time = TypeAdapter(datetime).validate_python(
                start_time if isinstance(start_time, date) else str(start_time)
            )
        except ValidationError:
            raise CosimError(
                f"The option start_time is {start_time!r}; write such as '2024-01-31T06:00'."
            ) from None
        start = timestamp(time, plan.timezone)
        if not plan.start <= start <= plan.end - self._duration + 1e-6:
            raise CosimError(
                f"The option start_time is {time}, but an episode must start between "
                f"{plan.time(plan.start)} and {plan.time(plan.end - self._duration)}."
            )
        return start
