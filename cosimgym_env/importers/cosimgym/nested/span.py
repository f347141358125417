"""With an agent, the original takes the length of a run from its episodes, whatever `end_time` says."""

from datetime import datetime, timedelta

from cosimgym_env.model_api import timezones
from cosimgym_env.scenario.schema import Scenario

_DAY = timedelta(days=1)


def with_room_for_episodes(scenario: Scenario) -> Scenario:
    """Its `end_time` moved to a later day, if training and one episode after it would not fit."""
    agent, start = scenario.agent, scenario.start_time
    if agent is None or agent.episode.length is None:
        return scenario
    episode, length = agent.episode, agent.episode.length
    stride = {"rolling": episode.rolling_window or length, "none": length}.get(episode.reset, 0)
    episodes = -(-scenario.training.steps // length)
    ahead = 1 + max((lead for each in agent.observations for lead in each.leads), default=0)
    steps = episodes * stride + length + ahead + (episode.warmup.steps if episode.warmup else 0)
    period = agent.timing_configs.real_period or agent.real_period or scenario.real_period or 0
    if steps * period <= _seconds(scenario):
        return scenario
    days = steps * period / _DAY.total_seconds()
    # An hour more, for a change to summer time. Past the calendar's end, planning says what does not fit.
    days = min(days + 1 / 24, (datetime(9000, 1, 1, tzinfo=start.tzinfo) - start).days)
    return scenario.model_copy(update={"end_time": start + _DAY * (int(days) + 1)})


def _seconds(scenario: Scenario) -> float:
    """The time that passes from start to end. It is not their difference if the clocks change."""
    zone = timezones.zone(scenario.timezone) or scenario.start_time.tzinfo or scenario.end_time.tzinfo
    start, end = (
        timezones.to_timestamp(time.replace(tzinfo=time.tzinfo or zone))
        for time in (scenario.start_time, scenario.end_time)
    )
    return end - start
