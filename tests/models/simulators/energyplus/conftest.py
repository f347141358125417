"""The hut, through the model and through the bare API."""

from datetime import timedelta

import numpy as np
import pytest

import plain_energyplus as plain
from cosimgym_env.model_api import Clock, Episode, Setting
from cosimgym_env.models.simulators.energyplus.model import EnergyPlus
from energyplus_hut import AIR, FIRST, HEAT, HEATING, HUT, LAST, LATE, MIDNIGHT, PARAMETERS, SETPOINTS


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


@pytest.fixture(scope="module")
def reference():
    """The hut through the bare API: left to its file until LATE, and then driven by SETPOINTS."""
    values = [[None]] * LATE + [[each] for each in SETPOINTS]
    result = plain.run(HUT, FIRST, LAST, [AIR], [HEAT], [HEATING], values)
    return [[air, joules / 900] for air, joules in result.rows]
