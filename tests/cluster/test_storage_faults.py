"""Folders that are full, gone or not shared."""

import contextlib
import ctypes
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from cluster import Cluster, require_sandbox
from harness import Profile
from steps import QUICK_TIMEOUTS, SCENARIO, Step, assert_nothing_left, names_in, said

CLONE_NEWNS = 0x20000


@pytest.fixture(scope="module")
def small_folder():
    """A 4 MiB file system that every node sees, mounted for this process and its children only."""
    require_sandbox()
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with tempfile.TemporaryDirectory(dir="/tmp") as path:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m,mode=1777", "tmpfs", path],
                       check=True)
        yield Path(path)
        subprocess.run(["umount", path], check=True)


@pytest.fixture(scope="module")
def shared_cluster(small_folder):
    with Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster, small_folder):
    shared_cluster.set_plugin_args(QUICK_TIMEOUTS)
    yield shared_cluster
    assert_nothing_left(shared_cluster)
    assert not list(small_folder.glob("rankscope*"))
    for path in small_folder.iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()


def fill(folder, leaving=0):
    with open(folder / "filler", "wb", buffering=0) as filler:
        with contextlib.suppress(OSError):
            while True:
                filler.write(bytes(4096))
        filler.truncate(filler.tell() - leaving)


def sends(profile, table="timeline"):
    return [profile.calls(rank, table).get("MPI_Send", 0) for rank in (0, 1)]


def test_a_full_spool_disk_keeps_the_totals_and_counts_the_rest(cluster, small_folder):
    cluster.set_plugin_args(f"{QUICK_TIMEOUTS} spool-dir={small_folder}")
    # Lost samples and long I/O calls would be counted too, and /summary has neither.
    step = Step(cluster, "--profile-trace=mpi,metrics", SCENARIO, "say=ready", "await=go",
                "flood=2500000", "say=done")
    step.wait_for_ranks()
    fill(small_folder)
    (step.folder / "go").touch()
    step.finish()
    assert step.output == "done\n" * 2 and "events were lost" in step.messages
    profile = step.profile()
    assert profile.attrs["status"] == "partial" and sends(profile, "summary") == [2500000] * 2
    for rank, lost in enumerate(profile.table("ranks")["lost_events"]):
        assert sum(profile.calls(rank).values()) + lost == sum(profile.calls(rank,
                                                                             "summary").values())
    assert "No space left" in profile.notes()["spool-failed"]


def test_a_nearly_full_chunk_folder_loses_nothing(cluster, small_folder):
    cluster.set_plugin_args(f"{QUICK_TIMEOUTS} chunk-dir={small_folder}")
    step = Step(cluster, SCENARIO, "say=ready", "await=go", "flood=200000").wait_for_ranks()
    fill(small_folder)
    (step.folder / "go").touch()
    profile = step.finish().profile()
    assert profile.attrs["status"] == "complete" and sends(profile) == [200000] * 2


def test_a_full_chunk_folder_counts_what_it_loses(cluster, small_folder):
    cluster.set_plugin_args(f"{QUICK_TIMEOUTS} chunk-dir={small_folder}")
    fill(small_folder, leaving=16 * 4096)
    step = Step(cluster, SCENARIO, "flood=5000", "say=done").finish()
    assert step.output == "done\n" * 2 and f"{small_folder} was full" in step.messages
    assert step.profile().attrs["status"] == "partial"
    assert (step.profile().table("ranks")["lost_events"] >= 5000).all()


def test_a_chunk_folder_with_no_room_at_all(cluster, small_folder):
    cluster.set_plugin_args(f"{QUICK_TIMEOUTS} chunk-dir={small_folder}")
    fill(small_folder)
    step = Step(cluster, SCENARIO, "allreduce=5", "say=done").finish()
    assert step.output == "done\n" * 2
    assert f"cannot write in {small_folder}: No space left on device" in step.messages
    assert names_in(step.folder) == []


def test_an_output_folder_that_is_full_is_refused(cluster, small_folder):
    fill(small_folder)
    step = Step(cluster, "touch", "ran", folder=small_folder).finish(status=1)
    assert "No space left on device" in step.messages and names_in(small_folder) == ["filler"]


def test_an_output_folder_that_fills_leaves_the_spools_on_the_nodes(cluster, small_folder):
    step = Step(cluster, SCENARIO, "allreduce=200", "sleep=500", "say=ready", "await=go",
                folder=small_folder).wait_for_ranks()
    fill(small_folder)
    (small_folder / "go").touch()
    step.finish()
    assert "no profile was written" in step.messages and "No space left" in step.messages
    assert not list(small_folder.glob("p.h5.tmp*")) and not step.path.exists()
    cluster.wait_idle()
    pattern = re.search(r"in (\S+) on each node; copy those", step.messages)[1]
    assert step.messages.count("run: ") == 1 and "there is no space" in step.messages
    rescue = cluster.folder("rescue")
    for node in cluster.nodes:
        cluster.run("sh", "-c", f"mv {pattern} {rescue}", node=node)
    cluster.run("rankscope", "merge", rescue, "-o", rescue / "p.h5")
    assert Profile(rescue / "p.h5").calls(1)["MPI_Allreduce"] == 200


@pytest.mark.parametrize("calls, kib", [((200, 200), 80), ((200, 200000), 200),
                                        ((200000, 200000), 200)],
                         ids=["both parts fit", "one fits", "none fits"])
def test_too_small_an_output_folder_gives_one_instruction(cluster, small_folder, calls, kib):
    fill(small_folder, leaving=kib << 10)
    step = Step(cluster, SCENARIO, f"0@flood={calls[0]}", f"1@flood={calls[1]}",
                folder=small_folder).finish()
    assert step.messages.count("\n") == 1, step.messages
    cause, instruction = step.messages.splitlines()
    assert "no profile was written" in cause and "No space left on device" in cause
    assert f"there is no space in {small_folder}" in instruction and "run: " in instruction
    cluster.wait_idle()
    rescue = cluster.folder("rescue")
    for node in cluster.nodes:
        gather = f"mv /var/tmp/rankscope-spool-* p.h5.parts/*/node-*-{node} {rescue}"
        cluster.run("sh", "-c", gather, node=node, cwd=small_folder, status=None)
    cluster.run("rankscope", "merge", rescue, "-o", rescue / "p.h5")
    assert sends(Profile(rescue / "p.h5")) == list(calls)


def test_an_output_folder_that_vanishes_is_made_again(cluster):
    step = Step(cluster, "--profile-output=out/p.h5", SCENARIO, "allreduce=200", "sleep=500",
                "say=ready", "await=go").wait_for_ranks()
    shutil.rmtree(step.folder / "out")
    (step.folder / "go").touch()
    assert "wrote out/p.h5" in step.finish().messages
    assert Profile(step.folder / "out" / "p.h5").calls(1)["MPI_Allreduce"] == 200
    assert names_in(step.folder / "out") == ["p.h5"]


@pytest.mark.parametrize("launch", [
    "srun -N2 --profile-output=/var/tmp/p.h5",
    "srun -N2 rankscope run --peer-timeout=3s -o /var/tmp/p.h5 --"])
def test_a_node_that_does_not_share_the_output_folder_writes_its_own_file(cluster, launch):
    result = cluster.run(*launch.split(), SCENARIO, "allreduce=200", node="node1")
    assert "not shared with node2" in said(result.stderr)
    cluster.wait_idle()
    for rank, (node, name) in enumerate([("node1", "p.h5"), ("node2", "p.node2.h5")]):
        copy = cluster.folder("copy") / name
        shutil.move(cluster.path(f"/var/tmp/{name}", node), copy)
        assert Profile(copy).attrs["status"] == "partial"
        assert Profile(copy).calls(rank)["MPI_Allreduce"] == 200
