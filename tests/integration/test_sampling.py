"""Metrics and call paths of programs whose behaviour is known, through `rankscope run`."""

import os
import re
import shutil
import sys

import pytest
from pytest import approx

from harness import LIBRARIES, PROGRAMS, SOURCE, mpirun, profile
from sampled import MELT, call_paths, melt, series, share_of

KNOWN_USAGE = PROGRAMS / "known_usage"
KNOWN_PATHS = PROGRAMS / "known_paths"
MIB = 1 << 20


def total(recorded, text, rank=0):
    return series(recorded, text, rank=rank)["value"].iloc[-1]


def sample_paths(folder, *command, options=()):
    recorded, _ = profile(folder, *command, options=["--trace", "cpu,mpi,nvtx", *options])
    if refusal := recorded.notes().get("cpu-sampling-unavailable"):
        pytest.skip(refusal)
    return recorded, call_paths(recorded)


@pytest.fixture(scope="module")
def known(tmp_path_factory):
    """Two ranks that use 1 s, 200 MiB and 100 MiB of I/O each, beside simulated GPUs."""
    nvml = f"LD_LIBRARY_PATH={LIBRARIES / 'simulated_nvml'}"
    return profile(tmp_path_factory.mktemp("known"), *mpirun(2, KNOWN_USAGE, 1, 200, 100),
                   options=["--interval", "100ms", "--env", nvml])[0]


@pytest.mark.parametrize("rank", [0, 1])
def test_known_usage_is_measured_within_a_tenth(known, rank):
    assert total(known, "rank.cpu_time", rank) == approx(1e9, rel=0.1)
    assert total(known, "rank.io_read", rank) == approx(100 * MIB, rel=0.1)
    assert total(known, "rank.io_written", rank) == approx(100 * MIB, rel=0.1)
    resident = series(known, "rank.resident_memory", rank=rank)["value"]
    assert resident.max() == approx(200 * MIB, rel=0.1)
    assert total(known, "rank.peak_resident_memory", rank) == approx(200 * MIB, rel=0.1)


def test_rows_are_in_order_and_counters_never_fall(known):
    rows = known.table("metrics").join(known.table("names"), on="name")
    assert rows["time_ns"].is_monotonic_increasing
    assert rows["time_ns"].between(0, known.run["wall_ns"]).all()
    assert (rows["text"].str.startswith("rank.") == (rows["rank"] >= 0)).all()
    for key, values in rows[rows["metric_kind"] == "counter"].groupby(["name", "rank", "gpu"]):
        assert values["value"].is_monotonic_increasing, key


def test_cpu_time_never_grows_faster_than_the_clock_between_two_rows(tmp_path):
    recorded, _ = profile(tmp_path, "taskset", "-c", min(os.sched_getaffinity(0)), "sh", "-c",
                          "i=0; while [ $i -lt 500000 ]; do i=$((i + 1)); done",
                          options=["--interval", "10m"])
    rows = series(recorded, "rank.cpu_time")
    tick_ns = 10e6  # The kernel counts a running thread's time in ticks.
    assert (rows["value"].diff() - rows["time_ns"].diff()).max() <= tick_ns


def test_a_run_shorter_than_the_interval_has_a_course_of_memory(tmp_path):
    grow = "import time; time.sleep(0.05); kept = b'x' * (100 << 20); time.sleep(1.5)"
    recorded, _ = profile(tmp_path, sys.executable, "-c", grow, options=["--interval", "1m"])
    resident = series(recorded, "rank.resident_memory")["value"]
    assert resident.iloc[0] < 50 * MIB and resident.max() > 100 * MIB and len(resident) < 20


def test_the_manual_gives_every_name_its_unit_and_kind(known, tmp_path):
    sick, _ = profile(tmp_path, "sleep", 0.5, options=[
        "--interval", "100ms", "--env", f"LD_LIBRARY_PATH={LIBRARIES / 'simulated_nvml'}",
        "--env", "SIMULATED_NVML=sick"])
    manual = (SOURCE / "share" / "docs" / "metrics.md").read_text()
    documented = set(re.findall(r"(?m)^\| `(\w+\.\w+)` \| (\w+) \| (gauge|counter) \|", manual))
    recorded = {(name.text, name.unit, name.metric_kind) for each in (known, sick)
                for name in each.table("names").query("category == 'metric'").itertuples()}
    assert recorded <= documented
    assert [name for name, _, _ in documented - recorded
            if not re.search("infiniband|energy|network|nvlink_received", name)] == []


def test_the_node_is_sampled(known):
    cpus = series(known, "cpu.utilization")
    assert set(cpus["cpu"]) <= set(known.table("topology/cpus").index)
    assert cpus["value"].between(0, 100).all() and cpus["value"].max() > 50
    assert series(known, "node.memory_used").groupby("time_ns")["value"].sum().max() > 200 * MIB


def test_simulated_gpus_are_listed_and_sampled(known):
    gpus = known.table("topology/gpus")
    row, = gpus.index[gpus["uuid"] == "GPU-51301a7e-0000-0000-0000-000000000000"]
    assert (gpus["model"][row], gpus["pci"][row]) == ("Simulated GPU 0", "0004:a0:00.0")
    power = series(known, "gpu.power")
    assert len(power) > 2 and set(zip(power["gpu"], power["value"])) == {(row, 250.5)}


def test_children_count_though_the_run_is_shorter_than_the_interval(tmp_path):
    work = f"{KNOWN_USAGE} 0.2 100 20"
    recorded, _ = profile(tmp_path, "bash", "-c", f"{work}; ({work}; true); {work} & wait",
                          options=["--interval", "1h"])
    assert total(recorded, "rank.cpu_time") == approx(0.6e9, rel=0.1)
    assert total(recorded, "rank.io_written") == approx(60 * MIB, rel=0.1)
    assert total(recorded, "rank.peak_resident_memory") == approx(100 * MIB, rel=0.1)


def test_a_killed_rank_keeps_its_samples(tmp_path):
    script = f"{KNOWN_USAGE} 0.3 1 0; sleep 0.5; kill -9 $$"
    recorded, _ = profile(tmp_path, "bash", "-c", script, options=["--interval", "50ms"],
                          status=None)
    assert total(recorded, "rank.cpu_time") == approx(0.3e9, rel=0.15)


def test_a_70_30_split_is_sampled_within_5_points(tmp_path):
    recorded, samples = sample_paths(tmp_path, KNOWN_PATHS, 1.5, "split")
    assert share_of(samples, "main;play;split;seventy") == approx(0.7, abs=0.05)
    assert share_of(samples, "main;play;split;thirty") == approx(0.3, abs=0.05)
    assert samples["weight_ns"].sum() == approx(1.5e9, rel=0.15)
    assert samples["time_ns"].is_monotonic_increasing and set(samples["rank"]) == {0}
    name = recorded.table("names").set_index("text").loc["seventy"]
    assert (name["category"], name["domain"]) == ("function", "known_paths")


@pytest.mark.skipif(not (PROGRAMS / "known_phases").exists(), reason="needs NVTX's headers")
def test_samples_carry_their_phase_to_the_very_end(tmp_path):
    recorded, samples = sample_paths(tmp_path, PROGRAMS / "known_phases")
    phases = recorded.named("phases")["text"]
    for function, phase in (("assemble", "assembling"), ("solve", "solving")):
        inside = samples[samples["path"].str.contains(f"main;{function}")]
        assert {phases.get(row) for row in inside["phase"]} == {phase}


def test_samples_keep_to_the_chosen_ranks(tmp_path):
    _, samples = sample_paths(tmp_path, *mpirun(2, KNOWN_PATHS, 0.2, "split"),
                              options=["--ranks", "1"])
    assert set(samples["rank"][samples["path"].str.contains("split")]) == {1}


@pytest.mark.skipif(not (shutil.which("lmp") and MELT.exists()), reason="needs LAMMPS's examples")
def test_lammps_shows_its_pair_loop_under_verlet_run(tmp_path):
    _, samples = sample_paths(tmp_path, *mpirun(2, *melt(tmp_path, 400)))
    for rank in (0, 1):
        own = samples[samples["rank"] == rank]
        computing = own[own["path"].str.contains("Verlet::run") & ~own["path"].str.contains("MPI_")]
        assert share_of(computing, r"Verlet::run\(int\);LAMMPS_NS::PairLJCut::compute") > 0.5
        assert share_of(own, r"^\[truncated\]") < 0.1


def test_a_ranks_peak_memory_is_not_its_launchers(tmp_path):
    launcher = ("import os, subprocess; ballast = b'x' * 300_000_000; subprocess.run("
                "['sleep', '0.1'], env=dict(os.environ, RANK='0', LOCAL_RANK='0'))")
    result, _ = profile(tmp_path, "/usr/bin/python3", "-c", launcher)
    assert 0 < series(result, "rank.peak_resident_memory", rank=0)["value"].max() < 50e6
