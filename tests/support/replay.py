"""Scripts for simulated_replay: of planted NCCL jobs, and of traces from real GPUs.

What they show is replayed through the CUPTI path, not measured on a GPU.
"""

import contextlib
import gzip
import itertools
import json
import lzma
import os
import sqlite3
import tarfile
from decimal import Decimal
from pathlib import Path

import pytest

from harness import profile, program
from synthetic import MS, S, US

NEVER = 1000 * S
COPY_KINDS = {"HtoD": 1, "DtoH": 2, "DtoD": 8, "HtoH": 9, "PtoP": 10}
# As torchrun does: once a worker has failed, the others are stopped.
LAUNCHER = """ulimit -c 0; pids=
for rank in $(seq 0 $(($WORLD_SIZE - 1))); do
  RANK=$rank LOCAL_RANK=$rank "$@" & pids="$pids $!"
done
for pid in $pids; do wait $pid || { kill $pids 2>/dev/null; wait; exit 1; }; done"""


class Script:
    """One rank's doings. Times are nanoseconds from the ranks' common start."""

    def __init__(self):
        self.lines, self.thread, self.end = [], 0, 0
        self._calls = itertools.count(1)

    def add(self, *words):
        self.lines.append(" ".join(map(str, (self.thread, *words))))

    def call(self, name="cudaLaunchKernel"):
        number = next(self._calls)
        self.add("call", number, name)
        return number

    def work(self, name, start, end, *, call=None, kind="kernel", stream=7, size=0, graph=0, way=0):
        call = self.call() if call is None else call
        self.add("work", kind, way, call, stream, start, end, size, graph, name)
        self.end = max(self.end, end if end < NEVER else 0)

    @contextlib.contextmanager
    def range(self, name):
        self.add("push", name)
        yield
        self.add("pop")

    @contextlib.contextmanager
    def on_thread(self, thread):
        self.thread = thread
        yield
        self.thread = 0

    @contextlib.contextmanager
    def nccl(self, name, comm=0, size=0, peer=None):
        schema = "none" if not comm else "collective" if peer is None else "transfer"
        self.add("enter", schema, comm, size, peer or 0, 0, 0, 0, name)
        yield
        self.add("leave", "none")

    def queue(self, name, *details):
        """A call that launches nothing itself."""
        with self.nccl(name, *details):
            pass

    @contextlib.contextmanager
    def group(self, start, end, kernel="ncclDevKernel_SendRecv"):
        self.queue("ncclGroupStart")
        yield
        with self.nccl("ncclGroupEnd"):
            self.work(kernel, start, end, stream=8)

    def all_reduce(self, comm, start, end, size=4096, name="ncclAllReduce"):
        with self.nccl(name, comm, size):
            self.work("ncclDevKernel_AllReduce_Sum_f32_RING_LL", start, end, stream=8)

    def set_up(self, comm, size, rank, name="ncclCommInitRank", key=0):
        """NCCL says what it made as the call returns."""
        self.add("enter", "none", 0, 0, 0, 0, 0, 0, name)
        self.add("leave", "set-up", comm, 0, 0, size, rank, key)

    def abort(self, time):
        self.add("until", time)
        self.add("abort")

    def block(self):
        self.end = 60 * S


def write_scripts(folder, scripts):
    """Gives the command that each rank runs."""
    lead = 500 * MS + 40 * US * sum(len(script.lines) for script in scripts)
    for rank, script in enumerate(scripts):
        lines = [f"0 start {len(scripts)} {lead}", *script.lines, f"0 until {script.end + MS}"]
        (folder / f"{rank}.script").write_text("\n".join(lines) + "\n")
    return [program("simulated_replay", "it needs the CUDA Toolkit"), folder]


def replay(folder, scripts, **options):
    command = write_scripts(folder, scripts)
    return profile(folder, "sh", "-c", LAUNCHER, "sh", *command,
                   env={"WORLD_SIZE": str(len(scripts))}, **options)[0]


def real_traces():
    folder = os.environ.get("RANKSCOPE_TEST_TRACES")
    return Path(folder) if folder else pytest.skip("RANKSCOPE_TEST_TRACES names no folder")


class Recorded:
    """One process of a real trace, as lists of (start, end, ...)."""

    def __init__(self):
        self.ranges, self.calls, self.work = [], [], []

    def script(self, zero):
        script, threads, launched = Script(), {}, {}
        for start, end, name, correlation, details in sorted(self.work, key=lambda work: work[0]):
            launched.setdefault(correlation, []).append((name, start - zero, end - zero, details))
        steps = [(start, 1, -end, thread, "call", (name, correlation))
                 for start, end, thread, name, correlation in self.calls]
        for start, end, thread, name, is_nccl in self.ranges:
            steps += [(start, 0, -end, thread, "open", (name, is_nccl)),
                      (max(end, start + 1), -1, -start, thread, "close", is_nccl)]
        for *_, thread, verb, what in sorted(steps, key=lambda step: step[:3]):
            script.thread = threads.setdefault(thread, len(threads))
            if verb == "open":
                script.add(*(("enter none", *[0] * 6) if what[1] else ("push",)), what[0])
            elif verb == "close":
                script.add("leave none" if what else "pop")
            else:
                call = script.call(what[0].split("_")[0] if what[0] != "INVALID" else "cudaFree")
                for name, start, end, details in launched.pop(what[1], ()):
                    script.work(name, start, end, call=call, **details)
        for name, start, end, details in itertools.chain(*launched.values()):
            script.work(name, start, end, call=0, **details)
        return script


def from_pytorch(file):
    recorded = Recorded()
    for event in json.load(file, parse_float=Decimal)["traceEvents"]:
        if event.get("ph") != "X":
            continue
        start, name, args = int(event["ts"] * 1000), event["name"], event.get("args", {})
        end = start + int(event["dur"] * 1000)
        kind = {"kernel": "kernel", "gpu_memcpy": "copy", "gpu_memset": "fill"}.get(event["cat"])
        if kind:
            way = COPY_KINDS.get(name.split()[1], 0) if kind == "copy" else 0
            recorded.work.append((start, end, name, args["correlation"], dict(
                kind=kind, stream=args["stream"], size=args.get("bytes", 0), way=way)))
        elif event["cat"] in ("cuda_runtime", "cuda_driver"):
            recorded.calls.append((start, end, event["tid"], name, args["correlation"]))
        elif event["cat"] == "user_annotation":
            recorded.ranges.append((start, end, event["tid"], name, False))
    return recorded


def from_nsight(database):
    processes = {}

    def rows(query):
        for global_id, *row in database.execute(query):
            yield processes.setdefault(global_id >> 24, Recorded()), global_id, row

    for kind, table, name, size, way in [
            ("kernel", "KERNEL JOIN StringIds ON id = mangledName", "value", 0, 0),
            ("copy", "MEMCPY", "''", "bytes", "copyKind"), ("fill", "MEMSET", "''", "bytes", 0)]:
        for process, _, (*work, stream, count, copy_kind) in rows(
                f"SELECT globalPid, start, end, {name}, correlationId, streamId, {size}, {way} "
                f"FROM CUPTI_ACTIVITY_KIND_{table}"):
            process.work.append((*work, dict(kind=kind, stream=stream, size=count, way=copy_kind)))
    for process, thread, (start, end, name, correlation) in rows(
            "SELECT globalTid, start, end, value, correlationId "
            "FROM CUPTI_ACTIVITY_KIND_RUNTIME JOIN StringIds ON id = nameId"):
        process.calls.append((start, end, thread, name, correlation))
    for process, thread, (start, end, name, domain) in rows(
            "SELECT globalTid, start, end, coalesce(text, value), domainId "
            "FROM NVTX_EVENTS LEFT JOIN StringIds ON id = textId"):
        process.ranges.append((start, end, thread, name, domain > 0))
    return [processes[pid] for pid in sorted(processes)]


def scripts_of(paths, scratch):
    """A script for each rank of the real trace in those files."""
    ranks = []
    for path in paths:
        if path.name.endswith(".tar.gz"):
            with tarfile.open(path) as archive:
                ranks += [from_pytorch(archive.extractfile(name))
                          for name in sorted(archive.getnames()) if name.endswith(".json")]
        elif path.suffix == ".xz":
            (scratch / "export.sqlite").write_bytes(lzma.decompress(path.read_bytes()))
            ranks += from_nsight(sqlite3.connect(scratch / "export.sqlite"))
        else:
            ranks.append(from_pytorch(gzip.open(path)))
    zero = min(work[0] for rank in ranks for work in rank.work)
    return [rank.script(zero) for rank in ranks]
