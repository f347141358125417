"""A home with a battery, whose load and price come from a file that a test can change."""

import numpy as np
import pandas as pd

from optimisation.plants import battery, cost, meter

HOURS = np.arange(24 * 42)
START, TEST_START, TEST_END = "2024-01-01", 24 * 21, 24 * 28


def household_load(seed=0):
    """In kW: a daily pattern, more on weekends, noise, and a level that drifts."""
    rng = np.random.default_rng(seed)
    drift = np.convolve(rng.normal(size=len(HOURS)), 0.9 ** np.arange(40))[: len(HOURS)]
    pattern = 1 + np.cos((HOURS - 19) * np.pi / 12) / 2 + (HOURS // 24 % 7 >= 5) / 2
    return (pattern + 0.1 * drift + rng.normal(0, 0.15, len(HOURS))).clip(0).round(3)


def time_at(hour):
    return pd.Timestamp(START) + pd.Timedelta(hours=hour)


def write_file(path, **columns):
    pd.DataFrame({"time": pd.date_range(START, periods=len(HOURS), freq="h")} | columns).to_csv(
        path, index=False
    )
    return str(path)


def home(source, observed="data.0/load", length=24, has_test=True):
    """Only import has a price, so the battery should supply just the load. `source` gives `load`."""
    test = [{"start": str(time_at(TEST_START)), "end": str(time_at(TEST_END))}] if has_test else []
    return {
        "start_time": START,
        "end_time": str(time_at(len(HOURS))),
        "real_period": "1h",
        "federate_configs": {
            "data": source,
            "prices": {"model": "tariff"},
            "battery": battery(0.5, capacity=10, max_power=4000, charge_efficiency=0.9),
            "meter": meter("data.0/load", "battery.0/P_elec"),
        },
        "agent": {
            "observations": [observed],
            "actions": ["battery.0/P_set"],
            "reward": [cost("meter.0/P_import")],
            "normalize_actions": False,
            "episode": {"length": length, "reset": "random", "test": test},
        },
    }


def from_file(path, **column):
    return {
        "model": "timeseries",
        "parameters": {"path": path, "columns": {"load": {"units": "kW"} | column}},
    }
