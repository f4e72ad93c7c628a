"""Time to discover a topology and to plan a binding."""

import sys
from collections import defaultdict
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import read_arguments, show_table  # noqa: E402
from harness import PROGRAMS, run  # noqa: E402

times = defaultdict(list)
rounds = 5 if read_arguments(__doc__).quick else 101
for line in run(PROGRAMS / "placement_bench", rounds).stdout.splitlines():
    case, milliseconds = line.split("\t")
    times[case].append(float(milliseconds))
show_table(f"milliseconds, {rounds} rounds", times)
