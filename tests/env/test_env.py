"""The env as a Gymnasium user meets it."""

import warnings
from datetime import datetime, timedelta

import gymnasium as gym
import numpy as np
import pytest

from cosimgym_env import CosimError, ScenarioError, ScenarioManager
from toys import Echo, act, counter, driving, scenario


def at(minute):
    return datetime(2024, 1, 1) + timedelta(minutes=minute)


def plant(units=None, instances=1):
    return {"model": Echo, "parameters": {"units": units}, "n_instances": instances}


def price(**timing):
    return counter(**timing) | {"parameters": {"units": "EUR/MWh", "known_ahead": True}}


@pytest.mark.parametrize("name", ["house", "district"])
def test_both_checkers_pass_without_a_warning(make, name, warned):
    from gymnasium.utils.env_checker import check_env
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make(name).unwrapped)
        check_for_sb3(make(name))
    assert not warned()


@pytest.mark.parametrize("name", ["house", "district"])
def test_each_action_changes_the_reward(make, name):
    env = make(name)

    def reward(action):
        env.reset(seed=0)
        return env.step(action)[1]

    size = env.action_space.shape[0]
    assert reward(np.zeros(size)) not in [reward(action) for action in np.eye(size)]


def test_an_impulse_shows_in_the_same_step_at_that_intervals_price(make):
    reward = [{"term": "cost", "power": "plant.0/y", "price": "price.0/y"}]
    env = make(
        scenario({"plant": plant("kW"), "price": price()}, driving("plant.0/y", "price.0/y", reward=reward))
    )
    assert list(env.reset()[0]) == [-2, 0]
    for minute, power in enumerate([0, 0, 0, 60, 0]):
        observation, reward, _, _, info = env.step(act(power))
        assert list(observation) == [power, minute + 1]
        assert reward == pytest.approx(-power / 60 * minute / 1000)
        assert (info["time"], info["reward_terms"], list(info["action"])) == (
            at(minute + 1),
            {"cost": reward},
            [power],
        )


def test_the_house_pays_the_peak_price_from_its_first_quarter_hour(make):
    env, prices = make(), []
    env.reset(options={"start_time": "2024-01-10T16:45"})
    for _ in range(2):
        observation, *_, info = env.step(act(1))
        kwh = 10 / (0.45 * 313.15 / (40 - observation[0])) / 4
        prices.append(-info["reward_terms"]["energy"] / kwh)
    assert prices == pytest.approx([0.25, 0.5])


def test_a_slow_agent_is_judged_tick_by_tick(make):
    seen = []

    def note(step, gain):
        step.state["calls"] = step.state.get("calls", 0) + 1
        seen.append(
            (
                step.values["power.0/y"],
                step.means["power.0/y"],
                step.now,
                step.dt,
                step.state["calls"],
                *step.action,
            )
        )
        return gain

    reward = [
        {"term": "cost", "power": "power.0/y", "price": "price.0/y"},
        {"term": "band", "value": "power.0/y", "low": "plant.0/y", "high": 6.5, "weight": 60},
        {"term": "peak", "power": "power.0/y", "units": "W", "weight": 0.001},
        {"term": note, "uses": ["power.0/y"], "parameters": {"gain": 2}},
    ]
    federates = {
        "plant": plant("kW"),
        "price": price(real_period=120),
        "power": counter() | {"parameters": {"units": "kW"}},
    }
    env = make(scenario(federates, driving(real_period=240, reward=reward)))
    for _ in range(2):
        env.reset()
        env.step(act(0))
        _, reward, *_, info = env.step(act(5))
        expected = {"cost": -(4 * 4 + 5 * 4 + 6 * 6 + 7 * 6) / 60_000, "band": -1.5, "peak": -4, "note": 2}
        assert (info["reward_terms"], reward) == (
            pytest.approx(expected),
            pytest.approx(sum(expected.values())),
        )
        assert seen[-1] == (7, 5.5, at(4), 240, 2, 5)


def test_terms_over_all_instances(make):
    reward = [{"term": "cost", "power": "plant.*/y", "price": 60}, {"term": "peak", "power": "plant.*/y"}]
    env = make(
        scenario({"plant": plant("kW", 2)}, driving("plant.*/y", actions=["plant.*/x"], reward=reward))
    )
    env.reset()
    assert env.unwrapped.action_names == ["plant.0/x", "plant.1/x"]
    assert [env.step(act(*powers))[4]["reward_terms"] for powers in ([3, 1], [1, 4], [0, 0])] == [
        {"cost": -4, "peak": -4}, {"cost": -5, "peak": -1}, {"cost": 0, "peak": 0}
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("term", "complaint"),
    [
        (lambda step: 1 / 0, "ZeroDivisionError"),
        (lambda step: np.nan, "gave nan"),
        (lambda step: step.values["plant.0/y"], "under `uses`"),
    ],
)
def test_a_failing_term_is_an_error_and_not_a_reward(make, term, complaint):
    env = make(scenario({"plant": plant()}, driving(reward=[{"term": term, "name": "mine"}])))
    env.reset()
    with pytest.raises(CosimError, match=f"'mine'.*{complaint}"):
        env.step(act(0))


def test_only_a_condition_terminates(make):
    terminate = [{"topic": "plant.0/y", "below": -1, "above": 5, "penalty": 100}]
    env = make(scenario({"plant": plant()}, driving(terminate=terminate, episode={"length": 2})))
    env.reset()
    assert [env.step(act(5))[1:4] for _ in range(2)] == [(0, False, False), (0, False, True)]
    with pytest.raises(CosimError, match="Call reset"):
        env.step(act(0))
    env.reset()
    assert env.step(act(6))[1:4] == (-100, True, False)


@pytest.mark.parametrize("instances", [1, 2])
@pytest.mark.parametrize(
    ("causality", "period", "first", "third"),
    [
        ("same_step", 120, [0, 0, 2, 4], [2, 4, 6, 8]),
        ("next_step", 120, [-1, -1, 0, 2], [0, 2, 4, 6]),
        ("next_step", 60, [-1, -1, 1, 3], [1, 3, 5, 7]),
        ("same_step", 180, [0, 0, 0, 3], [0, 3, 6, 6]),
        ("next_step", 180, [-1, -1, -1, 0], [-1, 0, 3, 3]),
    ],
)
def test_history_and_forecast_are_earlier_and_later_observations(
    make, instances, causality, period, first, third
):
    observed = {"topic": "a.0/y", "history": 1, "forecast": 2, "causality": causality}
    federates = {"plant": plant(), "a": counter(real_period=period) | {"n_instances": instances}}
    env = make(scenario(federates, driving(observed, real_period=120)))
    assert env.unwrapped.observation_names == ["a.0/y[-1]", "a.0/y", "a.0/y[+1]", "a.0/y[+2]"]
    for _ in range(2):
        assert list(env.reset()[0]) == first
        env.step(act(0))
        assert list(env.step(act(0))[0]) == third


@pytest.mark.parametrize("instances", [1, 2])
@pytest.mark.parametrize("period", [60, 120, 180, 360])
def test_a_listed_forecast_is_those_columns_of_the_whole_one(make, instances, period):
    observed = [{"topic": "a.*/y", "forecast": forecast} for forecast in (5, [2, 5])]
    federates = {"plant": plant(), "a": counter(real_period=period) | {"n_instances": instances}}
    env = make(scenario(federates, driving(*observed, real_period=120), ticks=60))
    names, whole = env.unwrapped.observation_names, 6 * instances
    assert names[whole : whole + 3] == ["a.0/y", "a.0/y[+2]", "a.0/y[+5]"]
    for seen in (env.reset()[0], *(env.step(act(0))[0] for _ in range(6))):
        assert list(seen[whole:]) == [seen[names.index(name)] for name in names[whole:]]


def test_dict_observations_train_with_sb3(make):
    from stable_baselines3 import PPO

    flat, keyed = make(), make(overrides={"agent.observation_format": "dict"})
    observation = keyed.reset(seed=0)[0]
    assert observation["tariff_0/price"].shape == (4,)
    assert list(np.concatenate(list(observation.values()))) == list(flat.reset(seed=0)[0])
    PPO("MultiInputPolicy", keyed, n_steps=8, batch_size=8, n_epochs=1).learn(8)


@pytest.mark.parametrize(
    ("action", "given", "applied", "watts"),
    [
        ({"low": 0, "high": 10}, act(0.5), 7.5, 7.5),
        ({"low": 0, "high": 10}, act(3), 10, 10),
        ({"low": 0, "high": 10}, [-np.inf], 0, 0),
        ({"units": "kW"}, act(-1), -0.1, -100),
        ({"bins": 5}, 3, 50, 50),
    ],
)
def test_actions_are_scaled_and_clipped(make, action, given, applied, watts):
    agent = {
        "observations": [{"topic": "plant.0/y", "units": "mW"}],
        "actions": [{"topic": "plant.0/x"} | action],
    }
    env = make(scenario({"plant": plant("W")}, agent))
    assert env.observation_space.high[0] == 100_000
    env.reset()
    observation, *_, info = env.step(given)
    assert (*info["action"], *observation) == pytest.approx((applied, watts * 1000))


def test_binned_spaces(make):
    def space(instances):
        return make(
            scenario({"plant": plant(None, instances)}, driving(actions=[{"topic": "plant.*/x", "bins": 3}]))
        ).action_space

    assert (space(1), space(2)) == (gym.spaces.Discrete(3), gym.spaces.MultiDiscrete([3, 3]))


@pytest.mark.parametrize("bad", [act(np.nan), [np.nan], act(1, 2), "more", None])
def test_a_bad_action_is_refused_and_the_episode_goes_on(make, bad):
    env = make(scenario({"plant": plant()}, driving()))
    env.reset()
    env.step(act(1))
    with pytest.raises(CosimError, match="The action"):
        env.step(bad)
    assert env.step(act(2))[4]["time"] == at(2)


def starts(env, count, seed=0):
    """The first minute and the first observation of so many whole episodes."""
    found = []
    for episode in range(count):
        observation, info = env.reset(seed=None if episode else seed)
        found.append(((info["time"] - at(0)) // timedelta(minutes=1), observation[0]))
        while not env.step(act(7))[3]:
            pass
    return found


@pytest.mark.parametrize(
    ("episode", "expected"),
    [
        ({}, [(0, -2)] * 5),
        ({"reset": "rolling", "rolling_window": 3}, [(0, -2), (3, -2), (6, -2), (0, -2), (3, -2)]),
        ({"reset": "rolling"}, [(0, -2), (4, -2), (8, -2), (0, -2), (4, -2)]),
        ({"reset": "none"}, [(0, -2), (4, 7), (8, 7), (0, -2), (4, 7)]),
    ],
)
def test_reset_modes_and_a_seed_starts_them_over(make, episode, expected):
    env = make(scenario({"plant": plant()}, driving(episode={"length": 4} | episode), ticks=12))
    assert starts(env, 5) == expected == starts(env, 5)


def test_random_starts_are_aligned_and_leave_room_for_forecasts(make):
    agent = driving(
        {"topic": "price.0/y", "forecast": 2}, episode={"length": 4, "reset": "random", "align": "2min"}
    )
    env = make(scenario({"plant": plant(), "price": price()}, agent, ticks=12))
    drawn = starts(env, 40)
    assert {minute for minute, _ in drawn} == {0, 2, 4}
    assert drawn == starts(env, 40) != starts(env, 40, seed=1)


def test_days_start_at_midnight_in_summer_time_too(make):
    span = {
        "start_time": "2024-03-28",
        "end_time": "2024-04-04",
        "timezone": "Europe/Rome",
        "real_period": "1h",
    }
    env = make(
        scenario(
            {"plant": plant()}, driving(episode={"length": 24, "reset": "random", "align": "1d"}), **span
        )
    )
    times = {env.reset(seed=seed)[1]["time"] for seed in range(40)}
    assert ({time.hour for time in times}, len({time.utcoffset() for time in times})) == ({0}, 2)


def test_reset_options(make, warned):
    env = make()
    assert env.reset(options={"start_time": datetime(2024, 2, 1, 6), "strat": 1})[1]["time"] == datetime(
        2024, 2, 1, 6
    )
    assert ["'strat'" in text for text in warned()] == [True]
    for start in ("2024-12-31T12:00", "2023-12-31", "tomorrow"):
        with pytest.raises(CosimError, match="The option start_time"):
            env.reset(options={"start_time": start})


def test_a_seed_fixes_everything_whatever_ran_before(make):
    def trajectory(env):
        return [env.reset(seed=5)[0], env.step(act(1))[0], env.reset()[0], env.step(act(0))[0]]

    used = make()
    starts(used, 2, seed=9)
    np.testing.assert_equal(trajectory(used), trajectory(make()))


def test_the_env_needs_an_agent_and_the_manager_runs_without_one(make):
    with pytest.raises(ScenarioError, match="ScenarioManager"):
        make(scenario({"a": counter()}))
    with pytest.raises(CosimError, match=r"gym\.make"):
        ScenarioManager("house").run()


@pytest.mark.parametrize(("price", "units"), [(0.3, "EUR"), (300, "EUR/MWh")])
def test_a_number_as_price_is_in_its_units(make, price, units):
    term = {"term": "cost", "power": "plant.0/y", "price": price, "units": units}
    env = make(scenario({"plant": plant("kW")}, driving(reward=[term])))
    env.reset()
    assert env.step(act(60))[1] == pytest.approx(-0.3)  # 60 kW for a minute


def test_units_on_a_port_without_any_get_a_warning(make, warned):
    agent = driving(
        {"topic": "plant.0/y", "units": "K"},
        terminate=[{"topic": "plant.0/y", "below": 240, "units": "K"}],
        reward=[{"term": "peak", "power": "plant.0/y"}],
    )
    make(scenario({"plant": plant()}, agent))
    assert ["taken as K unconverted" in text for text in warned()] == [True, True]


def test_a_reset_after_ctrl_c_connects_all_of_the_env_to_its_federation(monkeypatch):
    def interrupted(self, io):
        raise KeyboardInterrupt

    with gym.make("CosimGym-v0", scenario="house").unwrapped as env:
        env.reset(seed=0)
        expected = env.step(act(0.5))[0]
        env.close()
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr("cosimgym_env.env.actions.Actions.connect", interrupted)
            env.reset(seed=0)
        env.reset(seed=0)
        np.testing.assert_array_equal(env.step(act(0.5))[0], expected)
