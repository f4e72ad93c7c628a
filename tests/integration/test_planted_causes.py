"""Real programs with a planted cause, from `rankscope run` to the first finding. Costs are held
against the programs' own clock readings, since a loaded machine changes what was planted."""

import json

import numpy as np
from pytest import approx

from harness import RANKSCOPE, mpirun, profile, program, run
from reporting import report

NO_TOOLKIT = "it needs the CUDA Toolkit's headers"


def plant(folder, ranks, *arguments, **options):
    folder.mkdir(exist_ok=True)
    command = mpirun(ranks, program("planted_mpi", NO_TOOLKIT), *arguments)
    return profile(folder, *command, **options)[0].path


def arrivals(folder, ranks):
    return np.array([np.loadtxt(folder / f"arrivals.{rank}") for rank in range(ranks)])


def first_finding(path, *keys):
    finding = report(path)["findings"][0]
    return [finding[key] for key in ("kind", "ranks", *keys)]


def test_a_slow_rank(tmp_path):
    path = plant(tmp_path, 4, "reduce", 10, 40, 120)
    times = arrivals(tmp_path, 4)
    assert first_finding(path, "name", "phase", "cost_ns") == [
        "late-arrival", [3], "MPI_Allreduce", "step/forces",
        approx((times[3] - times).clip(min=0).sum(), rel=0.1)]


def test_a_late_sender(tmp_path):
    path = plant(tmp_path, 2, "send", 10, 20, 100)
    posted, sent = arrivals(tmp_path, 2)
    assert first_finding(path, "name", "phase", "cost_ns") == [
        "late-sender", [1], "MPI_Wait", "step/forces",
        approx((sent - posted).clip(min=0).sum(), rel=0.1)]


def test_a_slow_rank_in_a_halo_exchange_is_charged_for_the_whole_wave(tmp_path):
    path = plant(tmp_path, 5, "halo", 10, 40, 200)
    waited_ns = sum(rank["waited_ns"] for rank in report(path)["ranks"])
    assert waited_ns > 3 * 10 * 160e6, "ranks beyond its two neighbours wait too"
    assert first_finding(path, "phase", "cost_ns") == [
        "late-sender", [4], "step/forces", approx(waited_ns, rel=0.1)]


def test_a_deadlock(tmp_path):
    path = plant(tmp_path, 3, "deadlock", 1, 1, 1, status=None)
    assert first_finding(path, "name", "phase", "cost_ns") == [
        "deadlock", [1, 2], "MPI_Recv", "step", approx(3 * 2e9, rel=0.1)]


def test_an_idle_stream_on_a_simulated_gpu(tmp_path):
    recorded, result = profile(tmp_path, program("planted_idle_gpu", NO_TOOLKIT))
    assert first_finding(recorded.path, "phase", "cost_ns") == [
        "gpu-idle", [0], "load batch", approx(int(result.stdout), rel=0.1)]


def test_a_balanced_run_raises_no_alarm_and_a_slower_phase_fails_compare(tmp_path):
    base, new = (plant(tmp_path / str(ms), 2, "reduce", 5, ms, ms) for ms in (800, 960))
    assert report(base)["findings"] == []
    run(RANKSCOPE, "compare", base, base)
    result = json.loads(
        run(RANKSCOPE, "compare", base, new, "--name", "forces", "--json", status=1).stdout)
    assert result["warnings"][1:] == [] and "command" in result["warnings"][0]
    assert (result["names"][0]["text"], result["names"][0]["change"]) == (
        "forces", approx(0.2, abs=0.02))
