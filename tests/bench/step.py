"""What a step pays: start and end under Slurm, clocks, short children, and memory on a node."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from cluster import SANDBOX, Cluster  # noqa: E402
from figures import read_arguments, spread  # noqa: E402
from harness import LOCAL_MPI, PRIVATE, RANKSCOPE, Profile, mpirun, profile, run  # noqa: E402
from steps import SCENARIO  # noqa: E402

ARGUMENTS = read_arguments(__doc__, ("empty", "children", "memory"))
QUICK = ARGUMENTS.quick
ROUNDS = 3 if QUICK else 15
OFFSET_NS = 1000 * 10**9


def empty():
    if run(SANDBOX, "--check", status=None).returncode != 0:
        return print("empty step: skipped, since no sandbox cluster can start here")
    step = "date +%s%N; srun {} -N2 date +%s%N | sort | tail -n 1; date +%s%N"
    script = f"{step.format('')}; {step.format('--profile=all')}; " * ROUNDS
    with Cluster(clock_offsets={"node2": 1000}) as cluster:
        times = [int(line) for line in cluster.run("salloc", "-N2", "sh", "-c",
                                                   script).stdout.split()]
        errors = [abs(Profile(path).table("nodes")["clock_offset_ns"][1] - OFFSET_NS)
                  for path in cluster.work.glob("*.h5")]
    assert len(errors) == ROUNDS
    rounds = [times[start:start + 6] for start in range(0, len(times), 6)]
    for label, moment in (("before the application starts", 1), ("in all", 2)):
        plain = [row[moment] - row[0] for row in rounds]
        added = [row[3 + moment] - row[3] - base for row, base in zip(rounds, plain)]
        print(f"empty step on 2 nodes, {label}: {spread(plain, 'ms', 0, 1e-6)}, "
              f"and {spread(added, 'ms', 0, 1e-6)} more when profiled")
    print(f"error of a 1,000 s clock offset: {spread(errors, 'us', 2, 1e-3)}")


def children():
    count = 300 if QUICK else 2000
    command = ["sh", "-c", f"date +%s%N; for n in $(seq {count}); do /bin/true; done; date +%s%N"]

    def each_ns(result):
        start, end = map(int, result.stdout.split())
        return (end - start) / count

    with tempfile.TemporaryDirectory() as folder:
        pairs = [(each_ns(run(*command)), each_ns(profile(folder, *command)[1]))
                 for _ in range(min(ROUNDS, 7))]
    added = [ours - plain for plain, ours in pairs]
    print(f"a child that runs /bin/true: {spread([plain for plain, _ in pairs], 'us', 0, 1e-3)}, "
          f"and {spread(added, 'us', 0, 1e-3)} more when profiled")


def resident_bytes_of_our_programs():
    total = 0
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if Path(os.readlink(process / "exe")).parent == PRIVATE:
                total += int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    return total


def memory():
    for events in (10**6, 10**7) if QUICK else (10**7, 10**8):
        with tempfile.TemporaryDirectory() as folder:
            command = [RANKSCOPE, "run", "-o", "p.h5", "--",
                       *mpirun(2, SCENARIO, f"allreduce={events // 20}",
                               f"flood={events * 9 // 20}")]
            process = subprocess.Popen(map(str, command), cwd=folder, stderr=subprocess.DEVNULL,
                                       env={**os.environ, **LOCAL_MPI})
            peak = 0
            while process.poll() is None:
                peak = max(peak, resident_bytes_of_our_programs())
                time.sleep(0.05)
            calls = Profile(Path(folder, "p.h5")).named("summary").set_index("text")["calls"]
            assert calls[["MPI_Allreduce", "MPI_Send"]].sum() == events
            assert Profile(Path(folder, "p.h5")).attrs["status"] == "complete"
        print(f"supervisor, agent and writers at {events:,} events: "
              f"at most {peak >> 20} MiB resident")


if __name__ == "__main__":
    for part in (empty, children, memory):
        if part.__name__ in ARGUMENTS.parts:
            part()
