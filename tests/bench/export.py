"""Times the exports, the page and a one-second window, against h5py reading the timeline."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
sys.path[:0] = [str(SOURCE / "tests" / "support"), str(SOURCE / "share" / "python")]

import h5py  # noqa: E402
import rankscope  # noqa: E402
import scenes  # noqa: E402
from figures import read_arguments  # noqa: E402
from harness import RANKSCOPE, run  # noqa: E402

PER_SECOND = 100_000


def read_everything(path):
    with h5py.File(path) as file:
        return min(len(data[:]) for data in file["timeline"].values())


def python_window(path):
    with rankscope.open(path) as profile:
        return len(profile.timeline(start_ns=2e9, end_ns=3e9))


def command(output, *arguments):
    """Gives the peak memory in MiB, and the output's size in MB."""
    peak_kib = run("/usr/bin/time", "-f", "%M", RANKSCOPE, *arguments, output).stderr.split()[-1]
    size = sum(path.stat().st_size for path in (output, *output.rglob("*")) if path.is_file())
    return f"{int(peak_kib) / 1024:4.0f} MiB of memory, {size / 1e6:.1f} MB written"


def main():
    seconds, repeats = (5, 1) if read_arguments(__doc__).quick else (50, 3)
    events = seconds * PER_SECOND + 1
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        path = scenes.long_run(16, seconds, PER_SECOND).write(folder / "p.h5", block_rows=1 << 16)

        def export(format, output, *options):
            return lambda: command(folder / output, "export", path, "--format", format, *options,
                                   "-o")

        cases = {
            "h5py, every column": lambda: read_everything(path),
            "one second, Python": lambda: python_window(path),
            "one second, csv": export("csv", "second", "--from", "2", "--to", "3"),
            **{format: export(format, format) for format in ("csv", "perfetto", "otf2")},
            "report --html": lambda: command(folder / "page", "report", path, "--html"),
        }
        times, results = {case: [] for case in cases}, {}
        for _ in range(repeats):
            for case, work in cases.items():
                start = time.perf_counter()
                results[case] = work()
                times[case].append(time.perf_counter() - start)
        assert results["h5py, every column"] == events
        assert results["one second, Python"] == PER_SECOND + 1
        for output, rows in (("second", PER_SECOND + 1), ("csv", events)):
            with open(folder / output, "rb") as lines:
                assert sum(1 for _ in lines) == rows + 1

    print(f"{events:,} synthetic events over {seconds} s; median (least-most) of {repeats}")
    baseline = statistics.median(times["h5py, every column"])
    for case, taken in times.items():
        median = statistics.median(taken)
        detail = results[case] if isinstance(results[case], str) else f"{results[case]:,} rows"
        print(f"{case:20}{median:7.3f} s ({min(taken):.3f}-{max(taken):.3f})"
              f"{median / baseline:7.2f}x  {detail}")


if __name__ == "__main__":
    main()
