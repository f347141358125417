"""`cosimgym report`: one file that needs no network, and in which names stay text."""

import json
import os
import re
import shutil
import zlib
from base64 import b64decode
from html.parser import HTMLParser

import numpy as np
import pytest
import yaml
from reports import HOSTILE, RUN, SETTINGS, trained

from cosimgym_env import evaluate, load_policy
from cosimgym_env.cli import main
from cosimgym_env.evaluation.estimates import Estimate
from cosimgym_env.evaluation.scores import Comparison, Score
from cosimgym_env.report.episodes import episodes
from cosimgym_env.report.explanations import best
from cosimgym_env.report.series import extremes
from cosimgym_env.scenario.training import NO_STEP_LIMIT
from cosimgym_env.training.runs import Run
from toys import Echo, driving, scenario


class Page(HTMLParser):
    """The elements as (tag, attributes), and the pieces of text by the tag that they follow."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.texts = [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, text):
        if text.strip():
            self.texts.setdefault(self.elements[-1][0], []).append(text)

    @property
    def meanings(self):
        return dict(zip(self.texts["dt"], self.texts["dd"], strict=True))

    @property
    def references(self):
        """All that could load or run something."""
        return [
            (tag, name)
            for tag, attributes in self.elements
            for name in attributes
            if re.fullmatch(r"src\w*|.*href|action|data|on\w+", name)
        ]


def data_of(report):
    return json.loads(Page(report.read_text("utf-8")).texts["script"][0])


def series(data, reference):
    (first, length), packed = reference, zlib.decompress(b64decode(data["series"]))
    by_byte = np.frombuffer(packed, np.uint8, 4 * length, first).reshape(4, -1)
    return by_byte.T.copy().view("<u4").cumsum(dtype="<u4").view("<f4")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("runs"))


@pytest.fixture(scope="module")
def report(run):
    assert main(["report", str(run.folder)]) == 0
    return run.folder / "report.html"


def test_it_holds_the_figures_that_evaluate_gives(run, report, capsys):
    capsys.readouterr()
    main(["evaluate", str(run.folder), "--json"])
    scores = json.loads(capsys.readouterr().out)["scores"]
    page = Page(report.read_text("utf-8"))
    data = data_of(report)

    assert [each["name"] for each in data["controllers"]] == ["random", "constant", "rule", "optimum", RUN]
    for number, episode in enumerate(data["episodes"]):
        returns = [score["figures"]["return"]["values"][number] for score in scores.values()]
        assert episode["returns"] == pytest.approx(returns, rel=1e-6)
        assert [series(data, each["mean"])[-1] for each in episode["plots"][-1]["lines"]] == pytest.approx(
            returns, rel=1e-6
        )
    assert [each["label"][:14] for each in data["episodes"]] == ["Thu 2024-01-25", "Fri 2024-02-23"]
    assert data["curves"][0]["eval_return"] == pytest.approx(list(run.curve.eval_return), rel=1e-6)
    assert f"{100 * scores[RUN]['gap_closed']:.1f} %" in page.texts["td"]
    assert {"heat_pump", "building", "next_step"} <= set(page.texts["text"])


def test_it_refers_to_nothing_and_names_stay_text(report):
    page = Page(report.read_text("utf-8"))
    assert page.references == []
    assert not re.search(r"url\(|@import", "".join(page.texts["style"]))
    (policy,) = (each["content"] for _, each in page.elements if "http-equiv" in each)
    assert policy.startswith("default-src 'none'")
    assert len(page.texts["script"]) == 3
    assert page.texts["h1"][0].startswith(HOSTILE)
    assert {RUN, f"reward/{HOSTILE}", f"kpi {HOSTILE} [degC]"} <= set(page.texts["th"])


def test_the_curves_baselines_are_scored_on_the_curves_episodes(run, report, make):
    (curve,) = data_of(report)["curves"]
    (constant,) = evaluate(run).scores["constant"].parameters.values()
    steps, episodes = run.validation.steps, run.validation.episodes
    env, policy = make(run.scenario, overrides={"agent.episode.length": steps}), load_policy(run)

    def mean_return(act):
        total = 0.0
        for episode in episodes:
            observation, _ = env.reset(**episode)
            for _ in range(steps):
                observation, reward, *_ = env.step(act(observation))
                total += reward
        return total / len(episodes) * SETTINGS["agent.episode.length"] / steps

    assert curve["chosen"]["return"] == pytest.approx(mean_return(policy.predict), rel=1e-4)
    held = np.float32([2 * constant - 1])
    assert curve["baselines"]["constant"] == pytest.approx(mean_return(lambda _: held), rel=1e-4)
    assert curve["baselines"]["optimum"] > curve["baselines"]["rule"]


@pytest.mark.parametrize(
    ("training", "reason"),
    [
        ({}, "stopped after the planned 256 steps"),
        ({"steps": 1000}, "not finished: .* after 256 of the planned 1,000 steps"),
        ({"steps": 1000, "time_limit": 0.001}, "stopped at its time limit of 0.001 s"),
        ({"steps": NO_STEP_LIMIT, "time_limit": 0.001}, "time limit of 0.001 s, after 256 steps"),
    ],
)
def test_it_says_why_training_stopped(run, tmp_path, training, reason):
    copy = Run(shutil.copytree(run.folder, tmp_path / "copy"))
    given = yaml.safe_load(copy.scenario.read_text())
    given["training"] |= training
    copy.scenario.write_text(yaml.safe_dump(given))
    assert main(["report", str(copy.folder), "--set", "evaluation.baselines=[]"]) == 0
    assert re.search(reason, data_of(copy.folder / "report.html")["curves"][0]["remarks"])


def test_it_names_the_checkpoint_and_the_overrides_but_no_password(run, tmp_path):
    colder = "federate_configs.building.parameters.heat_loss=300"
    settings = ["--set", colder, "--set", "redis_url=redis://:s3cret@127.0.0.1:1", "--checkpoint", "last"]
    assert main(["report", str(run.folder), *settings, "-o", str(tmp_path / "a.html")]) == 0
    html = (tmp_path / "a.html").read_text("utf-8")
    meanings = Page(html).meanings
    assert colder in meanings["overrides"] and "s3cret" not in html
    assert meanings[RUN].startswith("Checkpoint 'last'")
    (curve,) = data_of(tmp_path / "a.html")["curves"]
    assert curve["baselines"] == {} and "trained in another scenario" in curve["remarks"]


def test_every_figure_and_baseline_is_explained(run, report):
    meanings = Page(report.read_text("utf-8")).meanings
    figures = {figure.replace("gain_over_rule", "gain over rule") for figure in evaluate(run).units}
    assert meanings.keys() >= figures | {"gap closed", "random", "constant", "rule", "optimum"}
    assert "building.0/T_indoor was below 20 or above 23" in meanings["comfort/outside"]
    assert "no part of the return" in meanings["constraints/walls"]
    assert "building.0/T_mass was above 21" in meanings["constraints/walls/outside"]


@pytest.mark.parametrize(
    ("second", "marked", "words"),
    [
        ([0, 1, 2.1], "a", r"by 0.967 ± 0.143\.$"),
        ([3, 0, 2], "a", "may be chance"),
        ([1, 2, 3], None, "share"),
    ],
)
def test_the_best_controller_is_named_with_the_certainty_of_its_lead(second, marked, words):
    returns = {"search": [8, 8, 8], "optimum": [9, 9, 9], "a": [1, 2, 3], "b": second}
    scores = {name: Score("controller", {"return": Estimate.of(each)}) for name, each in returns.items()}
    name, sentence = best(Comparison("s", [], True, scores, {}, [], {}))
    assert name == marked and re.search(words, sentence)


def test_the_clock_is_not_plotted(report):
    titles = [panel["title"] for panel in data_of(report)["panels"]]
    assert "weather.0/T_ext [degC]" in titles and not [title for title in titles if "calendar" in title]


def test_a_crowd_keeps_its_range_and_its_worst_instance_in_a_small_file(monkeypatch):
    monkeypatch.setattr("cosimgym_env.report.episodes._MOST_VALUES", 1000)
    settings = {f"federate_configs.{name}.n_instances": 300 for name in ("building", "heat_pump")}
    settings["evaluation"] = {"baselines": ["random"], "episodes": 1}
    traces = evaluate("district", overrides=settings).traces
    data, indoor = episodes(traces), traces["random"][0].states("building.*/T_indoor")
    outside = np.abs(indoor - indoor.clip(20, 23))[1:].sum(axis=0)
    position = [panel["title"] for panel in data["panels"]].index("building.*/T_indoor [degC]")
    (lines,) = data["episodes"][0]["plots"][position]["lines"]

    assert (lines["outside"], lines["notable"]) == (np.count_nonzero(outside), {"worst": outside.argmax()})
    assert outside.argmax() in lines["instances"] and len(lines["instances"]) < 10
    assert len(lowest := series(data, lines["min"])) < len(indoor) / 2
    assert (lowest.min(), series(data, lines["max"]).max()) == pytest.approx((indoor.min(), indoor.max()))
    assert "only the lowest and the highest value of each" in data["remarks"]
    assert "only the worst" in data["remarks"]


def test_thinning_keeps_each_groups_extremes_in_their_order():
    values = np.array([1, 9, 0, 2, np.nan, 3, np.nan, np.nan, *[np.nan] * 4, 5])
    np.testing.assert_array_equal(extremes(values, 4), [9, 0, 3, 3, np.nan, np.nan, 5, 5])


def test_an_instance_on_its_limit_is_inside_and_the_distance_has_the_topics_units():
    band = {"term": "band", "value": "plant.*/y", "high": 0.02, "units": "kW"}
    agent = driving("plant.*/y", reward=[band], episode={"length": 2}) | {"actions": ["plant.*/x"]}
    given = scenario({"plant": {"model": Echo, "n_instances": 3, "parameters": {"units": "W"}}}, agent)

    def hold(observation, now):
        return {"plant.*/x": [20.000004, 23, 5]}

    overrides = {"evaluation": {"baselines": [], "episodes": 1}}
    data = episodes(evaluate(given, controllers=[hold], overrides=overrides).traces)
    (lines,) = data["episodes"][0]["plots"][1]["lines"]
    assert (lines["outside"], lines["notable"], lines["furthest"]) == (1, {"worst": 1}, pytest.approx(3))


def test_it_is_written_even_if_nobody_reads_the_tables(run, tmp_path, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w", buffering=1) as closed:
        monkeypatch.setattr("sys.stdout", closed)
        few = ["--set", "evaluation.baselines=[random, constant]"]
        assert main(["report", str(run.scenario), "-o", str(tmp_path / "r.html"), *few]) == 0
    assert [each["name"] for each in data_of(tmp_path / "r.html")["controllers"]] == ["random", "constant"]


def test_a_scenario_alone_needs_an_output(run, tmp_path, capsys):
    assert main(["report", str(run.scenario)]) == 1
    assert "--output" in capsys.readouterr().err
    assert main(["report", str(run.scenario), "-o", str(tmp_path / "no" / "a.html")]) == 1
    assert "a folder that exists" in capsys.readouterr().err

    assert main(["report", str(run.scenario), "-o", str(tmp_path / "a.html")]) == 0
    assert "gain over rule" in capsys.readouterr().out
    assert "optimum" in Page((tmp_path / "a.html").read_text("utf-8")).texts["th"]
