"""`rankscope import`, on planted files in other tools' formats."""

import gzip
import json
import lzma
import os
import pickle
import shutil

import pytest
from pytest import approx

from harness import RANKSCOPE, Profile, run
from other_tools import EPOCH_US, flight_record, pytorch_trace, write_nsight_export
from reporting import refusal, report
from synthetic import MS, US


def save(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, indent=1))
    return path


def two_ranks(folder, **second):
    return [save(folder / "traces" / "a.json", pytorch_trace(0)),
            save(folder / "traces" / "b.json", pytorch_trace(1, **second))]


def imported(folder, *files):
    path = folder / f"imported{len(list(folder.glob('imported*')))}.h5"
    run(RANKSCOPE, "import", *files, "-o", path)
    assert not list(folder.glob(".rankscope*"))
    return Profile(path)


def cause(recorded, *keys):
    finding = next(finding for finding in report(recorded.path)["findings"]
                   if not finding["kind"].startswith("gpu-"))
    return tuple(finding[key] for key in ("kind", "ranks", *keys))


def test_pytorch_traces_become_an_ordinary_profile(tmp_path):
    recorded = imported(tmp_path, *two_ranks(tmp_path))
    assert cause(recorded, "name", "cost_ns") == ("late-arrival", [1], "nccl:all_reduce", 20 * MS)
    assert recorded.attrs["status"] == "complete"
    assert recorded.attrs["epoch_unix_ns"] == EPOCH_US * US
    events = recorded.events().query("rank == 0")
    assert events.groupby(["category", "path"]).size().to_dict() == {
        ("nvtx", ""): 5, ("operator", "ProfilerStep"): 5, ("nccl", "ProfilerStep"): 5,
        ("cuda_api", "ProfilerStep"): 20, ("cuda_api", "ProfilerStep/nccl:all_reduce"): 5,
        ("kernel", "ProfilerStep"): 5, ("kernel", "ProfilerStep/nccl:all_reduce"): 5,
        ("memcpy", "ProfilerStep"): 5, ("sync", "ProfilerStep"): 5}
    assert list(events.query("text == 'ProfilerStep'")["payload"]) == list(range(5))
    totals = recorded.named("summary").query("rank == 0").set_index("text")
    assert (totals["self_ns"]["aten::mm"], totals["bytes"]["Memcpy DtoH"]) == (200 * US, 320)
    config = recorded.table("kernel_configs").iloc[0]
    assert list(config[["grid_x", "grid_y", "grid_z", "block_x"]]) == [2, 3, 4, 32]
    [row] = report(recorded.path)["gpu"]["bandwidth"]
    assert (row["ranks"], row["bytes"], row["bus_bytes_per_s"]) == ([0, 1], 4_000_000, 2e9)
    for command in (["report", "--html", tmp_path / "page.html"], ["compare", recorded.path],
                    *(["export", "--format", kind, "-o", tmp_path / kind]
                      for kind in ("csv", "perfetto"))):
        run(RANKSCOPE, command[0], recorded.path, *command[1:])


def test_every_way_of_packing_and_saving_gives_the_same_events(tmp_path):
    files = two_ranks(tmp_path)
    wanted = imported(tmp_path, *files).events()
    text = files[1].read_bytes()
    files[1].write_bytes(gzip.compress(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")))
    (tmp_path / "traces" / "README.md").write_text("# Traces")
    (tmp_path / "traces" / "._a.json").write_bytes(b"\0\5\26\7")
    archives = [shutil.make_archive(tmp_path / "all", kind, tmp_path, "traces")
                for kind in ("tar", "gztar", "xztar", "zip")]
    ids = ["name", "track", "phase", "correlation"]
    for given in [tmp_path / "traces", *archives]:
        events = imported(tmp_path, given).events()
        assert events.drop(columns=ids).equals(wanted.drop(columns=ids))


def test_times_keep_their_nanoseconds_and_older_names_are_read(tmp_path):
    (tmp_path / "rank3.json").write_text(
        '[{"ph": "X", "cat": "Kernel", "name": "a\tb", "pid": 0, "tid": "stream 7",'
        ' "ts": 1700000000000000.001, "dur": 1.5},'
        ' {"ph": "X", "cat": "Operator", "name": "op", "pid": 9, "tid": "9",'
        ' "ts": 1.7e15, "dur": 2}, {"ph": "X", "cat": "new_kind", "ts": 1, "dur": 1},'
        ' {"ph": "X", "cat": "Kernel", "name": "untimed", "ts": 0, "dur": 0},]')
    recorded = imported(tmp_path, tmp_path / "rank3.json")
    assert recorded.events()[["text", "rank", "start_ns", "duration_ns"]].values.tolist() == [
        ["op", 3, 0, 2000], ["a b", 3, 1, 1500]]
    assert "1 event of the kind new_kind" in recorded.notes()["import-left-out"]
    assert report(recorded.path)["run"]["lost_events"] == 1


@pytest.mark.parametrize("ahead_us", [3000, -250_000, -EPOCH_US])
def test_clocks_are_set_by_the_collectives(tmp_path, ahead_us):
    recorded = imported(tmp_path, *two_ranks(tmp_path, ahead_us=ahead_us))
    assert cause(recorded, "cost_ns") == ("late-arrival", [1], 20 * MS)
    assert "import-clock-shifted" in recorded.notes()
    nodes = recorded.table("nodes")
    assert 0 < nodes["clock_error_ns"][1] <= 100 * US
    assert ahead_us == -EPOCH_US or list(nodes["clock_offset_ns"]) == [0, ahead_us * US]


def test_means_are_of_the_ranks_that_were_given(tmp_path):
    recorded = imported(tmp_path, save(tmp_path / "t.json", pytorch_trace(5, ranks=8)))
    result = report(recorded.path)
    assert (result["run"]["status"], result["findings"][0]["kind"]) == ("partial", "no-data")
    assert [name["total"]["mean_ns"] for name in result["names"]
            if name["text"] == "gemm"] == [9500 * US]
    assert result["gpu"]["bandwidth"][0]["is_lower_bound"]


def test_an_nsight_export_of_two_processes(tmp_path):
    path = write_nsight_export(tmp_path / "report.sqlite", [11, 12], slow=12)
    (tmp_path / "packed").write_bytes(lzma.compress(path.read_bytes()))
    for given in (path, tmp_path / "packed"):
        recorded = imported(tmp_path, given)
        assert cause(recorded, "name", "cost_ns") == ("late-arrival", [1], "ncclAllReduce", 20 * MS)
        assert report(recorded.path)["gpu"]["bandwidth"][0]["bus_bytes_per_s"] == approx(2e9)
        kernels = recorded.events().query("category == 'kernel'")
        assert set(kernels["path"]) == {"step/ncclAllReduce"}


def test_an_nsight_export_for_each_rank_and_host(tmp_path):
    recorded = imported(tmp_path, *(
        write_nsight_export(tmp_path / f"{name}.sqlite", [11], slow=11 if rank == 0 else None,
                            host=name, epoch_ns=10**18 + rank * 7 * MS,
                            environment=[f'SLURM_PROCID="{rank}"', 'TOKEN="swordfish"'])
        for name, rank in (("a", 1), ("b", 0))))
    assert cause(recorded, "cost_ns") == ("late-arrival", [0], 20 * MS)
    assert list(recorded.table("nodes")["hostname"][recorded.table("ranks")["node"]]) == ["b", "a"]
    assert b"swordfish" not in recorded.path.read_bytes()


def dumps(folder, by_rank, write=pickle.dumps):
    (folder / "dumps").mkdir()
    for rank, calls in by_rank.items():
        (folder / "dumps" / f"nccl_trace_{rank}").write_bytes(write(flight_record(calls)))
    return imported(folder, folder / "dumps")


DONE, WAITING = [("all_reduce", True)], [("all_reduce", True), ("all_to_all", False)]


@pytest.mark.parametrize("write", [
    lambda dump: pickle.dumps(dump, 2), lambda dump: pickle.dumps(dump, 5),
    lambda dump: json.dumps(dump).encode()], ids=["pickle-2", "pickle-5", "json"])
def test_flight_records_name_the_rank_that_never_came(tmp_path, write):
    kind, ranks, text = cause(dumps(tmp_path, {0: WAITING, 1: DONE, 2: WAITING}, write), "text")
    assert (kind, ranks) == ("hang", [1])
    assert text.startswith("Rank 1 never entered collective 2 (nccl:all_to_all) of default_pg 0")


@pytest.mark.parametrize("by_rank, expected", [
    ({0: WAITING, 2: WAITING}, ("hang", [1])),
    ({0: WAITING, 1: WAITING, 2: WAITING}, ("hang", [])),
    ({0: WAITING, 1: [*DONE, ("all_to_all", True)], 2: [*DONE, ("all_to_all", True)]},
     ("hang", [0])),
    ({0: [("recv 0<-1", False)], 1: [("recv 1<-2", False)], 2: []}, ("hang", [2])),
    ({0: [("send 0->1", False)], 1: [("send 1->0", False)], 2: []}, ("deadlock", [0, 1])),
    ({0: WAITING, 1: WAITING, 2: [*DONE, ("broadcast", False)]}, ("mismatch", [2])),
    ({0: [("all_reduce", False, {"input_sizes": [[5]]})], 1: [("all_reduce", False)],
      2: [("all_reduce", False)]}, ("mismatch", [0]))],
    ids=["no-dump", "all-entered", "own-gpu", "chain", "cycle", "other-call", "other-size"])
def test_flight_records_of_other_hangs(tmp_path, by_rank, expected):
    assert cause(dumps(tmp_path, by_rank)) == expected


def test_a_finished_batch_of_transfers_is_no_hang(tmp_path):
    batch = {"p2p_seq_id": 1, "is_p2p": True}
    calls = [("send 0->1", False, batch), ("recv 0<-1", False, batch), ("coalesced", True, batch)]
    result = report(dumps(tmp_path, {0: calls, 1: [], 2: []}).path)
    assert (result["run"]["outcome"], result["findings"]) == ("ok", [])


class Harmful:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def doubling():
    value = []
    for _ in range(60):
        value = [value, value]
    return value


TRACE = json.dumps(pytorch_trace(0)).encode()
BAD_FILES = {
    "cut.json": (TRACE[:-300], "cut short"),
    "cut.json.gz": (gzip.compress(TRACE)[:-40], "cut short"),
    "wrong.json": (TRACE.replace(b'"dur":', b'"dur";', 1), "JSON is wrong at byte"),
    "other.json": (b'{"nodes": []}', "neither a PyTorch trace"),
    "deep.json": (b"[" * 100_000, "nests too deeply"),
    "empty.json": (b"", "empty"),
    "notes.txt": (b"hello", "not a PyTorch trace"),
    "report.nsys-rep": (b"NVIDIA Tegra Profiler Report", "nsys export"),
    "cut.sqlite": (b"SQLite format 3\0" + bytes(50), "cut short or damaged"),
    "code_0": (pickle.dumps(Harmful()), "holds code"),
    "cut_0": (pickle.dumps(flight_record(DONE))[:-20], "cut short"),
    "huge_0": (pickle.dumps(doubling()), "too many values"),
    "dump": (pickle.dumps(flight_record(DONE)), "its name must end in it"),
    "again.json": (TRACE, "is of rank 0, and so is good.json"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_line_with_its_name_and_the_cause(tmp_path, name):
    (tmp_path / "good.json").write_bytes(TRACE)
    (tmp_path / name).write_bytes(BAD_FILES[name][0])
    line = refusal("import", "good.json", name, "-o", "p.h5", cwd=tmp_path)
    assert f"cannot import {name}: " in line and BAD_FILES[name][1] in line
    assert sorted(os.listdir(tmp_path)) == sorted(["good.json", name])


def test_what_cannot_be_read_or_written_is_refused(tmp_path):
    [trace, _] = two_ranks(tmp_path)
    (tmp_path / "none").mkdir()
    cut = write_nsight_export(tmp_path / "cut.sqlite", [11])
    os.truncate(cut, cut.stat().st_size // 2)
    assert "No such file" in refusal("import", "absent.json", cwd=tmp_path)
    assert "no trace to import" in refusal("import", "none", cwd=tmp_path)
    assert "cut short or damaged" in refusal("import", cut, cwd=tmp_path)
    assert "both an input and the output" in refusal("import", trace, "-o", trace)
    assert "cannot write" in refusal("import", trace, "-o", tmp_path / "absent" / "p.h5")
