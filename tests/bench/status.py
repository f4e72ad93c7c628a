"""How long `rankscope status` takes on many nodes, and what it costs the job."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from cluster import SANDBOX, Cluster  # noqa: E402
from figures import median_with_bounds, read_arguments, spread  # noqa: E402
from harness import LOCAL_MPI, RANKSCOPE, Profile, mpirun, run  # noqa: E402
from sampled import agents, cpu_ns, melt  # noqa: E402
from steps import SCENARIO, Step  # noqa: E402
from turns import Job, lammps_loop_seconds, take_turns  # noqa: E402

ARGUMENTS = read_arguments(__doc__, ("nodes", "lammps"), takes_rounds=True)
CPUS = sorted(os.sched_getaffinity(0))


def measure_nodes():
    if run(SANDBOX, "--check", status=None).returncode != 0:
        return print("many nodes: skipped, since no sandbox cluster can start here")
    nodes, seconds = 2 if ARGUMENTS.quick else 64, []
    with Cluster(nodes=nodes) as cluster:
        step = Step(cluster, SCENARIO, "steps=10", "say=ready", "await=go", nodes=nodes,
                    tasks=nodes).wait_for_ranks(nodes)
        for _ in range(1 + (ARGUMENTS.rounds or (1 if ARGUMENTS.quick else 11))):
            began = time.monotonic()
            found = json.loads(cluster.run("rankscope", "status", step.path, "--json").stdout)
            seconds.append(time.monotonic() - began)
            assert found["run"]["status"] == "complete" and found["run"]["nodes"] == nodes
            time.sleep(len(seconds) * 0.137 % 0.5)  # to meet every phase of the agent's looks
        (step.folder / "go").touch()
        step.finish(timeout=600)
    print(f"a status of {nodes} nodes: {spread(seconds[1:], 's')}; the first {seconds[0]:.2f} s")


def profiled_lammps(folder, steps):
    """The job has one CPU, with its agent. The other stands for the login node."""
    return ["taskset", "-c", CPUS[0], RANKSCOPE, "run", "-o", folder / "p.h5", "--",
            *mpirun(1, "--bind-to", "none", *melt(folder, steps))]


def keep_asking(folder, period, has_ended):
    """Gives the answers' statuses, in a list that grows."""
    def ask():
        due = time.monotonic()
        while not has_ended.wait(max(0, (due := due + period) - time.monotonic())):
            answers.append(run("taskset", "-c", CPUS[-1], RANKSCOPE, "status", folder / "p.h5",
                               env={"HOME": str(folder)}, status=None).returncode)

    answers = []
    thread = threading.Thread(target=ask)
    thread.start()
    return thread, answers


def agent_share(folder, is_asked):
    """Of one core, with the agent's children."""
    def used_ns():
        ours = agents() - others
        fields = [(process / "stat").read_text().rpartition(")")[2].split() for process in ours]
        ticks = sum(int(row[13]) + int(row[14]) for row in fields)
        return cpu_ns(ours) + ticks * 1e9 / os.sysconf("SC_CLK_TCK")

    others, has_ended = agents(), threading.Event()
    with subprocess.Popen(map(str, profiled_lammps(folder, 10**6)), stdout=subprocess.DEVNULL,
                          stderr=subprocess.DEVNULL, cwd=folder,
                          env={**os.environ, **LOCAL_MPI, "HOME": str(folder)}) as job:
        time.sleep(3)
        before_ns, began_ns = used_ns(), time.monotonic_ns()
        thread, answers = keep_asking(folder, 1 if is_asked else 3600, has_ended)
        time.sleep(75)
        has_ended.set()
        thread.join()
        time.sleep(0.5)
        share = (used_ns() - before_ns) / (time.monotonic_ns() - began_ns)
        job.terminate()
    assert answers.count(0) >= 70 * is_asked
    return 100 * share


def measure_lammps():
    if ARGUMENTS.quick:
        return print("What a status costs LAMMPS is measured only at full size.")
    ratios = []
    for _ in range(ARGUMENTS.rounds or 9):
        with tempfile.TemporaryDirectory() as asked, tempfile.TemporaryDirectory() as alone:
            jobs = [Job(profiled_lammps(Path(folder), 15_000), folder, {"HOME": folder})
                    for folder in (asked, alone)]
            has_ended = threading.Event()
            # The job runs for half of the time.
            thread, answers = keep_asking(Path(asked), 2, has_ended)
            take_turns(jobs)
            has_ended.set()
            thread.join()
            assert answers.count(0) >= 3
            assert Profile(Path(asked, "p.h5")).attrs["status"] == "complete"
            ratios.append(lammps_loop_seconds(jobs[0]) / lammps_loop_seconds(jobs[1]))
    print(f"LAMMPS with a status every second, over that with none: {median_with_bounds(ratios)}")
    with tempfile.TemporaryDirectory() as scratch:
        alone, asked = (agent_share(Path(scratch), is_asked) for is_asked in (False, True))
    print(f"the agent takes {asked:.2f}% of a core with them, and {alone:.2f}% without")


for part in ARGUMENTS.parts:
    {"nodes": measure_nodes, "lammps": measure_lammps}[part]()
