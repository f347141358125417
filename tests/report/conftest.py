"""Chromium. Any error or warning of a page fails its test."""

import pytest
from playwright.sync_api import sync_playwright

from programs import program


@pytest.fixture(scope="module")
def browser():
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser):
    contexts, complaints = [], []

    def show(file, width=1280, **options):
        contexts.append(browser.new_context(viewport={"width": width, "height": 900}, **options))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", complaints.append)
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())
        page.wait_for_selector("body[aria-busy=false]")
        return page

    yield show
    for context in contexts:
        context.close()
    assert complaints == []
