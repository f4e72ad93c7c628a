"""What recording costs a PyTorch step, beside torch.profiler, and the agent's memory over a run."""

import os
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import median_with_bounds, read_arguments, spread  # noqa: E402
from harness import RANKSCOPE, SOURCE, Profile  # noqa: E402
from sampled import agents  # noqa: E402
from turns import Job, take_turns  # noqa: E402

ARGUMENTS = read_arguments(__doc__, ("step", "memory"), takes_rounds=True)
PYTHON = SOURCE / ".deps/pytorch/bin/python"
ENV = {"GLOO_SOCKET_IFNAME": "lo"}
AROUND = [RANKSCOPE, "run", "-o", "profile.h5", "--"]
WARM_UP = 5


def training(ranks, *arguments):
    start = " ".join(map(str, (PYTHON, SOURCE / "tests/programs/pytorch/timed.py", *arguments)))
    return ["sh", "-c", "".join(f"RANK={rank} WORLD_SIZE={ranks} {start} & "
                                for rank in range(ranks)) + "wait"]


def check_counts(folder, ranks, steps):
    for rank in range(ranks):
        calls = Profile(folder / "profile.h5").calls(rank, "summary")
        assert calls["step"] == calls["backward"] == WARM_UP + steps <= calls["gloo:all_reduce"]


def measure_step():
    """A rank on each of two cores. The second plain run shows what the method can resolve."""
    rounds = ARGUMENTS.rounds or (1 if ARGUMENTS.quick else 15)
    steps = 10 if ARGUMENTS.quick else 150
    plain = training(2, steps, 256)
    commands = {"no tool": plain, "rankscope": AROUND + plain}
    if not ARGUMENTS.quick:
        commands.update({"the same again": plain,
                         "torch.profiler": training(2, steps, 256, "torch.profiler")})
    seconds = defaultdict(list)
    for _ in range(rounds):
        with tempfile.TemporaryDirectory() as scratch:
            jobs = {case: Job(command, Path(tempfile.mkdtemp(dir=scratch)), ENV)
                    for case, command in commands.items()}
            take_turns(jobs.values())
            for case, job in jobs.items():
                seconds[case].append(
                    job.seconds_between(job.when_printed("begin"), job.when_printed("end")))
            check_counts(jobs["rankscope"].cwd, 2, steps)
    base = seconds.pop("no tool")
    print(f"DDP on 2 ranks, {rounds} rounds; a step takes {spread(base, 'ms', 1, 1000 / steps)}")
    for case, taken in seconds.items():
        print(f"  {case:16}{median_with_bounds([a / b for a, b in zip(taken, base)], 4)}")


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
    {"step": measure_step, "memory": measure_memory}[part]()
if not PYTHON.exists():
    print("PyTorch is not in .deps, so it is left out.")
