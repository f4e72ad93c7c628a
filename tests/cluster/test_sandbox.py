"""The sandbox cluster itself: what the other cluster tests and the demo rely on."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from cluster import SANDBOX, Cluster, require_sandbox, wait_for
from harness import run


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2, plugin=None, clock_offsets={"node2": 1000}) as cluster:
        yield cluster


def on_both_nodes(cluster, *command):
    lines = cluster.run("srun", "-N2", "--label", *command).stdout.splitlines()
    return [line.split(": ")[1] for line in sorted(lines)]


def test_tasks_run_as_an_ordinary_user_on_named_nodes(cluster):
    assert on_both_nodes(cluster, "sh", "-c", "echo $(hostname) $(id -un)") == [
        "node1 sandbox", "node2 sandbox"]
    cluster.wait_idle()
    assert "launch task" in cluster.log("node1")


def test_local_folders_are_private_and_work_is_shared(cluster):
    cluster.run("srun", "-w", "node1", "touch", "/var/tmp/mark", "/dev/shm/mark", "mark")
    assert (cluster.work / "mark").exists()
    for local in ("/var/tmp/mark", "/dev/shm/mark"):
        assert cluster.path(local, "node1").exists()
        assert not cluster.path(local, "node2").exists() and not Path(local).exists()


def test_a_node_clock_can_be_offset(cluster):
    first, second = on_both_nodes(cluster, "cut", "-d.", "-f1", "/proc/uptime")
    assert 940 < int(second) - int(first) < 1060


def test_root_reaches_one_node_and_signals_reach_a_started_command(cluster):
    job = cluster.start("srun", "-w", "node2", "tail", "-f", "/dev/null")
    wait_for(lambda: "tail" in cluster.processes("node2").values(), "the task")
    assert "tail" not in cluster.processes("node1").values()
    assert cluster.root("sh", "-c", "hostname; id -u", node="node2").stdout == "node2\n0\n"
    job.send_signal(signal.SIGTERM)
    assert "forcing job termination" in job.communicate(timeout=60)[1]
    cluster.wait_idle()


def test_it_works_below_a_closed_folder_and_gives_the_commands_status(tmp_path):
    require_sandbox()
    checkout = tmp_path / "checkout"
    (checkout / "share" / "scripts").mkdir(parents=True)
    tmp_path.chmod(0o700)
    copy = shutil.copy(SANDBOX, checkout / "share" / "scripts")
    result = run(copy, "--nodes", 1, "--", "srun", "sh", "-c", f"head -n1 {copy}; exit 5",
                 cwd=checkout, status=5)
    assert result.stdout == "#!/bin/bash\n"


def test_killing_the_script_leaves_no_process():
    require_sandbox()
    script = subprocess.Popen(
        [SANDBOX, "--nodes", "1", "--", "sh", "-c", "readlink /proc/self/ns/pid; exec sleep 600"],
        stdout=subprocess.PIPE, text=True)
    namespace = script.stdout.readline().strip()

    def members():
        links = run("sh", "-c", "readlink /proc/[0-9]*/ns/pid", status=None).stdout.split()
        return links.count(namespace)

    assert namespace != os.readlink("/proc/self/ns/pid") and members() > 3
    script.kill()
    script.wait()
    wait_for(lambda: members() <= 1, "the sandbox's processes to end")  # One may await reaping.


@pytest.mark.parametrize("arguments, message", [
    (["--nodes", "0", "--", "true"], "--nodes takes 1 to 250"),
    (["--clock-offset", "node3=1", "--", "true"], "there is no node3"),
    (["--plugin", "/absent.so", "--", "true"], "no plugin at /absent.so"),
    (["--nodes", "2"], "no command"),
])
def test_wrong_usage_is_named(arguments, message):
    assert message in run(SANDBOX, *arguments, status=2).stderr
