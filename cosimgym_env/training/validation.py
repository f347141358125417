"""The days and the draws on which a run's checkpoints are scored."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import cycle, islice
from math import ceil

from cosimgym_env.plan.build import CompiledScenario
from cosimgym_env.plan.data import AGENT
from cosimgym_env.plan.episodes import listed, may_run_longer, no_training_episode, without
from cosimgym_env.plan.ticks import timestamp
from cosimgym_env.rollout.episodes import ResetArguments

_FIRST_SEED = 2_000_000  # apart from those of the test episodes and of tuning
_EPISODES_IN_A_ROW = 3
# Validation takes more episodes where there are more env copies, within these bounds.
_LEAST_EPISODES, _MOST_EPISODES = 8, 128
# Fewer periods would not stand for the others. They never take more than a quarter of the training days.
_LEAST_PERIODS, _SHARE_HELD_OUT = 3, 1 / 8


@dataclass(frozen=True)
class Validation:
    """Episodes of `steps` each, by their seeds and starts."""

    steps: int
    starts: dict[int, datetime]

    @property
    def episodes(self) -> list[ResetArguments]:
        return [{"seed": seed, "options": {"start_time": start}} for seed, start in self.starts.items()]


def plan_validation(
    compiled: CompiledScenario, may_be_longer: bool, copies: int
) -> tuple[Validation, CompiledScenario]:
    """The validation, and the scenario for learning, which lacks those days if it can spare them.

    A policy for continuous operation is scored in several episodes in a row, where a slow drift shows.
    The more env `copies` can learn, the more episodes there are.
    """
    plan, config = compiled.plan, compiled.loaded.scenario.training
    agent = plan.agent
    assert agent
    in_a_row = least = config.episodes_in_a_row
    if least > 1 and not _periods(compiled, least):
        problems = compiled.loaded.problems
        problems.add(("training", "episodes_in_a_row"), "no training period holds so many episodes; lower it")
        raise problems.error()
    if config.bootstrap and may_be_longer and may_run_longer(plan):
        in_a_row = max(_EPISODES_IN_A_ROW, least + 1)
    while in_a_row > least and len(_periods(compiled, in_a_row)) < _LEAST_PERIODS:
        in_a_row -= 1
    available = len(_periods(compiled, in_a_row))
    if not available:
        raise no_training_episode(plan)

    steps, learning = in_a_row * agent.length, compiled
    count = ceil(min(_MOST_EPISODES, _LEAST_EPISODES + copies) / in_a_row)
    # The other kinds of reset go through the days in their order, which a gap would change.
    if agent.reset == "random" and available >= 4 * _LEAST_PERIODS:
        held_out = min(count, max(_LEAST_PERIODS, int(available * _SHARE_HELD_OUT)))
        periods = _periods(compiled, in_a_row, held_out)
        starts = [timestamp(each, plan.timezone) for each in periods]
        seconds = steps * plan.seconds(plan.federates[AGENT].period)
        train = without(agent.train, [(start, start + seconds) for start in starts])
        learning = replace(compiled, plan=replace(plan, agent=replace(agent, train=train)))
    else:
        periods = _periods(compiled, in_a_row, count)
    # With few days, the same ones are run with other draws. One long episode is not worth that.
    repeated = islice(cycle(periods), count if available >= _LEAST_PERIODS else available)
    return Validation(steps, dict(enumerate(repeated, _FIRST_SEED))), learning


def _periods(compiled: CompiledScenario, episodes: int, most: int | None = None) -> list[datetime]:
    """The starts of periods that hold so many episodes in a row."""
    assert compiled.plan.agent
    plan = compiled.with_length(episodes * compiled.plan.agent.length).plan
    return [each["options"]["start_time"] for each in listed(plan, "train", most)]
