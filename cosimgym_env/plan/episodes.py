"""The periods for training and for testing, and the episodes that fit into them."""

from bisect import bisect
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import accumulate, pairwise
from math import ceil, floor
from typing import Any

from cosimgym_env.errors import CosimError, suggest
from cosimgym_env.model_api.clock import DAY
from cosimgym_env.plan import ticks
from cosimgym_env.plan.data import AGENT, Action, Plan
from cosimgym_env.plan.draft import Draft
from cosimgym_env.plan.federates.parameters import is_number
from cosimgym_env.plan.references import find_code
from cosimgym_env.scenario.schema import EpisodeConfig, Period, Warmup

Span = tuple[float, float]

_PLACE = (AGENT, "episode")
_WHOLE_SPAN = "To use the whole span, set agent.episode.train and agent.episode.test to []."
NO_TRAINING_EPISODE = "No episode fits outside the test periods. Shorten agent.episode.test."
TIME_TOLERANCE = 1e-6  # seconds, against rounding
_FIRST_TRAINING_SEED = 1_000_000
_MOST_CANDIDATES = 7 * 24  # a week of episodes of an hour


def periods(draft: Draft, config: EpisodeConfig) -> tuple[list[Span], list[Span]]:
    """Those for training, with every test period cut out of them, and those for testing."""
    test = _spans(draft, "test", config.test)
    train = _spans(draft, "train", config.train) if config.train else [(draft.frame.start, draft.frame.end)]
    return without(train, test), test


def without(spans: list[Span], gaps: list[Span]) -> list[Span]:
    for first, last in gaps:
        halves = (
            half for start, end in spans for half in ((start, min(end, first)), (max(start, last), end))
        )
        spans = [(start, end) for start, end in halves if start < end]
    return spans


def _spans(draft: Draft, key: str, given: list[Period]) -> list[Span]:
    """In order, merged where they overlap, and cut to the scenario's span."""
    frame, spans = draft.frame, []
    for index, period in enumerate(given):
        start, end = (ticks.timestamp(each, frame.timezone) for each in (period.start, period.end))
        if end <= start:
            draft.problems.add((*_PLACE, key, index), f"{period.end} is not after its start ({period.start})")
        elif start < frame.end and end > frame.start:
            spans.append((max(start, frame.start), min(end, frame.end)))
        elif not draft.problems.overridden & {("start_time",), ("end_time",)}:
            draft.problems.warn(
                (*_PLACE, key, index), "this lies outside start_time to end_time, so it is unused"
            )
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((start, end))
    return merged


def length(draft: Draft, config: EpisodeConfig, train: list[Span], period: int, lookahead: int) -> int:
    """The steps of an episode: as given, or as many as the longest training period holds."""
    frame, problems = draft.frame, draft.problems
    for key, mode in (("rolling_window", "rolling"), ("align", "random")):
        is_idle = config.reset != mode and not (key == "align" and config.test)
        if getattr(config, key) and is_idle and (*_PLACE, "reset") not in problems.overridden:
            problems.warn((*_PLACE, key), f"this has no effect without `reset: {mode}`")
    span = frame.ticks_within(max((end - start for start, end in train), default=0))
    warmup = config.warmup.steps if config.warmup else 0
    room = (span - (lookahead if config.reset == "random" else 0)) // period - warmup
    steps = config.length or max(room, 1)
    if frame.end <= frame.start or ("real_period",) in problems.dropped:
        return steps
    if steps > room and config.test and draft.scenario.evaluation.continuous:
        return steps  # stored controllers can be evaluated without any training episode
    if not train:
        problems.add(
            _PLACE,
            f"`train` and `test` leave nothing of start_time to end_time to train on. {_WHOLE_SPAN} "
            "To evaluate controllers in all of it, set evaluation.continuous to true.",
        )
    elif steps > room:
        is_cut = train != [(frame.start, frame.end)]
        needs = ["the warm-up"] if warmup else []
        if room + warmup < span // period:
            needs.append("the last observation and its forecasts")
        with_room = f", with room for {' and '.join(needs)}" if needs else ""
        where = "into a training period" if is_cut else "between start_time and end_time"
        fix = f"change those periods. {_WHOLE_SPAN}" if is_cut else "move end_time."
        problems.add(
            (*_PLACE, "length"),
            f"{steps} steps do not fit {where}; at most {max(room, 0)} do{with_room}. "
            f"Shorten the episode, or {fix}",
        )
    elif config.reset != "random":
        _warn_of_a_late_start(draft, train, (steps + warmup) * period)
    return steps


def _warn_of_a_late_start(draft: Draft, train: list[Span], needed: int) -> None:
    """Whoever overrides the start may not know of the scenario's periods."""
    frame, overridden = draft.frame, draft.problems.overridden
    first = next(start for start, end in train if frame.ticks_within(end - start) >= needed)
    asked = overridden & {("start_time",), (*_PLACE, "reset"), (*_PLACE, "length")}
    if first != frame.start and asked and not overridden & {_PLACE, (*_PLACE, "train"), (*_PLACE, "test")}:
        draft.problems.warn(
            _PLACE,
            f"episodes begin at {frame.time(first)}, not at start_time, since no earlier training period "
            f"holds one. {_WHOLE_SPAN}",
        )


def warmup(draft: Draft, config: Warmup | None, actions: list[Action]) -> int:
    """The steps of the warm-up. Its controller is left in the draft."""
    if config is None:
        return 0
    with draft.at(*_PLACE, "warmup", "controller"):
        if not isinstance(constant := config.controller, dict):
            draft.warmup = find_code(config.controller, draft.folder), config.parameters
        elif config.parameters or not all(map(is_number, constant.values())):
            raise CosimError("constant actions are a number for each action's topic, and take no parameters")
        else:
            names = [name for action in actions for name in (action.port, *action.names)]
            if unknown := [name for name in constant if name not in names]:
                raise CosimError(f"there is no action '{unknown[0]}'. {suggest(unknown[0], names)}")
            draft.warmup = (lambda observation, now: constant), {}
    return config.steps


@dataclass(frozen=True)
class StartTimes:
    """The times at which a drawn or listed episode may start: multiples of `align` after `start_time`."""

    plan: Plan

    def time(self, number: int) -> float:
        plan = self.plan
        assert plan.agent
        if not self.is_on_wall_clock:
            return plan.start + number * plan.agent.align
        return float((plan.time(plan.start) + timedelta(0, number * plan.agent.align)).timestamp())

    def within(self, first: float, last: float) -> range:
        """The numbers of the times from `first` to `last`."""
        assert self.plan.agent
        start, align = self.plan.start, self.plan.agent.align
        low, high = floor((first - start) / align) - 1, ceil((last - start) / align) + 1
        while self.time(low) < first - TIME_TOLERANCE:
            low += 1
        while self.time(high) > last + TIME_TOLERANCE:
            high -= 1
        return range(low, high + 1)

    @property
    def is_on_wall_clock(self) -> bool:
        """Whole days are counted there, so that midnight stays midnight in summer time."""
        assert self.plan.agent
        return self.plan.timezone is not None and self.plan.agent.align % DAY == 0


def windows(plan: Plan) -> list[Span]:
    """The earliest and latest start in each training period, with room for the warm-up and to look ahead."""
    agent = plan.agent
    assert agent
    step = plan.seconds(plan.federates[AGENT].period)
    room = [(start + agent.warmup * step, end - agent.length * step) for start, end in agent.train]
    ahead = plan.seconds(agent.lookahead)
    roomy = [(first, last - ahead) for first, last in room if first <= last - ahead + TIME_TOLERANCE]
    return roomy or [(first, first) for first, last in room if first <= last + TIME_TOLERANCE]


def may_run_longer(plan: Plan) -> bool:
    """Than the scenario's own episode. A foreign program may end after a time of its own."""
    return not any(each.foreign for each in plan.federates.values())


def no_training_episode(plan: Plan) -> CosimError:
    no_start = "No multiple of agent.episode.align leaves room for an episode; make it smaller."
    return CosimError(no_start if windows(plan) else NO_TRAINING_EPISODE)


def listed(plan: Plan, period: str, most: int | None = None) -> list[dict[str, Any]]:
    """The arguments of `reset` for episodes that follow each other through the "test" or "train" periods.

    With `most`, so many of them, spread evenly. No training episode has the seed of a test episode.
    """
    agent = plan.agent
    if agent is None:
        raise CosimError(f"'{plan.name}' has no agent, and so no episodes.")
    step, start_times = plan.seconds(plan.federates[AGENT].period), StartTimes(plan)
    duration, earliest = agent.length * step, plan.start + agent.warmup * step
    spans = windows(plan) if period == "train" else [(max(a, earliest), b - duration) for a, b in agent.test]
    stride = ceil(duration / agent.align - TIME_TOLERANCE)
    runs = [run for first, last in spans if (run := start_times.within(first, last)[::stride])]
    firsts = [0, *accumulate(map(len, runs))]

    def start(index: int) -> datetime:
        run = bisect(firsts, index) - 1
        found: datetime = plan.time(start_times.time(runs[run][index - firsts[run]]))
        return found

    count = firsts[-1]
    starts = _spread(start, count, firsts[-2], most) if most and most < count else map(start, range(count))
    first_seed = _FIRST_TRAINING_SEED if period == "train" else 0
    return [{"seed": seed, "options": {"start_time": each}} for seed, each in enumerate(starts, first_seed)]


def whole_periods(plan: Plan) -> list[tuple[datetime, int]]:
    """The start and the steps of one episode for each test period or, without any, each training period."""
    agent = plan.agent
    assert agent
    step = plan.seconds(plan.federates[AGENT].period)
    warmup, found = agent.warmup * step, []
    for start, end in agent.test or [(start + warmup, end) for start, end in agent.train]:
        first = max(agent.warmup, ceil((start - plan.start - TIME_TOLERANCE) / step))
        if (steps := floor((end - plan.start + TIME_TOLERANCE) / step) - first) > 0:
            found.append((plan.time(plan.start + first * step), steps))
    return found


def _spread(start: Callable[[int], datetime], count: int, last_period: int, most: int) -> Iterator[datetime]:
    """One start from each of `most` equal parts of `count`. The last has at least the index `last_period`.

    Equal distances could always meet the same weekday or time of day, so the rarest so far is taken.
    """
    last = max((most - 1) * count // most, last_period)
    bounds = [part * last // max(most - 1, 1) for part in range(most)]
    weekdays, times = Counter[int](), Counter[time]()
    for first, stop in pairwise([*bounds, count]):
        candidates = map(start, range(first, stop)[:_MOST_CANDIDATES])
        chosen = min(candidates, key=lambda each: weekdays[each.weekday()] + times[each.time()])
        weekdays[chosen.weekday()] += 1
        times[chosen.time()] += 1
        yield chosen
