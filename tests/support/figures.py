"""What the benchmarks share: their arguments, and how they print a figure."""

import argparse
import math
import statistics


def read_arguments(description, parts=(), takes_rounds=False):
    """Gives `quick`, the `parts` to run, and `rounds` or None."""
    parser = argparse.ArgumentParser(description=description,
                                     formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="small sizes, to see that it works")
    if takes_rounds:
        parser.add_argument("--rounds", type=int)
    if parts:
        parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)} (default: all)")
    arguments = parser.parse_args(namespace=argparse.Namespace(parts=[], rounds=None))
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no part is called {', '.join(unknown)}")
    arguments.parts = arguments.parts or list(parts)
    return arguments


def spread(values, unit, digits=2, scale=1):
    middle, least, most = (scale * pick(values) for pick in (statistics.median, min, max))
    return f"{middle:.{digits}f} {unit} ({least:.{digits}f} to {most:.{digits}f})"


def median_with_bounds(values, digits=3):
    """With the median's 95% confidence interval, by the sign test. That takes six values."""
    ordered, count = sorted(values), len(values)
    outside = [skipped for skipped in range(count // 2)
               if sum(math.comb(count, below) for below in range(skipped + 1)) <= 2**count / 40]
    median = f"{statistics.median(ordered):.{digits}f}"
    if not outside:
        return median
    return f"{median} [{ordered[outside[-1]]:.{digits}f}, {ordered[-1 - outside[-1]]:.{digits}f}]"


def show_table(heading, rows, digits=3):
    print(f"{heading:52}{'median':>9}{'least':>9}{'most':>9}")
    for label, values in rows.items():
        figures = (f"{pick(values):9.{digits}f}" for pick in (statistics.median, min, max))
        print(f"  {label:50}{''.join(figures)}", flush=True)
