import math
import random
from dataclasses import dataclass, field

import numpy as np
import pytest

from cosimgym_env import CosimError, Model, Port
from cosimgym_env.check import check_model


@dataclass
class Store(Model):
    """A sound model, which each faulty one below changes in one place."""

    leak: float = 0.1

    vectorised = True
    inputs = {"inflow": Port("kg/s", 0, 1, default=0.0)}
    outputs = {"level": Port("kg", 0, 10)}

    def reset(self, episode):
        self.level = 1.0
        return {"level": self.level}

    def step(self, inputs, clock):
        self.level = self.level * (1 - self.leak) + inputs["inflow"]
        return {"level": self.level}


class UnknownUnits(Store):
    outputs = {"level": Port("furlongs of ale")}


class MisspeltOutput(Store):
    def step(self, inputs, clock):
        return {"levle": 1.0}


class MissingOutput(Store):
    def step(self, inputs, clock):
        return {}


class NotFinite(Store):
    def step(self, inputs, clock):
        return {"level": math.nan}


class Raises(Store):
    def step(self, inputs, clock):
        return {"level": inputs["outflow"]}


class Unseeded(Store):
    def step(self, inputs, clock):
        return {"level": random.random()}


class Remembers(Store):
    level = 1.0

    def reset(self, episode):
        return {"level": 1.0}


class StartsOutOfBounds(Store):
    outputs = {"level": Port("kg", 2, 10)}


class DrainsOutOfBounds(Store):
    outputs = {"level": Port("kg", 0.5, 10)}


class ForecastLeaks(Store):
    def forecast(self, output, clock, lead):
        self.level = self.level / 2
        return self.level + 0 * lead


class ForecastTooShort(Store):
    def forecast(self, output, clock, lead):
        return lead[1:]


class Branches(Store):
    def step(self, inputs, clock):
        return {"level": 1.0 if inputs["inflow"] > 0.5 else 0.0}


class MixesCopies(Store):
    def step(self, inputs, clock):
        return {"level": np.max(inputs["inflow"])}


class ChangesInput(Store):
    def step(self, inputs, clock):
        inputs["inflow"] *= 0.5
        return super().step(inputs, clock)


class HalfAState(Store):
    def get_state(self):
        return None

    def set_state(self, state):
        pass


class ScalarParameter(Store):
    def prepare(self, setting):
        self.half_life = math.log(2) / math.log1p(self.leak)


class SharesState(Store):
    vectorised = False
    levels = {}

    def reset(self, episode):
        self.levels[episode.instance] = 1.0
        return {"level": 1.0}

    def step(self, inputs, clock):
        self.levels[clock.episode.instance] /= 2
        return {"level": self.levels[clock.episode.instance]}


FAULTS = {
    UnknownUnits: "ports check: unknown units 'furlongs of ale'",
    MisspeltOutput: "ports check: step gave 'levle', .* Did you mean 'level'",
    MissingOutput: "ports check: step gave no 'level'",
    NotFinite: "ports check: its output 'level' is nan",
    Raises: r"ports check: step raised KeyError: 'outflow' \(.*test_check_model.py, line",
    Unseeded: "determinism check: after step 1, expected 'level' .* episode.rng",
    Remembers: "reset check: after step 1, .* Assign in reset",
    StartsOutOfBounds: r"bounds check: expected 'level' within \[2, 10\], but after reset it is 1",
    DrainsOutOfBounds: "bounds check: .* after step 7 it is 0.478",
    ForecastLeaks: "forecast check: .* must assign no attribute",
    ForecastTooShort: "forecast check: .* for 'forecast of level'",
    Branches: "copies check: step, given arrays .*np.where.* raised ValueError",
    MixesCopies: "copies check: after step 1, .* one of 3 copies gave",
    ChangesInput: "copies check: step changed its input 'inflow' in place",
    SharesState: "copies check: .* to be 0.25, .* gave 0.0625. Keep state on self",
    HalfAState: "state check: after step 51, .* get_state must give all",
    ScalarParameter: "array parameters check: .* raised TypeError",
}


@pytest.mark.parametrize("model", FAULTS, ids=lambda model: model.__name__)
def test_each_fault_is_named_with_its_fix(model):
    with pytest.raises(CosimError, match=f"{model.__name__} fails the {FAULTS[model]}"):
        check_model(model)


@dataclass
class EveryType(Model):
    seen: list[str] = field(default_factory=list)

    inputs = {
        "count": Port(type="integer", low=0),
        "on": Port(type="boolean"),
        "label": Port(type="string", default="a"),
        "free": Port(),
    }
    outputs = {
        "text": Port(type="string"),
        "pair": Port(type="vector", size=2),
        "phasor": Port(type="complex"),
    }

    def reset(self, episode):
        self.rng = episode.rng
        return {"text": "", "pair": [0, 0], "phasor": 0j}

    def step(self, inputs, clock):
        assert [type(value) for value in inputs.values()] == [int, bool, str, float]
        pair = [inputs["free"], self.rng.random()]
        return {"text": inputs["label"] * inputs["count"], "pair": pair, "phasor": complex(*pair)}

    def sleep_until(self, clock):
        return clock.elapsed + 3600


BUILT_IN = "battery building calendar ev_charger heat_pump hot_water_tank meter pid spring tariff thermostat"


@pytest.mark.slow
@pytest.mark.parametrize("model", [Store, EveryType, *BUILT_IN.split()])
def test_sound_models_pass_without_a_warning(model, caplog):
    check_model(model)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("model", "parameter", "low", "high", "state"),
    [
        ("battery", "capacity", 1, 20, "soc"),
        ("building", "mass_capacity", 1e7, 9e7, "T_indoor"),
        ("ev_charger", "departure_hour", 5, 10, "soc"),
        ("hot_water_tank", "T_max", 40, 90, "T_water"),
        ("pid", "kp", 0, 2, "control"),
        ("spring", "damping", 0, 12, "position"),
    ],
)
def test_built_in_models_pass_with_drawn_values(model, parameter, low, high, state, caplog):
    check_model(model, {parameter: {"uniform": [low, high]}}, init_state={state: {"uniform": [0.2, 0.9]}})
    assert not caplog.messages


def test_bounds_that_only_some_inputs_break_are_a_warning(caplog):
    check_model(Store, {"leak": 0.08})
    (warning,) = caplog.messages
    assert warning.startswith("Store, with high inputs: expected 'level' within [0, 10]")

    caplog.clear()
    check_model(Store, {"leak": 0.08}, inputs={"inflow": (0, 0.5)})
    assert not caplog.messages


def test_a_missing_initial_output_is_a_warning(caplog):
    class Silent(Store):
        def reset(self, episode):
            super().reset(episode)

    check_model(Silent)
    (warning,) = caplog.messages
    assert warning.startswith("Silent.reset gives no 'level'")


def test_only_the_named_outputs_are_forecast(caplog):
    check_model(ForecastLeaks, forecasts=[])
    assert not caplog.messages


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"parameters": {"leek": 1}}, "Did you mean 'leak'"),
        ({"inputs": {"inflo": 1}}, "no input 'inflo'. Did you mean 'inflow'"),
        ({"inputs": {"inflow": "much"}}, r"a number or \(low, high\)"),
        ({"forecasts": ["levle"]}, "no numeric output 'levle'"),
        ({"end_time": "2024-01-01T00:30:00"}, "4 steps or more"),
        ({"model": Store()}, r"check_model\(Store, parameters\)"),
    ],
)
def test_a_wrong_argument_is_explained(arguments, message):
    with pytest.raises(CosimError, match=message):
        check_model(**{"model": Store} | arguments)
