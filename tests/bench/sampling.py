"""What metrics and call paths cost the agent and LAMMPS, and what counting costs an I/O call."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import median_with_bounds, read_arguments, show_table, spread  # noqa: E402
from harness import PROGRAMS, RANKSCOPE, Profile, mpirun, profile, run  # noqa: E402
from sampled import agents, call_paths, cpu_ns, melt, series, share_of  # noqa: E402
from turns import SPINNING, Job, lammps_loop_seconds, take_turns  # noqa: E402

ARGUMENTS = read_arguments(__doc__, ("agent", "lammps", "writes"), takes_rounds=True)
QUICK = ARGUMENTS.quick
SETTLING_SECONDS = 1 if QUICK else 3
MEASURED_SECONDS = 1 if QUICK else 10
EVENTS = "mpi,cuda,nvtx"
DEFAULT = f"{EVENTS},metrics,stacks,io,openmp,pytorch"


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
        for ranks in (128,) if QUICK else (128, 2):
            for case, trace in (("events alone", EVENTS), ("with metrics", f"{EVENTS},metrics"),
                                ("default options", DEFAULT))[2 * QUICK:]:
                rows[f"{ranks} idle ranks of 3 threads, {case}"].append(
                    agent_share(folder, ranks, trace))
    show_table(f"agent, percent of one core, {rounds} rounds", rows)


def check_samples(path, cpu_seconds):
    recorded = Profile(path)
    notes = recorded.notes()
    assert not {"cpu-sampling-unavailable", "cpu-samples-lost"} & set(notes), notes
    samples = call_paths(recorded)
    assert share_of(samples, "Verlet::run.*PairLJCut::compute") > 0.3
    assert samples["weight_ns"].sum() > (0.2e9 if QUICK else 0.8e9) * cpu_seconds


def measure_lammps(folder):
    """A rank on each of two cores. The second plain run shows what the method can resolve."""
    rounds = ARGUMENTS.rounds or (1 if QUICK else 31)
    ranks = min(2, len(os.sched_getaffinity(0)))
    plain = mpirun(ranks, *melt(folder, 500 if QUICK else 2000))
    traces = {"cpu": "cpu", "default": DEFAULT, "events and metrics": f"{EVENTS},metrics"}
    commands = {"without rankscope": plain, "the same again": plain,
                **{case: [RANKSCOPE, "run", "-o", folder / case, "--trace", trace, "--", *plain]
                   for case, trace in traces.items()}}
    seconds, sizes = defaultdict(list), []
    for _ in range(rounds):
        jobs = {case: Job(command, folder, SPINNING) for case, command in commands.items()}
        take_turns(jobs.values())
        for case, job in jobs.items():
            seconds[case].append(lammps_loop_seconds(job))
        check_samples(folder / "cpu", ranks * seconds["without rankscope"][-1])
        assert share_of(call_paths(Profile(folder / "default")), "PairLJCut::compute") > 0.2
        sizes.append((folder / "default").stat().st_size /
                     (folder / "events and metrics").stat().st_size)
    print(f"LAMMPS melt, {rounds} rounds of {spread(seconds['without rankscope'], 's')}")
    for case, base in (("the same again", "without rankscope"), ("cpu", "without rankscope"),
                       ("default", "without rankscope"), ("default", "events and metrics")):
        ratios = [ours / theirs for ours, theirs in zip(seconds[case], seconds[base])]
        print(f"  {f'{case} over {base}':40}{median_with_bounds(ratios)}")
    print(f"  {'its file, likewise':40}{median_with_bounds(sizes)}")


def measure_writes(folder):
    rounds = ARGUMENTS.rounds or (1 if QUICK else 21)
    for call, scene in (("write", "timed"), ("fputc", "timed-fputc")):
        plain, added = [], []
        for _ in range(rounds):
            plain.append(float(run(PROGRAMS / "file_calls", scene).stdout))
            recorded, result = profile(folder, PROGRAMS / "file_calls", scene)
            added.append(float(result.stdout) - plain[-1])
            assert recorded.table("io")["calls"].max() == 2_000_000
        print(f"{call} of 1 byte to /dev/null: {median_with_bounds(plain, 1)} ns, "
              f"and {median_with_bounds(added, 1)} ns more when recorded")


for part in ARGUMENTS.parts:
    with tempfile.TemporaryDirectory() as scratch:
        {"agent": measure_agent, "lammps": measure_lammps,
         "writes": measure_writes}[part](Path(scratch))
