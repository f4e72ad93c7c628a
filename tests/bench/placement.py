"""Time to discover a topology and to plan a binding. Usage: placement.py [--quick]"""

import statistics
import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from harness import PROGRAMS, run  # noqa: E402

times = defaultdict(list)
rounds = 5 if "--quick" in sys.argv else 101
for line in run(PROGRAMS / "placement_bench", rounds).stdout.splitlines():
    case, milliseconds = line.split("\t")
    times[case].append(float(milliseconds))
print(f"{'milliseconds, ' + str(rounds) + ' rounds':32}{'median':>9}{'least':>9}{'most':>9}")
for case, values in times.items():
    print(f"{case:32}{statistics.median(values):9.3f}{min(values):9.3f}{max(values):9.3f}")
