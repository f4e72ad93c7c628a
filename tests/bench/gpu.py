"""Nanoseconds per NVTX range, and records decoded per second.

No GPU takes part: the CUPTI records are simulated, and the real library's iterator walks them.
"""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import median_with_bounds, read_arguments, show_table  # noqa: E402
from harness import PROGRAMS, profile, run  # noqa: E402

ROUNDS, COUNT = (1, 100_000) if read_arguments(__doc__).quick else (31, 500_000)
RECORD = PROGRAMS / "gpu_record_bench"
times = defaultdict(list)


def collect(result, suffix=""):
    for line in result.stdout.splitlines():
        case, ns = line.split("\t")
        times[case + suffix].append(float(ns))


def record(mode, name, calls):
    with tempfile.TemporaryDirectory() as folder:
        recorded, result = profile(folder, RECORD, mode, COUNT)
        assert recorded.calls(0)[name] == calls and recorded.attrs["status"] == "complete"
    collect(result)


for _ in range(ROUNDS):
    collect(run(RECORD, "ranges", COUNT), ", no profiler")
    record("ranges", "compute_forces", 4 * COUNT)
    record("cupti", "k", COUNT)
    collect(run(PROGRAMS / "gpu_decode_bench", COUNT))

show_table(f"ns per push and pop, {ROUNDS} rounds",
           {case: values for case, values in sorted(times.items()) if case.startswith("range")}, 1)
ratios = [steady / burst
          for steady, burst in zip(times["range with no pause"], times["range, ASCII"])]
print(f"  with no pause, over in bursts: {median_with_bounds(ratios, 2)}")
rates = {case: values for case, values in times.items() if not case.startswith("range")}
rates["CUPTI records, both stages"] = [
    sum(stages) for stages in zip(*(ns for case, ns in rates.items() if "NVTX" not in case))]
show_table("million records per second of one core",
           {case: [1000 / ns for ns in values] for case, values in rates.items()}, 1)
