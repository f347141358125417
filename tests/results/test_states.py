"""A state stands under the time at which the model had it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest

from cosimgym_env import Model, Port, ScenarioManager, evaluate
from cosimgym_env.cli import main
from toys import driving, scenario


@dataclass
class Stopwatch(Model):
    """Each output is the minutes from the reset to the end of the step."""

    inputs = {"x": Port(low=-1, high=1, default=0.0)}
    outputs = {
        "y": Port(is_state=True),
        "warmth": Port("degC"),
        "mean_warmth": Port("degC", is_state=False),
        "power": Port("W"),
    }

    def reset(self, episode):
        return dict.fromkeys(self.outputs, 0.0)

    def step(self, inputs, clock):
        return dict.fromkeys(self.outputs, (clock.elapsed + clock.dt) / 60)


def idle(observation, now):
    return {"plant.0/x": 0}


def traced(period, **episode):
    agent = driving(episode={"length": 4, **episode})
    agent["observations"] = [f"plant.0/{output}" for output in Stopwatch.outputs]
    plant = {"model": Stopwatch, "timing_configs": {"real_period": period}}
    settings = {"evaluation": {"baselines": ["random"], "episodes": 1}}
    return evaluate(scenario({"plant": plant}, agent), overrides=settings).traces["random"][0].frame


def test_a_trace_has_states_at_the_rows_time_and_flows_over_the_step():
    frame = traced(60)
    assert list(frame["plant.0/y"]) == list(frame["plant.0/warmth"]) == [0, 1, 2, 3]
    assert list(frame["plant.0/power"]) == list(frame["plant.0/mean_warmth"]) == [1, 2, 3, 4]
    assert frame.attrs["final"] == {"plant.0/y": 4, "plant.0/warmth": 4}


@pytest.mark.parametrize(
    ("period", "warmup", "states"),
    [
        (20, 0, [0, 1, 2, 3, 4]),
        (120, 0, [0, 0, 2, 2, 4]),
        (60, 3, [3, 4, 5, 6, 7]),
        (120, 2, [2, 2, 4, 4, 6]),
        (120, 1, [np.nan, 2, 2, 4, 4]),
    ],
)
def test_a_state_is_never_early_whatever_the_period_and_the_warm_up(period, warmup, states):
    frame = traced(period, **({"warmup": {"steps": warmup, "controller": idle}} if warmup else {}))
    np.testing.assert_array_equal([*frame["plant.0/y"], frame.attrs["final"]["plant.0/y"]], states)


def test_a_run_has_each_instances_state_from_the_start_to_the_end():
    federates = {"plant": {"model": Stopwatch, "n_instances": 2}}
    federates["slow"] = {"model": Stopwatch, "timing_configs": {"real_period": 120}}
    result = ScenarioManager(scenario(federates, ticks=4)).run()
    assert list(result.states["plant.1/y"]) == list(result.states.index.minute) == [0, 1, 2, 3, 4]
    assert list(result.states["slow.0/y"]) == [0, 0, 2, 2, 4]
    assert "plant.0/power" not in result.states


def test_the_commands_file_begins_with_the_initial_state(tmp_path):
    start = ["--set", "federate_configs.spring.init_state.position=0.25"]
    assert main(["run", "spring", *start, "-o", str(tmp_path / "out.csv")]) == 0
    first, *_, last = pd.read_csv(tmp_path / "out.csv").to_dict("records")
    assert (first["spring.0/position"], first["spring.0/velocity"]) == (0.25, 0)
    assert last["time"].endswith("00:00:10.000") and np.isnan(last["controller.0/control"])
