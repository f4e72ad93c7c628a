"""Fixtures and helpers for tests of the report page.

RANKSCOPE_TEST_SCREENSHOTS names a folder for pictures of the page at the end of each test.
"""

import os

import pytest

from browser import Browser
from harness import RANKSCOPE, run

LANES, HEAT, MATRIX, FLAME = (
    ".lanes canvas", ".overview canvas", ".matrix canvas", ".flame canvas")
SEARCH, FOUND, READOUT = ".search input", ".found", ".lanes + .readout"
GUTTER = 200


@pytest.fixture(scope="module", name="browser")
def browser_fixture():
    with Browser() as started:
        yield started


@pytest.fixture(name="show")
def show_fixture(browser, tmp_path, request):
    def show(plan, **options):
        page = tmp_path / "page.html"
        run(RANKSCOPE, "report", plan.write(tmp_path / "p.h5"), "--html", page)
        browser.open(page, **options)
        return page

    yield show
    if folder := os.environ.get("RANKSCOPE_TEST_SCREENSHOTS"):
        for scheme in ("light", "dark"):
            browser.set_scheme(scheme)
            browser.screenshot(f"{folder}/{request.node.name}-{scheme}.png")
    assert not browser.problems, browser.problems


def at(browser, selector, share, down, gutter=GUTTER):
    """The point `share` of the way along a canvas's plot, `down` pixels from its top."""
    left, top, width, _ = browser.box(selector)
    return left + gutter + share * (width - gutter), top + down


def shown_period(browser):
    found = dict(pair.split("=") for pair in browser.fragment()[1:].split("&") if "=" in pair)
    return int(found["from"]), int(found["to"])


def totals(browser):
    browser.wait_for("document.querySelector('.totals').ariaBusy === 'false'")
    return browser.text(".totals")
