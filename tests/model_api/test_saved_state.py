"""Copies of a model's state, and draws that are asked for again."""

from dataclasses import dataclass, replace

import numpy as np

from cosimgym_env.model_api import Episode, Model
from cosimgym_env.model_api.saved_state import save_state


@dataclass
class Counter(Model):
    only_computes = True


def test_a_state_is_shared_only_where_later_steps_cannot_change_it():
    model, episode = Counter(), Episode(0.0)
    model.level, model.parts = np.ones(2), {"count": 1}
    saved = save_state(model, episode)
    model.parts["count"] = saved.load()["parts"]["count"] = 2
    assert saved.load()["level"] is model.level and saved.load()["parts"] == {"count": 1}

    for kind in (list, tuple):
        model.parts = kind([{"counts": [1]}])
        save_state(model, episode).load()["parts"][0]["counts"].clear()
        assert model.parts[0] == {"counts": [1]}

    buffer, model.parts = np.ones(4), None
    model.level = buffer[:2]
    saved = save_state(model, episode)
    buffer[:] = 0
    assert saved.load()["level"].tolist() == [1, 1]


def test_a_state_that_holds_its_episode_gets_that_of_the_other_object():
    model, other = Counter(), Episode(0.0, seed=1)
    model.parts = {"episodes": [Episode(0.0)]}
    assert (
        save_state(model, model.parts["episodes"][0]).load(Counter(), other)["parts"]["episodes"][0] is other
    )


def test_a_draw_does_not_depend_on_the_one_before():
    episode = Episode(0.0, seed=np.array([[1], [2]], np.uint64), instance=np.arange(3)[None])
    day = np.zeros((2, 3))

    def check():
        drawn = episode.uniform("trip", day)
        assert (drawn == replace(episode).uniform("trip", day)).all()
        drawn[:] = 0

    check()
    check()
    day[0] += 1
    check()
    episode.seed = episode.seed + 1
    check()
    episode.instance = episode.instance + 1
    check()
