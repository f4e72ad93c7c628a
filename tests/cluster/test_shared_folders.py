"""An output folder on a file system that stalls, or that forces its own owner and mode. It is a
real FUSE mount."""

import contextlib
import ctypes
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from cluster import Cluster, require_sandbox, wait_for
from harness import Profile
from steps import QUICK_TIMEOUTS, SCENARIO, Step, assert_nothing_left, names_in, pids, send_signal

CLONE_NEWNS = 0x20000


@pytest.fixture(scope="module")
def mount():
    require_sandbox()
    if not shutil.which("bindfs") or not Path("/dev/fuse").exists():
        pytest.skip("needs bindfs and /dev/fuse")
    assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
    subprocess.run(["mount", "--make-rprivate", "/"], check=True)
    with tempfile.TemporaryDirectory(dir="/tmp") as path:
        folder = Path(path)
        folder.chmod(0o777)
        # As with inherited ACLs: the mode is not the one that was asked for.
        server = subprocess.Popen(["bindfs", "-f", "--perms=g+rX", "-o",
                                   "attr_timeout=0,entry_timeout=0", path, path])
        wait_for(folder.is_mount, "the mount")
        yield folder, server
        subprocess.run(["umount", "--lazy", path], check=True)
        server.kill()
        server.wait()


@pytest.fixture(scope="module")
def shared_cluster(mount):
    with Cluster() as cluster:
        yield cluster


@contextlib.contextmanager
def stalled(server):
    server.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.send_signal(signal.SIGCONT)


def assert_whole(path):
    profile = Profile(path)
    assert profile.attrs["status"] == "complete" and profile.attrs["writers"] == 1
    assert [profile.calls(rank)["MPI_Allreduce"] for rank in (0, 1)] == [200, 200]
    assert not [name for name in names_in(path.parent) if not name.endswith(".h5")]


def test_a_forced_mode_is_no_bar_and_one_writer_writes(cluster, mount):
    step = Step(cluster, SCENARIO, "allreduce=200", folder=mount[0]).finish()
    assert "\n" not in step.messages, step.messages
    assert_whole(step.path)


def test_the_application_runs_to_its_end_while_the_folder_stands_still(cluster, mount):
    folder, server = mount
    with stalled(server):
        step = Step(cluster, f"--profile-output={folder}/stalled.h5", SCENARIO, "allreduce=200",
                    "say=ready").wait_for_ranks()
    step.finish()
    assert_whole(folder / "stalled.h5")


def test_so_does_a_batch_script(cluster, mount):
    folder, server = mount
    work = cluster.folder("batch")
    with stalled(server):
        cluster.run("sbatch", f"--profile-output={folder}/batch.h5", "-N1", "-n2", "--wrap",
                    f"mpirun.openmpi -n 2 {SCENARIO} allreduce=200; touch done", cwd=work)
        wait_for((work / "done").exists, "the script")
    assert_nothing_left(cluster)
    assert_whole(folder / "batch.h5")


def test_an_srun_that_misses_the_closing_lines_still_names_the_file(cluster):
    cluster.set_plugin_args(QUICK_TIMEOUTS)
    step = Step(cluster, SCENARIO, "say=ready", "await=go").wait_for_ranks()
    supervisor = pids(cluster, "rankscope-agent", "node1")[:1]
    send_signal(cluster, "STOP", supervisor)
    (step.folder / "go").touch()
    wait_for(lambda: list(step.folder.glob("p.h5.parts/*/ended")), "srun to wait")
    with stalled(step.srun):
        send_signal(cluster, "CONT", supervisor)
        wait_for(lambda: names_in(step.folder) == ["go", "p.h5"], "the agent to clear up")
    assert step.finish().messages.startswith("rankscope: wrote p.h5;")
