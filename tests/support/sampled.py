"""Reading metrics and call paths out of a profile."""

import contextlib
import re
from pathlib import Path

from harness import PRIVATE

MELT = Path("/usr/share/lammps/examples/melt/in.melt")


def series(profile, text, **columns):
    """One metric's rows, such as series(profile, "rank.cpu_time", rank=0)."""
    rows = profile.named("metrics")
    for column, value in {"text": text, **columns}.items():
        rows = rows[rows[column] == value]
    return rows


def call_paths(profile):
    """The samples, with a column `path`: the functions from the outermost, joined by ";"."""
    stacks = profile.named("stacks")
    paths = []
    for text, parent in zip(stacks["text"], stacks["parent"]):
        paths.append(text if parent < 0 else f"{paths[parent]};{text}")
    samples = profile.table("samples")
    return samples.assign(path=[paths[stack] for stack in samples["stack"]])


def share_of(samples, pattern):
    return samples["weight_ns"][samples["path"].str.contains(pattern)].sum() / (
        samples["weight_ns"].sum())


def agents():
    """The folder in /proc of each agent and supervisor of this build."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "exe").samefile(PRIVATE / "rankscope-agent"):
                found.add(process)
    return found


def cpu_ns(processes):
    return sum(int(thread.read_text().split()[0])
               for process in processes for thread in process.glob("task/*/schedstat"))


def melt(folder, steps):
    """The command that runs LAMMPS's melt example for that many steps."""
    script = Path(folder) / "in.melt"
    script.write_text(re.sub(r"(?m)^run\s.*", f"run {steps}", MELT.read_text()))
    return ["lmp", "-in", script, "-log", "none"]
