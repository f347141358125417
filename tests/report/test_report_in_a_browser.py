"""The report as a reader uses it, in Chromium. Any error or warning of the page fails a test."""

import re
import shutil
from xml.etree.ElementTree import parse

import numpy as np
import pytest
from browsing import axis, drag, overflowing, panel, rows, saved, traces, written
from matplotlib.image import imread
from playwright.sync_api import expect
from reports import RUN, trained

from cosimgym_env import evaluate
from cosimgym_env.cli import main
from toys import Echo, counter, driving, scenario

pytestmark = pytest.mark.slow

INDOOR = "T_indoor"
#: Steps, seconds, and the returns with and without exploration. The first is far below the others.
CURVE = "".join(f"{32 * n},{n},,{value}\n" for n, value in enumerate([-900, -0.9, -0.8, -0.7, -0.6, -0.5], 3))


@pytest.fixture(scope="module")
def house(tmp_path_factory):
    folder = tmp_path_factory.mktemp("house")
    run = trained(folder)
    (run.folder / "curve.csv").write_text(f"steps,seconds,train_return,eval_return\n{CURVE}")
    second = shutil.copytree(run.folder, folder / "second")
    assert main(["report", str(run.folder), str(second), "-o", str(folder / "report.html")]) == 0
    return folder / "report.html"


def toy(day="2024-01-01", **agent):
    span = {"start_time": f"{day}T00:00", "end_time": f"{day}T12:00", "timezone": "Europe/Rome"}
    federates = {"plant": {"model": Echo}, "minutes": counter()}
    given = scenario(federates, driving(episode={"length": 5}, **agent), real_period="1h", **span)
    return given | {"evaluation": {"baselines": ["random"], "episodes": 1}}


def test_it_is_drawn_with_names_as_text_and_one_best_row(show, house):
    page = show(house)
    assert page.locator(".js-plotly-plot").count() == 1 + page.locator("h3").count() > 5
    assert RUN in page.locator("#curve .legendtext").all_text_contents()
    assert page.locator("[src], [href], [onerror]").count() == 0
    assert f"{page.locator('tr.best th').text_content()} has the highest" in page.text_content("#verdict")

    page.get_by_label("random").check()
    (random,), (shared,) = (
        traces(panel(page, INDOOR), "random"),
        traces(panel(page, "T_ext"), "every controller"),
    )
    spreads = [np.ptp(list(bytes.fromhex(each["line"]["color"][1:]))) for each in (shared, random)]
    assert spreads[0] < 40 < 100 < spreads[1]  # the one is grey, and the other is not


def test_a_curve_that_still_rises_does_not_look_flat(show, house):
    page = show(house)
    learning = page.locator("#learning")
    low, high = axis(learning, "y")
    assert -1 < low < -0.7 and -0.5 < high < 0.2
    assert {"rule", "optimum", "second, checkpoint"} <= {each["name"] for each in traces(learning)}
    assert "longer training may gain more" in learning.text_content()
    page.get_by_label("Show the first steps too").check()
    assert axis(learning, "y")[0] < -900


def test_it_states_the_episodes_length_and_the_algorithm(show, house):
    page = show(house)
    assert page.text_content("#lengths") == "An episode lasts 2h: 8 steps of 15min."
    assert "A policy that was trained with PPO." in page.text_content("#summary dl")


def test_a_run_in_continuous_periods_is_set_against_the_mpc(show, house, tmp_path):
    periods = "[{start: 2024-01-25, end: 2024-01-26}, {start: 2024-02-10, end: 2024-02-12}]"
    settings = [
        "--set",
        f"agent.episode.test={periods}",
        "--set",
        "evaluation.baselines=[rule, mpc, optimum]",
    ]
    output = ["-o", str(tmp_path / "report.html")]
    assert main(["report", str(house.parent / RUN), "--continuous", *settings, *output]) == 0
    page = show(tmp_path / "report.html")
    headings = page.locator("#summary thead th").all_text_contents()[1:]
    assert headings == ["return", "worst day", "gain over rule", "gap closed", "gap closed to mpc"]
    assert set(headings) < set(page.locator("#summary dt").all_text_contents())
    mpc = page.locator("#summary tbody tr").filter(has=page.locator("th", has_text="mpc"))
    assert re.fullmatch(r"[-\d.]+ %", mpc.locator("td").nth(3).text_content())
    assert overflowing(page, "#summary .wide") == []
    assert "lasts 1d to 2 days: 96 to 192 steps of 15min" in page.text_content("#lengths")
    (line,) = traces(page.locator("#days"), "mpc")
    assert [value is None for value in line["y"]] == [False, True, False, False]


def test_a_saved_learning_curve_names_each_line_and_its_numbers_follow_the_zoom(show, house):
    page = show(house)
    learning = page.locator("#learning")
    texts = set(parse(saved(page, learning, "SVG")).getroot().itertext())
    assert {"second", "second, checkpoint", "rule", "optimum"} <= texts
    drag(page, learning, (0.7, 0.5), (0.9, 0.5))
    assert [row[1] for row in rows(saved(page, learning, "CSV")) if row[0] == "second"] == ["192", "224"]


def test_the_spread_of_instances_shows_and_the_worst_can_be_picked(show, tmp_path):
    settings = {
        "evaluation": {"baselines": ["constant"], "constant": {"heat_pump.*/modulation": 0.3}, "episodes": 2}
    }
    file, comparison = written(tmp_path, "district", settings)
    trace = comparison.traces["constant"][1]
    indoor = trace.topics["building.*/T_indoor"]
    outside = np.abs(indoor - indoor.clip(20, 23)).sum(axis=0)
    page = show(file)
    page.get_by_label("Episode", exact=True).select_option(index=1)
    houses = panel(page, INDOOR)

    drawn = [each["y"][1:] for each in traces(houses) if len(each["y"]) == len(indoor) + 1]
    for edge in (indoor.min(axis=1), indoor.max(axis=1)):
        assert any(np.allclose(edge, each) for each in drawn)
    assert 0 < np.count_nonzero(outside) < 20
    furthest = np.abs(indoor - indoor.clip(20, 23)).max()
    assert (
        f"{np.count_nonzero(outside)} of 20 leave the band, by up to {furthest:.2g}." in houses.text_content()
    )

    houses.get_by_role("button", name="worst").click()
    worst = outside.argmax()
    assert traces(houses, "constant")[0]["y"][1:] == pytest.approx(indoor[:, worst])
    assert page.get_by_label("Of 20 instances").input_value() == str(worst)
    page.get_by_label("Of 20 instances").select_option("3")
    power = traces(panel(page, "P_elec"), "constant")[0]["y"][:-1]
    assert power == pytest.approx(trace.topics["heat_pump.*/P_elec"][:, 3])


def test_bands_with_one_limit_and_with_a_moving_limit_are_drawn(show, tmp_path):
    bands = [
        {"term": "band", "value": "plant.0/y"} | each for each in ({"low": -10}, {"high": "minutes.0/y"})
    ]
    plant = panel(show(written(tmp_path, toy(reward=bands))[0]), "plant.0/y")
    assert [each["y"][:-1] for each in traces(plant, "limit")] == [[-10] * 5, [0, 60, 120, 180, 240]]
    assert traces(plant, "band")[0]["y"] == [axis(plant, "y")[1]] * 6
    assert plant.locator("path.js-fill").count() == 2


@pytest.mark.parametrize(
    ("day", "hours"),
    [
        ("2024-03-31", ["00:00+01:00", "01:00+01:00", "03:00+02:00", "04:00+02:00", "05:00+02:00"]),
        ("2024-10-27", ["00:00+02:00", "01:00+02:00", "02:00+02:00", "02:00+01:00", "03:00+01:00"]),
    ],
)
def test_the_time_axis_follows_a_change_of_the_clocks(show, tmp_path, day, hours):
    page = show(written(tmp_path, toy(day))[0], timezone_id="America/Denver")
    plant = panel(page, "plant.0/y")
    assert [tick[:5] for tick in plant.locator(".xtick").all_text_contents()[:5]] == [
        each[:5] for each in hours
    ]
    assert [row[0] for row in rows(saved(page, plant, "CSV"))[1:]] == [f"{day} {each}" for each in hours]
    area = plant.locator(".nsewdrag")
    area.hover(position={"x": 0.6 * area.bounding_box()["width"], "y": 50}, force=True)
    expect(plant.locator(".hoverlayer")).to_contain_text(f"{day} {hours[3]}", timeout=60_000)


def test_controls_and_plots_agree_after_back(show, house, tmp_path):
    page = show(house)
    page.get_by_label("Episode", exact=True).select_option(index=1)
    page.get_by_label("optimum").uncheck()
    (tmp_path / "other.html").write_text("<p>Another page</p>")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    page.wait_for_selector("body[aria-busy=false]")

    assert "2024-02-23" in page.get_by_label("Episode", exact=True).input_value()
    assert "2024-02-23" in panel(page, INDOOR).locator(".xtick").first.text_content()
    assert not page.get_by_label("optimum").is_checked() and not traces(panel(page, INDOOR), "optimum")


def test_a_box_zooms_time_in_all_plots_and_values_in_its_own(show, house):
    page = show(house)
    indoor, outdoor = panel(page, INDOOR), panel(page, "T_ext")
    (low, high), others = axis(indoor, "y"), axis(outdoor, "y")
    corner = drag(page, indoor, (0.25, 0.25), (0.75, 0.75))

    assert axis(outdoor, "x") == axis(indoor, "x") == pytest.approx([1800, 5400], abs=60)
    assert np.diff(axis(indoor, "y")) == pytest.approx((high - low) / 2, rel=0.05)
    assert axis(outdoor, "y")[0] >= others[0]
    page.mouse.dblclick(*corner)
    page.wait_for_function("() => document.querySelector('#panels .plot').layout.xaxis.range[0] === 0")
    assert (axis(indoor, "x"), axis(indoor, "y")) == ([0, 7200], [low, high])


def test_figures_and_tables_are_saved_light_even_from_a_dark_page(show, house):
    page = show(house, color_scheme="dark")
    indoor = panel(page, INDOOR)
    texts = "".join(parse(saved(page, indoor, "SVG")).getroot().itertext())
    assert "building.0/T_indoor [degC]" in texts and RUN in texts
    with saved(page, indoor, "PNG").open("rb") as file:
        assert np.median(imread(file)[..., :3]) > 0.9
    assert "heat_pump" in parse(saved(page, page.locator("#federation"), "SVG")).getroot().itertext()
    assert rows(saved(page, page.locator("#learning"), "CSV"))[-1] == ["second", "256", "", "-0.5"]

    header, *table = rows(saved(page, page.locator("#summary"), "CSV"))
    returns = {row[0]: float(row[header.index("return")]) for row in table}
    assert returns[f"'{RUN}"] == evaluate(house.parent / RUN).scores[RUN].figures["return"].mean
    assert "comfort/outside [K*h]" in header


@pytest.mark.parametrize(("scheme", "is_dark"), [("dark", True), ("light", False)])
def test_it_takes_the_systems_theme(show, house, tmp_path, scheme, is_dark):
    page = show(house, color_scheme="light" if is_dark else "dark")
    page.emulate_media(color_scheme=scheme)
    for part in ("#summary", "#curve", "#panels", "#federation svg"):
        page.locator(part).screenshot(path=tmp_path / "part.png")
        assert (np.median(imread(tmp_path / "part.png")[..., :3]) < 0.3) == is_dark, part


def test_it_can_be_read_on_a_phone(show, house):
    page = show(house, width=400)
    assert overflowing(page, "html, section, .plot, #summary .wide") == []
    assert page.locator("#curve .nsewdrag").bounding_box()["width"] > 250
    assert page.locator("#federation text").first.bounding_box()["height"] >= 10


def test_printing_cuts_no_plot_and_no_table(show, house):
    page = show(house, width=1600, color_scheme="dark")
    page.evaluate(
        """addEventListener("beforeprint", () => window.printed = [...document.querySelectorAll(".plot")].map(
            plot => [plot.querySelector("svg").getBoundingClientRect().right - document.body.offsetLeft,
                     plot.layout.paper_bgcolor]))"""
    )
    assert re.match(b"%PDF", page.pdf(format="A4"))
    edges, colours = zip(*page.evaluate("printed"), strict=True)
    assert set(colours) == {"#ffffff"} and max(edges) - min(edges) < 680

    page.set_viewport_size({"width": 703, "height": 1000})  # A4 without its margins
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert overflowing(page, "html, section, .plot, .wide") == []
