"""The rendered episode, and the drawing of a federation."""

import subprocess
import sys
from itertools import combinations
from xml.etree.ElementTree import fromstring

import numpy as np
import pytest

from cosimgym_env import CosimError, ScenarioManager
from cosimgym_env.cli import main
from cosimgym_env.results import picture
from toys import Echo, act, counter, driving, echo, scenario

HOSTILE = "$\\nonsense$ <script>alert(1)</script> & \x07"


def plant(**more):
    return scenario({"plant": {"model": Echo}}, driving(episode={"length": 5}), **more)


def frame_after(env, *actions):
    env.reset(seed=0)
    for action in actions:
        env.step(act(action))
    return env.render()


def arrows(svg):
    """Each arrow's title, and whether it is solid."""
    return {
        group.find("{*}title").text: group.find("{*}path").get("stroke-dasharray") == "none"
        for group in fromstring(svg).findall("{*}g")
    }


def test_a_frame_shows_this_episode_and_no_other(make):
    env = make(plant(name=HOSTILE[:-1]), render_mode="rgb_array")
    first = frame_after(env, 1, 2, 3)
    assert (first.shape, first.dtype) == ((640, 960, 3), np.uint8)
    assert (frame_after(env, 1, 3, 2) != first).any()
    assert (frame_after(env, 1, 2, 3) == first).all()


def test_a_long_episode_shows_its_last_steps(make, monkeypatch):
    monkeypatch.setattr(picture, "_MOST_STEPS", 3)
    env = make(plant(), render_mode="rgb_array")
    assert (frame_after(env, 9, 1, 2, 3) == frame_after(env, -9, 1, 2, 3)).all()


def test_a_batch_renders_each_copy(make):
    envs = make("district", num_envs=2, render_mode="rgb_array")
    envs.reset(seed=0)
    envs.step(envs.action_space.sample())
    one, other = envs.render()
    assert (one != other).any()


def test_only_render_needs_matplotlib():
    code = """if True:
        import sys
        sys.modules["matplotlib"] = sys.modules["pyarrow"] = None
        import gymnasium as gym, cosimgym_env
        env = gym.make("CosimGym-v0", render_mode="rgb_array")
        env.reset(), env.step([0]), print("stepped"), env.render()
    """
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=100)
    assert ended.stdout == "stepped\n"
    assert "CosimError: this needs matplotlib" in ended.stderr


def test_rendering_what_is_not_there_says_so(make, warned):
    with pytest.raises(CosimError, match="Call reset"):
        make(plant(), render_mode="rgb_array").unwrapped.render()
    assert frame_after(make(plant())) is None
    assert "render_mode='rgb_array'" in warned()[0]


def test_next_step_links_are_set_apart(make, tmp_path):
    svg = ScenarioManager("house")._repr_svg_()
    assert arrows(svg).items() >= {
        ("same_step: Q_heat", True),
        ("same_step: modulation", True),
        ("next_step: T_indoor, T_mass (lag 15min)", False),
        ("reward or terminate: P_elec", False),
    }
    assert make(record=tmp_path).unwrapped._repr_svg_() == make(num_envs=2)._repr_svg_() == svg


def test_a_delayed_link_is_set_apart_and_says_how_long():
    late = {"causality": "next_step"}
    federates = {
        "a": counter(),
        "b": echo("a.0/y", delay="30min"),
        "c": echo("a.0/y", delay="15min", loss=0.1, **late),
        "d": echo("a.0/y", **late),
        "e": echo("d.0/y") | {"timing_configs": {"input_delay": "45min"}},
        "f": echo("a.0/y"),
    }
    assert arrows(ScenarioManager(scenario(federates, real_period="15min"))._repr_svg_()) == {
        "same_step: y (delayed by 30min)": False,
        "next_step: y (lag 30min, delayed by 15min, 10 % lost)": False,
        "next_step: y (lag 15min)": False,
        "same_step: y (delayed by 45min)": False,
        "same_step: y": True,
    }


def test_federates_stand_by_stage_and_never_overlap():
    # a -> b -> c -> d, and next_step: d -> e, e -> f within a stage, and g -> g
    late = {"causality": "next_step"}
    federates = {"a": counter(), "b": echo("a.0/y"), "c": echo("b.0/y"), "d": echo("c.0/y")}
    federates |= {"e": echo("d.0/y", **late), "f": echo("e.0/y", **late), "g": echo("g.0/y", **late)}
    svg = fromstring(ScenarioManager(scenario(federates, name=HOSTILE))._repr_svg_())
    x = {text.text: float(text.get("x")) for text in svg.findall("{*}text")}
    assert x["stage 0"] == x["a"] == x["e"] == x["f"] == x["g"] < x["b"] < x["c"] < x["d"] == x["stage 3"]
    assert len(svg.findall("{*}g")) == 6
    boxes = [[float(box.get(key)) for key in ("x", "y", "height")] for box in svg.findall("{*}rect[@rx]")]
    for upper, lower in combinations(sorted(boxes), 2):
        assert upper[0] < lower[0] or upper[1] + upper[2] < lower[1]
    assert svg.find("{*}title").text.endswith(HOSTILE[:-1] + " ")


def test_plan_writes_the_drawing_but_not_over_a_scenario(tmp_path, capsys):
    assert main(["plan", "house", "--svg", str(tmp_path / "house.svg")]) == 0
    assert (tmp_path / "house.svg").read_text() == ScenarioManager("house")._repr_svg_()
    assert main(["plan", "house", "--svg", str(tmp_path / "mine.yaml")]) == 1
    assert "ends in .svg" in capsys.readouterr().err
    assert not (tmp_path / "mine.yaml").exists()
