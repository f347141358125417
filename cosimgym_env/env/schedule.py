"""When each copy's next episode starts, and with which seed."""

from collections.abc import Sequence
from datetime import date, datetime
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from cosimgym_env.errors import CosimError
from cosimgym_env.model_api import randomness
from cosimgym_env.model_api.arrays import FloatArray, Mask, Seeds
from cosimgym_env.plan.data import AGENT, Plan
from cosimgym_env.plan.episodes import NO_TRAINING_EPISODE, TIME_TOLERANCE, StartTimes, windows
from cosimgym_env.plan.ticks import timestamp
from cosimgym_env.runners.episodes import EPISODE_STARTS, EpisodeStarts

_TIME = TypeAdapter(datetime)


class ScheduleState(NamedTuple):
    """For each copy: its last seed, the episodes since, and the next start unless that is drawn."""

    seeds: Seeds
    counts: NDArray[np.uint64]
    next_start: FloatArray

    def of(self, copies: slice) -> "ScheduleState":
        return ScheduleState(self.seeds[copies], self.counts[copies], self.next_start[copies])


class Schedule:
    """A copy's episodes depend only on its last seed and on their number, so a batch equals single envs."""

    def __init__(self, plan: Plan, copies: int) -> None:
        assert plan.agent
        self._plan, self._agent = plan, plan.agent
        period = plan.federates[AGENT].period
        self._step = plan.seconds(period)
        self._warmup = self._agent.warmup * self._step
        self._ticks = (self._agent.warmup + self._agent.length) * period
        if self._agent.reset == "none":
            self._ticks = plan.ticks_within(plan.end - plan.start)
        self._windows = windows(plan)
        self._firsts, self._lasts = np.array(self._windows or [(plan.start, plan.start)]).T
        self._choices = _Choices(plan) if self._agent.reset == "random" and self._windows else None
        self._seeds = np.random.default_rng().integers(2**63, size=copies, dtype=np.uint64)
        self._counts = np.zeros(copies, np.uint64)
        self._next_start = np.full(copies, self._firsts[0])

    def seed(self, mask: Mask, seeds: Sequence[int]) -> None:
        self._seeds[mask] = _mixed(seeds)
        self._counts[mask], self._next_start[mask] = 0, self._firsts[0]

    def reseed(self, seeds: Seeds) -> None:
        """Draw other episodes from now on. Those that are not drawn go on in their order."""
        self._seeds[:] = seeds

    def carry_on(self, mask: Mask, times: FloatArray | None) -> Mask:
        """For `reset: none`: the masked copies that cannot go on from their times, and must restart."""
        self._next_start[mask] = self._firsts[0]
        if times is None:
            return mask
        going_on = mask & (self._counts > 0)
        return (mask & ~going_on) | self._go_on(times, going_on)

    def get_state(self) -> ScheduleState:
        return ScheduleState(self._seeds.copy(), self._counts.copy(), self._next_start.copy())

    def set_state(self, state: ScheduleState) -> None:
        self._seeds[:], self._counts[:], self._next_start[:] = state

    def next(self, mask: Mask, start_time: object = None) -> EpisodeStarts:
        """The episodes for a reset command, in which the masked copies begin. They include the warm-up."""
        episodes = np.empty(len(mask), EPISODE_STARTS)
        episodes["seed"] = seeds = randomness.derive(self._seeds, self._counts)
        if start_time is not None:
            starts = self.chosen(start_time)
        elif not self._windows:
            raise CosimError(NO_TRAINING_EPISODE)
        else:
            starts = self._choices.draw(seeds) if self._choices else self._next_start
        episodes["mask"], episodes["start"], episodes["ticks"] = mask, starts - self._warmup, self._ticks
        self._counts += mask
        if self._agent.reset == "rolling":
            self._go_on(starts + self._agent.rolling_window * self._step, mask)
        return episodes

    def _go_on(self, times: FloatArray, mask: Mask) -> Mask:
        """Let the masked copies' next episodes start at those times, and tell which must start elsewhere."""
        window = np.searchsorted(self._lasts, times - TIME_TOLERANCE)
        firsts = self._firsts[window % len(self._firsts)]
        moves = (window == len(self._firsts)) | (times < firsts - TIME_TOLERANCE)
        self._next_start[mask] = np.where(moves, firsts, times)[mask]
        return moves & mask

    def chosen(self, start_time: object) -> FloatArray:
        """The option `start_time` as each copy's start. One that leaves no room for an episode is refused."""
        plan, copies = self._plan, len(self._seeds)
        given = each_start(start_time, copies)
        earliest, latest = plan.start + self._warmup, plan.end - self._agent.length * self._step
        starts = {each: timestamp(_as_time(each), plan.timezone) for each in set(given)}
        for time, start in starts.items():
            if not earliest - TIME_TOLERANCE <= start <= latest + TIME_TOLERANCE:
                raise CosimError(
                    f"The option start_time is {time}, but an episode must start between "
                    f"{plan.time(earliest)} and {plan.time(latest)}."
                )
        return np.array([starts[each] for each in given])


class _Choices:
    """The starts that `reset: random` draws from."""

    def __init__(self, plan: Plan) -> None:
        assert plan.agent
        start_times = StartTimes(plan)
        runs = [start_times.within(first, last) for first, last in windows(plan)]
        if not any(runs):
            raise CosimError(
                "No multiple of agent.episode.align leaves room for an episode; make it smaller."
            )
        self._plan, self._align = plan, plan.agent.align
        self._ends = np.cumsum([len(run) for run in runs])
        self._skipped = np.array([run.start + len(run) for run in runs]) - self._ends
        self._days: FloatArray | None = None
        if start_times.is_on_wall_clock:
            self._days = np.array([start_times.time(n) for run in runs for n in run])

    def draw(self, seeds: Seeds) -> FloatArray:
        index = (seeds % np.uint64(self._ends[-1])).astype(np.int64)
        if self._days is not None:
            return self._days[index]
        skipped = self._skipped[self._ends.searchsorted(index, "right")]
        return self._plan.start + (index + skipped) * self._align


def each_seed(seed: Any, copies: int) -> list[Any]:
    """The argument `seed` as one for each copy. A number counts up, and in a list None stands for no seed."""
    is_list = isinstance(seed, Sequence | np.ndarray) and not isinstance(seed, str)
    for each in seed if is_list else [seed]:
        if not (each is None or (isinstance(each, Integral) and int(each) >= 0)):
            raise CosimError(f"A seed must be a whole number from 0 on, but it is {each!r}.")
    if not is_list:
        return [None] * copies if seed is None else list(range(int(seed), int(seed) + copies))
    if len(seed) != copies:
        raise CosimError(f"Got {len(seed)} seeds for {copies} copies; give one each, or one int.")
    return list(seed)


def drawn_seeds(generator: np.random.Generator, copies: int) -> list[int]:
    """The copies' seeds when an env's `np_random` is set."""
    return generator.integers(2**63, size=copies).tolist()


def restore_seeds(seeds: Sequence[int]) -> Seeds:
    """What `restore` draws from. It is independent of what `reset` draws from for the same seeds."""
    if None in seeds:
        raise CosimError("restore needs a seed for every copy, or for none.")
    return randomness.derive(_mixed(seeds), "restore")


def _mixed(seeds: Sequence[int]) -> Seeds:
    return randomness.derive(np.array([int(seed) % 2**64 for seed in seeds], np.uint64), 0)


def reset_mask(given: object, copies: int) -> Mask:
    """The option `reset_mask`. Without it, all copies reset."""
    mask = np.ones(copies, bool) if given is None else np.array(given)
    if mask.dtype != bool or mask.shape != (copies,) or not mask.any():
        raise CosimError(f"reset_mask must be {copies} booleans, at least one of them true.")
    return mask


def each_start(start_time: object, copies: int) -> list[date | str]:
    """The option `start_time`, which is one for all copies or a list, as one for each."""
    given = list(start_time) if isinstance(start_time, list | tuple | np.ndarray) else [start_time] * copies
    if len(given) != copies:
        raise CosimError(f"The option start_time lists {len(given)} times; give one, or {copies}.")
    return [each if isinstance(each, date) else str(each) for each in given]


def _as_time(given: date | str) -> datetime:
    try:
        return _TIME.validate_python(given if given == given else None)  # pandas's NaT is a date
    except ValidationError:
        raise CosimError(f"The option start_time is {given!r}; write such as '2024-01-31T06:00'.") from None
