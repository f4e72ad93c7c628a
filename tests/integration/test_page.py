"""rankscope report --html, in headless Chromium.

RANKSCOPE_TEST_SCREENSHOTS names a folder for a picture of the page at the end of each test.
"""

import os
import re

import numpy as np
import pytest

import scenes
from browser import CONTROL, Browser
from harness import RANKSCOPE, run
from reporting import report
from synthetic import MS, Synthetic

LANES, HEAT, MATRIX, FLAME = (
    ".lanes canvas", ".overview canvas", ".matrix canvas", ".flame canvas")
GUTTER = 200


@pytest.fixture(scope="module")
def browser():
    with Browser() as started:
        yield started


@pytest.fixture
def show(browser, tmp_path, request):
    def show(plan, **options):
        page = tmp_path / "page.html"
        run(RANKSCOPE, "report", plan.write(tmp_path / "p.h5"), "--html", page)
        browser.open(page, **options)
        return page

    yield show
    if folder := os.environ.get("RANKSCOPE_TEST_SCREENSHOTS"):
        browser.screenshot(f"{folder}/{request.node.name}.png")
    assert not browser.problems


def at(browser, selector, share, down, gutter=GUTTER):
    """The point `share` of the way along a canvas's plot, `down` pixels from its top."""
    left, top, width, _ = browser.box(selector)
    return left + gutter + share * (width - gutter), top + down


def test_every_part_shows_the_run(browser, show):
    show(scenes.solver())
    assert "Rank 3" in browser.text("#findings .finding")
    assert "MPI_Allreduce" in browser.text("#time")
    browser.press("Kernels")
    assert "pair_force(float*, int)" in browser.text("#time")
    assert "100% of the time in MPI" in browser.hover(*at(browser, HEAT, 16 / 121, 8))
    assert "rank 3\n0% of the time in MPI" in browser.hover(*at(browser, HEAT, 14 / 121, 56))
    left, top, width, _ = browser.box(MATRIX)
    tip = browser.hover(left + 46 + (width - 46) * 5 / 8, top + 46 + (width - 46) * 3 / 8)
    assert tip == "rank 1 → rank 2\n48 KiB in 6 messages"
    assert "node2: 1.86 GiB/s" in browser.hover(*at(browser, ".plots canvas", 0.5, 50, 74))
    placement = browser.text("#placement")
    assert all(text in placement for text in ("node2", "NUMA node 1", "GPU 1 rank 3"))


def test_time_in_cuda_is_the_reports_and_every_category_has_its_title(browser, show):
    plan = Synthetic(1, gpus_per_node=1, wall_ns=300 * MS)
    for place, category in enumerate(["cuda_api", "driver", "sync"]):
        plan.event(0, category, category, place * 100 * MS, 100 * MS)
    plan.event(0, "cudaMalloc", "memory", 0, 0)
    for start in (0, 300 * MS - 1):
        plan.kernel(0, "work", start, 1)
    idle = report(show(plan).with_name("p.h5"))["gpu"]["idle"]
    assert {row["name"] for row in idle if row["host"] == "cuda"} == {"cuda_api", "driver"}
    browser.press("Time in CUDA calls")
    shares = [browser.hover(*at(browser, HEAT, place, 8)) for place in (1 / 6, 3 / 6, 5 / 6)]
    assert [re.search(r"(\d+)% of the time in CUDA", tip)[1] for tip in shares] == [
        "100", "100", "0"]
    assert all(title in browser.text("#time")
               for title in ("CUDA driver delays", "GPU allocations"))


def test_the_timeline_zooms_and_pans(browser, show):
    show(scenes.solver())
    whole = browser.pixels(LANES)
    x, y = at(browser, LANES, 50 / 121, 15)
    assert browser.hover(x, y).startswith("step\n19 ms, from 42.0")
    assert not browser.hover(*at(browser, LANES, 0.999, 33))

    browser.mouse("Wheel", x, y, deltaX=0, deltaY=-120, modifiers=CONTROL)
    assert browser.pixels(LANES) != whole
    assert "from 42.0" in browser.hover(x, y), "the moment under the pointer stays there"
    browser.click(x, y, clicks=2)
    assert "from 42.0" in browser.hover(*at(browser, LANES, 0.2, 15))
    assert "from 22.0" in browser.hover(*at(browser, LANES, 0.05, 15))
    browser.drag(x + 500, y, x - 200)
    assert "from 62.0" in browser.hover(*at(browser, LANES, 0.5, 15))

    # Rank 0 sends for 40 us from 10.2 ms, a third of a pixel in the whole run.
    start, y = at(browser, HEAT, 9 / 121, 8)
    browser.drag(start, y, at(browser, HEAT, 11.44 / 121, 8)[0])
    tips = [browser.hover(*at(browser, LANES, share / 100, 51)) for share in range(44, 57)]
    assert any(re.match(r"MPI_Send\n40 µs.*\n4 KiB\nPeer: rank 1", tip) for tip in tips)
    browser.press("Reset")
    assert browser.pixels(LANES) == whole


def test_the_flame_graph_filters_and_zooms(browser, show):
    show(scenes.solver())
    assert re.search(r"rebuild_lists\s+36 ms", browser.text("#calls"))
    leaf = at(browser, FLAME, 0.1, 3 * 18 + 9, 0)
    assert "Pair::compute\nWith callees: 192 ms (70%)" in browser.hover(*leaf)
    browser.click(*leaf)
    assert "Pair::compute" in browser.hover(*at(browser, FLAME, 0.99, 3 * 18 + 9, 0))
    browser.type("#calls input[type=number]", "0")
    assert "60 ms of CPU time on rank 0" in browser.text("#calls")
    assert "rebuild_lists" not in browser.text("#calls")


def test_hostile_names_stay_text(browser, show):
    page = show(scenes.hostile(), scheme="dark")
    assert page.read_text().count("</script>") == 4 and "\x1b" not in page.read_text()
    for index, text in enumerate(scenes.HOSTILE):
        tip = browser.hover(*at(browser, LANES, (index + 0.5) / len(scenes.HOSTILE), 15))
        visible = scenes.escaped(text)
        assert tip.startswith(visible + "\n") and visible in browser.text("#run")
    assert browser.text("h1") == scenes.HOSTILE[0]
    assert browser.evaluate("[window.hacked ?? 0, document.images.length]") == [0, 0]


def test_a_partial_run_says_so_and_shows_what_was_not_recorded(browser, show):
    plan = Synthetic(status="partial", outcome="timeout", wall_ns=100 * MS)
    plan.add("windows", start_ns=0, end_ns=100 * MS, rank=0)
    plan.add("windows", start_ns=0, end_ns=40 * MS, rank=1)
    plan.mpi(1, "MPI_Send", MS, MS)
    plan.pending(0, "MPI_Recv", 10 * MS, until=100 * MS, peer=1)
    show(plan, width=900)
    assert browser.text("main").startswith("This profile is partial")
    assert "It never ended" in browser.hover(*at(browser, LANES, 0.7, 15))
    assert "Not recorded" in browser.hover(*at(browser, LANES, 0.7, 40))
    assert "Not recorded" in browser.hover(*at(browser, HEAT, 0.7, 24))


def test_a_profile_without_events(browser, show):
    show(Synthetic(1))
    assert "no events" in browser.text("#timeline") and not browser.text("#calls")


def test_4000_ranks_stay_small_and_the_slow_one_can_be_found(browser, show):
    page = show(scenes.crowd())
    assert page.stat().st_size < 20e6
    assert "are merged" in browser.text("#timeline")
    assert "500 nodes are placed like this" in browser.text("#placement")
    point = at(browser, HEAT, 0.9, 2666.5 / 4000 * 256)
    assert browser.hover(*point).startswith("rank 2666\n")
    browser.click(*point)
    first, last = map(int, re.search(r"--ranks (\d+)-(\d+)", browser.text("#timeline")).groups())
    assert first < 2666 < last < first + 100
    tips = [browser.hover(*at(browser, LANES, 0.883, down)) for down in (30, 172)]
    assert "short events" in tips[0], tips
    assert re.match(r"compute\n8\.\d+ ms.*\nrank 2666 ", tips[1]), "the slow rank keeps every event"

    left, top, width, _ = browser.box(MATRIX)
    assert "ranks 1984–2015 → ranks 1984–2015" in browser.hover(
        left + 23 + width / 2, top + 23 + width / 2)
    for _ in range(2):
        browser.click(left + 23 + width / 2, top + 23 + width / 2)
        browser.pixels(MATRIX)
    assert re.match(r"rank \d+ → rank \d+", browser.hover(left + 200, top + 200))


@pytest.mark.slow
def test_a_profile_that_does_not_compress_stays_under_20_mb(browser, show):
    plan, noise, events = Synthetic(8), np.random.default_rng(1), 790_000
    names = [plan.name(noise.bytes(200).hex(), "mpi") for _ in range(60_000)]
    plan.events(rank=np.arange(events) % 8, start_ns=noise.integers(0, 1 << 46, events),
                duration_ns=noise.integers(0, 1 << 24, events), name=noise.choice(names, events),
                bytes=noise.integers(0, 1 << 40, events))
    assert show(plan).stat().st_size < 20e6
    assert "are merged" in browser.text("#timeline")
