"""Using the report page: search, the address, the keyboard and a narrow window."""

import re

import pytest

import scenes
from browser import SHIFT
from pages import (FLAME, FOUND, HEAT, LANES, MATRIX, READOUT, SEARCH, at,  # noqa: F401
                   browser_fixture, show_fixture, shown_period, totals)
from synthetic import MS, US, Synthetic


def calls_with_a_rare_one():
    plan = Synthetic(2, wall_ns=1000 * MS)
    for turn in range(200):
        plan.mpi(turn % 2, "MPI_Send" if turn % 5 else "MPI_Sendrecv", turn * 5 * MS, 4 * MS)
    for rank, start, length in ((0, 104, 2), (1, 309, 7), (0, 804, 4)):
        plan.mpi(rank, "MPI_Scan", start * MS + 100 * US, length * US)
    return plan


def solid_columns(browser, down):
    """How many pixels of that row of the timeline are fully covered, in nearly black."""
    return browser.evaluate(
        "((pen) => (pen.drawImage(document.querySelector('.lanes canvas'), 0, 0), "
        f"pen.getImageData(200, {down}, 1000, 1).data"
        ".filter((red, at, all) => at % 4 === 0 && red < 40 && all[at + 3] === 255).length))"
        "(new OffscreenCanvas(1200, 100).getContext('2d'))")


def test_a_search_counts_exactly(browser, show):
    show(calls_with_a_rare_one())
    for text, answer in (("MPI_Send", "160 calls of MPI_Send"),
                         (" mpi_sendRECV ", "40 calls of mpi_sendRECV"),
                         ("Send", "200 calls of 2 names with “Send”"),
                         ("MPI_Put", "Nothing in the timeline is named “MPI_Put”.")):
        browser.type(SEARCH, text)
        assert browser.text(FOUND) == answer


def test_a_search_marks_the_briefest_match_and_steps_through_them(browser, show):
    show(calls_with_a_rare_one(), fragment="#path=off")
    assert solid_columns(browser, 25) == 0
    browser.type(SEARCH, "MPI_Scan")
    assert 6 <= solid_columns(browser, 25) <= 8
    for number, when in ((1, "104.1"), (2, "309.1"), (3, "804.1"), (1, "104.1")):
        browser.keys("Enter")
        assert browser.text(FOUND) == f"{number} of 3 calls of MPI_Scan"
        assert f"from {when}" in browser.text(READOUT)
        start, end = shown_period(browser)
        assert start < float(when) * MS < end < start + MS
    browser.keys("Enter", modifiers=SHIFT)
    assert "from 804.1" in browser.text(READOUT)
    browser.press("Longest first")
    browser.press("Previous")
    assert browser.text(FOUND).startswith("1 of 3") and "7.00 us" in browser.text(READOUT)


def test_a_name_in_a_table_leads_to_its_search(browser, show):
    show(scenes.solver())
    for name in ("step/forces", "pair_force", "MPI_Allreduce"):
        browser.press(name, within="#time")
        assert browser.text(FOUND) == f"24 calls of {name}"
        assert browser.fragment().startswith("#timeline")


def test_a_selected_period_gets_its_own_totals(browser, show):
    page = show(calls_with_a_rare_one())
    assert re.search(r"MPI_Send\s+MPI calls\s+160\s+640 ms\s+32%", totals(browser))
    start, y = at(browser, HEAT, 0.1, 8)
    browser.drag(start, y, at(browser, HEAT, 0.2, 8)[0])
    assert re.search(r"MPI_Scan\s+MPI calls\s+1\s+2.00 us", totals(browser))
    browser.open(page, fragment=f"#from={12 * MS}&to={41 * MS}&rank=0")
    assert re.search(r"on rank 0\n.*\nMPI_Send\s+MPI calls\s+4\s+11.0 ms\s+38%", totals(browser))


def test_the_address_restores_the_view_and_back_undoes_a_step(browser, show):
    page = show(scenes.solver(ranks=16))
    whole = browser.pixels(LANES)
    browser.type("#timeline input.rank", "12")
    browser.type(SEARCH, "MPI_Send")
    browser.keys("Enter", "Enter")
    browser.fragment()
    second = browser.text(READOUT)
    browser.press("Zoom out")
    fragment, seen = browser.fragment(), (browser.pixels(LANES), browser.text(READOUT))
    assert seen[0] != whole and "rank=12" in fragment

    browser.back()
    assert browser.text(READOUT) == second
    browser.back()
    assert browser.text(FOUND).startswith("1 of 96")

    browser.open(page, fragment=fragment)
    assert (browser.pixels(LANES), browser.text(READOUT)) == seen
    assert browser.text(FOUND).startswith("2 of 96")
    boxes = "[...document.querySelectorAll('#timeline [type=search]')].map((box) => box.value)"
    assert browser.evaluate(boxes) == ["MPI_Send", "12"]


def test_the_ranks_in_sight_are_restored(browser, show):
    page = show(scenes.solver(ranks=40))
    browser.mouse("Wheel", *at(browser, LANES, 0.5, 100), deltaX=0, deltaY=600)
    browser.wait_for("location.hash.includes('top=')")
    fragment = browser.fragment()
    browser.open(page, fragment=fragment)
    top = re.search(r"top=(\d+)", fragment)[1]
    assert int(top) > 10
    assert browser.hover(*at(browser, LANES, 0, 20, 20)).startswith(f"rank {top} ")


@pytest.mark.parametrize("fragment", [
    "#from=9&to=2&event=99999999&rank=-1&top=x&phase=%3Cb%3E&order=?&clock=1&lines=%",
    f"#nowhere&from=0&to={'9' * 400}&find=%3Cimg%20src%3Dx%3E&__proto__=1"],
    ids=["nonsense", "extremes"])
def test_a_damaged_address_still_opens(browser, show, fragment):
    show(scenes.solver(), fragment=fragment)
    assert "step\n19.0 ms" in browser.hover(*at(browser, LANES, 50 / 121, 15))
    assert browser.evaluate("document.images.length") == 0


def test_the_keyboard_reaches_every_view_and_the_focus_shows(browser, show):
    show(scenes.solver())
    reached = []
    while len(reached) < 500:
        browser.keys("Tab")
        label, is_outlined, is_in_sight = browser.call(
            "Runtime.evaluate", returnByValue=True, expression="""((e, box) => [
                e === document.body ? null : e.ariaLabel ?? e.textContent,
                getComputedStyle(e).outlineStyle !== 'none', box.bottom > 0 && box.top < innerHeight
            ])(document.activeElement, document.activeElement.getBoundingClientRect())"""
        )["result"]["value"]
        if label is None or label in reached[:1]:
            break
        assert is_outlined and is_in_sight, label
        reached.append(label)
    assert {"Heat map of ranks over time", "Critical path", "Timeline", "Step time", "Flame graph",
            "Communication matrix", "rank.cpu_time", "on rank", "Show rank 3"} <= set(reached)


def test_the_keyboard_reads_and_moves_every_view(browser, show):
    show(scenes.solver())
    for canvas, keys, readout, text in (
            (HEAT, "Down Down Down Down", ".overview + .readout", "rank 3"),
            (".path canvas", "Right", ".readout.brief", "Critical path, on rank"),
            ("#steps canvas", "Right", "#steps .readout", "rank 3: "),
            (FLAME, "Down Down Down Down Right", "#calls .readout", "MPI_Allreduce"),
            (MATRIX, "Right Right", "#communication .readout", "24.0 KiB in 6 messages"),
            (".plots canvas", "Right", ".plots .readout", "node2: 1.86 GiB/s"),
            (LANES, "Right Down Right", READOUT, "Phase: step/forces")):
        browser.focus(canvas)
        browser.keys(*(f"Arrow{key}" for key in keys.split()))
        assert text in browser.text(readout)
    browser.keys("Enter")
    start, end = shown_period(browser)
    assert abs(end - start - 12 * MS) < MS
    browser.keys("W", modifiers=SHIFT)
    assert shown_period(browser)[1] < end

    assert browser.hover(*at(browser, LANES, 0.5, 15))
    browser.keys("0")
    assert not browser.text("#tip") and "from" not in browser.fragment()

    browser.focus("#ranks th button")
    browser.keys("Enter")
    assert browser.text("#ranks tbody td") == "3"


def test_a_narrow_window_hides_nothing_and_a_tap_reads_an_event(browser, show):
    show(scenes.solver(), width=400, height=800)
    cut = """[...document.querySelectorAll('nav a, td, th, button, input, select, canvas, h3')]
        .filter((e) => e.getBoundingClientRect().right > innerWidth
                       || (e.matches('td') && e.scrollWidth > e.clientWidth + 1))
        .map((e) => e.outerHTML)"""
    assert browser.evaluate(cut) == []
    assert browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
    browser.tap(*at(browser, LANES, 50 / 121, 32, 64))
    browser.wait_for("location.hash.includes('event=')")
    assert re.match(r"step.*19.0 ms.*rank 0 on node1", browser.text(READOUT), re.DOTALL)
