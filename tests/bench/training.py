"""What recording costs a PyTorch step, beside torch.profiler, and the agent's memory over a run."""

import ctypes
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import median_with_bounds, read_arguments, spread  # noqa: E402
from harness import BUILD, RANKSCOPE, SOURCE, Profile  # noqa: E402
from sampled import agents, cpu_ns  # noqa: E402

ARGUMENTS = read_arguments(__doc__, ("step", "tensors", "agent", "memory"), takes_rounds=True)
PYTHON = SOURCE / ".deps/pytorch/bin/python"
ENV = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "RANK": "0", "WORLD_SIZE": "1"}
AROUND = [RANKSCOPE, "run", "-o", "profile.h5", "--"]
ONE_CPU = ["taskset", "-c", str(max(os.sched_getaffinity(0)))]
WARM_UP = 5


def training(*arguments):
    return [PYTHON, SOURCE / "tests/programs/pytorch/timed.py", *map(str, arguments)]


def check_counts(folder, steps):
    calls = Profile(folder / "profile.h5").calls(0, "summary")
    assert calls["step"] == calls["backward"] == WARM_UP + steps <= calls["gloo:all_reduce"]


def next_time(job):
    return next(float(line.split()[1]) for line in job.stdout if line.startswith("took"))


def in_lockstep(commands, steps, scratch):
    """The cases take one step each in turn, so that the machine's wandering slows all alike."""
    jobs, seconds = {}, dict.fromkeys(commands, 0)
    for case, command in commands.items():
        (scratch / case).mkdir()
        jobs[case] = subprocess.Popen(
            command, cwd=scratch / case, env={**ENV, "LOCKSTEP": "1"}, text=True, bufsize=1,
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        next_time(jobs[case])
    for step in range(1, WARM_UP + steps):
        for case in random.sample(list(jobs), len(jobs)):
            print(file=jobs[case].stdin)
            seconds[case] += next_time(jobs[case]) * (step >= WARM_UP) / steps
    for job in jobs.values():
        job.communicate("\n")
        assert job.returncode == 0, job.args
    check_counts(scratch / "rankscope", steps)
    return seconds


def timed_rounds(commands, steps, rounds):
    """The mean seconds that a step takes, by case and round."""
    seconds = defaultdict(list)
    for _ in range(ARGUMENTS.rounds or rounds):
        with tempfile.TemporaryDirectory() as scratch:
            for case, taken in in_lockstep(commands, steps, Path(scratch)).items():
                seconds[case].append(taken)
    return seconds


def compare_tools(title, program, steps, rounds):
    """The agent has a spare CPU. The second plain run shows what the method can resolve."""
    plain = ONE_CPU + program()
    commands = {"no tool": plain, "rankscope": AROUND + plain}
    if not ARGUMENTS.quick:
        commands.update({"no tool again": plain,
                         "torch.profiler": ONE_CPU + program("torch.profiler")})
    seconds = timed_rounds(commands, steps, 1 if ARGUMENTS.quick else rounds)
    base = seconds.pop("no tool")
    print(f"{title}, {len(base)} rounds; a step takes {spread(base, 'ms', 1, 1000)}")
    for case, taken in seconds.items():
        print(f"  {case:30}{median_with_bounds([a / b for a, b in zip(taken, base)], 4)}")


def measure_step():
    """Tiny tensors, and steady arithmetic for the rest of 20 ms, to resolve tenths of a percent."""
    library, steps = BUILD / "tests/lib/libsteady_work.so", 10 if ARGUMENTS.quick else 120
    began = time.thread_time()
    ctypes.CDLL(library).steady_work(ctypes.c_long(10**8))
    setting = f"STEADY_WORK={library}:{round(0.0185 * 10**8 / (time.thread_time() - began))}"
    compare_tools("DDP with steady work",
                  lambda *tool: ["env", setting, *training(steps, 2, *tool)], steps, 15)


def measure_tensors():
    if ARGUMENTS.quick:
        return print("A step of matrix products is measured only at full size.")
    compare_tools("DDP with matrix products", lambda *tool: training(120, 240, *tool), 120, 15)


def measure_agent():
    """What a rank loses besides if no CPU is spare. Turns would overstate periodic work."""
    if ARGUMENTS.quick:
        return print("The agent's share is measured only at full size.")
    shares = []
    for _ in range(ARGUMENTS.rounds or 3):
        with tempfile.TemporaryDirectory() as scratch:
            others = agents()
            with subprocess.Popen(ONE_CPU + AROUND + training(1000, 240), cwd=scratch, text=True,
                                  env=ENV, stdout=subprocess.PIPE,
                                  stderr=subprocess.DEVNULL) as job:
                marks = [(cpu_ns(agents() - others), time.monotonic_ns())
                         for line in job.stdout if line in ("begin\n", "end\n")]
        shares.append((marks[1][0] - marks[0][0]) / (marks[1][1] - marks[0][1]))
    print(f"the agent beside 20 ms steps, on the rank's CPU: {spread(shares, '%', 2, 100)}")


def measure_memory():
    if ARGUMENTS.quick:
        return print("The agent's memory is measured only at full size.")
    steps = 100_000
    with tempfile.TemporaryDirectory() as scratch:
        others = agents()
        with subprocess.Popen(AROUND + training(steps, 2), cwd=scratch, text=True,
                              env=ENV, stdout=subprocess.PIPE) as job:
            for line in job.stdout:
                if line.startswith("step"):
                    pages = sum(int((process / "statm").read_text().split()[1])
                                for process in agents() - others)
                    print(f"  the agent at {line.strip()}: "
                          f"{pages * os.sysconf('SC_PAGESIZE') / 2**20:.1f} MiB resident")
        check_counts(Path(scratch), steps)


for part in ARGUMENTS.parts if PYTHON.exists() else ():
    {"step": measure_step, "tensors": measure_tensors, "agent": measure_agent,
     "memory": measure_memory}[part]()
if not PYTHON.exists():
    print("PyTorch is not in .deps, so it is left out.")
