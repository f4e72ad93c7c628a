"""What recording costs an MPI program, beside no tool, EZTrace and the floor.

In each round the tools run side by side, in short turns, and each ratio is taken within a round.
A figure is the median, with its 95% confidence interval in brackets.
"""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import median_with_bounds, read_arguments  # noqa: E402
import harness  # noqa: E402
from harness import LIBRARIES, PROGRAMS, Profile, mpirun, run  # noqa: E402
from mpis import write_hpcc_input  # noqa: E402
from sampled import agents, cpu_ns  # noqa: E402
from tallies import BOTH  # noqa: E402
from turns import SPINNING, Job, lammps_loop_seconds, take_turns  # noqa: E402

NONE, FLOOR, RANKSCOPE, EZTRACE = "no tool", "floor", "rankscope", "EZTrace"
# rankscope as it runs late in a long job, with its tally of waits.
TALLY = "tally"
OPTIONS = {RANKSCOPE: [], TALLY: ["--max-size", BOTH]}

# With 256 atoms a step is short, and MPI is called about 13 times in it.
LAMMPS_INPUT = """
units lj
lattice fcc 0.8442
region box block 0 {cells} 0 {cells} 0 {cells}
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
neigh_modify every 20 delay 0 check no
fix 1 all nve
run {steps}
"""


class Calls:
    tools = (NONE, FLOOR, RANKSCOPE, EZTRACE)
    unit = "ns"

    def __init__(self, title, mode, functions, count, ranks):
        self.title, self.mode, self.functions, self.count = title, mode, functions, count
        self.ranks = ranks

    def prepare(self, folder):
        return [PROGRAMS / "overhead_calls", self.mode, self.count]

    def measure(self, job):
        began, ended, kib = map(float, re.search(r"result (.*)", job.output)[1].split())
        messages = self.count * len(self.functions)
        return {"time": job.seconds_between(began, ended) * 1e9 / messages, "memory": kib / 1024}

    def check(self, calls):
        assert all(calls[name] == self.count for name in self.functions), calls


class Hpcc:
    tools = (NONE, RANKSCOPE, EZTRACE)
    unit, ranks = "ms", 2

    def __init__(self, order):
        self.order, self.title = order, f"hpcc, N={order}"

    def prepare(self, folder):
        write_hpcc_input(folder, self.order)
        return ["hpcc"]

    def measure(self, job):
        """hpcc makes its report right after MPI_Init, and ends it right before MPI_Finalize."""
        assert "Success=1" in (job.cwd / "hpccoutf.txt").read_text()
        made, ended = run("stat", "-c", "%.9W %.9Y", job.cwd / "hpccoutf.txt",
                          env={"LC_ALL": "C"}).stdout.split()
        assert float(made) > 0, "the temporary folder's file system keeps no creation times"
        return {"time": job.seconds_between(float(made), float(ended)) * 1000}

    def check(self, calls):
        assert calls["MPI_Testany"] > 0, calls


class Lammps:
    tools = (NONE, RANKSCOPE, EZTRACE)
    unit, ranks = "ms", 2

    def __init__(self, steps, cells=4):
        self.steps, self.cells = steps, cells
        self.title = f"LAMMPS, {4 * cells**3} atoms, {steps} steps"

    def prepare(self, folder):
        (folder / "in.lj").write_text(LAMMPS_INPUT.format(steps=self.steps, cells=self.cells))
        return ["lmp", "-log", "none", "-in", "in.lj"]

    def measure(self, job):
        return {"time": lammps_loop_seconds(job) * 1000}

    def check(self, calls):
        assert calls["MPI_Send"] == calls["MPI_Irecv"] == calls["MPI_Wait"] >= 4 * self.steps, calls


def check_profile(workload, result):
    """Every call is in the timeline and every message is matched. Gives the number of calls."""
    assert result.attrs["status"] == "complete", result.notes()
    for rank in range(workload.ranks):
        workload.check(result.calls(rank, "summary"))
    summary = result.named("summary")
    with h5py.File(result.path) as file:
        # Long I/O calls are events too, but their totals are in /io.
        is_counted = file["names/category"][:][file["timeline/name"][:]] != b"io"
        assert file["timeline/calls"][:][is_counted].sum() == summary["calls"].sum()
        assert len(file["messages/source"]) == file["traffic/messages"][:].sum()
    return summary[summary["category"] == "mpi"]["calls"].sum()


def prepare_job(workload, tool, folder):
    folder.mkdir()
    program, *arguments = workload.prepare(folder)
    in_each_rank = {EZTRACE: ["eztrace", "-t", "openmpi"],
                    FLOOR: ["env", f"LD_PRELOAD={LIBRARIES / 'liboverhead_floor.so'}"]}
    around = []
    if tool in OPTIONS:
        around = [harness.RANKSCOPE, "run", *OPTIONS[tool], "-o", "profile.h5", "--"]
    launch = mpirun(workload.ranks, *in_each_rank.get(tool, []), shutil.which(program), *arguments)
    return Job([*around, *launch], folder, SPINNING)


def measure(workload, tool, job):
    if tool in OPTIONS:
        result = Profile(job.cwd / "profile.h5")
        calls = check_profile(workload, result)
        assert result.table("nodes")["waits_missed"].sum() == 0
        return {**workload.measure(job), "calls": calls, "file": result.path.stat().st_size / calls}
    if tool == FLOOR:
        assert f"floor recorded {len(workload.functions) * workload.count}\n" in job.output
    if tool == EZTRACE:
        assert len(list(job.cwd.glob("*_trace/*/*.evt"))) >= workload.ranks
    return workload.measure(job)


def report(workload, samples):
    def added(tool, what="time"):
        return samples[tool][what] - samples[NONE][what]

    print(f"{workload.title} ({samples[RANKSCOPE]['calls'].median():,.0f} calls)")
    for tool, measured in samples.items():
        line = f"  {tool:10}{median_with_bounds(measured['time'], 1):>26} {workload.unit}"
        if tool != NONE:
            line += f"  {median_with_bounds(measured['time'] / samples[NONE]['time'])} times"
        if tool != NONE and "memory" in measured:
            line += f"  rank's memory {added(tool, 'memory').median():+.1f} MiB"
        print(line)
    for tool in (EZTRACE, FLOOR):
        if tool in samples:
            ratios = added(RANKSCOPE) / added(tool)
            print(f"  added time over {tool}'s: {median_with_bounds(ratios)}")
    print(f"  file: {median_with_bounds(samples[RANKSCOPE]['file'], 2)} bytes a call\n", flush=True)


def agent_cost(workload, tool=RANKSCOPE):
    """The agent's CPU time for an event, in the middle three fifths of a run of its own."""
    with tempfile.TemporaryDirectory() as scratch:
        job = prepare_job(workload, tool, Path(scratch, tool))
        others, readings = agents(), []
        with subprocess.Popen(job.command, cwd=job.cwd, env=job.env, stdout=subprocess.DEVNULL,
                              stderr=subprocess.DEVNULL) as process:
            time.sleep(0.3)
            ours = agents() - others
            while process.poll() is None:
                with contextlib.suppress(OSError):  # A thread has just ended.
                    readings.append((time.time_ns(), cpu_ns(ours)))
                time.sleep(0.05)
        result = Profile(job.cwd / "profile.h5")
        check_profile(workload, result)
        with h5py.File(result.path) as file:
            starts = file["timeline/start_ns"][:] + result.attrs["epoch_unix_ns"]
    first, last = len(starts) // 5, len(starts) * 4 // 5
    began, ended = np.interp(starts[[first, last]], *zip(*readings))
    return (ended - began) / (last - first)


def take_round(workload, tools):
    with tempfile.TemporaryDirectory() as scratch:
        jobs = {tool: prepare_job(workload, tool, Path(scratch, tool)) for tool in tools}
        take_turns(jobs.values())
        return {tool: measure(workload, tool, job) for tool, job in jobs.items()}


def report_agent(null, workloads, rounds):
    floors, costs = [], {workload.title: [] for workload in workloads}
    for _ in range(rounds):
        times = take_round(null, (NONE, FLOOR))
        floors.append(times[FLOOR]["time"] - times[NONE]["time"])
        for workload in workloads:
            costs[workload.title].append(agent_cost(workload))
    print("The agent's CPU time for an event, sampling included. The floor adds "
          f"{median_with_bounds(floors, 1)} ns")
    for title, values in costs.items():
        print(f"  {title}: {median_with_bounds(values, 1)} ns, "
              f"{median_with_bounds(np.divide(values, floors), 2)} times the floor's", flush=True)


def report_tally(workload, rounds):
    ratios, added, rates = [], [], []
    for _ in range(rounds):
        times = take_round(workload, (RANKSCOPE, TALLY))
        ratios.append(times[TALLY]["time"] / times[RANKSCOPE]["time"])
        rates.append(1000 * times[TALLY]["calls"] / times[TALLY]["time"])
        added.append(agent_cost(workload, TALLY) - agent_cost(workload))
    print(f"The tally of waits, in {workload.title}, at {np.median(rates):,.0f} calls a second: "
          f"{median_with_bounds(added, 1)} ns more for an event, and "
          f"{median_with_bounds(ratios)} times as long a run", flush=True)


def main():
    usual_rounds = {"null": 45, "crowded": 11, "pingpong": 11, "hpcc": 15, "lammps": 15,
                    "agent": 35, "tally": 15}
    arguments = read_arguments(__doc__, usual_rounds, takes_rounds=True)
    scale = 20 if arguments.quick else 1
    cores = len(os.sched_getaffinity(0))

    def pingpong(count):
        return Calls("8-byte ping-pong, one way", "pingpong", ["MPI_Send", "MPI_Recv"], count, 2)

    workloads = {
        "null": Calls("Send to MPI_PROC_NULL", "null", ["MPI_Send"], 3_000_000 // scale, 1),
        "crowded": Calls("The same with a rank on every core", "null", ["MPI_Send"],
                         20_000_000 // cores // scale, cores),
        "pingpong": pingpong(1_000_000 // scale),
        "hpcc": Hpcc(300 if arguments.quick else 1000),
        "lammps": Lammps(20_000 // scale)}
    has_eztrace = shutil.which("eztrace") is not None
    if not has_eztrace:
        print("EZTrace is not installed, so it is left out.\n")

    for part in arguments.parts:
        rounds = arguments.rounds or (1 if arguments.quick else usual_rounds[part])
        if part == "agent":
            longer = (pingpong(3_000_000 // scale), Lammps(50_000 // scale))
            report_agent(workloads["null"], longer, rounds)
            continue
        if part == "tally":
            # With fewer atoms it would be held to its share of time, and catch up at the end.
            report_tally(Lammps(10_000 // min(scale, 4), cells=8), rounds)
            continue
        workload = workloads[part]
        tools = [tool for tool in workload.tools if tool != EZTRACE or has_eztrace]
        results = [take_round(workload, tools) for _ in range(rounds)]
        report(workload, {tool: pd.DataFrame(each[tool] for each in results) for tool in tools})


if __name__ == "__main__":
    main()
