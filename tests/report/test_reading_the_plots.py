"""Times, zoom, worst cases and links in the report, in Chromium."""

from dataclasses import dataclass
from itertools import combinations
from math import dist
from xml.etree.ElementTree import parse

import numpy as np
import pytest
from browsing import axis, drag, panel, pixels, rows, saved, traces, wait_for_zoom, written

from cosimgym_env import Model, Port
from toys import scenario

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86400
#: The hours from 1 January at which room 1 and room 2 are cold, and their temperatures then.
COLD = {1: {30: 19.0, 31: 18.5}, 2: {5: 19.9, 60: 17.0, 80: 19.0}}


@dataclass
class Room(Model):
    """It starts at 20.5 degC, and ends each hour at 21 degC plus its number, or cold."""

    number: int = 0

    inputs = {"x": Port(low=0, high=1)}
    outputs = {"T": Port("degC"), "P": Port("kW"), "price": Port("EUR/MWh")}

    def reset(self, episode):
        return {"T": 20.5, "P": 0.0, "price": 0.0}

    def step(self, inputs, clock):
        hour = 24 * (clock.now.timetuple().tm_yday - 1) + clock.now.hour
        return {"T": COLD.get(self.number, {}).get(hour, 21.0 + self.number), "P": hour % 24, "price": 100.0}


def rooms(**evaluation):
    """Four days, as two episodes."""
    agent = {
        "observations": ["room.*/T"],
        "actions": ["room.*/x"],
        "reward": [
            {"term": "band", "value": "room.*/T", "low": 20, "high": 60},
            {"term": "cost", "name": "export", "power": "room.*/P", "price": "room.0/price", "scale": 0.4},
            {"term": "cost", "name": "import", "power": "room.*/P", "price": "room.0/price"},
        ],
        "episode": {"length": 48, "align": "1d", "test": [{"start": "2024-01-01", "end": "2024-01-05"}]},
    }
    room = {"model": Room, "n_instances": 3, "parameters": {"number": {"per_instance": [0, 1, 2]}}}
    given = scenario({"room": room}, agent, real_period="1h", end_time="2024-01-10T00:00")
    return given | {"evaluation": {"baselines": ["random"], **evaluation}}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return written(tmp_path_factory.mktemp("rooms"), rooms())[0]


def test_a_state_begins_with_its_initial_value_and_a_flow_holds_for_its_step(show, report):
    page = show(report)
    page.get_by_label("Of 3 instances").select_option("2")
    (state,), (flow,) = (traces(panel(page, title), "random") for title in ("room.*/T", "room.*/P"))
    assert state["x"] == flow["x"] == [hour * HOUR for hour in range(49)]
    assert (state["y"][:7], state["line"]["shape"]) == ([20.5, 23, 23, 23, 23, 23, 19.9], "linear")
    assert (flow["y"][:3], flow["line"]["shape"]) == ([0, 1, 2], "hv")
    (marks,) = traces(panel(page, "room.*/T"), "random, outside the band")
    assert (marks["x"], marks["y"]) == ([6 * HOUR], [19.9])

    header, first, *_, last = rows(saved(page, panel(page, "room.*/T"), "CSV"))
    assert header == ["time", "random", "low limit", "high limit"]
    assert (first, last) == (["2024-01-01 00:00", "20.5", "20", "60"], ["2024-01-03 00:00", "23", "", ""])
    assert "0.4 times the price room.0/price" in page.locator("dt:text-is('export/cost') + dd").text_content()
    assert "at the price room.0/price" in page.locator("dt:text-is('import/cost') + dd").text_content()


def test_the_vertical_range_follows_a_zoom_in_time_and_another_instance(show, report):
    page = show(report)
    warmth = panel(page, "room.*/T")
    page.get_by_label("Of 3 instances").select_option("2")
    assert axis(warmth, "y")[1] > 60
    drag(page, warmth, (0.05, 0.5), (0.25, 0.5))
    low, high = axis(warmth, "y")
    assert 19.5 < low < 19.9 and 23 < high < 23.5
    assert [row[0][11:13] for row in rows(saved(page, warmth, "CSV"))[1:]][::10] == ["02", "12"]

    drag(page, warmth, (0.6, 0.01), (0.95, 0.3))
    assert axis(warmth, "y")[0] > 22
    page.get_by_label("Of 3 instances").select_option("0")
    low, high = axis(warmth, "y")
    assert low < 21 < high and set(traces(warmth, "random")[0]["y"]) == {21}


def test_the_worst_day_and_instance_are_found_in_all_episodes_and_shown_by_a_click(show, report):
    page = show(report)
    cases = page.locator("#cases").get_by_role("button")
    _, day, instance = cases.all_text_contents()
    assert (day, instance) == ("Wed 2024-01-03: 3.000", "no. 2: 4.100")
    assert cases.first.text_content().startswith("Wed 2024-01-03: -")

    cases.last.click()
    warmth = panel(page, "room.*/T")
    assert "2024-01-03" in page.get_by_label("Episode", exact=True).input_value()
    assert (axis(warmth, "x"), min(traces(warmth, "random")[0]["y"])) == ([0, DAY], 17)
    page.get_by_role("button", name="Later").click()
    assert (axis(warmth, "x"), min(traces(warmth, "random")[0]["y"])) == ([DAY, 2 * DAY], 19)


def test_months_of_days_hide_no_violation_and_lead_to_each_day(show, tmp_path):
    given = rooms(continuous=True) | {"end_time": "2024-03-01T00:00"}
    given["agent"]["episode"]["test"] = [{"start": "2024-01-01", "end": "2024-02-10"}]
    file, comparison = written(tmp_path, given)
    page = show(file)
    warmth, days = panel(page, "room.*/T"), page.locator("#days")
    assert page.locator("#months tbody th").all_text_contents() == ["2024-01", "2024-02"]
    lowest = page.locator("#cases button").first.text_content()
    assert lowest.endswith(page.locator("#summary td").nth(1).text_content())

    assert "mean and range of each 6h" in warmth.text_content()
    assert min(min(each["y"]) for each in traces(warmth) if each.get("line", {}).get("width") == 0.5) == 17
    assert set(traces(warmth, "random, outside the band")[0]["y"]) == {19.9, 19, 18.5, 17}
    assert max(traces(panel(page, "room.*/P"), "random, range")[0]["y"]) == 23
    assert len(rows(saved(page, warmth, "CSV"))) == 1 + 40 * 24 + 1

    returns = comparison.scores["random"].figures["return"].values
    assert traces(days, "random")[0]["y"] == pytest.approx(returns)
    page.get_by_label("Figure").select_option("band/outside [K*h]")
    assert traces(days, "random")[0]["y"][:5] == pytest.approx([0.1, 2.5, 3, 1, 0])
    (third,) = pixels(days, (2.5 / 40, 0.5))
    page.mouse.move(*third)
    page.mouse.click(*third)
    wait_for_zoom(page, warmth, [0])
    assert axis(warmth, "x") == [2 * DAY, 3 * DAY]
    (earned,) = traces(panel(page, "return since 2024-01-03 00:00"), "random")
    assert (earned["y"][0], earned["y"][-1]) == pytest.approx((0, returns[2]), rel=1e-5)


def test_a_period_that_ends_early_is_drawn_to_its_end_and_its_worst_day_is_in_view(show, tmp_path):
    given = rooms(continuous=True)
    given["agent"]["terminate"] = [{"topic": "room.*/T", "below": 18.8, "penalty": 1000}]
    page = show(written(tmp_path, given)[0])
    warmth = panel(page, "room.*/T")
    assert traces(warmth, "random")[0]["x"][-1] == 32 * HOUR
    assert len(traces(page.locator("#days"), "random")[0]["y"]) == 4
    page.locator("#cases button").first.click()
    assert axis(warmth, "x") == [8 * HOUR, 32 * HOUR]


def test_a_saved_plot_names_every_kind_of_line(show, report):
    page = show(report)
    texts = list(parse(saved(page, panel(page, "room.*/T"), "SVG")).getroot().itertext())
    for name in ("random", "random, range", "random, outside the band", "band", "limit"):
        assert texts.count(name) == 1


def test_fingers_zoom_and_still_scroll(show, report):
    page = show(report, width=400, has_touch=True, is_mobile=True)
    warmth, browser = panel(page, "room.*/T"), page.context.new_cdp_session(page)

    def touch(start, end):
        start, end = (np.array(pixels(warmth, *each)) for each in (start, end))
        for kind, share in [("touchStart", 0), *(("touchMove", each) for each in (0.3, 0.6, 1))]:
            places = enumerate((start + share * (end - start)).tolist())
            points = [{"id": finger, "x": x, "y": y} for finger, (x, y) in places]
            browser.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        browser.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})

    touch([(0.4, 0.5), (0.6, 0.5)], [(0.3, 0.5), (0.7, 0.5)])
    wait_for_zoom(page, warmth, [0])
    pinched = axis(warmth, "x")
    assert pinched == pytest.approx([12 * HOUR, 36 * HOUR], abs=1000)
    touch([(0.25, 0.5)], [(0.75, 0.5)])
    wait_for_zoom(page, warmth, pinched)
    dragged = axis(warmth, "x")
    assert dragged == pytest.approx([18 * HOUR, 30 * HOUR], abs=1000)

    top = page.evaluate("scrollY")
    touch([(0.5, 0.9)], [(0.6, 0.0)])
    page.wait_for_function("top => scrollY > top", arg=top)
    assert axis(warmth, "x") == dragged
    page.get_by_role("button", name="Whole episode").dispatch_event("click")
    assert axis(warmth, "x") == [0, 2 * DAY]


def test_no_link_of_home_looks_reversed_and_each_has_its_lag(show, tmp_path):
    few = {"evaluation.baselines": ["random"], "evaluation.episodes": 1, "agent.episode.length": 2}
    page = show(written(tmp_path, "home", few)[0])
    ends = page.locator("#federation g > path:first-of-type").evaluate_all(
        "all => all.flatMap(path => [0, 1e9].map(at => path.getPointAtLength(at)).map(({x, y}) => [x, y]))"
    )
    assert min(dist(*pair) for pair in combinations(ends, 2)) > 10
    assert page.locator("#federation g > circle").count() == len(ends) / 2
    labels = page.locator("#federation g > text").all_text_contents()
    assert "T_water (lag 15min)" in labels and not [label for label in labels if "+" in label]

    links = [tuple(row) for row in rows(saved(page, page.locator("#links"), "CSV"))]
    assert {
        ("building.0/T_mass", "agent: observation", "next_step", "15min", ""),
        ("car.0/time_left", "agent: observation", "next_step", "15min", ""),
        ("agent: action", "battery/P_set", "same_step", "none", ""),
        ("tank.0/Q_in", "meter/P_elec", "same_step", "none", ""),
        ("meter.0/P_export", "agent: term export", "reward or terminate", "none", "over the last 15min"),
    } <= set(links)
