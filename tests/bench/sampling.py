"""What metrics cost the agent, and what call-path sampling costs LAMMPS.

Usage: sampling.py [--quick] [agent] [lammps]
"""

import contextlib
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from harness import PRIVATE, PROGRAMS, RANKSCOPE, Profile, mpirun, profile, run  # noqa: E402
from sampled import call_paths, melt, series, share_of  # noqa: E402

QUICK = "--quick" in sys.argv
SETTLING_SECONDS = 3
MEASURED_SECONDS = 3 if QUICK else 10


def agents():
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "exe").samefile(PRIVATE / "rankscope-agent"):
                found.add(process)
    return found


def cpu_ns(processes):
    return sum(int(thread.read_text().split()[0])
               for process in processes for thread in process.glob("task/*/schedstat"))


def agent_share(folder, ranks, trace):
    """The percent of one core that the agent takes, in all, once the ranks have started."""
    path = folder / "agent.h5"
    seconds = SETTLING_SECONDS + MEASURED_SECONDS + 2
    command = [RANKSCOPE, "run", "--output", path, "--trace", trace, "--",
               PROGRAMS / "many_ranks", str(ranks), str(seconds)]
    others = agents()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as job:
        assert job.stdout.readline() == b"ready\n"
        time.sleep(SETTLING_SECONDS)
        ours = agents() - others
        began_ns, used_ns = time.monotonic_ns(), cpu_ns(ours)
        time.sleep(MEASURED_SECONDS)
        share = 100 * (cpu_ns(ours) - used_ns) / (time.monotonic_ns() - began_ns)
        errors = job.communicate(timeout=120)[1]
    assert ours and job.returncode == 0, errors
    if "metrics" in trace:
        samples = series(Profile(path), "rank.cpu_time").groupby("rank").size()
        assert len(samples) == ranks and samples.min() >= seconds, samples
    return share


def lammps_seconds(folder, sampled):
    """The time of LAMMPS's own loop, with a rank on each of two cores."""
    ranks = min(2, len(os.sched_getaffinity(0)))
    command = mpirun(ranks, *melt(folder, 500 if QUICK else 4000))
    if sampled:
        recorded, result = profile(folder, *command, options=["--trace", "cpu"])
    else:
        result = run(*command, cwd=folder)
    seconds = float(re.search(r"Loop time of (\S+)", result.stdout)[1])
    if sampled:
        notes = recorded.notes()
        assert not {"cpu-sampling-unavailable", "cpu-samples-lost"} & set(notes), notes
        samples = call_paths(recorded)
        assert share_of(samples, "Verlet::run.*PairLJCut::compute") > 0.3
        assert QUICK or samples["weight_ns"].sum() > 0.5e9 * ranks * seconds
    return seconds


def show(heading, rows):
    print(f"{heading:52}{'median':>9}{'least':>9}{'most':>9}")
    for label, values in rows.items():
        print(f"  {label:50}{statistics.median(values):9.3f}{min(values):9.3f}{max(values):9.3f}")


def measure_agent(folder):
    rounds = 1 if QUICK else 3
    rows = defaultdict(list)
    for _ in range(rounds):
        without = agent_share(folder, 128, "mpi,cuda,nvtx")
        default = agent_share(folder, 128, "mpi,cuda,nvtx,metrics")
        rows["128 ranks of 3 threads, without metrics"].append(without)
        rows["128 ranks of 3 threads, with metrics"].append(default)
        rows["the metrics' part (goal: under 0.5)"].append(default - without)
        rows["2 idle ranks, with metrics (goal: under 0.1)"].append(
            agent_share(folder, 2, "mpi,cuda,nvtx,metrics"))
    show(f"agent, percent of one core, {rounds} rounds", rows)


def measure_lammps(folder):
    rounds = 1 if QUICK else 11
    rows = defaultdict(list)
    for index in range(rounds):
        order = (False, True) if index % 2 == 0 else (True, False)
        seconds = {sampled: lammps_seconds(folder, sampled) for sampled in order}
        rows["seconds without rankscope"].append(seconds[False])
        rows["seconds with trace=cpu"].append(seconds[True])
        rows["ratio (goal: under 1.03)"].append(seconds[True] / seconds[False])
    show(f"LAMMPS melt, {rounds} rounds", rows)


PARTS = {"agent": measure_agent, "lammps": measure_lammps}
for part in [name for name in PARTS if name in sys.argv] or PARTS:
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[part](Path(scratch))
