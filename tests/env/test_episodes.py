"""Train and test periods, and the warm-up."""

from datetime import datetime, timedelta

import numpy as np
import pytest

from cosimgym_env import CosimError, Model, Port, ScenarioError, ScenarioManager
from toys import START, act, counter, driving, scenario


class Tank(Model):
    inputs = {"x": Port(low=0, high=10)}
    outputs = {"y": Port()}

    def reset(self, episode):
        self.y = 0.0
        return {"y": 0.0}

    def step(self, inputs, clock):
        self.y += inputs["x"]
        return {"y": self.y}


class FillUp:
    def __init__(self, to):
        self.to = to

    def act(self, observation, now):
        return {"plant.0/x": (self.to - observation["plant.0/y"]) / 2}


def at(minute):
    return datetime.fromisoformat(START) + timedelta(minutes=minute)


def minute(time):
    return (time - at(0)) // timedelta(minutes=1)


def periods(*spans):
    return [{"start": at(start), "end": at(end)} for start, end in spans]


def tank(*observations, agent=None, **episode):
    """Twenty minutes, in episodes of three."""
    federates = {"plant": {"model": Tank}, "clock": counter()}
    return scenario(
        federates, driving(*observations, episode={"length": 3} | episode, **agent or {}), ticks=20
    )


def starts(env, count):
    found = []
    for number in range(count):
        found.append(minute(env.reset(seed=None if number else 0)[1]["time"]))
        for _ in range(3):
            env.step(act(1))
    return found


@pytest.mark.parametrize(
    ("reset", "expected"),
    [("full", [2] * 6), ("rolling", [2, 5, 13, 16, 2, 5]), ("none", [2, 5, 13, 16, 2, 5])],
)
def test_episodes_skip_the_test_periods(make, reset, expected):
    assert starts(make(tank(reset=reset, test=periods((0, 2), (9, 13)))), 6) == expected


def test_random_starts_take_every_place_that_keeps_clear_of_the_test_periods(make):
    envs = make(tank(reset="random", train=periods((1, 18)), test=periods((6, 9), (8, 12))), num_envs=256)
    times = envs.reset(seed=0)[1]["time"]
    assert {minute(time) for time in times.tolist()} == {1, 2, 3, 12, 13, 14, 15}


def test_a_forecast_does_not_reach_into_a_test_period(make):
    house = make("house", num_envs=1024)
    days = {time.strftime("%m-%d") for time in house.reset(seed=0)[1]["time"].tolist()}
    assert {"01-23", "02-01", "02-21"} <= days
    assert not days & {"01-24", "01-25", "01-31", "02-22", "02-29"}


def test_the_test_episodes_follow_each_other_and_can_be_run(make):
    written = tank(reset="random", test=periods((4, 11), (17, 30)))
    env, episodes = make(written), ScenarioManager(written).test_episodes
    assert episodes == env.unwrapped.test_episodes
    assert [minute(env.reset(**episode)[1]["time"]) for episode in episodes] == [4, 7, 17]


def test_test_days_start_at_local_midnight_across_a_change_of_the_clocks():
    episode = {"length": 48, "align": "1d", "test": [{"start": "2024-03-30", "end": "2024-04-02"}]}
    overrides = {"end_time": "2024-05-01", "timezone": "Europe/Rome", "agent.episode": episode}
    written = tank() | {"real_period": "15min"}
    times = [each["options"]["start_time"] for each in ScenarioManager(written, overrides).test_episodes]
    assert [f"{time:%d %H:%M%z}" for time in times] == ["30 00:00+0100", "31 00:00+0100", "01 00:00+0200"]


@pytest.mark.parametrize(
    ("episode", "message"),
    [
        ({"test": periods((2, 18))}, "3 steps do not fit into a training period; at most 2"),
        ({"test": periods((5, 4))}, "episode.test.0: .* is not after its start"),
        ({"warmup": {"steps": 18, "controller": {"plant.0/x": 1}}}, "with room for the warm-up"),
        ({"warmup": {"steps": 1, "controller": {"plant.0/z": 1}}}, "Did you mean 'plant.0/x'"),
        ({"warmup": {"steps": 1, "controller": "rule"}}, "file.py:name"),
    ],
)
def test_impossible_episodes_are_refused(episode, message):
    with pytest.raises(ScenarioError, match=message):
        ScenarioManager(tank(**episode))


def test_a_warm_up_runs_before_the_episode_under_its_controller(make):
    warmup = {"steps": 2, "controller": FillUp, "parameters": {"to": 8}}
    env = make(tank({"topic": "plant.0/y", "history": 2}, warmup=warmup))
    for options, first in ((None, 2), ({"start_time": at(10)}, 10)):
        observation, info = env.reset(options=options)
        assert (list(observation), minute(info["time"])) == ([0, 4, 6], first)
        steps = [env.step(act(1)) for _ in range(3)]
        assert [(step[0][-1], step[3]) for step in steps] == [(7, False), (8, False), (9, True)]
    with pytest.raises(CosimError, match="must start between 2024-01-01 00:02"):
        env.reset(options={"start_time": at(1)})


@pytest.mark.parametrize("terminate", [[], [{"topic": "plant.0/y", "above": 7.5}]])
def test_copies_warm_up_as_single_envs_do(make, terminate):
    warmup = {"steps": 2, "controller": {"plant.0/x": 3}}
    envs = make(tank(warmup=warmup, agent={"terminate": terminate}), num_envs=2)
    observations, info = envs.reset(options={"start_time": [at(5), at(9)]})
    assert observations.tolist() == [[6], [6]]
    assert [minute(time) for time in info["time"].tolist()] == [5, 9]
    seen = [envs.step(np.array([[0.0], [1.0]]))[0][1, 0] for _ in range(5)]
    assert seen == ([7, 8, 6, 7, 8] if terminate else [7, 8, 9, 6, 7])


def test_a_start_outside_the_training_periods_is_explained(make, warned):
    june = {"start_time": "2024-06-01", "agent.episode.reset": "full"}
    whole = make(overrides=june | {"agent.episode.train": [], "agent.episode.test": []})
    assert (whole.reset()[1]["time"], warned()) == (datetime(2024, 6, 1), [])
    make(overrides=june)
    assert "episodes begin at 2024-10-15" in warned()[0]
    with pytest.raises(ScenarioError, match=r"leave nothing .* set agent.episode.train"):
        make(overrides=june | {"end_time": "2024-07-01"})
