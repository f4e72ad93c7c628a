"""What the merge makes of the nodes' catalogs: one clock, one numbering, the notes, the outcome."""

import json

import numpy as np
import pytest

from harness import Profile, run
from parts import FIELDS, PEER_IN_COMM, RECEIVE, SEND, UNFINISHED, WRITER, Part, S, rows

US = 1000


@pytest.fixture
def merged(tmp_path):
    """Merges the parts in tmp_path. The profile also has the closing `lines`."""
    def merge():
        result = run(WRITER, "--output", tmp_path / "out.h5", "--shown-as", "out.h5", tmp_path)
        profile = Profile(tmp_path / "out.h5")
        profile.lines = [line.removeprefix("rankscope: ") for line in result.stderr.splitlines()
                         if "no longer needed" not in line]
        return profile
    return merge


def cells(table, columns):
    return table[columns.split()].values.tolist()


def test_two_nodes_get_one_numbering(tmp_path, merged):
    names = [("step", "nvtx"), ("gemm", "kernel"), ("ncclSend", "nccl"), ("power", "metric")]
    facts = {"name": "job", "command": "./app", "job_id": "42", "step_id": "0", "restart_count": 1,
             "options": [("bind", "auto")], "tags": [("quote", '"')], "node_count": 2,
             "environment": [("OMP_NUM_THREADS", "2")], "task_count": 2}
    for index, rank, order in ((5, 0, [3, 2, 1, 0]), (2, 1, [0, 1, 2, 3])):
        own_names = [names[at] for at in order]
        with Part(tmp_path, [rank], index=index, names=own_names, **facts) as part:
            step, gemm, nccl, power = (order.index(at) for at in range(4))
            part.node.update(cpus=[(0, 0, 0, 0), (8, 1, 0, 0)], gpus=[(f"GPU-{rank}", "", "H100")],
                             nics=[("ib0",)], cpu_model="EPYC", memory_bytes=(4 << 30) - index,
                             versions=[("kernel", f"6.{rank}"), ("slurm", "22.05")])
            part.catalog["ranks"][0]["nearest_gpu"] = 0
            part.catalog["processes"].append({"rank": rank, "pid": 7})
            part.catalog["tracks"].append({"process": 1, "is_stream": True, "gpu": 0})
            part.catalog["comms"].insert(0, (9, "nccl", 2 * rank, [(1 - rank, 0)]))
            part.catalog.update(
                phases=[(step,), (step, 0)], kernel_configs=[((4, 1, 1), (128, 1, 1), 32)],
                totals=[(0, step, 1, 10, 5, 10, 10, -1), (1, step, 2, 6, 6, 2, 4, 8)],
                traffic=[(0, 1 - rank, 1, 10), (1, 1 - rank, 2, 5)],
                pending=[(0, nccl, 1 - rank, 3, 0, 900)])
            part.events(start_ns=10, track=1, name=gemm, phase=1, correlation=7, kernel_config=0)
            part.events(start_ns=20, name=nccl, comm=0, peer=rank, correlation=7, payload=1.5,
                        flags=PEER_IN_COMM | UNFINISHED)
            part.metrics(time_ns=5, name=power, value=300, gpu=0, cpu=1)

    profile = merged()
    assert profile.attrs["status"] == "complete" and profile.table("notes").empty
    assert profile.lines[0].startswith("wrote out.h5 (2 ranks, 2 nodes, 4 events, ")
    assert len(profile.lines) == 1
    assert cells(profile.table("nodes"), "hostname machine") == [["node2", 0], ["node5", 0]]
    assert cells(profile.table("ranks"), "node nearest_gpu") == [[1, 1], [0, 0]]
    assert cells(profile.table("tracks"), "rank process kind gpu") == [
        [1, 0, "thread", -1], [1, 1, "stream", 0], [0, 2, "thread", -1], [0, 3, "stream", 1]]
    assert len(profile.table("names")) == 4 and len(profile.table("kernel_configs")) == 1
    assert cells(profile.named("phases"), "text parent") == [["step", -1], ["step", 0]]
    assert cells(profile.table("comms"), "label member_count")[0] == ["nccl", 2]
    timeline = profile.named("timeline")
    assert cells(timeline, "text rank track phase peer flag_bits kernel_config") == [
        ["gemm", 0, 3, 1, -1, 0, 0], ["gemm", 1, 1, 1, -1, 0, 0],
        ["ncclSend", 0, 2, -1, 1, 1, -1], ["ncclSend", 1, 0, -1, 0, 1, -1]]
    np.testing.assert_array_equal(timeline["payload"], [np.nan, np.nan, 1.5, 1.5])
    first, second, *again = timeline["correlation"]
    assert first != second and again == [first, second]
    summary = profile.named("summary")
    assert cells(summary, "rank text calls total_ns self_ns min_ns max_ns bytes") == [
        [rank, "step", 3, 16, 11, 2, 10, 8] for rank in (0, 1)]
    assert cells(profile.table("traffic"), "source dest messages bytes") == [
        [0, 1, 3, 15], [1, 0, 3, 15]]
    assert cells(profile.named("pending"), "rank text peer comm posted_ns") == [
        [1, "ncclSend", 0, 0, 900], [0, "ncclSend", 1, 0, 900]]
    assert cells(profile.named("metrics"), "node rank text cpu gpu value") == [
        [0, -1, "power", 1, 0, 300], [1, -1, "power", 3, 1, 300]]
    assert cells(profile.table("environment"), "key value") == [["OMP_NUM_THREADS", "2"]]
    assert [profile.run[key] for key in ("job_id", "restart_count", "rank_source", "wall_ns")] == [
        "42", 1, "mpi", S]
    assert json.loads(profile.run["tags"]) == {"quote": '"'}
    versions = json.loads(profile.run["versions"])
    assert versions["kernel"] == "6.0, 6.1" and {"rankscope", "hdf5", "ucx"} < versions.keys()
    assert json.loads(profile.run["hardware"])["machines"] == [
        {"nodes": 2, "cpu_model": "EPYC", "cpus": 2, "memory_gib": 4, "gpus": ["H100"]}]


def test_a_run_without_events_gives_a_small_whole_file(tmp_path, merged):
    with Part(tmp_path, [0]):
        pass
    profile = merged()
    assert profile.lines[0].startswith("wrote out.h5 (1 rank, 1 node, 0 events, ")
    timeline = profile.table("timeline")
    assert timeline.empty and "flag_bits" in timeline and "payload" not in timeline
    assert profile.path.stat().st_size < 100_000


def test_a_drifting_clock_is_followed_and_a_bad_burst_ignored(tmp_path, merged):
    def local(true_ns):
        return 1000 * S + true_ns + true_ns // 20_000  # 50 parts per million fast

    times = np.arange(1, 20) * S
    with Part(tmp_path, [0], offset=0, wall=20 * S) as part:
        part.node["start_ns"] = 500 * US
    with Part(tmp_path, [1], index=1, offset=local(0), wall=19 * S) as part:
        part.node["bursts"] = [(local(at), local(at) - at + wrong, error) for at, wrong, error in (
            (0, 0, 2 * US), (10 * S, 3000 * US, 4000 * US), (20 * S, 0, 5 * US))]
        part.events(start_ns=local(times), duration_ns=local(times + S // 2) - local(times))
    profile = merged()
    timeline = profile.table("timeline")
    np.testing.assert_allclose(timeline["start_ns"], times, rtol=0, atol=2)
    np.testing.assert_allclose(timeline["duration_ns"], S // 2, rtol=0, atol=2)
    assert cells(profile.table("nodes"), "clock_offset_ns clock_error_ns") == [
        [0, 0], [1000 * S, 5 * US]]
    assert profile.attrs["epoch_unix_ns"] == 1_700_000_000 * S - 500 * US


def test_a_node_that_met_no_peer_is_placed_by_the_time_of_day(tmp_path, merged):
    with Part(tmp_path, [0]):
        pass
    with Part(tmp_path, [1], index=1, offset=77 * S) as part:
        part.node["bursts"] = []
        part.node["start_unix_ns"] += 300
        part.events(start_ns=77 * S + 5)
    profile = merged()
    assert cells(profile.table("timeline"), "start_ns") == [[305]]
    assert cells(profile.table("notes"), "code node") == [["clock-unsynchronized", 1]]


def test_last_cuts_events_and_windows_from_the_end_of_the_whole_step(tmp_path, merged):
    for rank, wall in ((0, 1000), (1, 800)):
        with Part(tmp_path, [rank], index=rank, wall=wall, last_ns=300) as part:
            part.events(start_ns=[100, 650, 750], duration_ns=[10, 60, 10], peer=1 - rank,
                        role=RECEIVE if rank else SEND, message_index=[0, 1, 2],
                        received_ns=[720, 730, 760])
            part.metrics(time_ns=1)
    profile = merged()
    assert list(profile.table("timeline")["start_ns"]) == [650, 650, 750, 750]
    assert cells(profile.table("windows"), "start_ns end_ns") == [[700, 1000], [700, 800]]
    assert len(profile.table("metrics")) == 2 and len(profile.table("messages")) == 2
    assert cells(profile.table("notes"), "severity code") == [["info", "messages-unmatched"]]
    assert profile.attrs["status"] == "complete"


def test_a_delay_longer_than_the_run_is_a_warning_with_both_times(tmp_path, merged):
    with Part(tmp_path, [0], wall=3 * S, delay_ns=20 * S, last_ns=60 * S):
        pass
    profile = merged()
    assert profile.notes().keys() == {"window-empty", "window-whole-run"}
    assert len(profile.lines) == 2
    assert profile.lines[1].startswith("warning: the delay of 20") and "took 3" in profile.lines[1]


@pytest.mark.parametrize("endings, outcome", [
    ([("ok", 0), ("cancelled", 9), ("failed", 5)], "failed"),
    ([("failed", 1), ("timeout", 9, True), ("ok", 0)], "timeout"),
])
def test_the_outcome_is_the_controllers_or_else_the_first_bad_ending(tmp_path, merged, endings,
                                                                     outcome):
    for index, (word, at_ns, *controller) in enumerate(endings):
        with Part(tmp_path, [index], index=index, offset=index * S) as part:
            part.node["ending"] = (word, at_ns + index * S, *controller)
    profile = merged()
    assert profile.run["outcome"] == outcome and profile.attrs["status"] == "complete"
    assert profile.lines[0].endswith(f"; outcome: {outcome}")


@pytest.mark.parametrize("code, change", [
    ("node-missing", lambda catalog: catalog["run"].update(node_count=2)),
    ("rank-missing", lambda catalog: catalog["run"].update(task_count=3)),
    ("node-unfinished", lambda catalog: catalog["node"].update(finished=False)),
    ("events-lost", lambda catalog: catalog["ranks"][0].update(lost_events=4)),
    ("events-lost", lambda catalog: catalog["node"].update(lost_events=4)),
    ("spool-damaged", lambda catalog: catalog["names"].pop()),
])
def test_whatever_is_missing_makes_the_profile_partial(tmp_path, merged, code, change):
    with Part(tmp_path, [0]) as part:
        part.events(name=[0, 1])
        change(part.catalog)
    profile = merged()
    assert profile.attrs["status"] == "partial" and profile.notes().keys() == {code}
    assert "partial" in profile.lines[0] and profile.lines[1].startswith("error: ")
    assert len(profile.table("timeline")) == (1 if code == "spool-damaged" else 2)


def test_the_row_is_the_rank_even_across_gaps(tmp_path, merged):
    with Part(tmp_path, [4, 1]):
        pass
    profile = merged()
    assert list(profile.table("ranks")["task"]) == [-1, 1, -1, -1, 4]
    assert "ranks 0,2-3" in profile.notes()["rank-missing"]


def test_notes_of_many_ranks_fold_and_the_closing_lines_stay_few(tmp_path, merged):
    with Part(tmp_path, range(100)) as part:
        part.catalog["notes"] = [
            *(("warning", "alike", "all say this", rank) for rank in range(100)),
            *(("warning", "each", f"rank {rank} says this", rank) for rank in range(100)),
            *(("warning", f"more-{kind}", "x") for kind in range(9)),
            ("error", "odd", b"two\nlines \x1b[2J \xff", 3), ("info", "quiet", "y")]
        part.catalog["ranks"][7].update(bound_by="rankscope", cpuset="0", launcher_cpuset="0-1")
        part.catalog["ranks"][8].update(bound_by="user", cpuset="0", launcher_cpuset="0-1")
    profile = merged()
    notes = profile.table("notes")
    assert cells(notes.query("code == 'alike'"), "text rank") == [["all say this (ranks 0-99)", -1]]
    assert "36 more notes" in profile.notes()["each"]
    assert profile.lines[1].startswith("ranks were moved to other CPUs (1 of 100; rank 7 from 0-1")
    assert profile.lines[2:5] == [
        "error: two\\x0alines \\x1b[2J \ufffd (rank 3)", "warning: all say this (ranks 0-99)",
        "warning: rank 0 says this (rank 0); and 99 more like it"]
    assert len(profile.lines) == 8


def test_a_flood_of_names_is_capped_and_spares_other_categories(tmp_path, merged):
    each = 55_000
    for index in (0, 1):
        names = [(f"{index} {number}", "nvtx") for number in range(each)] + [f"MPI_Call{index}"]
        with Part(tmp_path, [index], index=index, names=names) as part:
            part.events(name=np.arange(each + 1))
    profile = merged()
    assert len(profile.table("names")) == 100_003
    calls = profile.calls(1)
    assert calls["(other names)"] == 10_000 and calls["MPI_Call1"] == 1
    assert "100,000 distinct nvtx names" in profile.notes()["table-cap"]
    assert profile.attrs["status"] == "complete"


@pytest.mark.parametrize("seed", range(4))
def test_absurd_numbers_in_a_part_still_give_a_sorted_file(tmp_path, merged, seed):
    random = np.random.default_rng(seed)

    def absurd(bits, count=None):
        extremes = [-2 ** (bits - 1), -2, -1, 0, 0, 1, 1, 2, 2 ** (bits - 1) - 1]
        return random.choice(np.array(extremes, f"i{bits // 8}"), count)

    def record(kind):
        if kind.startswith("["):
            return [record(kind[1:-1]) for _ in range(3)]
        if kind in FIELDS:
            return {name: record(type) for name, type, _ in FIELDS[kind]}
        return {"s": b"\xff\0", "q": absurd(64), "i": absurd(32)}.get(kind, seed % 2)

    for index in range(3):
        with Part(tmp_path, [], index=index) as part:
            part.catalog = record("catalog")
            part.catalog["run"].update(task_count=2, delay_ns=0, last_ns=-1)
            part.catalog["node"]["index"] = index
            for letter in "EMS":
                table = rows(letter, **{"track" if letter == "E" else "time_ns": np.zeros(3000)})
                for name in table.dtype.names:
                    table[name] = absurd(8 * table.dtype[name].itemsize, len(table))
                part.send(letter, table.view("B"))
    profile = merged()
    timeline = profile.table("timeline")
    assert len(timeline) > 0 and timeline["start_ns"].is_monotonic_increasing
    assert (timeline["duration_ns"] >= 0).all()
    for column, table in (("name", "names"), ("track", "tracks"), ("rank", "ranks")):
        assert timeline[column].between(-1, len(profile.table(table)) - 1).all()
    assert "spool-damaged" in profile.notes()
