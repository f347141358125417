"""A small building for the tests of the model energyplus, and a scenario with it."""

from datetime import date, datetime

import numpy as np

import plain_energyplus as plain
from paths import TESTS

HUT = TESTS / "models" / "simulators" / "energyplus" / "hut.idf"
FIRST, LAST = date(2023, 1, 5), date(2023, 1, 8)  # Thursday to Sunday
MIDNIGHT = datetime(2023, 1, 5)
A_DAY = 96  # the hut's timesteps
AIR = ("Zone Mean Air Temperature", "Room")
HEAT = "DistrictHeatingWater:Facility"
HEATING = ("Schedule:Compact", "Schedule Value", "Heating")
SETPOINTS = np.random.default_rng(0).uniform(14, 24, A_DAY).astype(np.float32).tolist()


def variable(name, key=None):
    return {"name": name, "key": key}


def actuator(component, control, key, **more):
    return {"component": component, "control": control, "key": key, **more}


PARAMETERS = {
    "path": str(HUT),
    "weather": str(plain.CHICAGO),
    "variables": {"T": variable(*AIR)},
    "meters": {"P": HEAT},
    "actuators": {"setpoint": actuator(*HEATING, low=14, high=24)},
}
AGENT = {
    "observations": ["hut.0/T", "hut.0/P"],
    "actions": ["hut.0/setpoint"],
    "normalize_actions": False,
    "episode": {"length": 8, "reset": "random"},
}


def scenario(parameters=None, instances=1, **more):
    hut = {"model": "energyplus", "n_instances": instances, "parameters": PARAMETERS | (parameters or {})}
    times = {"start_time": "2023-01-05T00:00:00", "end_time": "2023-01-09T00:00:00", "real_period": "15min"}
    return times | {"federate_configs": {"hut": hut}} | more


LATE = 2 * A_DAY + 30  # the timestep from which `reference` is controlled
