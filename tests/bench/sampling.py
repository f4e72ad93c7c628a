"""What metrics cost the agent, and what call-path sampling costs LAMMPS."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import median_with_bounds, read_arguments, show_table, spread  # noqa: E402
from harness import PRIVATE, PROGRAMS, RANKSCOPE, Profile, mpirun  # noqa: E402
from sampled import call_paths, melt, series, share_of  # noqa: E402
from turns import SPINNING, Job, lammps_loop_seconds, take_turns  # noqa: E402

ARGUMENTS = read_arguments(__doc__, ("agent", "lammps"), takes_rounds=True)
QUICK = ARGUMENTS.quick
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


def measure_agent(folder):
    rounds = ARGUMENTS.rounds or (1 if QUICK else 3)
    rows = defaultdict(list)
    for _ in range(rounds):
        without = agent_share(folder, 128, "mpi,cuda,nvtx")
        default = agent_share(folder, 128, "mpi,cuda,nvtx,metrics")
        rows["128 ranks of 3 threads, without metrics"].append(without)
        rows["128 ranks of 3 threads, with metrics"].append(default)
        rows["the metrics' part (goal: under 0.5)"].append(default - without)
        rows["2 idle ranks, with metrics (goal: under 0.1)"].append(
            agent_share(folder, 2, "mpi,cuda,nvtx,metrics"))
    show_table(f"agent, percent of one core, {rounds} rounds", rows)


def check_samples(path, cpu_seconds):
    recorded = Profile(path)
    notes = recorded.notes()
    assert not {"cpu-sampling-unavailable", "cpu-samples-lost"} & set(notes), notes
    samples = call_paths(recorded)
    assert share_of(samples, "Verlet::run.*PairLJCut::compute") > 0.3
    assert samples["weight_ns"].sum() > 0.8e9 * cpu_seconds


def measure_lammps(folder):
    """A rank on each of two cores. The second plain run shows what the method can resolve."""
    rounds = ARGUMENTS.rounds or (1 if QUICK else 31)
    ranks = min(2, len(os.sched_getaffinity(0)))
    plain = mpirun(ranks, *melt(folder, 500 if QUICK else 2000))
    path = folder / "sampled.h5"
    commands = {"without rankscope": plain, "the same again": plain,
                "trace=cpu": [RANKSCOPE, "run", "-o", path, "--trace", "cpu", "--", *plain]}
    seconds = defaultdict(list)
    for _ in range(rounds):
        jobs = {case: Job(command, folder, SPINNING) for case, command in commands.items()}
        take_turns(jobs.values())
        for case, job in jobs.items():
            seconds[case].append(lammps_loop_seconds(job))
        check_samples(path, ranks * seconds["without rankscope"][-1])
    base = seconds.pop("without rankscope")
    print(f"LAMMPS melt, {rounds} rounds of {spread(base, 's')}; ratios within a round")
    for case, taken in seconds.items():
        ratios = [ours / theirs for ours, theirs in zip(taken, base)]
        print(f"  {case:16}{median_with_bounds(ratios)}, "
              f"all {min(ratios):.3f} to {max(ratios):.3f}")


for part in ARGUMENTS.parts:
    with tempfile.TemporaryDirectory() as scratch:
        {"agent": measure_agent, "lammps": measure_lammps}[part](Path(scratch))
