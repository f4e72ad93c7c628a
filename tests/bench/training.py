"""What recording costs a PyTorch step, beside torch.profiler, and the agent's memory over a run."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import median_with_bounds, read_arguments, spread  # noqa: E402
from harness import RANKSCOPE, SOURCE, Profile  # noqa: E402
from sampled import agents, cpu_ns  # noqa: E402
from turns import Job, take_turns  # noqa: E402

ARGUMENTS = read_arguments(__doc__, ("step", "parts", "memory"), takes_rounds=True)
PYTHON = SOURCE / ".deps/pytorch/bin/python"
ENV = {"GLOO_SOCKET_IFNAME": "lo"}
AROUND = [RANKSCOPE, "run", "-o", "profile.h5", "--"]
ONE_CPU = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
WARM_UP = 5


def training(ranks, *arguments):
    start = " ".join(map(str, (PYTHON, SOURCE / "tests/programs/pytorch/timed.py", *arguments)))
    return ["sh", "-c", "".join(f"RANK={rank} WORLD_SIZE={ranks} {start} & "
                                for rank in range(ranks)) + "wait"]


def check_counts(folder, ranks, steps):
    for rank in range(ranks):
        calls = Profile(folder / "profile.h5").calls(rank, "summary")
        assert calls["step"] == calls["backward"] == WARM_UP + steps <= calls["gloo:all_reduce"]


def timed_rounds(commands, ranks, steps, rounds):
    """The seconds that a step takes, by case and round."""
    seconds = defaultdict(list)
    for _ in range(ARGUMENTS.rounds or rounds):
        with tempfile.TemporaryDirectory() as scratch:
            jobs = {case: Job(command, Path(tempfile.mkdtemp(dir=scratch)), ENV)
                    for case, command in commands.items()}
            take_turns(jobs.values())
            for case, job in jobs.items():
                taken = job.seconds_between(job.when_printed("begin"), job.when_printed("end"))
                seconds[case].append(taken / steps)
            check_counts(jobs["rankscope"].cwd, ranks, steps)
    return seconds


def measure_step():
    """The agent has a CPU to itself. The second plain run shows what the method can resolve."""
    steps = 10 if ARGUMENTS.quick else 300
    plain = ONE_CPU + training(1, steps, 240)
    commands = {"no tool": plain, "rankscope": AROUND + plain}
    if not ARGUMENTS.quick:
        commands.update({"the same again": plain,
                         "torch.profiler": ONE_CPU + training(1, steps, 240, "torch.profiler")})
    seconds = timed_rounds(commands, 1, steps, 1 if ARGUMENTS.quick else 15)
    base = seconds.pop("no tool")
    print(f"DDP on one CPU, {len(base)} rounds; a step takes {spread(base, 'ms', 1, 1000)}")
    for case, taken in seconds.items():
        print(f"  {case:16}{median_with_bounds([a / b for a, b in zip(taken, base)], 4)}")


def agent_share(steps):
    with tempfile.TemporaryDirectory() as scratch:
        others = agents()
        with subprocess.Popen(ONE_CPU + AROUND + training(1, steps, 240), cwd=scratch, text=True,
                              env={**os.environ, **ENV}, stdout=subprocess.PIPE,
                              stderr=subprocess.DEVNULL) as job:
            marks = [(cpu_ns(agents() - others), time.monotonic_ns())
                     for line in job.stdout if line in ("begin\n", "end\n")]
    return (marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1])


def measure_parts():
    """The ratio above cannot resolve tenths of a percent, so its two parts are measured apart."""
    if ARGUMENTS.quick:
        return print("The parts of the cost are measured only at full size.")
    plain = training(1, 4000, 2)
    # The agent has a CPU of its own here, so this is the recorder's part.
    seconds = timed_rounds({"no tool": plain, "rankscope": AROUND + plain}, 1, 4000, 11)
    added = [1e6 * (a - b) for a, b in zip(seconds["rankscope"], seconds["no tool"])]
    print(f"the same step on tiny tensors: {spread(seconds['no tool'], 'us', 0, 1e6)}, "
          f"and {median_with_bounds(added, 1)} us more when recorded")
    shares = [agent_share(1000) for _ in range(3)]
    print(f"the agent beside 20 ms steps, on the rank's CPU: {spread(shares, '%', 2, 100)}")


def measure_memory():
    if ARGUMENTS.quick:
        return print("The agent's memory is measured only at full size.")
    steps = 100_000
    with tempfile.TemporaryDirectory() as scratch:
        others = agents()
        with subprocess.Popen(AROUND + training(1, steps, 2), cwd=scratch, text=True,
                              env={**os.environ, **ENV}, stdout=subprocess.PIPE) as job:
            for line in job.stdout:
                if line.startswith("step"):
                    pages = sum(int((process / "statm").read_text().split()[1])
                                for process in agents() - others)
                    print(f"  the agent at {line.strip()}: "
                          f"{pages * os.sysconf('SC_PAGESIZE') / 2**20:.1f} MiB resident")
        check_counts(Path(scratch), 1, steps)


for part in ARGUMENTS.parts if PYTHON.exists() else ():
    {"step": measure_step, "parts": measure_parts,
     "memory": measure_memory}[part]()
if not PYTHON.exists():
    print("PyTorch is not in .deps, so it is left out.")
