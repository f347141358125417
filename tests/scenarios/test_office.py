"""The bundled scenario office, and its controllers."""

import runpy
from types import SimpleNamespace

import pytest

from cosimgym_env import evaluate
from paths import ROOT

OFFICE = SimpleNamespace(**runpy.run_path(ROOT / "scenarios" / "office.py"))


def test_discomfort_counts_the_zones_that_are_too_warm_while_people_are_there():
    values = {"office.0/occupancy": 0.5, "office.0/T_core": 26.0, "office.0/T_west": 20.0}
    assert OFFICE.discomfort(SimpleNamespace(values=values, dt=1800), high=24) == -0.25


@pytest.mark.slow
def test_the_baseline_schedules_follows_the_file_and_the_rule_beats_it():
    overrides = {
        "start_time": "2023-07-15T00:00:00",
        "agent.episode.test": [{"start": "2023-07-17", "end": "2023-07-19"}],
        "federate_configs.office.parameters.variables.own": {"name": "Schedule Value", "key": "CLGSETP_SCH"},
        "evaluation.kpis.setpoint": {"topic": "office.0/own", "measure": "mean"},
        "evaluation.baselines": ["schedules", "rule"],
    }

    def mornings(observation, now):
        return {OFFICE.SETPOINT: 22.0 if now.hour < 12 else float("nan")}

    comparison = evaluate("office", controllers=[mornings], overrides=overrides)
    own, mixed = (
        list(comparison.traces[name][0].frame["office.0/own"]) for name in ("schedules", "mornings")
    )
    assert own == pytest.approx([26.7] * 12 + [24] * 32 + [26.7] * 4)
    assert mixed == [22] * 24 + own[24:]
    assert comparison.lead("rule", "schedules").mean > 0
