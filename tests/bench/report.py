"""A report of 50 million events, beside just reading its columns.

The profile is synthetic: 64 ranks exchange halos and reduce. One is slow; one range spans the run.
"""

import json
import os
import pty
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import h5py
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import read_arguments  # noqa: E402
from harness import PROGRAMS, RANKSCOPE, run  # noqa: E402
from synthetic import MS, S, US, Synthetic  # noqa: E402

QUICK = read_arguments(__doc__).quick
EVENTS, ROUNDS = (3_000_000, 3) if QUICK else (50_000_000, 5)
RANKS, SLOW_RANK, STEPS, CHUNK = 64, 17, 200, 1 << 16
USED = {
    "timeline": ("start_ns duration_ns track name phase bytes peer comm sequence calls "
                 "flag_bits").split(),
    "messages": "send_ns post_ns recv_ns send_track recv_track bytes".split(),
}


def some_steps():
    planted, now, chance = Synthetic(RANKS, nodes=8), 0, np.random.default_rng(1)
    for _ in range(STEPS):
        ready = now + MS + chance.integers(0, 30 * US, RANKS)
        ready[SLOW_RANK] += MS // 2
        arrived = np.maximum(ready, np.roll(ready, 1)) + chance.integers(5 * US, 9 * US, RANKS)
        end = int(arrived.max()) + 20 * US
        for rank in range(RANKS):
            planted.range(rank, "step", now, end - now)
            planted.range(rank, "forces", now, ready[rank] - now)
            planted.message((rank - 1) % RANKS, rank, send=ready[rank - 1] + 2 * US,
                            post=ready[rank], wait=ready[rank] + 4 * US, recv=arrived[rank],
                            bytes=int(chance.integers(4000, 9000)))
        planted.collective("MPI_Allreduce", arrived + US, end)
        now = end
    return planted, now


def write_repeated(path):
    """Repeats the steps up to EVENTS rows, a block at a time. Gives the rows and the wall time."""
    planted, period = some_steps()
    whole_run = planted.name("whole run", "nvtx")
    frames = planted.frames()
    repeats = -(-EVENTS // len(frames["timeline"]))
    planted.wall_ns = wall = period * repeats
    planted.write(path, without=("timeline", "timeline_index", "messages"))
    with h5py.File(path, "r+") as file:
        for column in ("calls", "total_ns", "self_ns", "bytes"):
            file["summary"][column][:] *= repeats
        for table in USED:
            for column, values in frames[table].items():
                if column in ("kernel_config", "payload"):
                    continue
                values = values.to_numpy()
                shift = (period if column.endswith("_ns") and column != "duration_ns" else
                         STEPS * (values >= 0) if column == "sequence" else 0)
                data = file.create_dataset(
                    f"{table}/{column}", len(values) * repeats, values.dtype, chunks=(CHUNK,),
                    shuffle=True, compression=1, fletcher32=True)
                for first in range(0, len(data), 16 * CHUNK):
                    repeat, row = np.divmod(
                        np.arange(first, min(first + 16 * CHUNK, len(data))), len(values))
                    data[first:first + len(row)] = values[row] + repeat * np.broadcast_to(
                        shift, len(values))[row]
        timeline = file["timeline"]
        timeline["name"][0], timeline["duration_ns"][0] = whole_run, wall
        rows = np.arange(0, len(timeline["name"]), CHUNK)
        ends = [(timeline["start_ns"][row:row + CHUNK] + timeline["duration_ns"][row:row + CHUNK]
                 ).max() for row in rows]
        for column, values in {"row": rows, "start_ns": [timeline["start_ns"][r] for r in rows],
                               "max_end_ns": np.maximum.accumulate(ends),
                               "block_end_ns": ends}.items():
            file[f"timeline_index/{column}"] = values
        return len(timeline["name"]), wall


def read_columns(path):
    with h5py.File(path) as file:
        for table, columns in USED.items():
            for data in (file[table][column] for column in columns):
                block = np.empty(CHUNK, data.dtype)
                for first in range(0, len(data), CHUNK):
                    count = min(CHUNK, len(data) - first)
                    data.read_direct(block, np.s_[first:first + count], np.s_[:count])


def report(path, folder):
    """With standard error on a terminal. Gives the report, the peak MiB and what was shown."""
    screen, terminal = pty.openpty()
    peak = Path(folder) / "peak"
    printed = subprocess.run(
        ["/usr/bin/time", "-f%M", "-o", peak, RANKSCOPE, "report", path, "--json"],
        stdout=subprocess.PIPE, stderr=terminal, check=True).stdout
    os.write(terminal, b"\n")
    shown = os.read(screen, 4096).decode()
    os.close(screen)
    os.close(terminal)
    return json.loads(printed), int(peak.read_text()) / 1024, shown


def main(folder):
    path = Path(folder) / "large.h5"
    events, wall = write_repeated(path)
    seconds = defaultdict(list)

    def timed(case, function, *arguments):
        start = time.perf_counter()
        result = function(*arguments)
        seconds[case].append(time.perf_counter() - start)
        return result

    for _ in range(ROUNDS):
        timed("reading its columns (h5py)", read_columns, path)
        result, peak_mib, shown = timed("report", report, path, folder)
        window = timed("a one-second window", run, PROGRAMS / "read_window", path, wall // 2,
                       wall // 2 + S)
    assert result["run"]["events"] == events and result["findings"][0]["ranks"] == [SLOW_RANK]
    assert abs(result["findings"][0]["saving_ns"] / wall - 0.31) < 0.02
    in_window, rows_read = map(int, window.stdout.split())
    assert abs(in_window / (events * S / wall) - 1) < 0.01

    print(f"{events:,} events, {path.stat().st_size / 2**20:.0f} MiB, {ROUNDS} rounds")
    print(f"{'seconds':28}{'median':>8}{'least':>8}{'most':>8}{'ratio':>8}")
    floor = statistics.median(seconds["reading its columns (h5py)"])
    for case, values in seconds.items():
        middle = statistics.median(values)
        print(f"{case:28}{middle:8.2f}{min(values):8.2f}{max(values):8.2f}{middle / floor:8.2f}")
    print(f"report: peak memory {peak_mib:.0f} MiB, {shown.count('%')} updates of progress")
    print(f"window: {in_window:,} events from {rows_read:,} rows read")


with tempfile.TemporaryDirectory() as scratch:
    main(scratch)
