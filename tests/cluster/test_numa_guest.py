"""Binding on two real NUMA nodes under cgroup v2, in a QEMU guest.

    share/scripts/test --slow -R numa_guest
"""

import pytest

from guests import run_in_guest
from harness import Profile
from placement import View, assert_file_matches, kernel_views

pytestmark = pytest.mark.slow
ONE_TASK_ON_EACH_NODE = [View("0-1", "prefer:0", ["0"]), View("2-3", "prefer:1", ["1"])]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return run_in_guest(tmp_path_factory.mktemp("guest"), "binding-jobs", "state.txt")


def views(results, job):
    return kernel_views((results / f"{job}.txt").read_text())


def test_ranks_and_their_pages_are_on_separate_nodes(results):
    assert [view.cpus for view in views(results, "unprofiled")] == ["0-3", "0-3"]
    assert views(results, "whole") == ONE_TASK_ON_EACH_NODE
    profile = Profile(results / "whole.h5")
    assert_file_matches(profile, ONE_TASK_ON_EACH_NODE)
    assert list(profile.table("ranks")["numa_set"]) == ["0", "1"]
    assert (profile.run["outcome"], profile.attrs["status"]) == ("ok", "complete")


def test_a_half_node_job_stays_in_its_half(results):
    assert views(results, "other")[0].cpus == "0-1"
    assert views(results, "half") == [View("2", "prefer:1", ["1"]), View("3", "prefer:1", ["1"])]
    assert Profile(results / "half.h5").table("nodes")["step_cpuset"][0] == "2-3"


def test_the_profile_is_written_after_scancel(results):
    profile = Profile(results / "cancelled.h5")
    assert profile.run["outcome"] == "cancelled"
    assert_file_matches(profile, ONE_TASK_ON_EACH_NODE)
    assert (results / "state.txt").read_text() == "idle\n"


def test_without_the_plugin_a_signal_reaches_the_command(results):
    assert list(Profile(results / "warned.h5").table("ranks")["signal"]) == [15, 15]
