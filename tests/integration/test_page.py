"""What rankscope report --html shows, in headless Chromium."""

import re

import numpy as np
import pytest

import scenes
from browser import CONTROL
from harness import RANKSCOPE, run
from pages import (FLAME, FOUND, HEAT, LANES, MATRIX, READOUT, SEARCH, at,  # noqa: F401
                   browser_fixture, show_fixture, shown_period, totals)
from reporting import report
from synthetic import MS, S, US, Synthetic


def test_every_part_shows_the_run(browser, show):
    show(scenes.solver())
    assert "Rank 3" in browser.text("#findings .finding")
    assert "MPI_Allreduce" in browser.text("#time")
    assert "pair_force" in browser.text("#time") and "GPU idle time" in browser.text("#gpus")
    assert "100% of the time in MPI" in browser.hover(*at(browser, HEAT, 16 / 121, 8))
    assert "rank 3\n0% of the time in MPI" in browser.hover(*at(browser, HEAT, 14 / 121, 56))
    left, top, width, _ = browser.box(MATRIX)
    tip = browser.hover(left + 46 + (width - 46) * 5 / 8, top + 46 + (width - 46) * 3 / 8)
    assert tip == "rank 1 → rank 2\n48.0 KiB in 6 messages"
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
    assert all(title in browser.text("#timeline")
               for title in ("CUDA driver delays", "GPU allocations"))


def test_the_timeline_zooms_and_pans(browser, show):
    show(scenes.solver())
    whole = browser.pixels(LANES)
    x, y = at(browser, LANES, 50 / 121, 15)
    assert browser.hover(x, y).startswith("step\n19.0 ms, from 42.0")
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
    assert any(re.match(r"MPI_Send\n40.0 us.*\n4.00 KiB\nPeer: rank 1", tip) for tip in tips)
    browser.press("Reset")
    browser.focus(LANES)
    browser.keys("Escape")
    assert browser.pixels(LANES) == whole


def test_the_page_has_the_terminals_headings_and_figures(browser, show):
    profile = show(scenes.solver()).with_name("p.h5")
    browser.evaluate("document.querySelectorAll('.table > button:not([hidden])')"
                     ".forEach((more) => more.click())")
    shown = "".join(browser.text("main").split())
    printed = run(RANKSCOPE, "report", profile, "--top", 100).stdout.split("\n\n")[1:]
    lines = [re.sub(r"^ *(\d\.|-) ", "", line) for line in "\n".join(printed).splitlines()]
    assert len(lines) > 80
    assert [line for line in lines if "".join(line.split()) not in shown] == []


def test_the_pages_own_figures_are_written_as_the_terminals_are(browser, show):
    plan = Synthetic(6, wall_ns=3 * 3600 * S)
    sizes = [1023, 3_276_800, 1_152, 10_235, 102_350, 5 << 40]
    times = [999, 1_125, 999_499, 999_500, 12_250 * MS, 2 * 3600 * S]
    for rank, (size, time) in enumerate(zip(sizes, times)):
        plan.mpi(rank, f"MPI_File_{rank}", 0, time, bytes=size)
        plan.add("traffic", source=rank, dest=0, messages=1, bytes=size)
    printed = run(RANKSCOPE, "report", show(plan).with_name("p.h5")).stdout
    for text in browser.evaluate(f"[...{sizes}.map(size), ...{times}.map(duration)]"):
        assert f" {text}" in printed


def test_a_finding_gives_its_saving_and_leads_to_a_few_steps_in_which_the_rank_is_late(
        browser, show):
    page = show(scenes.solver(steps=60), fragment="#from=0&to=1000&find=MPI_Init")
    finding = report(page.with_name("p.h5"))["findings"][0]
    saving = re.search(r"save about (\S+ \w+)", finding["text"])
    assert browser.text(".finding").startswith(f"{saving[1]}\nto save")
    browser.press("Show rank 3")
    start, end = shown_period(browser)
    assert 2 * 20 * MS < end - start < 6 * 20 * MS and "find" not in browser.fragment()
    assert re.match(r"forces.*14.0 ms.*rank 3 ", browser.text(READOUT), re.DOTALL)
    assert browser.evaluate("document.activeElement.ariaLabel") == "Timeline"
    assert browser.evaluate("document.activeElement.getBoundingClientRect().top < innerHeight")
    browser.press("Show the code")
    assert re.search(r"longer on rank 3\n.*\nrebuild_lists", browser.text("#calls"))


def test_the_critical_path_and_the_steps_show_the_slow_rank(browser, show):
    show(scenes.solver())
    assert "on rank 3: step/forces" in browser.hover(*at(browser, ".path canvas", 52 / 121, 10))
    with_path = browser.pixels(LANES)
    browser.evaluate("[...document.querySelectorAll('#timeline [type=checkbox]')].at(-1).click()")
    assert browser.pixels(LANES) != with_path
    point = at(browser, "#steps canvas", 42 / 121, 50, 74)
    work = dict(re.findall(r"rank (\d): (\S+) ms", browser.hover(*point)))
    assert 5.5 < float(work["3"]) - float(work["1"]) < 6.5
    browser.press("Whole step")
    assert browser.hover(*point).count("19.0 ms") == 4


def test_many_ranks_steps_are_a_band_with_one_rank_picked_out(browser, show):
    show(scenes.solver(ranks=12))
    point = at(browser, "#steps canvas", 42 / 121, 50, 74)
    found = re.search(r"median rank: (\S+) ms\nrank 11, which has the most: (\S+) ms",
                      browser.hover(*point))
    assert 5.5 < float(found[2]) - float(found[1]) < 6.5
    browser.type("#steps input.rank", "5")
    point = at(browser, "#steps canvas", 42 / 121, 50, 74)
    assert f"rank 5: {found[1]} ms" in browser.hover(*point)


def test_threads_and_files_have_bars_and_findings_lead_to_them(browser, show):
    plan = Synthetic(2, wall_ns=S)
    for rank in range(2):
        plan.mpi(rank, "MPI_Barrier", 0, US)
        plan.add("io", rank=rank, file=plan.name("/data/out", "file"), max_ns=MS, bytes=400_000,
                 name=plan.name("write", "io"), calls=50_000, total_ns=(rank + 1) * 100 * MS)
        for thread, work in enumerate((700 * MS, 20 * MS)):
            plan.add("regions", rank=rank, site=-1, thread=thread, calls=10, total_ns=700 * MS,
                     work_ns=work, busiest_ns=700 * MS * (thread == 0), mpi_ns=0)
    show(plan)
    browser.press("Show the threads")
    assert browser.fragment().startswith("#threads")
    assert re.search(r"thread\s+work\s+0\s+700 ms\s+1\s+20.0 ms", browser.text("#threads"))
    browser.press("Show the files")
    assert re.search(r"1\s+391 KiB\s+200 ms\s+0\s+391 KiB\s+100 ms", browser.text("#files"))


def test_the_flame_graph_compares_a_rank_with_its_peers(browser, show):
    show(scenes.solver())
    assert re.search(r"rebuild_lists\s+running\s+9.00 ms", browser.text("#calls"))
    leaf = at(browser, FLAME, 0.1, 3 * 18 + 9, 0)
    assert "Pair::compute\nWith callees: 48.0 ms (70%)" in browser.hover(*leaf)
    browser.click(*leaf)
    assert "Pair::compute" in browser.hover(*at(browser, FLAME, 0.99, 3 * 18 + 9, 0))
    browser.type("#calls input.rank", "3")
    text = browser.text("#calls")
    assert "Rank 3: 96.0 ms of" in text and "The other ranks: 60.0 ms of" in text
    assert re.search(r"rebuild_lists\s+running\s+36.0 ms\s+0\s+36.0 ms", text)
    browser.type("#calls input.rank", "9")
    text = browser.text("#calls")
    assert "There is no rank 9: the run has ranks 0-3." in text and "Rank 3" not in text


def test_the_last_group_of_a_large_flame_graph_has_its_own_mean(browser, show):
    plan = Synthetic(1025, wall_ns=S)
    for rank in range(1025):
        for function in range(150):
            plan.sample(rank, function * MS, [f"f{function}"], weight=MS)
    show(plan)
    assert "All ranks: 150 ms of" in browser.text("#calls")
    browser.type("#calls input.rank", "1024")
    text = browser.text("#calls")
    assert "Rank 1024: 150 ms of" in text and "The other ranks: 150 ms of" in text


def test_a_rate_is_never_taken_over_an_instant_and_a_flat_counter_has_its_total(browser, show):
    plan = Synthetic(1, wall_ns=500 * MS)
    times = [20 * MS, 20 * MS + 200 * US, 500 * MS - 10 * US, 500 * MS]
    for name, values in (("rank.cpu_time", [MS, 4 * MS, 204 * MS, 207 * MS]),
                         ("rank.cpu_wait_time", [2710 * US] * 4)):
        plan.metric(name, zip(times, values), unit="ns", kind="counter", rank=0)
    plan.metric("rank.resident_memory", [(20 * MS, 3 << 20)], unit="bytes", rank=0)
    show(plan)
    for share in (0.045, 0.5, 0.995):
        assert "rank 0: 43%" in browser.hover(*at(browser, ".plots canvas", share, 50, 74))
    text = browser.text("#metrics")
    assert re.search(r"rank.cpu_wait_time\s+2.71 ms", text)
    assert text.count("too short for the sampling interval") == 1


def test_every_message_between_exact_events_has_its_arrow(browser, show):
    plan, count = Synthetic(2), 70_000
    starts = np.arange(count) * 10 * US
    plan.events(rank=0, start_ns=starts, duration_ns=US, name=plan.name("MPI_Send", "mpi"))
    plan.events(rank=1, start_ns=starts, duration_ns=3 * US, name=plan.name("MPI_Recv", "mpi"))
    for start in starts:
        plan.add("messages", source=0, dest=1, send_ns=start, post_ns=start,
                 recv_ns=start + 3 * US, send_track=0, recv_track=1)
    show(plan, fragment="#from=500000000&to=500100000")
    assert "Arrows show" not in browser.text("#timeline")
    with_arrows = browser.pixels(LANES)
    browser.evaluate("document.querySelector('#timeline [type=checkbox]').click()")
    assert browser.pixels(LANES) != with_arrows


def test_a_hang_has_a_picture_and_says_when_the_wait_began(browser, show):
    plan = Synthetic(4, outcome="cancelled", wall_ns=9 * S)
    plan.mpi(2, "MPI_Barrier", 0, MS)
    for rank, peer in ((0, 1), (1, 2), (3, 1)):
        plan.pending(rank, "MPI_Recv", 1500 * MS + rank * S, until=9 * S, peer=peer)
    show(plan)
    assert "The waiting began 1.50 s into the run." in browser.text(".finding")
    browser.press("Show who waits")
    assert re.fullmatch(r"ranks 0,3\nIn MPI_Recv.*\nWaiting for rank 1. Since 1.50 s, for 7.50 s.\n"
                        r"rank 1\n.*\nWaiting for rank 2.*\nrank 2\nAwaited, and in no call",
                        browser.text(".waits"))
    assert re.search(r"since.*\n0,3\s+MPI_Recv\s+1.50 s\s+7.50 s", browser.text("#ending"))


def test_the_picture_of_a_large_hang_names_all_its_ranks(browser, show):
    plan = Synthetic(2500, outcome="cancelled", wall_ns=9 * S)
    plan.mpi(0, "MPI_Barrier", 0, MS)
    for rank in range(1, 2500):
        plan.pending(rank, "MPI_Recv", S, until=9 * S, peer=0)
    show(plan)
    assert browser.text(".waits").startswith("ranks 1-2499\n")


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
    slow = browser.box(LANES)[3] / 3 + 6
    above = slow - 6 * 16
    tips = [browser.hover(*at(browser, LANES, 0.883, down)) for down in (above, slow)]
    assert "short events" in tips[0], tips
    assert re.match(r"compute\n8\.\d+ ms.*\nrank 2666 ", tips[1]), "the slow rank keeps every event"

    browser.type(SEARCH, "MPI_Isend")
    assert re.fullmatch(r"400,000 calls of MPI_Isend, drawn at [\d,]+ places", browser.text(FOUND))
    browser.type("#timeline input.rank", "7")
    assert re.search(r"MPI_Isend\s+MPI calls\s+100\s", totals(browser))

    left, top, width, _ = browser.box(MATRIX)
    assert "ranks 1984-2015 → ranks 1984-2015" in browser.hover(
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
