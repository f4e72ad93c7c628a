"""The merge's speed against the bare write, its memory, and the size of its files.

All but `size` merge generated spools: a halo exchange, with jitter in its times.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "support"))
from figures import median_with_bounds, read_arguments, spread  # noqa: E402
from harness import PROGRAMS, Profile, mpirun, profile, run  # noqa: E402
from parts import RECEIVE, SEND, WRITER, Part  # noqa: E402

MELT = Path("/usr/share/lammps/examples/melt/in.melt")
PERIOD_NS = 30_000
UCX = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any"}


def halo(folder, events, ranks=2, ranks_per_node=2, period_ns=PERIOD_NS, heavy=1):
    """Each rank posts a receive, sends to the next rank and waits. With `heavy`, rank 0 waits that
    many times more. Gives the numbers of events and messages."""
    random = np.random.default_rng(0)
    steps = events // (3 * ranks + heavy - 1)
    stride = max(1, min(2048, 200_000 // max(ranks_per_node, heavy)))
    for node in range(ranks // ranks_per_node):
        mine = np.arange(ranks_per_node) + node * ranks_per_node
        with Part(folder, mine.tolist(), index=node, wall=steps * period_ns + 10**6,
                  names=["MPI_Irecv", "MPI_Send", "MPI_Wait"]) as part:
            for first in range(0, steps, stride):
                track, step, call = (axis.ravel() for axis in np.meshgrid(
                    np.arange(ranks_per_node), np.arange(first, min(steps, first + stride)),
                    np.arange(3), indexing="ij"))
                lengths = random.gamma(4, 40, (len(call) // 3, 3, 2)).astype("i8") * [1, 3]
                edges = (lengths.reshape(-1, 6).cumsum(1) * (period_ns > 0)).reshape(-1, 3, 2)
                start, end = (step * period_ns + edges[:, :, side].ravel() for side in (0, 1))
                peer = (mine[track] + 2 * call - 1) % ranks
                part.repeats(
                    start_ns=start, duration_ns=end - start, track=track, name=call,
                    role=np.choose(call, [RECEIVE, SEND, 0]), message_index=step * (call < 2),
                    received_ns=end[2::3].repeat(3) * (call == 0),
                    bytes=np.where(call < 2, 4800 + 24 * (step // 40 % 50 + step % 4), -1),
                    peer=np.where(call < 2, peer, -1), tag=(call < 2) - 1, comm=(call < 2) - 1)
                if node == 0 and heavy > 1:
                    polls = np.arange(first * (heavy - 1), (step.max() + 1) * (heavy - 1))
                    part.events(start_ns=polls * period_ns // (heavy - 1), name=2,
                                duration_ns=random.integers(50, 150, len(polls)))
    return steps * (3 * ranks + heavy - 1), steps * ranks


def merge(folder, writers, counts, writer=WRITER):
    """Gives the seconds from launch to file, and each writer's peak MiB."""
    output = folder.with_suffix(".h5")
    output.unlink(missing_ok=True)
    peaks = folder.with_suffix(".peaks")
    peaks.write_text("")
    start = time.monotonic()
    run(*mpirun(writers, "/usr/bin/time", "-a", "-o", peaks, "-f", "%M", writer,
                "--output", output, folder), env=UCX, timeout=1200)
    seconds = time.monotonic() - start
    with h5py.File(output) as file:
        assert (len(file["timeline/rank"]), len(file["messages/dest"])) == counts
        assert file.attrs["status"] == "complete" and file.attrs["writers"] == writers
    return seconds, [int(kib) / 1024 for kib in peaks.read_text().split()]


def floor(program, folder):
    command = [PROGRAMS / program, folder.with_suffix(".h5"), folder / "floor.h5", "timeline",
               "messages"]
    seconds = float(run(*mpirun(2, *command), env=UCX, timeout=1200).stdout)
    (folder / "floor.h5").unlink()
    return seconds


def timed(label, folder, counts, repeats):
    results = [merge(folder, 2, counts) for _ in range(repeats)]
    seconds = [result[0] for result in results]
    peaks = " + ".join(f"{peak:.0f}" for peak in sorted(results[-1][1]))
    print(f"  {label}: {spread(seconds, 's')}, "
          f"{statistics.median(seconds) / counts[0] * 1e9:.0f} ns an event, peaks {peaks} MiB")
    shutil.rmtree(folder)


def speed(work, million, repeats):
    folder = work / "speed"
    counts = halo(folder, 20 * million)
    steps = {
        "1 writer": lambda: merge(folder, 1, counts)[0],
        "2 writers": lambda: merge(folder, 2, counts)[0],
        "floor": lambda: floor("write_floor", folder),
        "floor with our filters": lambda: floor("write_floor_tuned", folder),
        "2 writers with zlib": lambda: merge(folder, 2, counts, PROGRAMS / "writer_with_zlib")[0]}
    rounds = [{label: step() for label, step in steps.items()} for _ in range(repeats)]
    print(f"Merging {counts[0]:,} events and {counts[1]:,} messages, from launch to file:")
    for label in steps:
        print(f"  {label}: {spread([times[label] for times in rounds], 's')}")
    one, two, bare, tuned, zlib = steps
    for label, over, under in ((f"{two} over the {bare}", two, bare),
                               (f"{two} over the {tuned}", two, tuned),
                               ("zlib over our own deflate", zlib, two),
                               ("1 writer over 2", one, two)):
        print(f"  {label}: {median_with_bounds([times[over] / times[under] for times in rounds])}")


def scale(work, million, repeats):
    print("10,000 ranks on 100 nodes, 2 writers:")
    for events in (10 * million, 100 * million):
        counts = halo(work / "scale", events, ranks=10_000, ranks_per_node=100)
        timed(f"{counts[0]:,} events", work / "scale", counts, min(repeats, 3))


def skew(work, million, repeats):
    print("Skew, with 10 ranks on 5 nodes and 2 writers:")
    for label, shape in (("even", {}), ("one rank has 90%", {"heavy": 241}),
                         ("all at one instant", {"period_ns": 0})):
        timed(label, work / "skew", halo(work / "skew", 10 * million, 10, **shape), repeats)


def names(work, million, repeats):
    each = million // 20
    for node in range(20):
        texts = [(f"iteration {node * each + number}", "nvtx") for number in range(each)]
        with Part(work / "names", [node], index=node, names=texts) as part:
            part.catalog["totals"] = [(0, name, 1) for name in range(each)]
            part.catalog["phases"] = [(name,) for name in range(each)]
            part.events(start_ns=np.arange(each) * 100, name=np.arange(each))
    print(f"{20 * each:,} distinct NVTX names on 20 nodes:")
    timed("2 writers", work / "names", (20 * each, 0), repeats)
    merged = Profile(work / "names.h5")
    print(f"  {len(merged.table('names')):,} names kept; notes: {merged.notes()}")


def size(work, million, repeats):
    script = MELT.read_text().replace("0 10 0 10 0 10", "0 4 0 4 0 4")
    (work / "in.melt").write_text(script.replace("250", str(million // 50)))
    melt = mpirun(2, "lmp", "-in", "in.melt", "-log", "none", "-screen", "none")
    sizes = []
    for _ in range(repeats):
        recorded, _ = profile(work, *melt, timeout=600)
        assert recorded.attrs["status"] == "complete"
        calls = recorded.table("timeline")["calls"].sum()
        sizes.append(recorded.path.stat().st_size / calls)
    with h5py.File(recorded.path) as file:
        stored = {table: sum(data.id.get_storage_size() for data in file[table].values()) / calls
                  for table in ("timeline", "messages")}
    print(f"LAMMPS, 256 atoms, {calls:,} calls: the file takes {spread(sizes, 'bytes a call')}"
          f"\n  /timeline {stored['timeline']:.2f}, "
          f"/messages {stored['messages']:.2f}")


def main():
    measures = {measure.__name__: measure for measure in (speed, scale, skew, names, size)}
    arguments = read_arguments(__doc__, measures)
    for name in arguments.parts:
        with tempfile.TemporaryDirectory(prefix="rankscope-bench-") as work:
            measures[name](Path(work), *((50_000, 1) if arguments.quick else (1_000_000, 7)))


if __name__ == "__main__":
    main()
