"""Nodes with a second interface, which looks the faster but reaches no other node."""

import re

import pytest

from cluster import Cluster, wait_for
from steps import QUICK_TIMEOUTS, SCENARIO, Step


@pytest.fixture(scope="module")
def shared_cluster():
    # Only Slurm knows node1's right address: its name will lead to the other interface.
    nodes = "NodeName=node[1-2] NodeAddr=10.77.0.[1-2] CPUs=2"
    with Cluster(flags=["--unrouted-interface"], slurm_conf=[nodes]) as cluster:
        hosts = cluster.work / "hosts"
        hosts.write_text(cluster.path("/etc/hosts").read_text().replace("77.0.1 ", "78.0.1 "))
        cluster.root("mount", "--bind", hosts, "/etc/hosts", node="node1")
        cluster.environment["OMPI_MCA_btl_tcp_if_include"] = "eth0"
        yield cluster


def assert_whole(step):
    profile = step.finish().profile()
    assert "\n" not in step.messages, step.messages
    assert profile.attrs["status"] == "complete" and profile.attrs["writers"] == 2
    assert [profile.calls(rank)["MPI_Allreduce"] for rank in (0, 1)] == [200, 200]
    assert (profile.table("nodes")["clock_error_ns"] >= 0).all()


def listening(cluster, node):
    sockets = cluster.root("ss", "-Hltnp", node=node).stdout
    return set(re.findall(r"([\d.]+):\d+ .*rankscope-agent", sockets))


@pytest.mark.parametrize("keys", ["", "env=OMPI_MCA_pml=ob1"], ids=["UCX", "Open MPI's TCP"])
def test_agents_and_writers_use_slurms_address_and_listen_on_no_other(cluster, keys):
    cluster.set_plugin_args(keys)
    step = Step(cluster, SCENARIO, "allreduce=200", "say=ready", "await=go").wait_for_ranks()
    wait_for(lambda: listening(cluster, "node2"), "the second agent")
    assert [listening(cluster, node) for node in cluster.nodes] == [{"10.77.0.1"}, {"10.77.0.2"}]
    (step.folder / "go").touch()
    assert_whole(step)


def test_the_others_are_tried_when_a_firewall_closes_that_one(cluster):
    cluster.set_plugin_args(QUICK_TIMEOUTS)
    holder = cluster.path("/run/sandbox/node2.pid").read_text().strip()
    cluster.root("ip", "link", "add", "spare0", "type", "veth", "peer", "name", "spare0", "netns",
                 holder, node="node1")
    for index, node in enumerate(cluster.nodes, 1):
        cluster.root("sh", "-ec", f"ip address add 10.79.0.{index}/24 dev spare0; "
                     "ip link set spare0 up", node=node)
        cluster.root("nft", "-f", "-", node=node, input=f"""table inet wall {{
            chain outgoing {{ type filter hook output priority 0;
                meta skuid {cluster.uid} oifname eth0 ip daddr != 10.77.0.254 drop; }}
            }}""")
    assert_whole(Step(cluster, "env", "OMPI_MCA_btl_tcp_if_include=spare0", SCENARIO,
                      "allreduce=200"))
