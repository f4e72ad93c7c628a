"""Windows choose the timeline's events. Totals, traffic and pending calls cover the whole run."""

import subprocess
import time

import pytest

from harness import LOCAL_MPI, RANKSCOPE, mpirun, profile
from steps import SCENARIO

SECOND = 10**9


def play(folder, *actions, options, status=0):
    return profile(folder, *mpirun(2, SCENARIO, *actions), options=options, status=status)


def kept_steps(result, rank=0):
    """The numbers of the steps whose exchange is in the timeline."""
    events = result.named("timeline")
    return list(events[(events["text"] == "MPI_Sendrecv") & (events["rank"] == rank)]["tag"])


def assert_whole_run_totals(result, steps):
    for rank in (0, 1):
        assert result.calls(rank, "summary")["MPI_Sendrecv"] == steps
    assert list(result.table("traffic")["messages"]) == [steps, steps]
    assert len(result.table("metrics")) > 0 and result.attrs["status"] == "complete"


def test_delay_and_duration(tmp_path):
    result, _ = play(tmp_path, "steps=150,20", options=["--delay", "2s", "--duration", "500ms"])
    events = result.named("timeline")
    assert (events["start_ns"] + events["duration_ns"]).min() >= 2 * SECOND
    assert events["start_ns"].max() <= 2.5 * SECOND
    steps = kept_steps(result)
    assert 0 < len(steps) <= 26 and steps == list(range(steps[0], steps[-1] + 1))
    windows = result.table("windows")
    assert list(windows["start_ns"]) == [2 * SECOND] * 2
    assert list(windows["end_ns"]) == [2.5 * SECOND] * 2
    assert set(result.table("messages")["tag"]) <= set(steps) | set(kept_steps(result, 1))
    assert_whole_run_totals(result, 150)


def test_a_delay_longer_than_the_run_still_gives_totals_and_says_so(tmp_path):
    result, process = play(tmp_path, "steps=5", "1@sleep=300", "1@abort=3", "receive",
                           options=["--delay", "1h"], status=3)
    assert len(result.table("timeline")) == 0
    assert "3600 s" in result.notes()["window-empty"]
    assert result.notes()["window-empty"] in process.stderr
    assert "MPI_Recv" in list(result.named("pending")["text"])
    assert_whole_run_totals(result, 5)


def test_last(tmp_path):
    result, _ = play(tmp_path, "steps=10", "sleep=3500", "steps=5", options=["--last", "3s"])
    assert kept_steps(result) == [10, 11, 12, 13, 14]
    assert result.table("windows")["start_ns"].min() == result.run["wall_ns"] - 3 * SECOND
    assert_whole_run_totals(result, 15)


def test_last_bounds_the_spool(tmp_path):
    def largest_spool(*options):
        spools = tmp_path / f"spools{len(options)}"
        spools.mkdir()
        actions = ["flood=150000", "sleep=100"] * 40
        process = subprocess.Popen(
            [RANKSCOPE, "run", "--spool-dir", spools, "-o", spools / "p.h5", *options, "--",
             *map(str, mpirun(1, SCENARIO, *actions))], env={"PATH": "/usr/bin", **LOCAL_MPI})
        largest = 0
        while process.poll() is None:
            sizes = subprocess.run(["du", "-sb", "--exclude=scratch", "--exclude=p.h5*", spools],
                                   capture_output=True, text=True).stdout
            largest = max(largest, int(sizes.split()[0]))
            time.sleep(0.1)
        assert process.returncode == 0
        return largest

    assert largest_spool("--last", "200ms") < largest_spool() / 3


@pytest.mark.parametrize("capture, steps", [
    ("nvtx:step", [0, 1, 2, 3, 4, 5]), ("NVTX:step:4", [4, 5]), ("nvtx:step@:1:2", [1, 2])])
def test_capture_by_nvtx_range(tmp_path, capture, steps):
    result, _ = play(tmp_path, "allreduce=3", "steps=6,1", "allreduce=3", options=["--capture",
                                                                                   capture])
    assert kept_steps(result) == kept_steps(result, 1) == steps
    assert result.calls(0) == {"MPI_Sendrecv": len(steps), "step": len(steps)}
    assert len(result.table("windows")) == 2 * len(steps)
    assert sorted(result.table("messages")["tag"]) == sorted(2 * steps)
    assert_whole_run_totals(result, 6)


def test_capture_by_pcontrol(tmp_path):
    result, _ = play(tmp_path, "steps=2", "pcontrol=1", "steps=2", "pcontrol=0", "steps=2",
                     "pcontrol=1", "steps=1", options=["--capture", "pcontrol"])
    assert kept_steps(result) == [2, 3, 6]
    assert_whole_run_totals(result, 7)


def test_a_capture_that_never_starts_says_so(tmp_path):
    result, process = play(tmp_path, "steps=3", options=["--capture", "nvtx:step@other"])
    assert len(result.table("timeline")) == 0
    assert "capture=nvtx:step@other never started" in process.stderr
    assert_whole_run_totals(result, 3)


def test_ranks(tmp_path):
    result, _ = play(tmp_path, "steps=4", options=["--ranks", "1,5-9"])
    assert set(result.table("timeline")["rank"]) == {1} and kept_steps(result, 1) == [0, 1, 2, 3]
    assert list(result.table("ranks")["traced"]) == [0, 1]
    assert_whole_run_totals(result, 4)


def test_past_max_size_the_middle_goes_and_totals_go_on(tmp_path):
    result, process = play(tmp_path, "steps=2", "sleep=600", "flood=1500000", "allreduce=1",
                           "sleep=600", "steps=2", options=["--max-size", "500K"])
    assert "reached max-size, 500 KiB" in process.stderr
    assert kept_steps(result) == [0, 1, 2, 3] and result.calls(0).get("MPI_Send", 0) < 1000000
    assert result.calls(0, "summary")["MPI_Send"] == 1500000
    assert_whole_run_totals(result, 4)


def test_past_max_size_metrics_thin_out_and_reach_the_end(tmp_path):
    result, _ = profile(tmp_path, "sleep", "4", options=["--max-size=1K", "--interval=5ms"])
    times = result.table("metrics")["time_ns"].drop_duplicates()
    assert (times > 3 * 10**9).sum() < (times < 10**9).sum() / 3 and times.max() > 4 * 10**9
    assert "metrics-thinned" in result.notes()
