"""What a reader sees of a report, and does with it."""

import csv

from cosimgym_env import evaluate
from cosimgym_env.report.page import report_html


def written(folder, given, overrides=None, **options):
    """A report on that scenario, and its comparison."""
    comparison = evaluate(given, overrides=overrides, **options)
    (folder / "report.html").write_text(report_html(comparison, [], given, overrides or {}, "best"), "utf-8")
    return folder / "report.html", comparison


def panel(page, title):
    return page.locator("#panels > div").filter(has=page.locator("h3", has_text=title))


def traces(part, name=None):
    found = part.locator(".plot").evaluate("plot => plot.data")
    return [each for each in found if name in (None, each.get("name"))]


def axis(part, name):
    return part.locator(".plot").evaluate(f"plot => plot.layout.{name}axis.range")


def saved(page, part, button):
    with page.expect_download() as download:
        part.get_by_role("button", name=button).click()
    return download.value.path()


def rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def overflowing(page, selector):
    """The elements that are wider than their room."""
    script = "all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.innerText)"
    return page.locator(selector).evaluate_all(script)


def drag(page, part, start, end):
    """With the mouse, between two points in shares of the plot's width and height. Gives the first."""
    before, corners = axis(part, "x"), pixels(part, start, end)
    page.mouse.move(*corners[0])
    page.mouse.down()
    page.mouse.move(*corners[1], steps=3)
    page.mouse.up()
    wait_for_zoom(page, part, before)
    return corners[0]


def pixels(part, *shares):
    part.locator(".plot").evaluate("plot => plot.scrollIntoView({block: 'center'})")
    box = part.locator(".nsewdrag").bounding_box()
    return [(box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in shares]


def wait_for_zoom(page, part, before):
    changed = "([plot, before]) => plot.layout.xaxis.range[0] !== before[0]"
    page.wait_for_function(changed, arg=[part.locator(".plot").element_handle(), before])
