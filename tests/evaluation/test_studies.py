"""Grids of overrides, their tables, and what is kept between evaluations."""

import csv
import io
import json
import re
import shutil
from pathlib import Path

import pytest

from cosimgym_env import CosimError, evaluate, evaluate_grid, progress
from cosimgym_env.cli import main

MODEL = """
from dataclasses import dataclass
from pathlib import Path

from cosimgym_env import Model, Port


@dataclass
class Heater(Model):
    efficiency: float = 1.0

    inputs = {"x": Port(low=0, high=30), "outside": Port()}
    outputs = {"inside": Port()}

    def reset(self, episode):
        self.offset = float(Path("offset.txt").read_text())
        return {"inside": 20.0}

    def step(self, inputs, clock):
        return {"inside": inputs["outside"] + self.efficiency * inputs["x"] + self.offset}
"""
RULE = """
from pathlib import Path


def rule(observation, now, wanted=15):
    with open("calls.txt", "a") as calls:
        calls.write("t" if now.day != 2 else "e")
    return {"heater.0/x": wanted - observation["weather.0/T[+1]"]}


def fragile(observation, now):
    if observation["weather.0/T"] > 9 and Path("interrupt").exists():
        raise KeyboardInterrupt
    return {"heater.0/x": float(Path("weights.txt").read_text())}
"""
SCENARIO = """
start_time: 2024-01-01T00:00
end_time: 2024-01-04T00:00
real_period: 1h
federate_configs:
  weather:
    model: timeseries
    parameters: {path: cold.csv, columns: {T: {forecast_noise: 0}}}
  heater:
    model: heater.py:Heater
    subscribes: [{key: outside, targets: [weather.0/T]}]
agent:
  observations: [{topic: weather.0/T, forecast: 1}]
  actions: [heater.0/x]
  reward: [{term: band, name: comfort, value: heater.0/inside, low: 20, high: 20}]
  episode: {length: 3, reset: random, test: [{start: 2024-01-02T00:00, end: 2024-01-02T09:00}]}
training: {steps: 16, n_envs: 2, evaluations: 1, hyperparameters: {n_steps: 8, batch_size: 16, n_epochs: 1}}
evaluation:
  baselines: [rule]
  rule: {controller: rules.py:rule, tune: {wanted: [10, 30]}, generations: 1}
  tuning_episodes: 2
"""
PATH = "federate_configs.weather.parameters.path"
NOISE = "federate_configs.weather.parameters.columns.T.forecast_noise"
CLIMATES = {"climate": {"cold": None, "mild": {PATH: "mild.csv"}}}
UNTUNED = {"evaluation.rule.generations": 0}


def write_weather(name, lowest):
    rows = [f"2024-01-{1 + hour // 24:02}T{hour % 24:02}:00,{lowest + hour % 5}" for hour in range(96)]
    Path(name).write_text("\n".join(["time,T", *rows]))


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    (tmp_path / "study").mkdir()
    monkeypatch.chdir(tmp_path / "study")
    files = {
        "heater.py": MODEL,
        "rules.py": RULE,
        "home.yaml": SCENARIO,
        "offset.txt": "0",
        "weights.txt": "5",
    }
    for name, text in files.items():
        Path(name).write_text(text)
    write_weather("cold.csv", 0)
    write_weather("mild.csv", 10)


def calls(kind):
    """Of the rule since this was last asked: "t" in tuning, or "e" in the evaluation."""
    text = Path("calls.txt").read_text()
    Path("calls.txt").unlink()
    return text.count(kind)


@pytest.mark.slow
def test_three_seeds_two_climates_and_two_errors_give_one_table(capsys):
    Path("climates.yaml").write_text(json.dumps(CLIMATES))
    assert main(["train", "home.yaml", "--seeds", "0", "1", "2", "-o", "runs"]) == 0
    capsys.readouterr()
    options = ["--grid", "climates.yaml", "--vary", f"{NOISE}=0,2", "--figure", "comfort/outside"]
    assert main(["evaluate", "runs", *options, "--latex", "-o", "table.csv", "-o", "table.txt"]) == 0

    lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith("%")]
    rows = [[cell.strip() for cell in line.removesuffix(r"\\").split("&")] for line in lines if "&" in line]
    assert lines[0] == r"\begin{tabular}{lllrrr}" and lines.count(r"\midrule") == 4
    assert rows[0][:4] == ["climate", r"weather.columns.T.forecast\_noise", "controller", "return"]
    assert [row[:3] for row in rows[-2:]] == [["mild", "2", "rule"], ["", "", "PPO, 3 seeds"]]

    alone = evaluate("runs", overrides={PATH: "mild.csv", NOISE: 2}, cache=False).scores
    for row in rows[-2:]:
        assert row[3] == f"${alone[row[2]].figures['return']}$".replace("±", r"\pm")
    table = list(csv.DictReader(io.StringIO(Path("table.csv").read_text())))
    assert len(table) == 4 * 5 and len({row["return"] for row in table if row["controller"] == "seed-1"}) == 4
    assert (table[-2]["climate"], table[-2][NOISE], table[-2]["controller"]) == ("mild", "2", "seed-2")
    assert float(table[-2]["comfort/outside [h]"]) == alone["seed-2"].figures["comfort/outside"].mean
    assert "forecast_noise = 2: Forecasts of weather.0/T had errors." in Path("table.txt").read_text()


def interrupted_and_run_again(change):
    arguments = {"grid": CLIMATES, "controllers": ["rules.py:fragile"], "overrides": UNTUNED}
    Path("interrupt").touch()
    with pytest.raises(KeyboardInterrupt):
        evaluate_grid("home.yaml", **arguments)
    Path("interrupt").unlink()
    calls("e")
    change()
    again = evaluate_grid("home.yaml", **arguments)
    count = calls("e")
    assert again.to_json() == evaluate_grid("home.yaml", **arguments, cache=False).to_json()
    return count


@pytest.mark.slow
def test_an_interrupted_grid_goes_on_where_it_stopped(capsys, cache_folder):
    assert interrupted_and_run_again(lambda: None) == 3 + 9  # one episode as a check, and the second case
    assert "Going on after the 1 of 2 cases" in capsys.readouterr().err
    assert list(cache_folder.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        lambda: Path("weights.txt").write_text("6"),
        lambda: Path("rules.py").write_text(RULE.replace("wanted -", "(now.hour > 5) + wanted -")),
        lambda: Path("cold.csv").write_text(Path("cold.csv").read_text().replace("02T07:00,1", "02T07:00,2")),
    ],
    ids=["a file that code opens", "code", "data"],
)
def test_an_interrupted_grid_starts_again_after_a_change(change):
    assert interrupted_and_run_again(change) >= 9 + 9


@pytest.mark.slow
def test_tuning_is_cached_by_the_scenarios_content(tmp_path, monkeypatch, cache_folder):
    def is_tuned(overrides=None, **options):
        found.append(evaluate("home.yaml", overrides=overrides, **options).to_csv())
        return calls("t") > 2 * 3

    found = []
    assert is_tuned() and not is_tuned() and is_tuned(cache=False)
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "moved"))
    assert not is_tuned({"training.steps": 5})
    next(cache_folder.iterdir()).write_text('{"val')
    assert is_tuned() and len(set(found)) == 1

    assert is_tuned({"federate_configs.heater.parameters.efficiency": 0.9})
    assert is_tuned({"evaluation.rule.tune.wanted": [12, 30]})
    write_weather("cold.csv", 1)
    assert is_tuned()
    Path("rules.py").write_text(RULE + "# changed")
    assert is_tuned()
    Path("offset.txt").write_text("3")
    assert is_tuned() and not is_tuned()


def test_a_cache_that_cannot_be_written_is_a_warning(monkeypatch, warned):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cold.csv").resolve()))
    assert list(evaluate_grid("home.yaml", grid=CLIMATES).cases) == [("cold",), ("mild",)]
    assert len(warned()) == 1 and "not cached" in warned()[0]


def test_the_time_left_does_not_count_starting_up(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    with progress.Progress(True).task("Work", 100, "steps") as advance:
        for seconds in (60, 1):
            now[0] += seconds
            advance(1)
    assert capsys.readouterr().err == "Work: 2 of 100 steps, about 01:38 left\n"


def test_long_work_shows_how_much_is_left(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0.0)
    evaluate_grid("home.yaml", grid=CLIMATES)
    printed = capsys.readouterr()
    for words in ("Tuning the rule: 1 of 2 generations", "rule: 6 of 9 steps", "The grid: 1 of 2 cases"):
        assert re.search(rf"^{words}, about \d\d:\d\d left$", printed.err, re.MULTILINE)
    evaluate("home.yaml", progress=False)
    assert not printed.out and not any(capsys.readouterr())


def test_names_stay_text_in_every_form():
    grid = {"=axis": {"[a] & 50%\n\\input{x}": None}, "federate_configs.heater.parameters.efficiency": [-0.5]}
    result = evaluate_grid(
        "home.yaml", grid=grid, controllers={"@<b>_": "rules.py:fragile"}, overrides=UNTUNED
    )
    assert r"{[}a] \& 50\% \textbackslash{}input\{x\} & -0.5 & rule" in result.to_latex()
    assert r"@\textless{}b\textgreater{}\_" in result.to_latex() and "<b>" not in result._repr_html_()
    heading, _, last = csv.reader(io.StringIO(result.to_csv()))
    assert (heading[0], last[1], last[2]) == ("'=axis", "-0.5", "'@<b>_")


def test_one_comparison_has_the_same_forms():
    comparison = evaluate("home.yaml", overrides=UNTUNED)
    assert r"rule & $-15.00 \pm 0.00$ & $0.000 \pm 0.000$ & $15.00 \pm 0.00$ \\" in comparison.to_latex(
        ["comfort/outside"]
    )
    assert comparison.to_csv().splitlines()[1].startswith("rule,,-15.0,0.0")
    with pytest.raises(CosimError, match="Did you mean 'comfort/outside'"):
        comparison.to_latex(["comfort/outsid"])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--vary", f"{PATH}=cold.csv,warm.csv"], "weather.path = warm.csv: .*warm.csv"),
        (["--vary", f"{NOISE}=[1, 1]"], "lists a value twice"),
        (["--vary", f"{NOISE}="], "must be a list of values"),
        (["--vary", NOISE], "write KEY=A,B"),
        (["--vary", f"{NOISE}=0,1", "--vary", f"{NOISE}=2"], "all its values in one place"),
        (["--vary", f"{NOISE}=0,1", "--set", f"{NOISE}=2"], "would undo an override"),
        (["--grid", "home.yaml"], "entry 'start_time' is"),
        (["--grid", "offset.txt"], "must hold a mapping"),
        (["-o", "table.xlsx"], "ending in .txt, .csv, .tex, .json"),
    ],
)
def test_a_faulty_grid_is_refused_before_any_case_runs(capsys, options, words):
    assert main(["evaluate", "home.yaml", *options]) == 1
    assert re.search(words, capsys.readouterr().err) and not Path("calls.txt").exists()
