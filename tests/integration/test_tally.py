"""A run whose middle is thinned keeps its waits. GPUs are simulated."""

import pytest
from pytest import approx

from harness import Profile, mpirun, profile
from replay import Script, replay
from reporting import report, report_text
from scripts import record, repeated
from steps import SCENARIO
from synthetic import MS, S, US, Synthetic
from tallies import BOTH, tallied_and_replayed

SHAPES = {
    "collective": ("allreduce", "allreduce"),
    "root": ("bcast", "bcast"),
    "requests": ("ibarrier ibarrier wait wait", "ibarrier ibarrier wait wait"),
    "receive": ("recv:1", "send:0"),
    "any-source": ("irecv:any wait", "send:0"),
    "both-ways": ("irecv:1 issend:1 waitall", "irecv:0 issend:0 waitall"),
    "send": ("ssend:1", "recv:0"),
    "request-to-send": ("issend:1 wait", "recv:0"),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_the_tally_agrees_with_the_replay(tmp_path, shape):
    works = (40, 20) if shape == "root" else (20, 40)
    steps = (f"solve={ms} {calls}" for ms, calls in zip(works, SHAPES[shape]))
    path = record(tmp_path, *repeated(*steps), options=["--max-size", BOTH])
    tallied, replayed, missed = tallied_and_replayed(Profile(path))
    assert tallied == approx(replayed, rel=0.01, abs=MS) and missed == 0
    assert max(tallied) > 80 * MS


def test_time_between_polls_is_kept_apart(tmp_path):
    path = record(tmp_path, *repeated("iallreduce nap", "solve=40 iallreduce nap"),
                  options=["--max-size", BOTH])
    waits = Profile(path).named("waits").query("rank == 0 and text == 'MPI_Test'").iloc[0]
    assert waits["between_ns"] > 200 * MS > waits["total_ns"]


def test_polls_for_a_message_wait_for_its_sender(tmp_path):
    path = record(tmp_path, *repeated("probe:any recv:1", "solve=40 send:0"),
                  options=["--max-size", BOTH])
    waits = Profile(path).named("waits").query("text == 'MPI_Iprobe'").iloc[0]
    assert list(waits[["rank", "kind", "cause"]]) == [0, "late-sender", 1] and waits["calls"] >= 6


def reduce_in_pairs(script, rank, ready, done):
    script.all_reduce(200 + rank % 2, ready, done)


def exchange(script, rank, ready, done):
    with script.group(ready, done):
        for peer in range(4):
            script.queue("ncclSend", 100, 4096, peer)
            script.queue("ncclRecv", 100, 4096, peer)


def replay_graph(script, rank, ready, done):
    script.work("ncclDevKernel_AllReduce", ready, done, call=script.call("cudaGraphLaunch"),
                graph=3)


@pytest.mark.parametrize("communicate, steps_waited, missed", [
    (reduce_in_pairs, [0, 5, 0, 0], 0), (exchange, [5, 5, 5, 0], 0), (replay_graph, [0] * 4, 20)])
def test_kernels_are_tallied_or_counted_as_missed(tmp_path, communicate, steps_waited, missed):
    scripts = [Script() for _ in range(4)]
    for rank, script in enumerate(scripts):
        script.set_up(100, 4, rank)
        script.set_up(200 + rank % 2, 4, rank, "ncclCommSplit")
        for start in range(0, 200 * MS, 40 * MS):
            communicate(script, rank, start + (30 if rank == 3 else 10) * MS, start + 32 * MS)
    tallied, _, counted = tallied_and_replayed(
        replay(tmp_path, scripts, options=["--max-size", BOTH]))
    assert tallied == approx([20 * MS * steps for steps in steps_waited], abs=100 * US)
    assert counted == missed


def test_series_that_are_skipped_leave_the_others_whole(tmp_path):
    result, _ = profile(tmp_path, *mpirun(2, SCENARIO, "rounds=3000,0"),
                        options=["--max-size", BOTH])
    tallied, replayed, missed = tallied_and_replayed(result)
    assert tallied == replayed and min(tallied) > 0 and missed == 0


def test_a_stall_between_the_excerpts_has_its_rank_length_and_time(tmp_path):
    result, output = profile(
        tmp_path, *mpirun(2, SCENARIO, "rounds=1500,0", "1@sleep=4000", "rounds=1500,0"),
        options=["--max-size=1M"])
    assert "totals, traffic, waits and pending calls cover the whole run" in output.stderr
    found = report(result.path)
    waits = found["whole_run_waits"]
    chief = waits["causes"][0]
    assert (chief["rank"], chief["name"], waits["is_lower_bound"]) == (1, "MPI_Allreduce", False)
    in_calls = result.named("summary").query("rank == 0 and text == 'MPI_Allreduce'").iloc[0]
    assert chief["max_ns"] == approx(in_calls["max_ns"], rel=0.02) and chief["max_ns"] > 3.9 * S
    assert [1] in [it["ranks"] for it in late(found)]
    assert "Waiting over the whole run" in report_text(result.path)


def test_a_tally_that_begins_late_is_joined_to_the_timeline(tmp_path):
    """With this budget the tally begins once the spool has about 1 MiB."""
    stall = ("allreduce=1", "1@sleep=1500", "allreduce=1")
    result, _ = profile(tmp_path, *mpirun(2, SCENARIO, *stall, "flood=2000000", "sleep=300", *stall,
                                          *stall), options=["--max-size=261M"])
    from_ns = result.table("nodes")["waits_from_ns"][0]
    calls = result.named("timeline").query("text == 'MPI_Allreduce'")
    starts = calls.pivot(index="sequence", columns="rank", values="start_ns").clip(lower=from_ns)
    tallied = result.named("waits").query("rank == 0 and text == 'MPI_Allreduce'")["total_ns"].sum()
    assert from_ns > 1.5 * S and tallied == (starts[1] - starts[0]).clip(lower=0).sum() > S
    assert result.table("nodes")["waits_missed"][0] == 0


@pytest.mark.parametrize("options", [
    [], *(["--max-size", BOTH, part] for part in ("--delay=1ms", "--duration=1h", "--last=1h",
                                                  "--capture=pcontrol", "--ranks=0"))])
def test_a_short_run_or_a_part_of_one_has_no_tally(tmp_path, options):
    result, _ = profile(tmp_path, *mpirun(2, SCENARIO, "allreduce=100"), options=options)
    assert list(result.table("nodes")["waits_from_ns"]) == [-1]
    assert report(result.path)["whole_run_waits"] is None


def thinned(folder, waits, *, ranks=4, name="MPI_Allreduce", kind="late-arrival", missed=False,
            plant=lambda planted: None):
    """A run of 1,000 s that keeps 20 s at each end, and is tallied from 10 s. `waits` has seconds,
    by the rank that waited and the one that it waited for."""
    planted = Synthetic(ranks, wall_ns=1000 * S)
    planted.tables["nodes"][0]["waits_from_ns"] = 10 * S
    for rank in range(ranks):
        for first_s in (0, 980):
            planted.add("windows", rank=rank, start_ns=first_s * S, end_ns=(first_s + 20) * S)
    planted.collective("MPI_Allreduce", [990 * S] * ranks, 990 * S + MS)
    plant(planted)
    for (rank, cause), seconds in waits.items():
        planted.add("waits", rank=rank, track=rank, name=planted.name(name, "mpi"), kind=kind,
                    cause=cause, calls=seconds, total_ns=seconds * S, max_ns=S,
                    max_start_ns=500 * S)
    planted.note("max-size-reached", "the timeline lacks its middle")
    if missed:
        planted.note("waits-missed", "some were missed", "info")
    return report(planted.write(folder / "planted.h5"))


def late(found):
    return [it for it in found["findings"] if it["kind"].startswith("late-")]


def all_wait_for(*culprits, seconds=100):
    return {(rank, cause): seconds for cause in culprits for rank in range(4) if rank != cause}


@pytest.mark.parametrize("missed", [False, True])
def test_a_rank_that_only_the_tally_shows_is_named(tmp_path, missed):
    finding, = late(thinned(tmp_path, all_wait_for(2), missed=missed))
    assert [finding[key] for key in ("ranks", "cost_ns", "saving_ns", "saving_is_bound")] == [
        [2], 300 * S, 100 * S, True]
    assert ("for at least 300 s" in finding["text"]) == missed


@pytest.mark.parametrize("waits, named", [
    (all_wait_for(1, 3), [[1], [3]]), (all_wait_for(0, 1, 2, 3), []),
    (all_wait_for(2, seconds=40), []),
    ({(1, 0): 100, (2, 1): 100, (3, 2): 100}, [[0]])],
    ids=["two-culprits", "turns", "too-little", "passed-on"])
def test_only_ranks_that_cause_waits_themselves_are_named(tmp_path, waits, named):
    assert sorted(it["ranks"] for it in late(thinned(tmp_path, waits))) == named


def test_waits_before_the_tally_come_from_the_timeline_and_none_count_twice(tmp_path):
    def plant(planted):
        for first_s, last_s in ((1, 3), (9, 12), (15, 19)):
            planted.collective("MPI_Allreduce", [first_s * S, last_s * S], last_s * S + MS)

    waits = thinned(tmp_path, {(0, 1): 2 + 4 + 50}, ranks=2, plant=plant)["whole_run_waits"]
    assert (waits["waited_ns"], waits["caused_ns"]) == ([59 * S, 0], [0, 59 * S])
    assert [(it["rank"], it["max_ns"], it["max_start_ns"]) for it in waits["causes"]] == [
        (1, 2 * S, S)]


def test_a_tally_that_missed_more_than_the_timeline_is_left_out(tmp_path):
    def plant(planted):
        planted.collective("MPI_Allreduce", [981 * S, 986 * S], 987 * S)

    assert thinned(tmp_path, {(0, 1): 2}, ranks=2, missed=True, plant=plant)[
        "whole_run_waits"] is None


@pytest.mark.parametrize("cpu_s, waited_s", [(1000, 1), (700, 301)])
def test_time_between_polls_is_waiting_if_the_rank_slept(tmp_path, cpu_s, waited_s):
    def plant(planted):
        planted.metric("rank.cpu_time", [(0, 0), (1000 * S, cpu_s * S)], unit="ns", kind="counter",
                       rank=0)
        planted.add("waits", rank=0, track=0, kind="late-sender", cause=1, total_ns=S,
                    name=planted.name("MPI_Test", "mpi"), between_ns=300 * S)

    assert thinned(tmp_path, {}, plant=plant)["whole_run_waits"]["waited_ns"][0] == waited_s * S


def test_a_finding_is_not_judged_by_a_tally_that_lacks_its_waits(tmp_path):
    def plant(planted):
        planted.collective("MPI_Allreduce", [11 * S, 19 * S], 19 * S + MS)

    def evidence(seconds):
        found = thinned(tmp_path, {(0, 1): seconds, (1, 0): 20}, ranks=2, plant=plant)
        return " ".join(late(found)[0]["evidence"])

    assert "Over the whole run, other ranks wait 30.0 s for it" in evidence(30)
    assert "Over the whole run" not in evidence(1)


def test_a_thread_that_listens_is_no_loss(tmp_path):
    def plant(planted):
        planted.add("waits", rank=0, track=planted.thread(0, 77), kind="late-sender", cause=1,
                    name=planted.name("MPI_Recv", "mpi"), calls=1, total_ns=900 * S)

    found = thinned(tmp_path, {}, plant=plant)
    assert late(found) == [] and found["whole_run_waits"]["causes"] == []
