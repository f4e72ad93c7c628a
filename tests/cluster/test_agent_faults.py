"""When an agent, a writer or a node fails, the application is unharmed and no data is lost."""

import re
import subprocess
import time

import pytest

from cluster import Cluster, wait_for
from steps import (QUICK_TIMEOUTS, SCENARIO, Step, assert_nothing_left, leftovers, names_in, pids,
                   send_signal)

AGENT = "rankscope-agent"


@pytest.fixture
def cluster(cluster):
    cluster.set_plugin_args(f"{QUICK_TIMEOUTS} merge-timeout=60s")
    return cluster


def paused_step(cluster, *flags, then=()):
    """Its ranks have made 100 calls, which a checkpoint has saved, and will make 100 more."""
    step = Step(cluster, *flags, SCENARIO, "allreduce=100", "say=ready", "await=go",
                "allreduce=100",
                *then, "say=done").wait_for_ranks()
    drained = time.time() + 0.3
    for node in cluster.nodes:
        (catalog,) = cluster.path("/var/tmp", node).glob("rankscope-spool-*/catalog")
        wait_for(lambda: catalog.stat().st_mtime > drained, "a checkpoint")
    return step


def resume(step):
    (step.folder / "go").touch()
    assert step.finish().output == "done\n" * 2
    return step


def allreduces(profile):
    return [profile.calls(rank).get("MPI_Allreduce", 0) for rank in (0, 1)]


def test_a_killed_agent_leaves_a_partial_file_and_its_part(cluster):
    # More events than a ring holds: the rank must give up on its agent, and go on.
    step = paused_step(cluster, then=["1@flood=300000"])
    send_signal(cluster, "KILL", pids(cluster, AGENT, "node2")[1:])
    resume(step)
    assert "the agent on node2 was killed by signal 9" in step.messages
    assert step.profile().attrs["status"] == "partial" and allreduces(step.profile()) == [200, 0]
    assert "node2" in step.profile().notes()["agent-missing"]
    merged = step.merge_as_advised()
    assert merged.attrs["status"] == "partial" and allreduces(merged) == [200, 100]


def test_a_killed_first_agent_still_gives_a_file_of_every_part(cluster):
    step = paused_step(cluster)
    send_signal(cluster, "KILL", pids(cluster, AGENT, "node1")[1:])
    resume(step)
    assert "the agent on node1 was killed by signal 9" in step.messages
    assert allreduces(step.profile()) == [100, 200] and names_in(step.folder) == ["go", "p.h5"]


def test_an_agent_killed_with_its_supervisor_leaves_its_spool_on_the_node(cluster):
    step = paused_step(cluster)
    send_signal(cluster, "KILL", pids(cluster, AGENT, "node1"))
    resume(step)
    assert "the first node's agent stopped answering" in step.messages
    cluster.wait_idle()
    pattern, parts = re.search(r"in (\S+); copy that into (\S+)", step.messages).groups()
    assert [name[:15] for name in leftovers(cluster)] == ["rankscope-spool"]
    cluster.run("sh", "-c", f"mv {pattern} {parts}", node="node1")
    assert allreduces(step.merge_as_advised()) == [100, 200]


@pytest.mark.parametrize("node, kept", [("node1", [100, 200]), ("node2", [200, 100])])
def test_a_stopped_agent_is_ended_by_its_supervisor(cluster, node, kept):
    step = paused_step(cluster)
    send_signal(cluster, "STOP", pids(cluster, AGENT, node)[1:])
    resume(step)
    assert f"the agent on {node} stopped answering" in step.messages
    assert allreduces(step.profile() if node == "node1" else step.merge_as_advised()) == kept


@pytest.mark.slow
def test_the_epilog_ends_a_stopped_supervisor(cluster):
    cluster.set_plugin_args(f"{QUICK_TIMEOUTS} merge-timeout=8s")
    step = paused_step(cluster)
    send_signal(cluster, "STOP", pids(cluster, AGENT, "node2"))
    resume(step)
    assert "the agent on node2 was lost" in step.messages
    assert allreduces(step.merge_as_advised()) == [200, 100]
    assert "passed merge-timeout" in cluster.log("node2")


def test_the_epilog_stays_within_slurms_timeout():
    with Cluster(slurm_conf=["PrologEpilogTimeout=8"]) as cluster:
        step = paused_step(cluster)
        send_signal(cluster, "STOP", pids(cluster, AGENT, "node2"))
        cluster.run("scancel", "--me")
        cluster.wait_idle()  # Past the timeout, Slurm would drain the node.
        assert "passed merge-timeout or the epilog's own" in cluster.log("node2")
        assert not pids(cluster, AGENT, "node2")
        assert list(step.folder.glob("p.h5.parts/*/node-1-node2/catalog"))


def test_no_exit_status_is_lost_while_the_agent_is_busy(cluster):
    cluster.set_plugin_args()
    step = Step(cluster, "--overcommit", "--mpi=none", "--profile-trace=none", "sh", "-c",
                "echo ready; read line; exit 3", nodes=1, tasks=400, stdin=subprocess.PIPE)
    step.wait_for_ranks(400)
    agents = pids(cluster, AGENT, "node1")
    send_signal(cluster, "STOP", agents)
    step.srun.stdin.write("\n")
    step.srun.stdin.flush()
    wait_for(lambda: not pids(cluster, "slurmstepd", "node1"), "the tasks to end")
    send_signal(cluster, "CONT", agents)
    assert list(step.finish(status=3).profile().table("ranks")["exit_code"]) == [3] * 400


def test_agents_that_are_cut_off_lose_nothing(cluster):
    step = paused_step(cluster)
    sockets = cluster.root("ss", "-Htnp", node="node2").stdout
    ports = ",".join(re.findall(rf":(\d+) +10\.77\.0\.1:\d+ .*{AGENT}", sockets))
    cluster.root("nft", "-f", "-", node="node2", input=f"""table inet cut {{
        chain incoming {{ type filter hook input priority 0; tcp dport {{ {ports} }} drop; }}
        chain outgoing {{ type filter hook output priority 0; tcp sport {{ {ports} }} drop; }}
        }}""")
    try:
        resume(step)
    finally:
        cluster.root("nft", "delete", "table", "inet", "cut", node="node2")
    assert "the agent on node2 was lost" in step.messages
    assert step.profile().attrs["status"] == "partial"
    merged = step.merge_as_advised()
    assert merged.attrs["status"] == "complete" and allreduces(merged) == [200, 200]


@pytest.mark.parametrize("node", ["node1", "node2"])
def test_after_a_killed_writer_the_first_node_merges_alone(cluster, node):
    step = paused_step(cluster)
    killer = cluster.start("sh", "-c", f"""
        until pid=$(pgrep -P {pids(cluster, AGENT, node)[1]} -f rankscope-write[r]); do :; done
        kill -KILL $pid""", root=True)
    resume(step)
    assert killer.wait() == 0
    assert f"a writer on {node} was killed by signal 9" in step.messages
    cluster.wait_idle()
    assert names_in(step.folder) == ["go", "p.h5"] and "rankscope merge" not in step.messages
    assert step.profile().attrs["status"] == "complete" and allreduces(step.profile()) == [200, 200]


@pytest.mark.parametrize("setting, writers", [
    ("OMPI_MCA_pml_ucx_tls=none", 2), ("OMPI_MCA_pml=none", 1)])
def test_a_file_whatever_transports_open_mpi_has(cluster, setting, writers):
    cluster.set_plugin_args(f"{QUICK_TIMEOUTS} env={setting}")
    profile = Step(cluster, SCENARIO, "allreduce=200").finish().profile()
    assert allreduces(profile) == [200, 200] and profile.attrs["writers"] == writers


def test_merge_timeout_passes(cluster):
    cluster.set_plugin_args(f"{QUICK_TIMEOUTS} merge-timeout=10ms")
    step = Step(cluster, SCENARIO, "allreduce=200").finish()
    assert "longer than merge-timeout, 10.0 ms" in step.messages
    assert names_in(step.folder) == ["p.h5.parts"]
    assert allreduces(step.merge_as_advised()) == [200, 200]


def test_a_dead_node():
    with Cluster(plugin_args=QUICK_TIMEOUTS, slurm_conf=["KillWait=1"]) as cluster:
        step = paused_step(cluster)
        send_signal(cluster, "KILL", list(cluster.processes("node2")))
        cluster.root("scontrol", "update", "node=node2", "state=down", "reason=dead")
        profile = step.finish(status=None).profile()
        assert "outcome: node_fail" in step.messages and "node2 was lost" in step.messages
        assert profile.attrs["status"] == "partial" and allreduces(profile) == [100, 0]
        wait_for(lambda: cluster.run("sinfo", "-hn", "node1", "-o", "%T").stdout == "idle\n",
                 "node1")


@pytest.mark.parametrize("node", ["node1", "node2"])
def test_a_node_without_the_plugin(node):
    with Cluster(plugin_args=QUICK_TIMEOUTS, no_plugin_on=[node]) as cluster:
        step = Step(cluster, SCENARIO, "allreduce=200", "say=done").finish()
        assert step.output == "done\n" * 2 and "the plugin may be missing" in step.messages
        profile = step.merge_as_advised() if node == "node1" else step.profile()
        assert profile.attrs["status"] == "partial"
        assert allreduces(profile) == ([0, 200] if node == "node1" else [200, 0])
        assert_nothing_left(cluster)
