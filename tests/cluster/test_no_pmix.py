"""A Slurm without a plugin for PMIx, where each task is an MPI world of its own. The writers need
none, since the agents serve them."""

import pytest

from cluster import Cluster
from steps import SCENARIO, Step


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster(slurm_conf=["MpiDefault=none"]) as cluster:
        yield cluster


def alone(*actions):
    """Open MPI would refuse to start if it saw Slurm's variables."""
    return ("env", "-i", "PATH=/usr/bin", "HOME=/nonexistent", "OMPI_MCA_ess_singleton_isolated=1",
            "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self", SCENARIO, *actions)


def assert_whole(profile, outcome):
    assert (profile.attrs["status"], profile.attrs["writers"]) == ("complete", 2)
    assert profile.run["outcome"] == outcome
    assert [profile.calls(rank)["MPI_Allreduce"] for rank in (0, 1)] == [200, 200]


def test_a_job_that_ends_well(cluster):
    step = Step(cluster, *alone("allreduce=200")).finish()
    assert "\n" not in step.messages, step.messages
    assert_whole(step.profile(), "ok")
    assert "MPI_Allreduce" in cluster.run("rankscope", "report", step.path).stdout


def test_a_cancelled_job(cluster):
    step = Step(cluster, *alone("allreduce=200", "say=ready", "await=never")).wait_for_ranks()
    cluster.run("scancel", "--me")
    assert_whole(step.finish(status=None).profile(), "cancelled")
