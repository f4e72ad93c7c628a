"""A step keeps to its own share of a node's disk and GPUs. The GPUs and NVML are simulated."""

import pytest

from cluster import Cluster
from harness import LIBRARIES
from reporting import report
from steps import SCENARIO, Step


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster(gpus=3, clock_offsets={"node2": 500}) as cluster:
        yield cluster


@pytest.mark.parametrize("request_, models", [([], []), (["--gres=gpu:1"], ["Simulated GPU 0"])])
def test_only_the_steps_own_gpus_are_sampled(cluster, request_, models):
    cluster.set_plugin_args(f"env=LD_LIBRARY_PATH={LIBRARIES}/simulated_nvml")
    profile = Step(cluster, *request_, "true", nodes=1, tasks=1).finish().profile()
    gpus = profile.table("topology/gpus")
    assert list(gpus["model"]) == models
    assert set(profile.table("metrics").query("gpu >= 0")["gpu"]) == set(gpus.index)


def gaps(profile, rank):
    windows = profile.table("windows").query("rank == @rank")
    return list(zip(windows["end_ns"][:-1], windows["start_ns"][1:]))


def test_nodes_whose_clocks_differ_keep_the_same_excerpts(cluster):
    profile = Step(cluster, "--profile-max-size=2M", SCENARIO, "0@rounds=8000,1",
                   "1@rounds=8000,3").finish().profile()
    assert gaps(profile, 0) == gaps(profile, 1) and len(gaps(profile, 0)) >= 3
    finding = report(profile.path)["findings"][0]
    assert (finding["ranks"], finding["phase"], finding["saving_is_estimate"]) == (
        [1], "work", True)
    waits = report(profile.path)["whole_run_waits"]
    in_calls = profile.named("summary").query("rank == 0 and text == 'MPI_Allreduce'").iloc[0]
    assert not waits["is_lower_bound"] and finding["saving_ns"] <= waits["waited_ns"][0]
    assert waits["waited_ns"][0] == pytest.approx(in_calls["total_ns"], rel=0.1)


def test_a_node_that_will_be_thinned_has_the_others_begin_their_tally(cluster):
    profile = Step(cluster, "--profile-max-size=261M", SCENARIO, "1@flood=4000000", "allreduce=1",
                   "sleep=2000", "allreduce=1", "1@sleep=1000", "steps=1").finish().profile()
    assert len(profile.table("nodes").query("waits_from_ns > 0 and waits_missed == 0")) == 2
    chief = profile.named("waits").sort_values("total_ns").iloc[-1]
    call = profile.named("timeline").query("rank == 0 and text == 'MPI_Sendrecv'").iloc[0]
    assert list(chief[["rank", "cause", "kind"]]) == [0, 1, "late-sender"]
    assert chief["total_ns"] == pytest.approx(call["duration_ns"], rel=0.1)


def test_what_one_node_has_no_room_for_is_left_out_on_all(cluster):
    profile = Step(cluster, "--profile-max-size=1M", SCENARIO, "steps=2", "sleep=600",
                   "1@flood=500000", "steps=2", "1@flood=500000", "allreduce=1", "sleep=600",
                   "steps=2").finish().profile()
    assert "the spool on node2" in profile.notes()["max-size-reached"]
    exchanges = profile.named("timeline").query("text == 'MPI_Sendrecv'")
    assert {0, 1, 4, 5} <= set(exchanges.query("rank == 1")["tag"])
    windows = profile.table("windows")
    assert gaps(profile, 0) == gaps(profile, 1) != []
    assert all(((windows["start_ns"] < call.start_ns + call.duration_ns)
                & (windows["end_ns"] >= call.start_ns)).any() for call in exchanges.itertuples())
    assert [profile.calls(rank, "summary")["MPI_Sendrecv"] for rank in (0, 1)] == [6, 6]
