"""The report command on odd, hostile and broken files."""

import json
import random
import re
import unicodedata

import h5py
import numpy as np
import pytest

from harness import RANKSCOPE, SOURCE, run
from reporting import refusal, report, report_text, stepped
from synthetic import COLUMNS, MS, S, Synthetic

HOSTILE = ["<b>&amp;</b>", 'say "a", \'b\'', "\x1b[2J\x1b]0;title\x07", "\x9b31m", "a\nb\rc\x08",
           "=1+1", "計算フェーズ", "شبكة", "\u202egnp.exe", "{} %s %n", "\\"]


def everything(name="forces", **attributes):
    """A run with something for every section, and `name` wherever a name can be."""
    planted = Synthetic(2, gpus_per_node=2, name=name, command=name, **attributes)
    planted.tables["nodes"][0]["hostname"] = name
    planted.tables["comms"][0]["label"] = name
    planted.range(1, name, 0, 80 * MS)
    planted.collective("MPI_Allreduce", [10 * MS, 80 * MS], 81 * MS)
    planted.message(0, 1, send=90 * MS, post=82 * MS, recv=91 * MS)
    planted.kernel(0, name, MS, 5 * MS, launch=0)
    planted.kernel(0, "Memcpy HtoD", 7 * MS, MS, category="memcpy")
    planted.event(0, "other", name, 95 * MS, MS)
    planted.metric(name, [(0, 1), (MS, 3)], unit=name)
    planted.note(name, name)
    planted.pending(0, "MPI_Recv", 92 * MS, peer=1, comm=0)
    for rank in range(2):
        planted.sample(rank, MS, [name, name], phase=[name])
    planted.tables["stacks"][-1].update(file=planted.name(name, "source"), line=7)
    planted.mpi(1, "MPI_Comm_free", 93 * MS, MS, site=1)
    planted.add("io", rank=0, file=planted.name(name, "file"), name=planted.name("write", "io"),
                calls=3, total_ns=9 * MS, max_ns=5 * MS, bytes=4096)
    for thread in range(2):
        planted.add("regions", rank=1, site=1, thread=thread, total_ns=60 * MS, mpi_ns=0,
                    work_ns=(1 + 58 * thread) * MS, busiest_ns=59 * MS)
    for step, length in enumerate([1, 1, 1, 5]):
        planted.event(0, "step", "pytorch", step * MS, length * MS, domain="PyTorch", payload=step)
    return planted


def thinned(name="forces", **attributes):
    planted = everything(name, **attributes)
    planted.tables["nodes"][0]["waits_from_ns"] = 0
    planted.add("waits", rank=0, track=0, name=planted.name(name, "mpi"), kind=name, cause=1,
                total_ns=80 * MS, max_ns=70 * MS, max_start_ns=10 * MS)
    planted.note("max-size-reached", name)
    return planted


@pytest.fixture(scope="module")
def good(tmp_path_factory):
    return everything(outcome="failed").write(tmp_path_factory.mktemp("good") / "good.h5",
                                              block_rows=4)


@pytest.mark.parametrize("name", HOSTILE)
def test_names_stay_text(tmp_path, name):
    path = thinned(name, outcome="failed").write(tmp_path / "odd.h5")
    store = ["--store", tmp_path / "store"]
    text = report_text(path) + "".join(
        run(RANKSCOPE, "record", *command, *store).stdout
        for command in (["save", path], ["list"], ["show", name]))
    assert not [c for c in text if c != "\n" and unicodedata.category(c) in ("Cc", "Cf")]
    assert name in text or not name.isprintable()
    printed = run(RANKSCOPE, "report", path, "--json").stdout
    assert printed.isascii() and printed.replace("\n", "").isprintable()
    assert json.loads(printed)["phases"][0]["path"] == name


def test_bytes_that_are_not_utf8_are_replaced(tmp_path):
    path = everything().write(tmp_path / "odd.h5")
    with h5py.File(path, "r+") as file:
        file["names/text"][0] = b"caf\xe9"
    assert report(path)["phases"][0]["path"] == "caf\ufffd"


def test_wide_and_long_names_keep_the_columns(tmp_path):
    planted = Synthetic(1)
    for index, name in enumerate(["計算" * 200, "x" * 500, "short"]):
        planted.range(0, name, index * S, S)
    lines = report_text(planted.write(tmp_path / "wide.h5")).splitlines()
    rows = lines[lines.index("Phases, per rank") + 1:][:4]
    assert {sum(1 + (unicodedata.east_asian_width(c) == "W") for c in row) for row in rows} == {100}


def test_a_partial_file_says_so_first(tmp_path):
    planted = stepped(lambda rank, step: MS, status="partial")
    planted.tables["ranks"][1]["lost_events"] = 1234
    first = report_text(planted.write(tmp_path / "partial.h5")).splitlines()[0]
    assert first.startswith("PARTIAL PROFILE") and "1,234 events lost" in first


def test_every_json_key_is_documented(good):
    def keys(value):
        if isinstance(value, dict):
            return set(value).union(*(keys(inner) for key, inner in value.items()
                                      if key not in ("options", "tags", "versions", "hardware")))
        return set().union(*map(keys, value)) if isinstance(value, list) else set()

    result = report(good, "--what-if", "network")
    assert [key for key, section in result.items() if not section] == [
        "worlds", "whole_run_waits", "stacks"]
    result["whole_run_waits"] = report(thinned().write(good.with_name("t.h5")))["whole_run_waits"]
    assert result["whole_run_waits"]["causes"]
    result["stacks"] = report(everything(outcome="running").write(good.with_name("r.h5")))["stacks"]
    manual = (SOURCE / "share/docs/reports.md").read_text().partition("## JSON keys")[2]
    assert keys(result) <= set(re.findall(r"\w+", " ".join(re.findall(r"`(.*?)`", manual))))


def test_any_table_may_be_absent_and_unknown_ones_are_ignored(good, tmp_path):
    path = tmp_path / "changed.h5"
    for table in COLUMNS:
        path.write_bytes(good.read_bytes())
        with h5py.File(path, "r+") as file:
            del file[table]
            file["future/column"] = file["timeline/future"] = [1, 2, 3]
        assert "Findings" in report_text(path), table


def test_a_file_held_open_by_a_writer_can_be_read(good):
    with h5py.File(good, "r+"):
        assert report(good)["run"]["ranks"] == 2


def replace(file, name, values):
    del file[name]
    file[name] = values


@pytest.mark.parametrize("damage, words", [
    (lambda file: file.attrs.modify("format_version", 2), "format_version 2"),
    (lambda file: file.attrs.pop("format"), "not a rankscope profile"),
    (lambda file: replace(file, "timeline/name", [0]), "differ in length"),
    (lambda file: replace(file, "ranks/node", [b"a", b"b"]), "wrong type"),
    (lambda file: replace(file, "ranks/node", [0, 7]), "/ranks/node names a row"),
    (lambda file: replace(file, "phases/parent", [0] * len(file["phases/name"])), "cycle"),
    (lambda file: file["timeline/start_ns"].id.write_direct_chunk((4,), b"junk"), "corrupted"),
])
def test_a_file_with_wrong_contents_gets_one_line(good, tmp_path, damage, words):
    path = tmp_path / "bad.h5"
    path.write_bytes(good.read_bytes())
    with h5py.File(path, "r+") as file:
        damage(file)
    assert words in refusal("report", path)


def test_a_copy_that_stopped_after_any_table_gets_one_line(good, tmp_path):
    with h5py.File(good) as whole:
        for count in range(list(whole).index("traffic") + 1):
            with h5py.File(tmp_path / "half.h5", "w") as copy:
                copy.attrs.update(whole.attrs)
                for name in list(whole)[:count]:
                    group = copy.create_group(name)
                    for column in whole[name]:
                        whole[name].copy(column, group)
            assert "is incomplete" in refusal("report", tmp_path / "half.h5")


@pytest.mark.parametrize("contents, words", [
    (lambda whole: whole[:len(whole) // 2], "truncated"), (lambda whole: whole[:20], "corrupted"),
    (lambda whole: b"", "empty"), (lambda whole: b"rank,time\n" * 999, "not an HDF5 file")])
def test_a_cut_or_foreign_file_gets_one_line(good, tmp_path, contents, words):
    path = tmp_path / "bad.h5"
    path.write_bytes(contents(good.read_bytes()))
    for command in (["report", path], ["compare", path, path], ["record", "save", path]):
        line = refusal(*command)
        assert words in line and str(path) in line


def test_a_text_heap_that_sends_hdf5_into_a_loop_gets_one_line(good, tmp_path):
    whole = bytearray(good.read_bytes())
    first_object = whole.index(b"GCOL") + 16
    whole[first_object:first_object + 16] = bytes(16)
    (tmp_path / "bad.h5").write_bytes(whole)
    assert "corrupted" in refusal("report", tmp_path / "bad.h5")


def test_wrong_usage_gets_one_line(good, tmp_path):
    assert "No such file" in refusal("report", tmp_path / "missing.h5")
    assert "folder" in refusal("report", tmp_path)
    assert "--top" in refusal("report", good, "--top", "0")
    assert "not both" in refusal("report", good, "--json", "--html", tmp_path / "page.html")


@pytest.mark.parametrize("table", ["samples", "stacks", "io", "regions"])
def test_extreme_values_give_a_report_or_one_line(good, tmp_path, table):
    path = tmp_path / "extreme.h5"
    for word in COLUMNS[table].split():
        for value in (-2**63, -1, 0, 2**63 - 1):
            path.write_bytes(good.read_bytes())
            with h5py.File(path, "r+") as file:
                file[table][word.partition(":")[0]][:] = np.int64(value)
            result = run(RANKSCOPE, "report", path, status=None)
            assert (result.returncode, result.stderr.count("\n")) in ((0, 0), (2, 1)), (word, value)


def test_random_damage_gives_a_report_or_one_line(good, tmp_path):
    whole, path, chance = good.read_bytes(), tmp_path / "damaged.h5", random.Random(1)
    statuses = set()
    for _ in range(40):
        start, length = chance.randrange(len(whole)), chance.choice([1, 8, 64, 512])
        path.write_bytes((whole[:start] + chance.randbytes(length) + whole[start + length:]))
        result = run(RANKSCOPE, "report", path, status=None, timeout=60)
        assert (result.returncode, result.stderr.count("\n")) in ((0, 0), (2, 1)), (start, result)
        statuses.add(result.returncode)
    assert 2 in statuses
