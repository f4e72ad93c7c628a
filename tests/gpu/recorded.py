"""What the checks share: running commands, and reading their profiles back."""

import csv
import json
import subprocess
from collections import Counter
from pathlib import Path

HERE = Path(__file__).resolve().parent
ON_GPU = ("kernel", "memcpy", "memset")


class Failure(Exception):
    pass


class Skip(Exception):
    pass


def expect(what, got, wanted):
    if got != wanted:
        raise Failure(f"{what}: {got}, not {wanted}")


def run(*command, statuses=(0,)):
    """Gives the command's output."""
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True,
                            timeout=300)
    if result.returncode not in statuses:
        raise Failure(f"{command[0]} gave {result.returncode}: {result.stderr.strip()[-2000:]}")
    return result.stdout


def values(output):
    return dict(line.split(" ", 1) for line in output.splitlines() if " " in line)


class Recorded:
    """One command's run under rankscope, read back through rankscope's own commands."""

    def __init__(self, checks, name, *command, options=(), statuses=(0,)):
        self.rankscope = checks.rankscope
        self.path = checks.folder / f"{name}.h5"
        self.output = run(self.rankscope, "run", "--output", self.path, *options, "--", *command,
                          statuses=statuses)
        self.printed = values(self.output)
        report = json.loads(run(self.rankscope, "report", self.path, "--json"))
        self.report, self.findings = report, report["findings"]
        self.lost = report["run"]["lost_events"]
        self.notes = {note["code"]: note for note in report["notes"]}
        self.events = self.table("timeline")
        self.work = [event for event in self.events if event["category"] in ON_GPU]

    def table(self, name):
        out = self.path.with_suffix(".csv")
        run(self.rankscope, "export", self.path, "--format", "csv", "--table", name, "-o", out)
        with open(out, newline="") as file:
            rows = list(csv.DictReader(file))
        out.unlink()
        return rows

    def kernels(self, name):
        return [event for event in self.work if event["name"] == f"{name}(unsigned long long)"]

    def expect_whole(self):
        warnings = [note["text"] for code, note in self.notes.items()
                    if code.startswith(("cuda", "cupti", "gpu")) and note["severity"] != "info"]
        expect("warnings", warnings, [])
        expect("lost events", self.lost, 0)

    def expect_joined(self, work):
        """Each piece has a launch, which began before it did, give or take the clocks' error."""
        launched_at = {event["correlation"]: int(event["start_ns"]) for event in self.events[::-1]
                       if event["category"] == "cuda_api"}
        expect("work without a launch",
               Counter(event["name"] for event in work if event["correlation"] not in launched_at),
               {})
        expect("work that began before its launch",
               sum(int(event["start_ns"]) < launched_at[event["correlation"]] - 100_000
                   for event in work), 0)


class Checks:
    """Each method whose name starts with check_ is one check, and may give a figure to print."""

    def __init__(self, rankscope, workload, folder):
        self.rankscope, self.workload, self.folder = rankscope, workload, folder

    def scene(self, name, **options):
        return Recorded(self, name, self.workload, name, **options)
