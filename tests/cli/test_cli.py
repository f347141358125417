import json
import subprocess
import sys

import pandas as pd
import pytest

from cosimgym_env import load_policy
from cosimgym_env.cli import main
from releases import STORED
from toys import driving, scenario
from training_toys import mean_return


def test_plan_shows_stages_links_and_what_the_agent_does(capsys):
    assert main(["plan", "house", "--set", "synchronization.auto_offset.offset_step=0.2"]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["building", "3", "0.6", "15min", "1", "inprocess"] in rows
    assert ["heat_pump.0/Q_heat", "building/Q_heat", "same_step"] in rows
    assert ["heat_pump.0/modulation", "1", "0", "to", "1", "0.5"] in rows


def test_plan_as_json(capsys):
    assert main(["plan", "spring", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["federates"]["spring"]["stage"] == 1


@pytest.mark.parametrize(
    ("name", "rows", "column"), [("spring", 501, "spring.0/position"), ("house", 96, "reward")]
)
def test_run_writes_every_row(tmp_path, name, rows, column):
    shorter = ["--set", "agent.terminate=[]"] if name == "house" else []
    assert main(["run", name, "--seed", "1", "-o", str(tmp_path / "out.csv"), *shorter]) == 0
    assert pd.read_csv(tmp_path / "out.csv")[column].notna().sum() == rows


def test_run_takes_a_controller_and_begins_the_same_episode(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(
        "class Far:\n"
        "    observations = [{'topic': 'tariff.0/price', 'forecast': 200}]\n"
        "    def act(self, observation, now):\n"
        "        return {'heat_pump.0/modulation': observation['tariff.0/price']}\n"
    )
    short = ["run", "house", "--seed", "3", "--set", "agent.episode.length=8", "-o"]
    assert main([*short, "random.csv"]) == main([*short, "own.csv", "--controller", "own.py:Far"]) == 0
    own, random = pd.read_csv("own.csv"), pd.read_csv("random.csv")
    assert list(own) == list(random) and own["time"].equals(random["time"])
    assert list(own["heat_pump.0/modulation"]) == pytest.approx(list(own["tariff.0/price"]))
    assert "Return of own.py:Far: " in capsys.readouterr().out


def test_run_says_that_an_episode_terminated(capsys):
    ending = "agent.terminate=[{topic: building.0/T_indoor, above: 0}]"
    assert main(["run", "house", "--set", ending, "--set", "agent.episode.length=4"]) == 0
    assert "The episode terminated after 1 of 4 steps." in capsys.readouterr().out


@pytest.mark.slow
def test_run_takes_a_run(tmp_path, make):
    folder = STORED / "release-9f20230" / "run"
    assert main(["run", str(folder), "--seed", "3", "-o", str(tmp_path / "out.csv")]) == 0
    expected = mean_return(make(folder / "scenario.yaml"), load_policy(folder), [{"seed": 3}])
    assert pd.read_csv(tmp_path / "out.csv")["reward"].sum() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("agent", [driving(episode={"length": 16}), None], ids=["agent", "no agent"])
def test_run_keeps_the_hour_that_repeats_when_the_clocks_go_back(tmp_path, capsys, agent):
    span = {"start_time": "2024-10-27T01:00", "end_time": "2024-10-27T04:00", "timezone": "Europe/Berlin"}
    plant = {"plant": {"model": "toys:Echo"}, "clock": {"model": "toys:Counter"}}
    if agent:
        agent = agent | {"reward": [{"term": "band", "value": "clock.0/y", "high": -4}]}
    (tmp_path / "night.json").write_text(json.dumps(scenario(plant, agent, real_period="15min", **span)))

    assert main(["run", str(tmp_path / "night.json"), "-o", str(tmp_path / "out.csv")]) == 0

    frame = pd.read_csv(tmp_path / "out.csv")
    hours = [("01", "+02:00"), ("02", "+02:00"), ("02", "+01:00"), ("03", "+01:00")]
    assert frame["time"].tolist() == [
        f"2024-10-27 {hour}:{minute:02}:00{offset}" for hour, offset in hours for minute in (0, 15, 30, 45)
    ]
    if agent:
        # The clock counts 0, 15... 225 minutes, and each quarter of an hour costs its distance from -4.
        assert frame["reward"].tolist() == [-(15 * step + 4) / 4 for step in range(16)]
        assert "Return of random actions: -466\n" in capsys.readouterr().out


def test_models_lists_the_catalog_and_describes_one(capsys):
    assert main(["models"]) == main(["models", "battery"]) == 0
    out = capsys.readouterr().out
    assert "heat_pump" in out and "charge_efficiency" in out and "cannot be loaded" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["plan", "hous"], "Did you mean 'house'?"),
        (["plan", "house", "--set", "agent"], "write KEY=VALUE"),
        (["plan", "house", "--set", "agent.episod.length=4"], "Did you mean 'episode'?"),
        (["plan", "house", "--set", "federate_configs.buildng.n_instances=2"], "Did you mean 'building'?"),
        (["plan", "house", "--set", "agent.actions=[modulation]"], "Did you mean 'heat_pump.0/modulation'?"),
        (["plan", "house", "--set", "agent.reward.1={term: band, weight: 0,5}"], "write 0.5, not 0,5"),
        (
            [
                "plan",
                "house",
                "--set",
                "agent.reward.0={term: cost, power: heat_pump/P_elec, price: 1, units: figs}",
            ],
            "unknown units",
        ),
        (["models", "batery"], "Did you mean 'battery'?"),
        (["run", "spring", "-o", "out.xlsx"], "ending in .csv"),
        (["run", "spring", "--controller", "own.py:Rule"], "has no agent"),
        (["train"], "Name either a scenario, or a run"),
    ],
)
def test_a_mistake_is_one_message_and_status_1(capsys, arguments, message):
    assert main(arguments) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("script", "absent"),
    [
        ("from cosimgym_env.cli import main; main(['plan', 'house'])", {"helics", "torch"}),
        (
            "import gymnasium, cosimgym_env; env = gymnasium.make('CosimGym-v0'); env.reset(); env.step([0])",
            {"torch", "matplotlib", "redis"},
        ),
    ],
)
def test_heavy_libraries_are_imported_only_where_needed(script, absent):
    listing = f"{script}; import sys; print(*sys.modules)"
    modules = set(
        subprocess.check_output([sys.executable, "-c", listing], text=True).splitlines()[-1].split()
    )
    assert "cosimgym_env" in modules
    assert not modules & absent
