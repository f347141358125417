"""The hut, through the model and by EnergyPlus alone."""

from datetime import timedelta

import numpy as np
import pytest

import plain_energyplus as plain
from cosimgym_env.model_api import Clock, Episode, Setting
from cosimgym_env.models.simulators.energyplus.model import EnergyPlus
from energyplus_hut import AIR, FIRST, HEAT, HUT, LAST, LATE, MIDNIGHT, PARAMETERS, SETPOINTS


class Driven:
    """A model that is stepped by itself. Its outputs come as lists."""

    def __init__(self, dt=900.0, start=MIDNIGHT, days=4, **parameters):
        self.model, self._dt = EnergyPlus(**PARAMETERS | parameters), dt
        self._setting = Setting(start, start + timedelta(days), dt)
        self.model.prepare(self._setting)

    def reset(self, seconds=0.0):
        episode = Episode(self._setting.span[0] + seconds)
        return list(self.model.reset(episode).values())

    def steps(self, values):
        clock = Clock(Episode(self._setting.span[0], None), 0.0, self._dt)  # the model keeps its own time
        inputs = (dict(zip(self.model.inputs, np.atleast_1d(row), strict=True)) for row in values)
        return [list(self.model.step(each, clock).values()) for each in inputs]


@pytest.fixture
def driven():
    made = []

    def driven(**options):
        made.append(Driven(**options))
        return made[-1]

    yield driven
    for each in made:
        each.model.close()


@pytest.fixture
def edited(tmp_path):
    """The hut with some text replaced or added."""

    def edited(old="", new="", added=""):
        assert old in HUT.read_text()
        (tmp_path / "edited.idf").write_text(HUT.read_text().replace(old, new) + added)
        return tmp_path / "edited.idf"

    return edited


@pytest.fixture(scope="session")
def reference():
    """The .eso file of a hut whose schedule Heating has its own values until LATE, and then SETPOINTS."""
    own = ([16] * 24 + [20] * 72) * 3
    text = HUT.read_text().replace("Compact, Heating,", "Compact, Unused,")
    text += plain.schedule("Heating", FIRST, own[:LATE] + SETPOINTS)
    return [[air, joules / 900] for air, joules in plain.run(text, FIRST, LAST, [AIR, HEAT])]
