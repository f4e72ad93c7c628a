"""What recording costs an MPI program, beside no tool, EZTrace and the floor.

    /usr/bin/python3 tests/bench/overhead.py [--quick] [--rounds N] [WORKLOAD...]

The tools take turns, round after round. Each figure is a median, with the quartiles in brackets.
"""

import argparse
import re
import shutil
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import h5py

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from harness import LIBRARIES, PROGRAMS, mpirun, profile, run  # noqa: E402
from mpis import write_hpcc_input  # noqa: E402

SPINNING = {"OMPI_MCA_mpi_yield_when_idle": "0"}
NONE, FLOOR, RANKSCOPE, EZTRACE = "no tool", "floor", "rankscope", "EZTrace"

# 256 atoms, so that a step is short and MPI is called about 13 times in it.
LAMMPS_INPUT = """
units lj
lattice fcc 0.8442
region box block 0 4 0 4 0 4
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

    def __init__(self, title, mode, functions, count):
        self.title, self.mode, self.functions, self.count = title, mode, functions, count
        self.ranks = len(functions)

    def prepare(self, folder):
        return [PROGRAMS / "overhead_calls", self.mode, self.count]

    def measure(self, folder, output):
        ns, kib = re.search(r"result (\S+) (\d+)", output).groups()
        return {"time": float(ns), "memory": int(kib) / 1024}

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

    def measure(self, folder, output):
        """hpcc makes its report right after MPI_Init, and ends it right before MPI_Finalize."""
        assert "Success=1" in (folder / "hpccoutf.txt").read_text()
        made, ended = run("stat", "-c", "%.9W %.9Y", folder / "hpccoutf.txt",
                          env={"LC_ALL": "C"}).stdout.split()
        assert float(made) > 0, "the temporary folder's file system keeps no creation times"
        return {"time": (float(ended) - float(made)) * 1000}

    def check(self, calls):
        assert calls["MPI_Testany"] > 0, calls


class Lammps:
    tools = (NONE, RANKSCOPE, EZTRACE)
    unit, ranks = "ms", 2

    def __init__(self, steps):
        self.steps, self.title = steps, f"LAMMPS, 256 atoms, {steps} steps"

    def prepare(self, folder):
        (folder / "in.lj").write_text(LAMMPS_INPUT.format(steps=self.steps))
        return ["lmp", "-log", "none", "-in", "in.lj"]

    def measure(self, folder, output):
        """Time over that of the pair forces is steadier on a machine whose speed wanders, but
        blind to what slows the forces themselves."""
        loop = float(re.search(r"Loop time of (\S+)", output)[1])
        forces = float(re.search(r"^Pair +\|.*?\|.*?\| *(\S+)", output, re.MULTILINE)[1])
        return {"time": loop * 1000, "steady": loop / forces}

    def check(self, calls):
        assert calls["MPI_Send"] == calls["MPI_Irecv"] == calls["MPI_Wait"] >= 4 * self.steps, calls


def check_profile(workload, result):
    """Every call is in the timeline and every message is matched. Gives the number of calls."""
    assert result.attrs["status"] == "complete", result.notes()
    for rank in range(workload.ranks):
        workload.check(result.calls(rank, "summary"))
    summary = result.named("summary")
    with h5py.File(result.path) as file:
        assert file["timeline/calls"][:].sum() == summary["calls"].sum()
        assert len(file["messages/source"]) == file["traffic/messages"][:].sum()
    return summary[summary["category"] == "mpi"]["calls"].sum()


def run_once(workload, tool, folder):
    command = workload.prepare(folder)
    options = {"env": SPINNING, "timeout": 600}
    if tool == RANKSCOPE:
        result, finished = profile(folder, *mpirun(workload.ranks, *command), **options)
        calls = check_profile(workload, result)
        return {**workload.measure(folder, finished.stdout), "calls": calls,
                "file": result.path.stat().st_size / calls}
    prefix = {NONE: [], EZTRACE: ["eztrace", "-t", "openmpi"],
              FLOOR: ["env", f"LD_PRELOAD={LIBRARIES / 'liboverhead_floor.so'}"]}[tool]
    output = run(*mpirun(workload.ranks, *prefix, shutil.which(command[0]), *command[1:]),
                 cwd=folder, **options).stdout
    if tool == FLOOR:
        assert f"floor recorded {workload.ranks * workload.count}\n" in output
    if tool == EZTRACE:
        assert len(list(folder.glob("*_trace/*/*.evt"))) >= workload.ranks
    return workload.measure(folder, output)


def spread(values, form=".1f"):
    low, middle, high = (statistics.quantiles(values, method="inclusive") if len(values) > 1
                         else values * 3)
    return f"{middle:{form}} [{low:{form}}, {high:{form}}]"


def report(workload, samples):
    def median(tool, what="time"):
        return statistics.median(samples[tool][what])

    def added(tool, what="time"):
        return median(tool, what) - median(NONE, what)

    print(f"{workload.title} ({median(RANKSCOPE, 'calls'):,.0f} calls)")
    for tool, measured in samples.items():
        line = f"  {tool:10}{spread(measured['time']):>28} {workload.unit}"
        if tool != NONE:
            line += f"  {added(tool):+8.1f}  {median(tool) / median(NONE):6.3f}x"
        if tool != NONE and "steady" in measured:
            line += f"  over its own forces {median(tool, 'steady') / median(NONE, 'steady'):.3f}x"
        if tool != NONE and "memory" in measured:
            line += f"  rank's memory {added(tool, 'memory'):+.1f} MiB"
        print(line)
    for tool in (EZTRACE, FLOOR):
        if tool in samples and added(tool) > 0:
            print(f"  added time over {tool}'s: {added(RANKSCOPE) / added(tool):.3f}")
    print(f"  file: {spread(samples[RANKSCOPE]['file'], '.2f')} bytes per call\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    parser.add_argument("--rounds", type=int)
    parser.add_argument("workloads", nargs="*", help="null, pingpong, hpcc, lammps (default: all)")
    arguments = parser.parse_args()
    scale = 20 if arguments.quick else 1
    workloads = {
        "null": Calls("Send to MPI_PROC_NULL", "null", ["MPI_Send"], 10_000_000 // scale),
        "pingpong": Calls("8-byte ping-pong, one way", "pingpong", ["MPI_Send", "MPI_Recv"],
                          1_000_000 // scale),
        "hpcc": Hpcc(300 if arguments.quick else 1000),
        "lammps": Lammps(20_000 // scale)}
    if unknown := set(arguments.workloads) - workloads.keys():
        parser.error(f"no workload is called {', '.join(unknown)}")
    has_eztrace = shutil.which("eztrace") is not None
    if not has_eztrace:
        print("EZTrace is not installed, so it is left out.\n")

    for workload in (workloads[name] for name in arguments.workloads or workloads):
        samples = {tool: defaultdict(list) for tool in workload.tools
                   if tool != EZTRACE or has_eztrace}
        for _ in range(arguments.rounds or (1 if arguments.quick else 9)):
            for tool, measured in samples.items():
                with tempfile.TemporaryDirectory() as folder:
                    for what, value in run_once(workload, tool, Path(folder)).items():
                        measured[what].append(value)
        report(workload, samples)


if __name__ == "__main__":
    main()
