"""Training on GPUs, on synthetic profiles."""

import pytest

from reporting import report
from synthetic import MS, S, US, Synthetic

STEPS = 20


def findings(planted, folder):
    return report(planted.write(folder / "planted.h5"))["findings"]


def add_step(planted, rank, number, start, **parts):
    planted.event(rank, "step", "pytorch", start, sum(parts.values()), domain="PyTorch",
                  payload=number)
    for part, length in parts.items():
        if part != "other":
            planted.event(rank, part, "pytorch", start, length, domain="PyTorch")
        start += length


def test_a_wait_for_the_gpu_is_a_part_of_its_own_and_kernels_belong_to_their_launches(tmp_path):
    planted = Synthetic(1, gpus_per_node=1)
    for number in range(STEPS):
        start = number * 50 * MS
        add_step(planted, 0, number, start, forward=12 * MS, backward=3 * MS, other=35 * MS)
        planted.kernel(0, "layer", start + MS, 10 * MS, launch=start + MS - 2 * US)
        planted.event(0, "Stream sync", "sync", start + 2 * MS, 9 * MS)
        planted.kernel(0, "gradient", start + 13 * MS, 36 * MS, launch=start + 13 * MS - 2 * US)
        planted.event(0, "Stream sync", "sync", start + 16 * MS, 33 * MS)
    parts = report(planted.write(tmp_path / "planted.h5"))["training"]["parts"]
    assert [(part["part"], part["mean_ns"], part["kernels_ns"]) for part in parts] == [
        ("forward", 3 * MS, 10 * MS), ("backward", 3 * MS, 36 * MS), ("GPU wait", 42 * MS, 0),
        ("other", 2 * MS, 0)]


@pytest.mark.parametrize("data_ms, kinds", [(25, ["data-starved"]), (4, [])])
def test_a_starved_loader_is_found_in_a_trial_that_is_mostly_start_up(tmp_path, data_ms, kinds):
    planted = Synthetic(1)
    for number in range(STEPS):
        add_step(planted, 0, number, 6 * S + number * 50 * MS, data=data_ms * MS,
                 forward=(50 - data_ms) * MS)
    found = findings(planted, tmp_path)
    assert [finding["kind"] for finding in found] == kinds
    assert all("50% of the steps' time" in finding["evidence"][0] for finding in found)


@pytest.mark.parametrize("late_ms, ranks", [
    ([25] * STEPS, [[1]]), ([25 * STEPS] + [0] * (STEPS - 1), [])])
def test_so_is_a_rank_that_is_late_step_after_step(tmp_path, late_ms, ranks):
    planted, start = Synthetic(2), 12 * S
    for number, late in enumerate(late_ms):
        end = start + (26 + late) * MS
        for rank in range(2):
            add_step(planted, rank, number, start, other=end - start)
        planted.collective("MPI_Allreduce", [start + 25 * MS, end - MS], end)
        start = end
    assert [finding["ranks"] for finding in findings(planted, tmp_path)] == ranks


@pytest.mark.parametrize("busy_ms, function", [(0, "prepare"), (600, "")])
def test_an_idle_gpu_names_a_function_only_if_it_ran_in_the_gaps(tmp_path, busy_ms, function):
    """The host is in `overlapped` while the GPU works, and that must not be blamed."""
    planted = Synthetic(1, gpus_per_node=1)
    length = (busy_ms + 300) * MS
    for start in range(0, 4 * length, length):
        planted.kernel(0, "solve", start + 2 * US, max(busy_ms * MS, US), launch=start)
        for time in range(0, length, 10 * MS):
            planted.sample(0, start + time, ["overlapped" if time < busy_ms * MS else "prepare"])
    first = findings(planted, tmp_path)[0]
    assert (first["kind"], first["function"]) == ("gpu-idle", function)


def test_an_idle_gpu_before_the_first_step_is_called_start_up(tmp_path):
    planted = Synthetic(1, gpus_per_node=1)
    planted.kernel(0, "Memcpy HtoD", 2 * US, MS, launch=0, category="memcpy")
    for number in range(STEPS):
        start = S + number * 50 * MS
        add_step(planted, 0, number, start, forward=30 * MS, other=20 * MS)
        planted.kernel(0, "layer", start + 30 * MS, 20 * MS, launch=start + 29 * MS)
    assert {finding["phase"]: len(finding["evidence"]) for finding in findings(planted, tmp_path)
            } == {"": 1, "step/forward": 0}


def test_kernels_that_are_shorter_than_their_launches_are_explained(tmp_path):
    planted = Synthetic(1, gpus_per_node=1)
    for start in range(0, 1000 * US, US):
        planted.kernel(0, "tiny", start + 500, 200, launch=start)
    first = findings(planted, tmp_path)[0]
    assert (first["kind"], first["name"]) == ("gpu-idle", "cudaLaunchKernel")
    assert "runs for 200 ns on average, and launching it takes 1.00 us" in first["evidence"][0]
