"""Writes house_log.csv: a simulated house in the bundled weather, as a logger with faults would record it."""

from pathlib import Path

import numpy as np
import pandas as pd

from cosimgym_env import Model, Port, ScenarioManager

HOUSE = {
    "heat_loss": 165,
    "mass_coupling": 1400,
    "air_capacity": 6e6,
    "mass_capacity": 22e6,
    "solar_aperture": 5,
    "solar_to_air": 0.4,
}


class Thermostat(Model):
    """Keeps 21 degC by day, and 18 degC at night."""

    inputs, outputs = {"T": Port()}, {"modulation": Port()}

    def reset(self, episode):
        return {"modulation": 0.0}

    def step(self, inputs, clock):
        setpoint = 21 if 6 <= clock.local % 86400 / 3600 < 22 else 18
        return {"modulation": round(float(np.clip(0.3 + 0.3 * (setpoint - inputs["T"]), 0, 1)), 2)}


def reads(**topics):
    return [{"key": key, "targets": [topic]} for key, topic in topics.items()]


federates = {
    "weather": {"model": "timeseries", "parameters": {"path": "data/weather.csv"}},
    "thermostat": {
        "model": Thermostat,
        "subscribes": [{"key": "T", "targets": ["building.0/T_indoor"], "causality": "next_step"}],
    },
    "heat_pump": {
        "model": "heat_pump",
        "parameters": {"max_heat": 8000},
        "subscribes": reads(T_ext="weather.0/T_ext", modulation="thermostat.0/modulation"),
    },
    "building": {
        "model": "building",
        "parameters": HOUSE,
        "init_state": {"T_indoor": 18.5, "T_mass": 16},
        "subscribes": reads(T_ext="weather.0/T_ext", ghi="weather.0/ghi", Q_heat="heat_pump.0/Q_heat"),
    },
}
month = {"folder": "bundled", "start_time": "2024-01-01", "end_time": "2024-02-01", "real_period": "1h"}
result, rng = ScenarioManager(month | {"federate_configs": federates}).run(), np.random.default_rng(0)
frame = result.frame
log = pd.DataFrame(
    {
        "outdoors": frame["weather.0/T_ext"],
        "sun": frame["weather.0/ghi"],
        "modulation": frame["thermostat.0/modulation"],
        "room": (result.states["building.0/T_indoor"][:-1] + rng.normal(0, 0.15, len(frame))).round(1),
    }
)
log.loc["2024-01-09 14:00":"2024-01-11 18:00", ["modulation", "room"]] = np.nan  # the logger was off
log.loc[rng.random(len(log)) < 0.05, "room"] = np.nan
log.loc[["2024-01-05 03:00", "2024-01-17 11:00"], "room"] = 85  # the sensor's value after a restart
log.to_csv(Path(__file__).with_name("house_log.csv"), float_format="%g", date_format="%Y-%m-%d %H:%M")
