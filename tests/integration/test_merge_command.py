"""`rankscope merge` on saved parts, whole or damaged, and what happens when it cannot write."""

import os
import resource
import shutil
import subprocess

import numpy as np
import pytest

from harness import LIBRARIES, RANKSCOPE, SOURCE, Profile, mpirun, run
from parts import WRITER, Part

EVENTS = 60_000


@pytest.fixture
def saved(tmp_path):
    """out.h5.parts, as a run on two nodes leaves it."""
    parts = tmp_path / "out.h5.parts"
    random = np.random.default_rng(0)
    for node in (0, 1):
        with Part(parts / "key", [node], index=node, output=str(tmp_path / "out.h5")) as part:
            part.events(start_ns=random.integers(0, 10**9, EVENTS))
    (parts / "key" / "meeting").write_text("not a part")
    return parts


def files_beside(parts):
    return sorted(path.name for path in parts.parent.iterdir() if path != parts)


def refusal(*command, **options):
    lines = run(*command, status=2, **options).stderr.splitlines()
    ours = [line for line in lines if line.startswith("rankscope: ")]
    assert len(ours) == 1, lines
    return ours[0]


def test_it_writes_where_the_run_would_have_and_keeps_older_files(saved):
    output = saved.with_name("out.h5")
    output.write_text("oldest")
    result = run(RANKSCOPE, "merge", saved, umask=0o027)
    assert result.stdout == ""
    assert result.stderr.startswith(f"rankscope: wrote {output} (2 ranks, 2 nodes, 120,000 events")
    assert output.stat().st_mode & 0o777 == 0o640
    run(*mpirun(2, RANKSCOPE, "merge", saved))
    assert files_beside(saved) == ["out.1.h5", "out.2.h5", "out.h5"]
    assert saved.with_name("out.1.h5").read_text() == "oldest"
    assert [Profile(saved.with_name(name)).attrs["writers"] for name in ("out.2.h5", "out.h5")] == [
        1, 2]


def test_merges_at_once_lose_no_file(saved):
    merges = [subprocess.Popen([RANKSCOPE, "merge", saved], stderr=subprocess.DEVNULL)
              for _ in range(4)]
    assert [merge.wait(120) for merge in merges] == [0] * 4
    sizes = [saved.with_name(name).stat().st_size for name in files_beside(saved)]
    assert len(sizes) == 4 and min(sizes) > 100_000


@pytest.mark.parametrize("output, written", [
    ("new/folder/", "new/folder/out.h5"), ("12:30/a.h5", None), ("12:30.h5", None),
    ("/".join(["deep" * 30] * 3), None)])
def test_any_output_path_will_do(saved, output, written):
    run(*mpirun(2, RANKSCOPE, "merge", saved.name, "-o", output), cwd=saved.parent)
    path = saved.parent / (written or output)
    assert len(Profile(path).table("timeline")) == 2 * EVENTS
    assert not list(path.parent.glob("*tmp*"))


def test_a_torn_spool_is_read_to_its_last_good_block_and_the_rest_counted(saved):
    segment = saved / "key" / "node1" / "events.0"
    os.truncate(segment, segment.stat().st_size * 2 // 3)
    stderr = run(*mpirun(2, RANKSCOPE, "merge", saved)).stderr
    profile = Profile(saved.with_name("out.h5"))
    whole, torn = profile.table("timeline")["rank"].value_counts().sort_index()
    assert whole == EVENTS and EVENTS // 3 < torn < EVENTS
    assert profile.attrs["status"] == "partial"
    assert f"{EVENTS - torn:,} events of node1 could not be read" in stderr
    assert "can be deleted" not in stderr and segment.exists()


def test_a_node_without_a_catalog_is_left_out_and_counted(saved):
    (saved / "key" / "node0" / "catalog").write_text("garbage")
    run(RANKSCOPE, "merge", saved)
    profile = Profile(saved.with_name("out.h5"))
    assert profile.attrs["status"] == "partial" and len(profile.table("timeline")) == EVENTS
    assert "its 60,000 events are left out" in profile.notes()["part-unreadable"]


def test_every_writer_tells_its_agent_why_the_merge_failed(saved):
    command = [WRITER, "--output", saved / "key" / "meeting" / "a.h5", "--part"]
    result = run(*mpirun(1, *command, saved / "key" / "node0"), ":",
                 "-n", 1, *command, saved / "key" / "node1", status=2)
    assert result.stderr.count("rankscope: cannot make") == 2


def test_a_partition_that_no_writer_took_is_counted(saved):
    run(WRITER, "--part", saved / "key" / "node0", "--partition", "0/2")
    profile = Profile(saved.with_name("out.h5"))
    assert f"{EVENTS - len(profile.table('timeline')):,} events" in profile.notes()["spool-damaged"]


def test_unusable_input_gets_one_line_that_names_the_cause(saved):
    node = saved / "key" / "node0"
    assert "No such file" in refusal(RANKSCOPE, "merge", saved / "absent")
    (saved / "empty").mkdir()
    assert "holds no saved parts" in refusal(RANKSCOPE, "merge", saved / "empty")
    assert "cannot make" in refusal(RANKSCOPE, "merge", saved, "-o", node / "catalog" / "a.h5")
    os.mkfifo(saved / "pipe")
    assert "not a regular file" in refusal(RANKSCOPE, "merge", saved, "-o", saved / "pipe")
    assert "3 writers were started" in refusal(WRITER, "--expect-writers", 3, saved)
    shutil.copytree(node, saved / "copy" / "node0")
    assert "copies of one node's part" in refusal(RANKSCOPE, "merge", saved)
    shutil.rmtree(saved / "copy")
    with Part(saved / "other", [0], key="other"):
        pass
    assert f"2 runs; merge one at a time: {saved}/key, {saved}/other" in refusal(
        *mpirun(2, RANKSCOPE, "merge", saved))
    os.truncate(node / "catalog", 30)
    assert f"{node}/catalog is damaged" in refusal(RANKSCOPE, "merge", node)
    assert files_beside(saved) == []


@pytest.mark.parametrize("most_bytes", [100, 100_000])
def test_a_full_disk_leaves_the_old_file_and_nothing_else(saved, most_bytes):
    saved.with_name("out.h5").write_text("old")
    message = refusal(RANKSCOPE, "merge", saved, preexec_fn=lambda: resource.setrlimit(
        resource.RLIMIT_FSIZE, (most_bytes, most_bytes)))
    assert "File too large" in message
    assert files_beside(saved) == ["out.h5"] and saved.with_name("out.h5").read_text() == "old"


@pytest.mark.parametrize("fault", ["WATCH_FAIL", "WATCH_KILL"])
def test_one_writers_failure_ends_them_all_and_leaves_no_profile(saved, fault):
    result = run(*mpirun(3, RANKSCOPE, "merge", saved), status=None, timeout=60,
                 env={"LD_PRELOAD": str(LIBRARIES / "libwatch_mpi_io.so"), fault: "1"})
    assert result.returncode != 0
    assert fault == "WATCH_KILL" or result.stderr.count("rankscope: cannot") == 1
    assert "out.h5" not in files_beside(saved)
    run(RANKSCOPE, "merge", saved)
    assert len(Profile(saved.with_name("out.h5")).table("timeline")) == 2 * EVENTS


def test_parts_of_format_1_stay_readable(tmp_path):
    run(RANKSCOPE, "merge", SOURCE / "tests" / "fixtures" / "parts-1", "-o", tmp_path / "out.h5")
    profile = Profile(tmp_path / "out.h5")
    assert profile.attrs["status"] == "complete"
    assert profile.calls(0) == {"MPI_Send": 3} and profile.calls(1) == {"MPI_Recv": 3}
    assert profile.table("messages")[["send_ns", "recv_ns", "bytes", "tag"]].values.tolist() == [
        [100, 150, 8, 7], [200, 250, 8, 7], [300, 350, 8, 7]]
    assert list(profile.table("metrics")["value"]) == [0.5, 0.5]
    assert list(profile.table("samples")["weight_ns"]) == [40, 40]


def test_parts_of_format_2_stay_readable(tmp_path):
    run(RANKSCOPE, "merge", SOURCE / "tests" / "fixtures" / "parts-2", "-o", tmp_path / "out.h5")
    profile = Profile(tmp_path / "out.h5")
    assert profile.attrs["status"] == "complete"
    assert profile.calls(0) == {"MPI_Send": 200, "MPI_Barrier": 200}
    assert profile.calls(1) == {"MPI_Recv": 200, "MPI_Barrier": 200}
    assert profile.table("messages")[["send_ns", "recv_ns", "bytes"]].values.tolist() == [
        [1000 * step + step % 7, 1000 * step + 300 + step % 5, 8 * step] for step in range(200)]
    barriers = profile.table("timeline").query("rank == 1 and sequence >= 0")
    assert list(barriers["sequence"]) == list(barriers["duration_ns"]) == list(range(200))
