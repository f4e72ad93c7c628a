"""rankscope export, on synthetic profiles."""

import csv
import io
import os
import re
import resource
import shutil
from collections import Counter

import h5py
import numpy as np
import pytest

import scenes
from harness import RANKSCOPE, Profile, profile, run
from mpis import MPICH
from synthetic import MS, S, US, Synthetic
from traces import PerfettoTrace, otf2_envelopes, otf2_events

FORMATS = ["perfetto", "otf2", "csv", "folded"]


@pytest.fixture(scope="module")
def solver(tmp_path_factory):
    return scenes.solver().write(tmp_path_factory.mktemp("export") / "p.h5", block_rows=32)


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    return scenes.hostile().write(tmp_path_factory.mktemp("hostile") / "p.h5")


def export(path, format, output, *options, **how):
    return run(RANKSCOPE, "export", path, "--format", format, "-o", output, *options, **how)


def csv_rows(path, *options):
    return list(csv.DictReader(io.StringIO(export(path, "csv", "-", *options).stdout)))


def perfetto(path, folder, *options):
    export(path, "perfetto", folder / "trace", *options)
    return PerfettoTrace(folder / "trace")


def otf2(path, folder, *options):
    export(path, "otf2", folder / "otf2", *options)
    return otf2_events(folder / "otf2" / "traces.otf2")


def refusal(*arguments, **how):
    errors = export(*arguments, status=2, **how).stderr
    assert len(errors.splitlines()) == 1 and errors.startswith("rankscope: "), errors
    return errors


def stored_spans(path):
    events = Profile(path).named("timeline")
    ends = events["start_ns"] + events["duration_ns"]
    return Counter(zip(events["text"], events["start_ns"], ends))


def perfetto_spans(trace):
    return Counter((s.name, s.start, s.end) for s in trace.slices if s.category != "message")


def otf2_spans(events):
    spans, stacks, latest = Counter(), {}, {}
    for kind, location, time, details in events:
        assert time >= latest.setdefault(location, time)
        latest[location] = time
        if kind == "ENTER":
            stacks.setdefault(location, []).append((details, time))
        elif kind == "LEAVE":
            entered, start = stacks[location].pop()
            assert entered == details
            spans[re.match(r'Region: "(.*)" <\d+>', details)[1], start, time] += 1
    assert not any(stacks.values())
    return spans


def test_perfetto_has_every_event_on_its_track(solver, tmp_path):
    trace = perfetto(solver, tmp_path)
    assert perfetto_spans(trace) == stored_spans(solver)
    kernel = next(s for s in trace.slices if s.category == "kernel" and "rank 3" in s.track[0])
    assert kernel.track == ("rank 3 (solver on node2)", "GPU 1 stream 7")
    assert kernel.args.items() >= {"grid": "64 x 1 x 1", "phase": "step/forces"}.items()
    assert {s.args["payload"] for s in trace.slices if s.name == "step"} == set(range(6))
    assert trace.counters["node2", "node.network_sent"][1] == (10 * MS, 20 * MS)
    assert len(trace.counters["rank 0 (solver on node1)", "rank.cpu_time"]) == 13


def test_perfetto_has_arrows_for_messages_and_launches(solver, tmp_path):
    flows = perfetto(solver, tmp_path).flows.values()
    assert Counter((a.name, b.name) for a, b in flows) == {
        ("send", "receive"): 24, ("cudaLaunchKernel", "pair_force(float*, int)"): 24,
        ("cudaMemcpyAsync", "memcpy DtoH"): 24}
    arrows = [flow for flow in flows if flow[0].name == "send"]
    assert {(a.parent, b.parent) for a, b in arrows} == {("MPI_Send", "MPI_Wait")}
    messages = Profile(solver).table("messages")
    assert sorted((b.args["peer"], a.args["peer"], a.start, b.start) for a, b in arrows) == sorted(
        zip(messages["source"], messages["dest"], messages["send_ns"], messages["recv_ns"]))


@pytest.mark.parametrize("options, expected", [
    ([], [("rank 1: mesh", 0, 30), ("rank 0: solve", 30, 70)]),
    (["--ranks", "0"], [("rank 0: solve", 30, 70)]),
    (["--from", "10ms", "--to", "40ms"], [("rank 1: mesh", 10, 30), ("rank 0: solve", 30, 40)])])
def test_perfetto_marks_the_critical_path(tmp_path, options, expected):
    plan = Synthetic(2)
    plan.range(1, "mesh", 0, 30 * MS)
    plan.collective("MPI_Barrier", [5 * MS, 30 * MS], 30 * MS)
    plan.range(0, "solve", 30 * MS, 40 * MS)
    trace = perfetto(plan.write(tmp_path / "p.h5"), tmp_path, *options)
    assert [(s.name, s.start / MS, s.end / MS) for s in trace.critical_path] == expected
    assert {s.track for s in trace.critical_path} == {("Critical path",)}


def test_perfetto_keeps_apart_equal_pids_of_different_nodes(tmp_path):
    plan = Synthetic(2, 2)
    plan.tables["processes"][1]["pid"] = plan.tables["tracks"][1]["id"] = 1000
    plan.collective("MPI_Barrier", [0, 5], 9)
    trace = perfetto(plan.write(tmp_path / "p.h5"), tmp_path)
    assert len(set(trace.ids)) == len({s.track for s in trace.slices}) == 2


def test_otf2_is_accepted_and_complete(solver, tmp_path):
    events = otf2(solver, tmp_path)
    assert otf2_spans(events) == stored_spans(solver)
    kinds = Counter(kind for kind, *_ in events)
    assert kinds["MPI_COLLECTIVE_END"] == 24
    assert kinds["METRIC"] == len(Profile(solver).table("metrics"))
    sends = Counter((peer, size) for _, peer, size in otf2_envelopes(events, "MPI_SEND"))
    receives = Counter((peer, size) for _, peer, size in otf2_envelopes(events, "MPI_RECV"))
    assert sends == {((rank + 1) % 4, 4096 * (rank + 1)): 6 for rank in range(4)}
    assert receives == {(rank, 4096 * (rank + 1)): 6 for rank in range(4)}


def test_otf2_has_the_collective_records_of_mpichs_large_count_calls(tmp_path):
    result, _ = profile(tmp_path, *MPICH.launch(1, MPICH.program("mpi_cases"), "newer_calls"))
    assert result.calls(0)["MPI_Bcast_c"] == 1
    events = otf2(result.path, tmp_path)
    kinds = [kind for kind, *_ in events]
    start = next(at for at, event in enumerate(events) if '"MPI_Bcast_c"' in event[3])
    assert kinds[start:start + 4] == [
        "ENTER", "MPI_COLLECTIVE_BEGIN", "MPI_COLLECTIVE_END", "LEAVE"]
    assert "Operation: BCAST" in events[start + 2][3]


def test_otf2_gives_every_kind_of_gpu_event_to_cuda(tmp_path):
    plan = Synthetic(1)
    categories = ["cuda_api", "driver", "memory", "sync", "nvtx"]
    for place, category in enumerate(categories):
        plan.event(0, f"a {category}", category, place * MS, US)
    otf2(plan.write(tmp_path / "p.h5"), tmp_path)
    definitions = run("otf2-print", "-G", tmp_path / "otf2" / "traces.otf2").stdout
    paradigms = re.findall(r'^REGION .*? Name: "a (\w+)".*Paradigm: "?(\w+)', definitions, re.M)
    assert dict(paradigms) == {**dict.fromkeys(categories, "CUDA"), "nvtx": "USER"}


def test_otf2_names_peers_by_their_rank_in_the_communicator(tmp_path):
    plan = Synthetic(4)
    plan.message(1, 3, send=10, post=5, recv=2 * US, comm=plan.comm("odd", [3, 1]))
    plan.message(1, 2, send=MS, post=5, recv=2 * MS, comm=-1)
    events = otf2(plan.write(tmp_path / "p.h5"), tmp_path)
    assert [peer for _, peer, _ in otf2_envelopes(events, "MPI_SEND", "MPI_RECV")] == [0, 1, 2, 1]


def test_otf2_with_more_tracks_than_open_files(tmp_path):
    path = scenes.solver(ranks=150, steps=1).write(tmp_path / "p.h5")
    export(path, "otf2", tmp_path / "many.otf2",
           preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200)))
    events = otf2_events(tmp_path / "many.otf2")
    assert otf2_spans(events) == stored_spans(path)
    kinds = Counter(kind for kind, *_ in events)
    assert kinds["MPI_SEND"] == kinds["MPI_RECV"] == 150
    assert kinds["METRIC"] == len(Profile(path).table("metrics"))


def test_ranges_that_do_not_nest_keep_their_times(tmp_path):
    plan = Synthetic(1)
    for name, start, length in zip("abcde", [0, 5, 7, 10, 10], [10, 10, 20, 0, 2]):
        plan.range(0, name, start * US, length * US)
    path = plan.write(tmp_path / "p.h5")
    assert perfetto_spans(perfetto(path, tmp_path)) == stored_spans(path)
    assert otf2_spans(otf2(path, tmp_path)) == stored_spans(path)


def test_window_and_ranks(solver, tmp_path):
    options = ["--from", "25ms", "--to", "0.06", "--ranks", "1-2"]
    events = Profile(solver).named("timeline").eval("end = start_ns + duration_ns").query(
        "rank in (1, 2) and end > 25e6 and start_ns < 60e6")
    assert [int(row["duration_ns"]) for row in csv_rows(solver, *options)] == list(
        events["duration_ns"])
    cut = Counter(zip(events["text"], events["start_ns"].clip(lower=25 * MS),
                      events["end"].clip(upper=60 * MS)))
    trace = perfetto(solver, tmp_path, *options)
    assert perfetto_spans(trace) == cut
    assert [s.args["peer"] for s in trace.slices if s.name == "send"] == [2, 2]
    assert {track[0][:6] for track in trace.counters} == {"rank 1", "rank 2", "node1", "node2"}
    assert otf2_spans(otf2(solver, tmp_path, *options)) == cut


def test_a_one_second_window_is_read_without_a_scan(tmp_path):
    path = scenes.long_run().write(tmp_path / "p.h5", block_rows=1024)
    scenes.ruin_timeline(path, sparing=(9 * S, 12 * S), searched=["start_ns"])
    second = ["--from", "10", "--to", "11"]
    assert Counter(row["name"] for row in csv_rows(path, *second)) == {"MPI_Bcast": 5000, "main": 1}
    assert len(perfetto(path, tmp_path, *second).slices) == 5001
    assert otf2_spans(otf2(path, tmp_path, *second)).total() == 5001
    assert "corrupted" in refusal(path, "csv", tmp_path / "all.csv")


def test_csv_resolves_names_in_any_table(solver):
    rows = csv_rows(solver)
    assert len(rows) == len(Profile(solver).table("timeline"))
    kernel = next(row for row in rows if row["category"] == "kernel")
    assert kernel.items() >= {"name": "pair_force(float*, int)", "phase": "step/forces",
                              "track_label": "GPU 0 stream 7", "payload": ""}.items()
    totals = csv_rows(solver, "--table", "summary", "--ranks", "3")
    assert {row["name"]: row["calls"] for row in totals}["MPI_Allreduce"] == "6"
    assert csv_rows(solver, "--table", "metrics")[0]["unit"] == "ns"
    assert csv_rows(solver, "--table", "samples")[0]["stack"] == "main;Solver::run;Pair::compute"


def test_csv_numbers_the_rows_that_other_tables_refer_to(solver):
    assert [row["row"] for row in csv_rows(solver, "--table", "ranks", "--ranks", "1,3")] == [
        "1", "3"]
    tracks = {row["row"]: row["rank"] for row in csv_rows(solver, "--table=tracks", "--ranks=3")}
    assert set(tracks.values()) == {"3"}
    assert {row["track"] for row in csv_rows(solver, "--ranks=3")} == set(tracks)


def test_an_output_never_replaces_another_profile(solver, tmp_path):
    other = tmp_path / "other.h5"
    other.write_bytes(solver.read_bytes())
    for command in (["report", "--html"], ["export", "--format=csv", "-o"]):
        assert "is an HDF5 file" in run(RANKSCOPE, *command, other, solver, status=2).stderr
    assert other.read_bytes() == solver.read_bytes()


def test_hostile_names_stay_text_in_csv(hostile):
    expected = ["'" * (text[0] in "=+-@") + scenes.escaped(text) for text in scenes.HOSTILE]
    rows = csv_rows(hostile)
    for column in ("name", "domain"):
        assert [row[column] for row in rows if row["category"] == "nvtx"] == expected
    assert [row["phase"] for row in rows if row["category"] == "mpi"] == expected
    assert [row["text"] for row in csv_rows(hostile, "--table", "notes")] == expected


def test_hostile_names_in_the_other_formats(hostile, tmp_path):
    assert "力の計算 قوة" in {s.name for s in perfetto(hostile, tmp_path).slices}
    assert otf2_spans(otf2(hostile, tmp_path)).total() == 2 * len(scenes.HOSTILE)
    lines = export(hostile, "folded", "-").stdout.split("\n")[:-1]
    assert len(lines) == len(scenes.HOSTILE)
    assert all(re.fullmatch(r"main;[^;\x00-\x1f]+ 10000", line) for line in lines)


def test_folded_sums_microseconds_by_path(solver):
    assert export(solver, "folded", "-", "--ranks", "3").stdout.splitlines() == [
        "main;Solver::run;MPI_Allreduce 12000", "main;Solver::run;Pair::compute 48000",
        "main;Solver::run;rebuild_lists 36000"]
    assert "rebuild_lists" not in export(solver, "folded", "-", "--ranks", "0-2").stdout


def test_a_profile_without_events(tmp_path):
    path = Synthetic(status="partial").write(tmp_path / "p.h5", without=("timeline", "samples"))
    assert csv_rows(path) == perfetto(path, tmp_path).slices == otf2(path, tmp_path) == []
    assert "partial" in export(path, "csv", "-").stderr
    assert "no call-path samples" in refusal(path, "folded", "-")


@pytest.mark.parametrize("format", FORMATS)
def test_a_failed_export_leaves_the_earlier_one(solver, tmp_path, format):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    export(solver, format, tmp_path / "out", "--ranks", "0")
    before = contents()
    errors = refusal(solver, format, tmp_path / "out",
                     preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (50, 50)))
    assert "cannot write" in errors and contents() == before
    export(solver, format, tmp_path / "out")
    assert contents() != before


@pytest.mark.parametrize("options, cause", [
    (["--from", "soon"], "--from"), (["--from", "2ms", "--to", "1ms"], "later than --from"),
    (["--from", "1h"], "after the run"), (["--ranks", "4"], "no rank 4"),
    (["--ranks", "x"], "--ranks"), (["--table", "summary", "--to", "1"], "/summary")])
def test_bad_options_are_refused_by_name(solver, tmp_path, options, cause):
    assert cause in refusal(solver, "csv", tmp_path / "out", *options)
    assert not list(tmp_path.iterdir())


def test_the_profile_and_unrelated_files_are_never_replaced(solver, tmp_path):
    path = shutil.copy(solver, tmp_path / "p.h5")
    assert "the profile itself" in refusal(path, "csv", path)
    assert "in the way" in refusal(path, "otf2", path)
    (tmp_path / "traces").mkdir()
    assert "in the way" in refusal(path, "otf2", tmp_path)
    assert path.read_bytes() == solver.read_bytes()


def test_a_truncated_profile_is_refused(solver, tmp_path):
    (tmp_path / "cut.h5").write_bytes(solver.read_bytes()[:9000])
    for format in FORMATS:
        assert "cut.h5" in refusal(tmp_path / "cut.h5", format, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("seed", range(int(os.environ.get("RANKSCOPE_TEST_SEEDS", 6))))
def test_absurd_values_are_exported_or_refused(solver, tmp_path, seed):
    path, noise = shutil.copy(solver, tmp_path / "p.h5"), np.random.default_rng(seed)
    with h5py.File(path, "r+") as file:
        for table in ("timeline", "messages", "metrics", "samples", "windows", "traffic", "tracks",
                      "processes", "ranks", "comm_members"):
            for name, data in file[table].items():
                if data.dtype.kind == "i" and noise.random() < 0.4:
                    wild = [-1 << 60, 1 << 60] if name.endswith(("_ns", "bytes")) else []
                    data[noise.integers(len(data))] = noise.choice([-1, 0, *wild])
    for result in [*(export(path, format, tmp_path / format, status=None) for format in FORMATS),
                   run(RANKSCOPE, "report", path, "--html", tmp_path / "page", status=None)]:
        assert (result.returncode, len(result.stderr.splitlines())) in [(0, 0), (2, 1)], result
    if (tmp_path / "otf2").exists():
        otf2_spans(otf2_events(tmp_path / "otf2" / "traces.otf2"))


def test_a_receive_lies_inside_a_wait_too_short_for_the_clock(tmp_path):
    planted = Synthetic(2)
    planted.mpi(0, "MPI_Send", 1000, 100)
    planted.mpi(1, "MPI_Irecv", 500, 100)
    planted.mpi(1, "MPI_Wait", 2000, 0)
    planted.add("messages", source=0, dest=1, tag=0, comm=0, bytes=8, send_ns=1000, post_ns=500,
                recv_ns=2000, send_track=0, recv_track=1)
    run(RANKSCOPE, "export", planted.write(tmp_path / "p.h5"), "--format", "perfetto", "-o",
        tmp_path / "trace")
    (send, receive), = PerfettoTrace(tmp_path / "trace").flows.values()
    assert (send.parent, receive.parent) == ("MPI_Send", "MPI_Wait")
