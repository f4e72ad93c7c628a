"""Synthetic runs shared by the tests of the Python package, the exports and the page."""

import re

import h5py
import numpy as np

from synthetic import MS, S, US, Synthetic

HOSTILE = [
    "</script><script>window.hacked=1</script>", "<img src=x onerror='window.hacked=1'>",
    "<!--", 'say "hi", twice', "=1+2", "+cmd", "-2+3", "@SUM(A1)", "\x1b[31mred\x07",
    "two\nlines", "semi;colon", "back\\slash", "力の計算 قوة", "{{data}}", "__proto__",
]


def escaped(text):
    """How a name is shown: with its control characters spelled out."""
    return re.sub(r"[\x00-\x1f]", lambda found: f"\\x{ord(found[0]):02x}", text)


def solver(ranks=4, nodes=2, steps=6, **options):
    """Steps of 20 ms with a kernel, a halo exchange and a reduction. The last rank is slow."""
    run = Synthetic(ranks, nodes, gpus_per_node=2, name="solver", command="./solver -n 6",
                    **options)
    config = run.add("kernel_configs", grid_x=64, grid_y=1, grid_z=1, block_x=256, block_y=1,
                     block_z=1, registers=40, static_shared_bytes=0, dynamic_shared_bytes=1024)
    for rank in range(ranks):
        run.mpi(rank, "MPI_Init", 0, 2 * MS)
    for step in range(steps):
        start = 2 * MS + step * 20 * MS
        done = [start + (14 if rank == ranks - 1 else 8) * MS for rank in range(ranks)]
        for rank, end in enumerate(done):
            run.range(rank, "step", start, 19 * MS, payload=step)
            run.range(rank, "forces", start + 10 * US, end - start - 20 * US)
            run.kernel(rank, "pair_force(float*, int)", start + MS, 5 * MS, launch=start + 50 * US,
                       kernel_config=config)
            run.kernel(rank, "memcpy DtoH", start + 6 * MS + 100 * US, MS, category="memcpy",
                       launch=start + 100 * US, bytes=1 << 20)
            left = (rank - 1) % ranks
            run.message(left, rank, send=done[left] + 200 * US, post=end, wait=end + 300 * US,
                        recv=max(done[left], end) + 500 * US, bytes=4096 * (left % 4 + 1), tag=7,
                        call_ns=40 * US)
            for time in range(start, end, 2 * MS):
                leaf = "rebuild_lists" if time >= start + 8 * MS else "Pair::compute"
                run.sample(rank, time, ["main", "Solver::run", leaf], weight=2 * MS,
                           phase=("step", "forces"))
            run.sample(rank, start + 17 * MS, ["main", "Solver::run", "MPI_Allreduce"],
                       weight=2 * MS, phase=("step",))
        arrivals = [max(done[rank - 1], done[rank]) + MS for rank in range(ranks)]
        run.collective("MPI_Allreduce", arrivals, start + 18 * MS)
    times = range(0, steps * 20 * MS + 1, 10 * MS)
    for rank in range(ranks):
        run.metric("rank.cpu_time", [(t, t * 0.9) for t in times], unit="ns", kind="counter",
                   rank=rank)
        run.metric("rank.resident_memory", [(t, 1e8 + t * (rank + 1) / 4) for t in times],
                   unit="bytes", rank=rank)
    for node in range(nodes):
        run.metric("node.network_sent", [(t, t * (node + 1)) for t in times], unit="bytes",
                   kind="counter", node=node)
    return run


def hostile():
    """Every hostile text as a range, a function, a metric and a note."""
    run = Synthetic(2, name=HOSTILE[0], command=HOSTILE[1])
    run.tables["nodes"][0]["hostname"] = HOSTILE[1]
    run.tables["tracks"][0]["label"] = HOSTILE[0]
    run.tables["comms"][0]["label"] = HOSTILE[3]
    for index, text in enumerate(HOSTILE):
        run.range(0, text, index * MS, MS, domain=text)
        run.mpi(0, "MPI_Barrier", index * MS + US, 300 * US, comm=0)
        run.sample(0, index * MS, ["main", text])
        run.metric(text, [(0, 1), (MS, 2)], unit=text, rank=0)
        run.note("odd", text)
    return run


def long_run(ranks=4, seconds=20, per_second=5000):
    """Evenly spaced calls, all inside one range that spans the run."""
    run = Synthetic(ranks)
    run.range(0, "main", 0, seconds * S)
    index = np.arange(seconds * per_second)
    run.events(start_ns=index * (S // per_second), duration_ns=S // per_second,
               rank=index % ranks, name=run.name("MPI_Bcast", "mpi"), comm=0, bytes=8)
    return run


def ruin_timeline(path, *, sparing, searched=()):
    """Overwrites the stored chunks, so that a scan fails. It spares the first, those with events
    that begin in the period `sparing`, and the columns in which a reader bisects."""
    with h5py.File(path) as file:
        starts, (size,) = file["timeline/start_ns"][:], file["timeline/start_ns"].chunks
        chunks = [data.id.get_chunk_info_by_coord((row,))
                  for column, data in file["timeline"].items() if column not in searched
                  for row in range(size, len(data) - size, size)
                  if starts[row + size] < sparing[0] or sparing[1] < starts[row]]
    assert chunks
    with open(path, "r+b") as file:
        for chunk in chunks:
            file.seek(chunk.byte_offset)
            file.write(b"\xff" * chunk.size)


def crowd(ranks=4000, nodes=500, steps=100):
    """A ring exchange and a reduction every 10 ms, with noise. One rank is slow from halfway."""
    run = Synthetic(ranks, nodes, name="crowd")
    noise = np.random.default_rng(1)
    rank, step = np.tile(np.arange(ranks), steps), np.repeat(np.arange(steps), ranks)
    slow = (rank == ranks * 2 // 3) & (step >= steps // 2)
    sent = step * 10 * MS + noise.integers(4 * MS, 5 * MS, len(rank)) + slow * 4 * MS
    arrived = sent + noise.integers(20 * US, 200 * US, len(rank))
    left = arrived.reshape(steps, ranks).max(axis=1)[step] + noise.integers(1, 99 * US, len(rank))
    run.events(rank=rank, start_ns=step * 10 * MS, duration_ns=sent - step * 10 * MS,
               name=run.name("compute", "nvtx"))
    run.events(rank=rank, start_ns=sent, duration_ns=arrived - sent, peer=(rank + 1) % ranks,
               bytes=noise.integers(1, 1 << 20, len(rank)), name=run.name("MPI_Isend", "mpi"))
    run.events(rank=rank, start_ns=arrived, duration_ns=left - arrived, comm=0, sequence=step,
               bytes=8, name=run.name("MPI_Allreduce", "mpi"))
    for source in range(ranks):
        for hop in (1, 20, 400):
            run.add("traffic", source=source, dest=(source + hop) % ranks, messages=steps,
                    bytes=(steps << 19) // hop)
        run.metric("rank.resident_memory", [(time, 1e9 + source * time / 1e4)
                                            for time in (0, steps * 5 * MS, steps * 10 * MS)],
                   unit="bytes", rank=source)
        run.sample(source, MS, ["main", "compute"])
    return run
