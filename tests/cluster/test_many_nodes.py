"""Agents in a tree, and over bad links."""

import pytest

from cluster import Cluster, wait_for
from steps import SCENARIO, Step, assert_nothing_left
from tallies import BOTH


@pytest.mark.parametrize("nodes", [18, pytest.param(64, marks=pytest.mark.slow)])
def test_a_tree_of_agents_writes_one_complete_file(nodes):
    last = f"node{nodes}"
    with Cluster(nodes=nodes, clock_offsets={"node2": 300, last: 1000}) as cluster:
        step = Step(cluster, "--kill-on-bad-exit", f"--profile-max-size={BOTH}", SCENARIO,
                    "allreduce=1", f"{nodes - 1}@sleep=500", "allreduce=9",
                    "3@sleep=500", "steps=1", "say=ready", "await=go", nodes=nodes,
                    tasks=nodes).wait_for_ranks(nodes)

        def first_agents_peers():
            sockets = cluster.root("ss", "-Htnp", node="node1").stdout.splitlines()
            return {line.split()[4].split(":")[0] for line in sockets if "rankscope-agent" in line}

        wait_for(lambda: len(first_agents_peers()) >= 16, "the agents to meet")
        assert first_agents_peers() == {f"10.77.0.{node}" for node in range(2, 18)}
        (step.folder / "go").touch()
        profile = step.finish(timeout=600).profile()
        assert profile.attrs["status"] == "complete" and len(profile.table("nodes")) == nodes
        assert {profile.calls(rank)["MPI_Allreduce"] for rank in range(nodes)} == {10}
        leaf = profile.table("nodes").set_index("hostname").loc[last]
        assert abs(leaf["clock_offset_ns"] - 1000 * 10**9) <= leaf["clock_error_ns"]
        calls = profile.named("timeline").query("text == 'MPI_Allreduce'")
        starts = calls.groupby("rank")["start_ns"].agg(lambda times: times.iloc[1])
        early = starts.index[starts < starts[nodes - 1] - 300e6]
        waits = profile.table("waits").query("max_ns > 250e6")
        assert len(early) > nodes / 2
        assert {(4, 3), *((rank, nodes - 1) for rank in early)} <= set(
            zip(waits["rank"], waits["cause"]))
        assert_nothing_left(cluster)


def put_behind_a_bad_link(cluster, node):
    """Swaps the node's link for a user-space one that delays by 5 ms and loses 1% of packets."""
    number = node.removeprefix("node")
    cluster.root("sh", "-ec", f"""
        ip tuntap add near{number} mode tap
        ip tuntap add far{number} mode tap
        ip link add wire{number} type bridge
        ip link set {node} master wire{number}
        ip link set far{number} master wire{number} up
        ip link set near{number} master eth0 up
        ip link set wire{number} up""")
    cluster.start("dpipe", "vde_plug", f"tap://near{number}", "=", "wirefilter", "-d", "5", "-l",
                  "1",
                  "=", "vde_plug", f"tap://far{number}", root=True)
    wait_for(lambda: cluster.root("bash", "-c", f": </dev/tcp/{node}/6818",
                                  status=None).returncode == 0,
             f"{node} to be reachable")


@pytest.mark.slow
def test_links_with_delay_and_loss():
    with Cluster(nodes=3, clock_offsets={"node3": 1000}) as cluster:
        for node in ("node2", "node3"):
            put_behind_a_bad_link(cluster, node)
        profile = Step(cluster, SCENARIO, "allreduce=20", "flood=50000", nodes=3,
                       tasks=3).finish(timeout=600).profile()
        assert profile.attrs["status"] == "complete"
        assert [profile.calls(rank)["MPI_Send"] for rank in range(3)] == [50000] * 3
        far = profile.table("nodes").iloc[2]
        assert far["clock_error_ns"] >= 5_000_000
        assert abs(far["clock_offset_ns"] - 1000 * 10**9) <= far["clock_error_ns"]
