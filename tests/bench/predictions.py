"""Plants a delay, predicts what removing it saves, removes it, and measures.

A run's length is from the end of MPI_Init to the last rank's MPI_Finalize, since start-up varies by
more than the errors. The GPU shape needs RANKSCOPE_TEST_TRACES, and plants its delay in a
real trace.
"""

import json
import os
import statistics
import sys
import tarfile
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import read_arguments  # noqa: E402
from harness import RANKSCOPE, Profile, mpirun, profile, run  # noqa: E402
from reporting import report  # noqa: E402
from scripts import record, repeated  # noqa: E402

QUICK = read_arguments(__doc__).quick
# LAMMPS computes, so its time wanders with the machine's speed, and it takes more rounds.
ROUNDS, LAMMPS_ROUNDS, STEPS = (1, 1, 4) if QUICK else (3, 15, 12)


def each_step(*steps):
    return repeated(*steps, times=STEPS)


def halo(rank, work):
    left, right = (rank - 1) % 4, (rank + 1) % 4
    return f"irecv:{left} irecv:{right}/1 {work} isend:{right} isend:{left}/1 waitall"


# In each, EXTRA stands for the delay.
SHAPES = {
    "a straggler": each_step(*["solve=30 allreduce"] * 3, "solve=30 EXTRA allreduce"),
    "a masked delay": each_step("solve=30 allreduce", "solve=70 allreduce",
                                "solve=30 EXTRA allreduce"),
    "a delay that costs nothing": each_step("solve=120 allreduce", "solve=30 EXTRA allreduce"),
    "a pipeline": each_step("make=40 send:1", "recv:0 filter=20 EXTRA send:2",
                            "recv:1 filter=50 send:3", "recv:2 store=20"),
    "a synchronous pipeline": each_step("make=20 EXTRA ssend:1", "recv:0 filter=50 ssend:2",
                                        "recv:1 store=30"),
    "a halo": each_step(halo(0, "solve=30"), halo(1, "solve=30 EXTRA"), halo(2, "solve=30"),
                        halo(3, "solve=45")),
    "a farm": [*repeated("recv:any reply", times=3 * STEPS), *each_step(
        "task=40 send:0 recv:0", "task=30 EXTRA send:0 recv:0", "task=55 send:0 recv:0")],
    "overlapped communication": each_step("solve=20 iallreduce inner=50 wait",
                                          "solve=20 EXTRA iallreduce inner=10 wait"),
    "polling with sleeps": each_step("solve=30 iallreduce nap", "solve=20 EXTRA iallreduce nap"),
    "a late root": each_step("read=10 EXTRA bcast solve=20 barrier",
                             *["solve=25 bcast solve=40 barrier"] * 2),
    "two communicators": [f"split:{rank // 2} {script}" for rank, script in enumerate(each_step(
        "solve=20 EXTRA allreduce", "solve=20 allreduce", "solve=50 allreduce",
        "solve=9 allreduce"))],
    "a delay in every third step": [" ".join(
        f"solve=40 {'EXTRA' if rank and step % 3 == 0 else ''} allreduce" for step in range(STEPS))
        for rank in range(2)],
    "threads": ["{ " + each_step("make=20 EXTRA send:1")[0] + " } join",
                "{ " + each_step("recv:0 use=35")[0] + " } join"],
}

LAMMPS = """units lj
lattice fcc 0.8442
region box block 0 28 0 10 0 10
region liquid block 0 18 0 10 0 10
boundary f p p
processors * 1 1
create_box 1 box
create_atoms 1 region liquid
mass 1 1.0
velocity all create 0.7 87287
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
fix 2 all wall/reflect xlo EDGE xhi EDGE
{balancer}
run {steps}
"""


def length_ns(path):
    events = Profile(path).events()
    inits = events[events["text"].str.startswith("MPI_Init")]
    return (events.query("text == 'MPI_Finalize'")["start_ns"].max()
            - (inits["start_ns"] + inits["duration_ns"]).max())


def saving_ns(path, change):
    return report(path, "--what-if", change)["what_if"]["saving_ns"]


def of_scripts(folder, scripts):
    slow, fast = (record(folder / name, *(script.replace("EXTRA", extra) for script in scripts))
                  for name, extra in (("slow", "extra=60"), ("fast", "")))
    return length_ns(slow), saving_ns(slow, "phase=extra"), length_ns(fast)


def of_lammps(folder):
    paths = []
    for name, balancer in (("uneven", ""), ("balanced", "balance 1.0 shift x 20 1.0")):
        (folder / name).mkdir()
        (folder / name / "in").write_text(
            LAMMPS.format(balancer=balancer, steps=100 if QUICK else 500))
        command = mpirun(2, "lmp", "-in", "in", "-log", "none")
        paths.append(profile(folder / name, *command)[0].path)
    return length_ns(paths[0]), saving_ns(paths[0], "balance"), length_ns(paths[1])


def delay_last_rank(traces, delay_us):
    """Pauses the last rank's host just before a launch that every other rank's host and GPU are
    waiting for. So all that follows moves, on every rank, and nothing else changes."""
    def spans(trace, category, time):
        return any(event.get("cat") == category and event["ts"] < time < event["ts"] + event["dur"]
                   for event in trace["traceEvents"])

    launch = min((event for event in traces[-1]["traceEvents"]
                  if event.get("cat") == "cuda_runtime" and "Launch" in event["name"] and all(
                      spans(trace, category, event["ts"] - 1) for trace in traces[:-1]
                      for category in ("kernel", "cuda_runtime"))), key=lambda event: event["ts"])
    time = launch["ts"] - 1
    for event in (event for trace in traces for event in trace["traceEvents"] if "dur" in event):
        if event["ts"] >= time:
            event["ts"] += delay_us
        elif event["ts"] + event["dur"] > time:
            event["dur"] += delay_us
    traces[-1]["traceEvents"].append({**launch, "cat": "user_annotation", "name": "extra",
                                      "ts": time, "dur": delay_us, "args": {}})


def of_gpu_trace(folder):
    [archive] = Path(os.environ["RANKSCOPE_TEST_TRACES"]).glob("dlrm-8-ranks/*.tar.gz")
    with tarfile.open(archive) as files:
        traces = [json.load(files.extractfile(name))
                  for name in sorted(files.getnames()) if name.endswith(".json")]
    run(RANKSCOPE, "import", archive, "-o", folder / "fast.h5")
    delay_last_rank(traces, 10_000)
    (folder / "traces").mkdir()
    for rank, trace in enumerate(traces):
        (folder / "traces" / f"rank{rank}.json").write_text(json.dumps(trace))
    run(RANKSCOPE, "import", folder / "traces", "-o", folder / "slow.h5")
    slow, fast = (Profile(folder / name).run["wall_ns"] for name in ("slow.h5", "fast.h5"))
    return slow, saving_ns(folder / "slow.h5", "phase=extra"), fast


def main():
    cases = {name: lambda folder, scripts=scripts: of_scripts(folder, scripts)
             for name, scripts in SHAPES.items()}
    cases["LAMMPS, then with its balancer"] = of_lammps
    if "RANKSCOPE_TEST_TRACES" in os.environ:
        cases["a real 8-GPU trace"] = of_gpu_trace
    print(f"{'medians, in ms':32}{'run':>8}{'predicted':>11}{'measured':>10}{'error':>8}")
    errors = []
    for name, case in cases.items():
        rounds = []
        for _ in range(LAMMPS_ROUNDS if case is of_lammps else ROUNDS):
            with tempfile.TemporaryDirectory() as folder:
                rounds.append(case(Path(folder)))
        errors.append(abs(statistics.median(
            (predicted - (slow - fast)) / slow for slow, predicted, fast in rounds)))
        slow, predicted, measured = (statistics.median(values) / 1e6 for values in zip(*(
            (slow, predicted, slow - fast) for slow, predicted, fast in rounds)))
        print(f"{name:32}{slow:8.1f}{predicted:11.1f}{measured:10.1f}{errors[-1]:8.1%}", flush=True)
    print(f"error as a share of the run: median {statistics.median(errors):.1%}, "
          f"worst {max(errors):.1%}, of {len(errors)} shapes")


main()
