"""Which episodes are listed, and which observations follow their clock."""

from collections import Counter
from datetime import date, timedelta

import pytest

from cosimgym_env import Model, Port, Source
from cosimgym_env.plan.build import build
from cosimgym_env.plan.episodes import listed
from cosimgym_env.runners.episode_clock import episode_clock_observations


def year(observations=("calendar.0/hour",), federates=None, **episode):
    return build(
        {
            "start_time": "2024-01-01",
            "end_time": "2025-01-01",
            "real_period": "1h",
            "federate_configs": {name: {"model": name} for name in ("calendar", "battery")}
            | (federates or {}),
            "agent": {
                "observations": list(observations),
                "actions": ["battery.0/P_set"],
                "episode": {"length": 24, "reset": "random", "align": "1d", **episode},
            },
        }
    )


def starts(compiled, period, most):
    return [each["options"]["start_time"] for each in listed(compiled.plan, period, most)]


@pytest.mark.parametrize("period", ["train", "test"])
@pytest.mark.parametrize("most", [2, 12, 16, 60])
def test_episodes_are_spread_over_all_periods_and_reach_the_last(period, most):
    saturdays = [date(2024, 1, 6) + timedelta(weeks=week) for week in range(52)]
    compiled = year(test=[{"start": str(day), "end": str(day + timedelta(2))} for day in saturdays])
    found, every = starts(compiled, period, most), starts(compiled, period, None)
    assert found == sorted(set(found)) and len(found) == most and set(found) <= set(every)
    assert found[0] == every[0] and found[-1].date() >= date(2024, 12, 28)
    assert len({each.month for each in found}) >= min(most, 11)


@pytest.mark.parametrize("most", [7, 13, 26, 52])
def test_they_take_all_weekdays_equally_often(most):
    counts = Counter(each.weekday() for each in starts(year(), "train", most))
    assert len(counts) == 7 and max(counts.values()) - min(counts.values()) <= 1


def test_short_episodes_take_all_times_of_day():
    assert {each.hour for each in starts(year(length=6, align="6h"), "train", 61)} == {0, 6, 12, 18}


def test_no_training_episode_has_the_seed_of_a_test_episode():
    plan = year(test=[{"start": "2024-07-01", "end": "2025-01-01"}]).plan
    train, test = ({each["seed"] for each in listed(plan, period)} for period in ("train", "test"))
    assert not train & test


class Signals(Source):
    outputs = {name: Port() for name in ("late", "noise", "daily", "begun")}

    def value(self, output, clock):
        if output == "noise":
            return clock.hour + clock.episode.normal("noise", clock.elapsed)
        late = 1.0 * (clock.elapsed > 20 * 3600)
        return {"late": late, "daily": clock.hour, "begun": clock.episode.timestamp}[output]


class Copy(Model):
    inputs, outputs = {"x": Port()}, {"y": Port()}

    def step(self, inputs, clock):
        return {"y": inputs["x"]}


def test_the_observations_that_follow_the_episodes_clock_are_found():
    def fed_by(topic):
        return {"model": "test_listed_episodes:Copy", "subscribes": [{"key": "x", "targets": [topic]}]}

    federates = {
        "own": {"model": "test_listed_episodes:Signals"},
        "near": fed_by("own.0/late"),
        "far": fed_by("near.0/y"),
        "other": fed_by("own.0/daily"),
    }
    following = ["calendar.0/elapsed", "own.0/late", "own.0/begun", "far.0/y"]
    others = ["calendar.0/hour", "own.0/noise", "own.0/daily", "other.0/y"]
    assert episode_clock_observations(year([*others, *following], federates)) == following
