"""The kernel holds a greedy agent to its limits, in a QEMU guest with real cgroups."""

import errno
import re

import pytest

from guests import run_in_guest
from harness import Profile

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=[("v2",), ("v1",), ("v2", "sid")], ids=" ".join)
def results(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("guest")
    return run_in_guest(folder, "limits-jobs", "state.txt", *request.param)


@pytest.fixture
def taken(results):
    lines = (results / "greed.txt").read_text().splitlines()
    return {name: int(number) for name, number in map(str.split, lines)}


def test_it_gets_only_its_jobs_cpu_and_gpu_and_few_processes(taken):
    assert taken["cpus"] == 1
    assert (taken["gpu0"], taken["gpu1"]) == (errno.EPERM, errno.ENXIO)
    assert 50 < taken["children"] < 64 + 256 // 8


def test_the_kernel_ends_it_for_its_memory_and_the_job_goes_on(results, taken):
    assert "gibibytes" not in taken
    killed = re.findall(r"Memory cgroup out of memory: Killed process \d+ \((.*?)\)",
                        (results / "kernel.txt").read_text())
    assert set(killed) == {"rankscope-agent"}
    assert (results / "greedy.txt").read_text() == "ready\ndone\n"
    assert "the agent on node1 was killed by signal 9" in (results / "greedy.errors").read_text()
    profile = Profile(results / "greedy.h5")
    assert profile.attrs["status"] == "partial" and profile.calls(0)["MPI_Allreduce"] == 100


def test_a_cancelled_job_has_its_file_and_leaves_no_cgroup(results):
    profile = Profile(results / "cancelled.h5")
    assert (profile.attrs["status"], profile.run["outcome"]) == ("complete", "cancelled")
    assert (results / "left.txt").read_text() == ""
    assert (results / "state.txt").read_text() == "idle\n"
