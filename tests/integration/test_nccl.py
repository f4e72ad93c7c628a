"""NCCL as it is used, from its NVTX ranges and its kernels to the report. The GPUs are simulated.

Four ranks take steps of 40 ms. Rank 3 computes for 30 ms and the others for 10.
"""

import pytest
from pytest import approx

from replay import NEVER, Script, replay
from reporting import report, report_text
from synthetic import MS, S

WORLD, STEPS, STEP = 100, 30, 40 * MS
LOST = 3 * 20 * MS * STEPS


def job(communicate, *, steps=STEPS, before=None, world=WORLD):
    """`communicate(script, rank, ready, done)` is what follows each step's computing."""
    scripts = [Script() for _ in range(4)]
    for rank, script in enumerate(scripts):
        script.set_up(world, 4, rank)
        if before:
            before(script, rank)
        for step in range(steps):
            ready = step * STEP + (30 if rank == 3 else 10) * MS
            with script.range("step"):
                script.work("layer", step * STEP, ready)
                communicate(script, rank, ready, step * STEP + 32 * MS)
    return scripts


def plain(script, rank, ready, done):
    script.all_reduce(WORLD, ready, done, size=20_000_000)


def grouped(script, rank, ready, done):
    with script.group(ready, done):
        script.queue("ncclAllReduce", WORLD, 15_000_000)
        script.queue("ncclAllReduce", WORLD, 5_000_000)


def all_to_all(script, rank, ready, done):
    with script.group(ready, done):
        for peer in range(4):
            script.queue("ncclSend", WORLD, 5_000_000, peer)
            script.queue("ncclRecv", WORLD, 5_000_000, peer)


def on_autograd_thread(script, *details):
    with script.on_thread(1):
        plain(script, *details)


def without_blocking(script, rank, ready, done):
    script.queue("ncclAllReduce", WORLD, 20_000_000)
    with script.on_thread(1):
        script.work("ncclDevKernel_AllReduce", ready, done, stream=8)


def in_a_graph(script, rank, ready, done):
    script.work("ncclDevKernel_AllReduce", ready, done, call=script.call("cudaGraphLaunch"),
                graph=3)


def expert_parallel(script, rank, ready, done):
    script.work("void deep_ep::internode::dispatch<8>(int4*)", ready, done)


def flood(script, rank):
    for number in range(20_000 * rank, 20_000 * (rank + 1)):
        with script.range(f"aten::empty, seq = 5, op_id = {number}, sizes = [[2, 3]]"):
            pass


def first_finding(recorded, *keys):
    finding = report(recorded.path)["findings"][0]
    return tuple(finding[key] for key in keys)


@pytest.mark.parametrize("scripts, name, bus", [
    (job(plain), "ncclAllReduce", 15e9), (job(grouped), "ncclAllReduce", 15e9),
    (job(all_to_all), "all-to-all", 7.5e9), (job(without_blocking, world=0), "ncclAllReduce", 15e9),
    (job(in_a_graph), "ncclDevKernel_AllReduce", None),
    (job(expert_parallel), "deep_ep::internode::dispatch<8>", None)],
    ids=["plain", "group", "all-to-all", "non-blocking", "graph", "other-library"])
def test_the_late_rank_is_named_and_the_rest_is_transfer(tmp_path, scripts, name, bus):
    result = report(replay(tmp_path, scripts).path)
    finding = result["findings"][0]
    assert (finding["kind"], finding["ranks"], finding["name"]) == ("late-arrival", [3], name)
    assert finding["cost_ns"] == approx(LOST, rel=1e-3)
    assert "gpu-transfer" not in [finding["kind"] for finding in result["findings"]]
    assert result["efficiency"]["gpu"]["load_balance"] == approx(0.5, rel=1e-3)
    assert [(late["rank"], late["last"], late["rounds"]) for late in result["gpu"]["late"]] == [
        (3, STEPS, STEPS)]
    assert result["gpu"]["rounds_matched_by_time"] == (0 if bus else STEPS)
    assert [(row["bytes"], row["algorithm_bytes_per_s"], row["bus_bytes_per_s"])
            for row in result["gpu"]["bandwidth"]] == (
        [approx((20_000_000, 10e9, bus), rel=1e-2)] if bus else [])


def test_a_setting_names_more_communication_kernels(tmp_path):
    scripts = job(lambda script, rank, ready, done: script.work("our_exchange", ready, done))
    recorded = replay(tmp_path, scripts, options=["--comm-kernels", "absent, *exchange*"])
    assert first_finding(recorded, "ranks", "name") == ([3], "our_exchange")


def test_counters_in_names_go_to_the_payload(tmp_path):
    recorded = replay(tmp_path, job(plain, before=flood))
    events = recorded.events().query("text == 'aten::empty'")
    assert sorted(events["payload"]) == list(range(80_000))
    assert report(recorded.path)["gpu"]["late"][0]["caused_ns"] == approx(LOST, rel=1e-3)


def test_a_flood_of_ranges_leaves_kernels_their_names(tmp_path):
    script = Script()
    for number in range(70_000):
        with script.range(f"item {number}"):
            pass
    script.work("layer", 0, MS)
    recorded = replay(tmp_path, [script])
    assert "nvtx names" in recorded.notes()["table-cap"]
    assert list(recorded.events().query("category == 'kernel'")["text"]) == ["layer"]


def test_the_autograd_threads_reductions_are_in_the_step(tmp_path):
    recorded = replay(tmp_path, job(on_autograd_thread, steps=3))
    events = recorded.events()
    assert set(events[events["text"] == "ncclAllReduce"]["path"]) == {"step"}
    assert set(events[events["text"].str.startswith("ncclDev")]["path"]) == {"step/ncclAllReduce"}


@pytest.mark.parametrize("how", ["split", "split-then-destroy", "split-without-blocking", "keys"])
def test_a_split_has_its_own_members(tmp_path, how):
    def place_of(rank):
        return 1 - rank // 2 if how == "keys" else rank // 2

    def split(script, rank):
        comm = 200 + rank % 2
        script.set_up(0 if "blocking" in how else comm, 4, rank, "ncclCommSplit",
                      key=-rank if how == "keys" else 0)
        script.queue("ncclSend", comm, 64, 1 - place_of(rank))
        if "destroy" in how:
            script.set_up(comm, 2, place_of(rank), "ncclCommDestroy")

    def in_pairs(script, rank, ready, done):
        script.all_reduce(200 + rank % 2, ready, done if rank % 2 else ready + 2 * MS)

    recorded = replay(tmp_path, job(in_pairs, steps=5, before=split))
    assert sorted(recorded.table("comms")["member_count"]) == [2, 2, 4]
    assert len(recorded.table("comm_members")) == 8
    sends = recorded.events().query("text == 'ncclSend'").sort_values("rank")
    assert list(sends["peer"]) == [2, 3, 0, 1]
    waited = [rank["waited_ns"] for rank in report(recorded.path)["ranks"]]
    assert waited == approx([0, 100 * MS, 0, 0], abs=MS)


def test_a_shrink_leaves_a_rank_out(tmp_path):
    scripts = job(plain, steps=1)
    for place, rank in enumerate([0, 2, 3]):
        scripts[rank].set_up(WORLD, 4, rank, "ncclCommShrink")
        scripts[rank].queue("ncclSend", 300, 64, (place + 1) % 3)
    recorded = replay(tmp_path, scripts)
    assert sorted(recorded.table("comms")["member_count"]) == [3, 4]
    sends = recorded.events().query("text == 'ncclSend'").sort_values("rank")
    assert list(sends["peer"]) == [2, 3, 0]


def test_a_pipeline_charges_its_slow_stage(tmp_path):
    """Rank 0 is slow, and each later stage only passes its data on."""
    scripts = [Script() for _ in range(3)]
    for rank, script in enumerate(scripts):
        script.set_up(WORLD, 3, rank)
        for start in range(0, STEPS * STEP, STEP):
            sent = start + (30 + 3 * rank) * MS
            if rank > 0:
                with script.nccl("ncclRecv", WORLD, 2_000_000, rank - 1):
                    script.work("ncclDevKernel_SendRecv", start, sent - 2 * MS)
            script.work("stage", start if rank == 0 else sent - 2 * MS, sent)
            if rank < 2:
                with script.nccl("ncclSend", WORLD, 2_000_000, rank + 1):
                    script.work("ncclDevKernel_SendRecv", sent, sent + MS)
    result = report(replay(tmp_path, scripts).path)
    assert (result["findings"][0]["kind"], result["findings"][0]["ranks"]) == ("late-sender", [0])
    assert [rank["caused_ns"] / STEPS for rank in result["ranks"]] == approx(
        [60 * MS, 3 * MS, 0], rel=1e-3)
    assert sorted((row["ranks"], round(row["bus_bytes_per_s"] / 1e8))
                  for row in result["gpu"]["bandwidth"]) == [([0, 1], 20), ([1, 2], 20)]


def hung(last_step):
    """After 22 good steps, `last_step(script, rank, time)`. Then rank 0's watchdog aborts it."""
    scripts = job(plain, steps=22)
    for rank, script in enumerate(scripts):
        last_step(script, rank, 22 * STEP)
        script.block()
    scripts[0].abort(22 * STEP + 2 * S)
    return scripts


def rank_2_skips(script, rank, time):
    if rank != 2:
        for _ in range(3):
            script.all_reduce(WORLD, time, NEVER)


def test_a_hang_names_the_rank_that_never_came_and_the_kernel(tmp_path):
    recorded = replay(tmp_path, hung(rank_2_skips), status=1)
    result = report(recorded.path)
    finding = result["findings"][0]
    assert (finding["kind"], finding["ranks"]) == ("hang", [2])
    assert finding["text"].startswith("Rank 2 never entered collective 22 (ncclAllReduce)")
    assert "ranks 0-1,3 never finished ncclDevKernel_AllReduce" in finding["evidence"][0]
    assert recorded.attrs["status"] == "partial"
    assert recorded.events().query("text == 'layer'").groupby("rank").size().tolist() == [22] * 4
    assert all(device["unknown_ns"] > S for device in result["gpu"]["devices"])
    assert [idle for idle in result["gpu"]["idle"] if idle["host"] == "after"] == []


@pytest.mark.parametrize("options", [["--trace", "nvtx"], ["--trace", "nvtx", "--delay", "1h"]])
def test_a_hang_needs_neither_cupti_nor_a_timeline(tmp_path, options):
    recorded = replay(tmp_path, hung(rank_2_skips), status=1, options=options)
    assert first_finding(recorded, "kind", "ranks", "name") == ("hang", [2], "ncclAllReduce")


def test_second_hand_waits_lead_to_the_rank_that_waits_for_nobody(tmp_path):
    def chain(script, rank, time):
        if rank >= 2:
            script.set_up(200, 2, rank - 2)
        if rank == 2:
            with script.nccl("ncclRecv", 200, 64, 1):
                script.work("ncclDevKernel_SendRecv", time, NEVER)
        elif rank < 2:
            script.all_reduce(WORLD, time, NEVER)

    recorded = replay(tmp_path, hung(chain), status=1, options=["--trace", "nvtx"])
    assert first_finding(recorded, "kind", "ranks") == ("hang", [3])


def test_two_communicators_used_in_different_orders_deadlock(tmp_path):
    def crossed(script, rank, time):
        script.set_up(200, 4, rank)
        for comm in (200, WORLD) if rank == 1 else (WORLD, 200):
            script.all_reduce(comm, time, NEVER)

    recorded = replay(tmp_path, hung(crossed), status=1)
    assert first_finding(recorded, "kind", "ranks") == ("deadlock", [0, 1])


def test_a_gpu_that_is_stuck_in_its_own_kernel_is_the_cause(tmp_path):
    def spins(script, rank, time):
        if rank == 1:
            script.work("_Z8convergev", time, NEVER)
        script.all_reduce(WORLD, time, NEVER)

    path = replay(tmp_path, hung(spins), status=1)
    kind, ranks, text = first_finding(path, "kind", "ranks", "text")
    assert (kind, ranks) == ("hang", [1]) and "The GPU of rank 1 never finished converge" in text


@pytest.mark.parametrize("odd, says", [
    (dict(size=8), "rank 1 called ncclAllReduce with 8 bytes"),
    (dict(name="ncclAllGather"), "rank 1 called ncclAllGather")])
def test_a_mismatch_is_a_finding_even_where_the_run_ends_well(tmp_path, odd, says):
    scripts = job(plain, steps=2)
    for rank, script in enumerate(scripts):
        script.all_reduce(WORLD, 2 * STEP, 3 * STEP, **(odd if rank == 1 else {}))
    kind, ranks, text = first_finding(replay(tmp_path, scripts), "kind", "ranks", "text")
    assert (kind, ranks) == ("mismatch", [1]) and "collective 2 " in text and says in text


def test_a_rank_that_fails_in_a_healthy_run_is_no_hang(tmp_path):
    scripts = job(plain, steps=20)
    for rank, script in enumerate(scripts):
        script.add("until", 2 * S)
        for _ in range(1 if rank == 2 else 3):
            script.queue("ncclAllReduce", WORLD, 4096)
        script.block()
    scripts[0].abort(2 * S + 20 * MS)
    recorded = replay(tmp_path, scripts, status=1, options=["--trace", "nvtx"])
    assert first_finding(recorded, "kind", "ranks") == ("ended-early", [0])
    assert "never entered" not in report_text(recorded.path)
