"""Nanoseconds per NVTX range, and records decoded per second. Usage: gpu.py [--quick]

No GPU takes part: the CUPTI records are simulated, and the real library's iterator walks them.
"""

import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from harness import PROGRAMS, profile, run  # noqa: E402

ROUNDS, COUNT = (1, 100_000) if "--quick" in sys.argv else (7, 300_000)
RECORD = PROGRAMS / "gpu_record_bench"
times = defaultdict(list)


def collect(result, suffix=""):
    for line in result.stdout.splitlines():
        case, ns = line.split("\t")
        times[case + suffix].append(float(ns))


def record(mode, name, calls):
    with tempfile.TemporaryDirectory() as folder:
        recorded, result = profile(folder, RECORD, mode, COUNT, options=["--trace", "nvtx,cuda"])
        assert recorded.calls(0)[name] == calls and recorded.attrs["status"] == "complete"
    collect(result)


def show(title, cases):
    print(f"{title:48}{'median':>9}{'least':>9}{'most':>9}")
    for case, values in cases.items():
        print(f"  {case:46}{statistics.median(values):9.1f}{min(values):9.1f}{max(values):9.1f}")


for _ in range(ROUNDS):
    collect(run(RECORD, "ranges", COUNT), ", no profiler")
    record("ranges", "compute_forces", 4 * COUNT)
    record("cupti", "k", COUNT)
    collect(run(PROGRAMS / "gpu_decode_bench", 3 * COUNT))

show(f"ns per push and pop, {ROUNDS} rounds",
     {case: values for case, values in sorted(times.items()) if case.startswith("range")})
rates = {case: values for case, values in times.items() if not case.startswith("range")}
rates["CUPTI records, both stages"] = [
    sum(stages) for stages in zip(*(ns for case, ns in rates.items() if "NVTX" not in case))]
show("million records per second of one core",
     {case: [1000 / ns for ns in values] for case, values in rates.items()})
