"""Metrics and call paths as an ordinary user, from two nodes whose clocks differ."""

import pytest
from pytest import approx

from cluster import Cluster
from harness import PROGRAMS, Profile
from sampled import call_paths, series, share_of


def test_both_nodes_are_sampled_on_one_clock():
    with Cluster(nodes=2, clock_offsets={"node2": 1000}) as cluster:
        cluster.run("srun", "-N2", "--profile-trace=all", "--profile-interval=200ms",
                    "--profile-output=sampled.h5", PROGRAMS / "known_paths", 1, "split")
        recorded = Profile(cluster.work / "sampled.h5")
        metrics = recorded.table("metrics")
        assert metrics["time_ns"].is_monotonic_increasing
        assert metrics["time_ns"].between(0, recorded.run["wall_ns"]).all()
        for rank in (0, 1):
            assert len(series(recorded, "node.memory_used", node=rank)) > 2
            cpu_time = series(recorded, "rank.cpu_time", rank=rank, node=rank)["value"]
            assert cpu_time.iloc[-1] == approx(1e9, rel=0.1)

        refusal = recorded.notes().get("cpu-sampling-unavailable", "")
        if "must be 2 or less" in refusal or "build" in refusal:
            pytest.skip(refusal)
        samples = call_paths(recorded)
        assert samples["time_ns"].between(0, recorded.run["wall_ns"]).all()
        for rank in (0, 1):
            assert share_of(samples[samples["rank"] == rank], "seventy") == approx(0.7, abs=0.05)
