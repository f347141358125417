"""`{choice: [...]}`: a value drawn for each episode, such as a weather file."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from cosimgym_env import Model, Port, ScenarioError, ScenarioManager, Source
from toys import START, Echo, act, driving, scenario


@dataclass
class Level(Source):
    salt: float = 0.0

    outputs = {"y": Port()}

    def value(self, output, clock):
        return self.salt


@dataclass
class Length(Model):
    word: str = ""

    outputs = {"y": Port()}

    def reset(self, episode):
        return {"y": len(self.word)}

    def step(self, inputs, clock):
        return {"y": len(self.word)}


@pytest.fixture
def files(tmp_path):
    """The file of level n holds 100 n plus the hour, and 100 n in the hour before the start."""
    times = pd.date_range(START, periods=49, freq="h") - pd.Timedelta("1h")
    for level in (1, 2, 3):
        table = pd.DataFrame({"time": times, "y": 100 * level + np.arange(-1, 48).clip(0)})
        table.to_csv(tmp_path / f"{level}.csv", index=False)
    return [str(tmp_path / f"{level}.csv") for level in (1, 2, 3)]


def reading(options, instances=1, **more):
    parameters = {"path": {"choice": options, **more}, "columns": {"y": {"resample": "hold"}}}
    return {"model": "timeseries", "parameters": parameters, "n_instances": instances}


def salted(instances=1, **choice):
    return {"model": Level, "parameters": {"salt": choice}, "n_instances": instances}


def observing(federates, *topics, **more):
    agent = driving(*topics, episode={"length": 3})
    return scenario({"plant": {"model": Echo}, **federates}, agent, real_period="1h", **more)


def first_observations(make, given, copies=300):
    return make(given, num_envs=copies).reset(seed=0)[0]


def test_each_option_is_as_likely_and_each_instance_draws_its_own(make):
    drawn = first_observations(make, observing({"a": salted(2, choice=[1, 2, 7])}, "a.*/y"), 900)
    pairs = Counter(map(tuple, drawn))
    assert pairs.keys() == {(first, second) for first in (1, 2, 7) for second in (1, 2, 7)}
    assert all(65 < count < 135 for count in pairs.values())


@pytest.mark.parametrize("placement", ["inprocess", "process"])
def test_a_copy_of_a_batch_has_the_files_of_a_single_env(make, files, placement):
    federates = {"a": reading(files) | {"placement": placement}}
    federates["b"] = {"model": Length, "parameters": {"word": {"choice": ["a", "three"]}}}
    federates["c"] = {"model": Echo, "init_state": {"x": {"choice": [4, 5]}, "y": {"choice": [8, 9]}}}
    given = observing(federates, {"topic": "a.0/y", "forecast": 2}, "b.0/y", "c.0/y")
    envs, env = make(given, num_envs=6, autoreset_mode="SameStep"), make(given)
    together = np.array([envs.reset(seed=0)[0], *(envs.step(np.zeros((6, 1)))[0] for _ in range(8))])

    for copy in range(6):
        alone = [env.reset(seed=copy)[0]]
        for _ in range(8):
            observation, _, _, truncated, _ = env.step(act(0))
            alone.append(env.reset()[0] if truncated else observation)
        assert (together[:, copy] == alone).all()
    assert set(together[::3, :, 0].ravel()) == {100, 200, 300}
    assert (together[2, :, :3] - together[0, :, :1] == [1, 2, 3]).all()
    assert (set(together[..., 3].ravel()), set(together[..., 4].ravel())) == ({1, 5}, {4, 5, 8, 9})


def test_a_partial_reset_and_a_snapshot_keep_the_file_of_an_episode(make, files):
    envs = make(observing({"a": reading(files)}, "a.0/y"), num_envs=20, autoreset_mode="Disabled")
    first, mask, actions = envs.reset(seed=0)[0], np.arange(20) < 10, np.zeros((20, 1))
    envs.step(actions)
    state = envs.unwrapped.snapshot()
    envs.reset(options={"reset_mask": mask})
    later = envs.step(actions)[0]
    assert (later[~mask] == first[~mask] + 1).all() and (later[mask] != first[mask]).any()
    envs.unwrapped.restore(state, seed=99)
    assert (envs.step(actions)[0] == first + 1).all()


def test_federates_that_choose_from_the_same_files_get_the_same_one(make, files):
    federates = {"weather": reading(files), "roofs": reading(files[::-1], instances=2)}
    drawn = first_observations(make, observing(federates, "weather.0/y", "roofs.*/y"))
    assert set(map(tuple, drawn)) == {(100,) * 3, (200,) * 3, (300,) * 3}


def test_a_group_draws_one_position_and_other_groups_draw_their_own(make, files):
    federates = {
        "weather": reading(files[:2], group="climate"),
        "roof": reading(files[:2]),
        "salt": salted(choice=[10, 20], group="climate"),
        "other": reading(files[1:], group="elsewhere"),
    }
    drawn = first_observations(make, observing(federates, *(f"{name}.0/y" for name in federates)))
    assert set(map(tuple, drawn)) == {(n * 100, n * 100, n * 10, m * 100) for n in (1, 2) for m in (2, 3)}


def test_two_groups_draw_from_the_same_files_apart_and_a_third_choice_must_name_one(make, files):
    federates = {"a": reading(files[:2], group="north"), "b": reading(files[:2], group="south")}
    drawn = first_observations(make, observing(federates, "a.0/y", "b.0/y"))
    assert set(map(tuple, drawn)) == {(100, 100), (100, 200), (200, 100), (200, 200)}
    with pytest.raises(ScenarioError, match=r"(?s)c\.parameters\.path.*north and south.*name one"):
        ScenarioManager(scenario(federates | {"c": reading(files[:2])}))


def test_a_choice_that_is_drawn_once_ignores_the_seed(make, files):
    drawn = first_observations(make, observing({"a": reading(files, 30, draw="once")}, "a.*/y"), 4)
    assert (drawn == drawn[0]).all() and set(drawn[0]) == {100, 200, 300}


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"choice": []}, "needs a list"),
        ({"choice": 3}, "needs a list"),
        ({"choice": [1, "much"]}, "much"),
        ({"choice": [1, {"uniform": [1, 2]}]}, "plain values"),
        ({"choice": [1, 2], "grop": "x"}, "Did you mean 'group'"),
        ({"uniform": [1, 2], "group": "x"}, "does not go with uniform"),
        ({"choice": [1, 2, 3], "group": "x"}, "together with a.parameters.salt, so it needs 2 options"),
        ({"choice": [1, 2], "group": "x", "draw": "once"}, "the same `draw`"),
    ],
)
def test_a_faulty_choice_is_refused_at_its_place(choice, words):
    with pytest.raises(ScenarioError, match=rf"(?s)b\.parameters\.salt.*{words}"):
        ScenarioManager(scenario({"a": salted(choice=[1, 2], group="x"), "b": salted(**choice)}))


def test_every_file_is_checked_while_planning(files):
    with pytest.raises(ScenarioError, match=r"there is no file \S*missing\.csv"):
        ScenarioManager(scenario({"a": reading([*files, "missing.csv"])}))
