"""What the excerpts of a thinned middle show. The first tests' profiles are synthetic."""

import h5py
import pytest
from pytest import approx

from harness import mpirun, profile
from reporting import report
from steps import SCENARIO
from synthetic import MS, S, US, Synthetic

EXCERPTS_S = (200, 400, 600, 800)


def add_mpi_step(planted, start, work, step_ns):
    for rank, work_ns in enumerate(work):
        planted.range(rank, "forces", start, work_ns)
    planted.collective("MPI_Allreduce", [start + work_ns for work_ns in work], start + step_ns)


def add_gpu_step(planted, start, work, step_ns):
    for rank, work_ns in enumerate(work):
        planted.range(rank, "forces", start, 3 * US)
        planted.kernel(rank, "pairs", start + 5 * US, work_ns, launch=start + US)
        planted.kernel(rank, "ncclDevKernel_AllReduce", start + 5 * US + work_ns,
                       step_ns - work_ns - 10 * US, launch=start + 4 * US)
        planted.event(rank, "cudaDeviceSynchronize", "cuda_api", start + 6 * US, step_ns - 7 * US)


def thinned(folder, extra_ms, on_gpus=False):
    """A run of 1,000 s, with 40 s of its start and of its end, and excerpts of 1 s. In the window
    that begins at a given second, `extra_ms` gives each rank's work beyond 40 ms a step."""
    planted = Synthetic(4, gpus_per_node=4 * on_gpus, wall_ns=1000 * S)
    for first_s, length_s in ((0, 40), *((second, 1) for second in EXCERPTS_S), (960, 40)):
        work = [(40 + extra_ms(rank, first_s)) * MS for rank in range(4)]
        step_ns = max(work) + 100 * US
        for rank in range(4):
            planted.add("windows", rank=rank, start_ns=first_s * S, end_ns=(first_s + length_s) * S,
                        excerpt=int(length_s == 1))
        for start in range(first_s * S, (first_s + length_s) * S - step_ns, step_ns):
            (add_gpu_step if on_gpus else add_mpi_step)(planted, start, work, step_ns)
    planted.note("max-size-reached", "the timeline lacks its middle")
    return planted.write(folder / "planted.h5")


def with_mpi_time(path, seconds):
    """Gives each rank that much time in MPI over the whole run."""
    with h5py.File(path, "r+") as file:
        is_mpi = file["names/category"][:][file["summary/name"][:]] == b"mpi"
        for column in ("summary/total_ns", "summary/self_ns"):
            file[column][is_mpi] = [int(each * S) for each in seconds]
    return path


def late(path):
    return [it for it in report(path)["findings"] if it["kind"].startswith("late-")]


def in_the_middle(rank, second):
    return 10 * (rank == 2 and second in EXCERPTS_S)


@pytest.mark.parametrize("on_gpus", [False, True])
def test_a_rank_that_is_late_only_in_the_middle_has_its_phase_and_saving(tmp_path, on_gpus):
    path = thinned(tmp_path, in_the_middle, on_gpus)
    finding, = late(path if on_gpus else with_mpi_time(path, [190, 190, 2, 190]))
    assert (finding["ranks"], finding["phase"], finding["saving_is_estimate"]) == (
        [2], "forces", True)
    assert finding["saving_ns"] == approx(920 * S / 5, rel=0.07)
    assert finding["text"].startswith("In the 1.00 s from ")
    assert "It shows in 4 of the 4 excerpts of the run's middle, from 200 s to 801 s." in (
        finding["evidence"])


def test_exact_totals_bound_the_estimate(tmp_path):
    finding, = late(with_mpi_time(thinned(tmp_path, in_the_middle), [50, 50, 2, 50]))
    assert finding["saving_ns"] == 48 * S


def test_a_rank_that_is_always_late_is_one_finding_for_the_whole_run(tmp_path):
    path = thinned(tmp_path, lambda rank, second: 10 * (rank == 2))
    finding, = late(with_mpi_time(path, [210, 210, 2, 210]))
    assert finding["saving_ns"] == approx(200 * S, rel=0.07)
    assert "of the time kept" in finding["text"]
    assert finding["text"].endswith("if the excerpts are typical.")


def test_ranks_that_are_late_in_different_periods_are_told_apart(tmp_path):
    path = thinned(tmp_path, lambda rank, second: 10 * ((rank, second) in (
        (1, 200), (1, 400), (3, 600), (3, 800))))
    found = late(with_mpi_time(path, [190, 95, 190, 95]))
    assert sorted(it["ranks"] for it in found) == [[1], [3]]
    assert [it["saving_ns"] for it in found] == approx([92 * S] * 2, rel=0.07)


@pytest.mark.parametrize("seconds", [(), (400,)])
def test_one_excerpt_proves_nothing(tmp_path, seconds):
    path = thinned(tmp_path, lambda rank, second: 10 * (rank == 2 and second in seconds))
    assert late(with_mpi_time(path, [190] * 4)) == []


def test_a_stall_whose_cause_was_dropped_is_not_taken_for_communication(tmp_path):
    planted = Synthetic(3, wall_ns=1000 * S)
    for first_s, length_s in ((0, 40), *((second, 1) for second in EXCERPTS_S), (960, 40)):
        for rank in range(3):
            planted.add("windows", rank=rank, start_ns=first_s * S, end_ns=(first_s + length_s) * S,
                        excerpt=int(length_s == 1))
    for second in (10, 970):
        planted.collective("MPI_Allreduce", [second * S] * 3, second * S + MS)
    for rank in (0, 2):
        planted.mpi(rank, "MPI_Barrier", 150 * S, 500 * S, comm=0, sequence=77)
    found = report(planted.write(tmp_path / "planted.h5"))["findings"]
    assert [(it["kind"], it["ranks"]) for it in found] == [("imbalance", [1])]


def test_a_real_run_whose_rank_is_late_only_in_the_middle(tmp_path):
    result, output = profile(
        tmp_path, *mpirun(2, SCENARIO, "push=main", "rounds=1000,1", "0@rounds=2000,1",
                          "1@rounds=2000,6", "rounds=1500,1"), options=["--max-size=2M"])
    assert "excerpts; totals" in output.stderr
    finding = report(result.path)["findings"][0]
    assert (finding["kind"], finding["ranks"], finding["phase"], finding["saving_is_estimate"]) == (
        "late-arrival", [1], "main/work", True)
    assert finding["saving_ns"] == approx(10 * S, rel=0.3)
