"""The collector on a simulated node: the real decoders and spool, fed from generated rings.

Each rank makes LAMMPS's halo exchange. Its records are generated between the passes, so the node's
time stands still meanwhile, and its threads take turns on this machine's cores.
"""

import io
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import median_with_bounds, read_arguments  # noqa: E402
from harness import PROGRAMS, run  # noqa: E402

LAMMPS_CALLS_PER_SECOND = 183_000


def passes(*arguments):
    return np.loadtxt(io.StringIO(run(PROGRAMS / "simulated_node", *arguments).stdout)).T


def load(quick):
    ranks = 16 if quick else 128
    for times in (1, 10):
        rate = times * LAMMPS_CALLS_PER_SECOND
        period, used, held, calls = passes("load", ranks, rate, 6 if quick else 60)
        print(f"{ranks} simulated ranks at {rate:,} calls a second each, "
              f"with a pass every {np.median(period) / 1e6:.1f} ms:\n"
              f"  cores that the agent needs: {median_with_bounds(used / period, 2)}, "
              f"at {median_with_bounds(used / calls, 1)} ns an event\n"
              f"  the longest that a pass holds one core: {median_with_bounds(held / 1e6, 2)} ms, "
              f"and {held.max() / 1e6:.2f} ms at worst\n"
              f"  that, as a share of the period: {median_with_bounds(held / period)}", flush=True)


def threads(quick):
    one, two, calls = passes("threads", 8, 6 if quick else 200)
    print(f"Million events a second from 8 simulated ranks: "
          f"{median_with_bounds(1000 * calls / one, 1)} with 1 thread, "
          f"{median_with_bounds(1000 * calls / two, 1)} with 2\n"
          f"  2 threads over 1: {median_with_bounds(one / two, 2)}")


if __name__ == "__main__":
    parts = {"load": load, "threads": threads}
    arguments = read_arguments(__doc__, parts)
    for part in arguments.parts:
        parts[part](arguments.quick)
