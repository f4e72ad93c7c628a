"""Builds valid version-1 profiles from planted events, for testing everything that reads one.

    run = Synthetic(ranks=2)
    for rank in range(2):
        run.range(rank, "step", 0, 10 * MS)
    run.collective("MPI_Allreduce", arrivals=[2 * MS, 7 * MS], end=8 * MS)
    run.message(0, 1, send=9 * MS, post=8 * MS, recv=9 * MS + 50 * US)
    run.write(path)

Times are nanoseconds. Phases, self times, /summary, /traffic and /timeline_index are derived.
`tables` holds every other table as a list of rows, to be changed freely before `write`.
"""

import itertools
import json
from collections import Counter

import h5py
import numpy as np
import pandas as pd

US, MS, S = 10**3, 10**6, 10**9
ANY, PROC_NULL, UNFINISHED = -2, -3, 1

# A suffix gives the type: T text, L int64, F float64. Times and sizes are int64, the rest int32.
COLUMNS = {
    "environment": "key:T value:T",
    "notes": "severity:T code:T text:T rank node",
    "nodes": "hostname:T machine step_cpuset:T shared_pool:T clock_offset_ns clock_error_ns "
             "waits_from_ns waits_missed:L",
    "machines": "hwloc_xml:T",
    "topology/cpus": "node os_index core socket numa",
    "topology/gpus": "node uuid:T pci:T model:T numa",
    "topology/nics": "node device:T pci:T numa",
    "ranks": "node task cpuset:T numa_set:T bound_by:T start_ns end_ns exit_code signal traced "
             "lost_events:L launcher_cpuset:T nearest_gpu",
    "processes": "rank node pid parent_pid command:T start_ns end_ns exit_code signal",
    "tracks": "rank process kind:T id:L gpu label:T cpuset:T",
    "names": "text:T category:T domain:T unit:T nvtx_category:T metric_kind:T",
    "phases": "name parent",
    "timeline": "start_ns duration_ns rank track name phase bytes peer tag comm sequence "
                "correlation:L calls flag_bits kernel_config payload:F site",
    "timeline_index": "row:L start_ns max_end_ns block_end_ns",
    "kernel_configs": "grid_x grid_y grid_z block_x block_y block_z registers "
                      "static_shared_bytes dynamic_shared_bytes graph_id:L",
    "windows": "start_ns end_ns rank excerpt",
    "summary": "rank name calls:L total_ns self_ns min_ns max_ns bytes",
    "metrics": "time_ns node rank name cpu gpu value:F",
    "comms": "label:T member_count",
    "comm_members": "comm comm_rank rank",
    "messages": "source dest tag comm bytes send_ns post_ns recv_ns send_track recv_track",
    "traffic": "source dest messages:L bytes",
    "pending": "rank name peer tag comm posted_ns site",
    "samples": "time_ns rank track phase stack weight_ns wait_ns state",
    "stacks": "name parent file line",
    "io": "rank file name calls:L total_ns max_ns bytes",
    "regions": "rank site thread calls:L total_ns work_ns busiest_ns mpi_ns",
    "waits": "rank track name kind:T cause calls:L total_ns max_ns max_start_ns between_ns",
}
DEFAULTS = {"calls": 1, "flag_bits": 0, "exit_code": 0, "signal": 0, "traced": 1, "lost_events": 0,
            "clock_offset_ns": 0, "clock_error_ns": 0, "payload": np.nan, "wait_ns": 0, "state": 0,
            "line": 0, "excerpt": 0, "waits_missed": 0, "between_ns": 0}
TEXT = h5py.string_dtype()


def _types(table):
    for word in COLUMNS[table].split():
        column, _, mark = word.partition(":")
        wide = column.endswith(("_ns", "bytes"))
        yield column, {"T": TEXT, "L": "i8", "F": "f8"}.get(mark, "i8" if wide else "i4")


def _frame(table, parts):
    """One frame with every column, from frames that may lack some."""
    def column(part, name, dtype):
        default = "" if dtype is TEXT else DEFAULTS.get(name, -1)
        if name not in part:
            return np.full(len(part), default, dtype)
        return part[name].fillna(default).to_numpy(dtype)

    return pd.DataFrame({name: np.concatenate([column(part, name, dtype) for part in parts])
                         for name, dtype in _types(table)})


class Synthetic:
    """Ranks are spread over the nodes in blocks. Track R is rank R's main thread, and communicator
    0 is the world. Further keywords become attributes of /run."""

    def __init__(self, ranks=2, nodes=1, *, cpus_per_rank=2, gpus_per_node=0, wall_ns=None,
                 status="complete", **run):
        self.ranks, self.wall_ns = ranks, wall_ns
        self.tables = {table: [] for table in COLUMNS}
        self.attrs = {"format": "rankscope", "format_version": np.int32(1), "status": status,
                      "epoch_unix_ns": 1_700_000_000 * S, "writers": np.int32(1),
                      "transport": "ucx"}
        self.run = {"restart_count": np.int32(0), "name": "synthetic", "command": "./app",
                    "job_id": "42", "step_id": "0", "outcome": "ok", "rank_source": "mpi",
                    "options": "{}", "tags": "{}", "hardware": "{}",
                    "versions": json.dumps({"rankscope": "0.1.0"}), **run}
        self._rows, self._bulk, self._sequences = {}, [], Counter()
        self._correlations = itertools.count(1)
        per_node = -(-ranks // nodes)
        self.add("machines")
        for node in range(nodes):
            self._add_node(node, per_node * cpus_per_rank, gpus_per_node)
        for rank in range(ranks):
            node, place = divmod(rank, per_node)
            first = place * cpus_per_rank
            cpus = f"{first}-{first + cpus_per_rank - 1}" if cpus_per_rank > 1 else str(first)
            gpu = node * gpus_per_node + place * gpus_per_node // per_node if gpus_per_node else -1
            self.add("ranks", node=node, task=rank, cpuset=cpus, launcher_cpuset=cpus,
                     numa_set=str(2 * place // per_node), bound_by="auto", start_ns=0,
                     nearest_gpu=gpu)
            self.add("processes", rank=rank, node=node, pid=1000 + rank, parent_pid=999,
                     command=self.run["command"], start_ns=0)
            self.thread(rank, 1000 + rank, "main")
        self.comm("MPI_COMM_WORLD", range(ranks))

    def _add_node(self, node, cpus, gpus):
        self.add("nodes", hostname=f"node{node + 1}", machine=0, step_cpuset=f"0-{cpus - 1}")
        for cpu in range(cpus):
            half = 2 * cpu // cpus
            self.add("topology/cpus", node=node, os_index=cpu, core=cpu, socket=half, numa=half)
        for gpu in range(gpus):
            self.add("topology/gpus", node=node, uuid=f"GPU-{node}-{gpu}", model="Synthetic GPU",
                     pci=f"0000:{gpu + 1:02x}:00.0", numa=2 * gpu // gpus)

    def add(self, table, **row):
        """Appends a row to any table, and gives its number."""
        unknown = row.keys() - dict(_types(table)).keys()
        assert not unknown, f"/{table} has no {unknown}"
        self.tables[table].append(row)
        return len(self.tables[table]) - 1

    def _once(self, table, **row):
        key = (table, *sorted(row.items()))
        if key not in self._rows:
            self._rows[key] = self.add(table, **row)
        return self._rows[key]

    def name(self, text, category, domain="", **columns):
        return self._once("names", text=text, category=category, domain=domain, **columns)

    def phase(self, *path):
        """The row in /phases of nested ranges, outermost first."""
        return self._chain("phases", "nvtx", path)

    def _chain(self, table, category, path):
        row = -1
        for text in path:
            row = self._once(table, name=self.name(text, category), parent=row)
        return row

    def thread(self, rank, id, label=""):
        return self._once("tracks", rank=rank, process=rank, kind="thread", id=id, label=label)

    def stream(self, rank, id=7):
        gpu = self.tables["ranks"][rank]["nearest_gpu"]
        assert gpu >= 0, "streams need gpus_per_node"
        return self._once("tracks", rank=rank, process=rank, kind="stream", id=id, gpu=gpu,
                          label=f"stream {id}")

    def comm(self, label, members):
        comm = self.add("comms", label=label, member_count=len(members))
        for comm_rank, rank in enumerate(members):
            self.add("comm_members", comm=comm, comm_rank=comm_rank, rank=rank)
        return comm

    def event(self, rank, text, category, start, duration, *, domain="", **columns):
        """Any /timeline row. A row given no `phase` gets the one that its place implies."""
        self.tables["timeline"].append({
            "start_ns": int(start), "duration_ns": int(duration), "rank": rank, "track": rank,
            "name": self.name(text, category, domain), **columns})

    def events(self, **columns):
        """Many /timeline rows at once, from arrays. They get no derived phase and never nest."""
        self._bulk.append(pd.DataFrame({"track": columns["rank"], **columns}))

    def range(self, rank, text, start, duration, **columns):
        self.event(rank, text, "nvtx", start, duration, **columns)

    def mpi(self, rank, text, start, duration, **columns):
        self.event(rank, text, "mpi", start, duration, **columns)

    def collective(self, text, arrivals, end, *, comm=0, bytes=8):
        """Member i enters at arrivals[i], and all leave at `end`."""
        members = [row["rank"] for row in self.tables["comm_members"] if row["comm"] == comm]
        for rank, start in zip(members, arrivals, strict=True):
            self.mpi(rank, text, start, end - start, comm=comm, bytes=bytes,
                     sequence=self._sequences[comm])
        self._sequences[comm] += 1

    def message(self, source, dest, *, send, post, recv, bytes=8, tag=0, comm=0, wait=None,
                call_ns=US):
        """MPI_Send and MPI_Recv; or MPI_Irecv and, from the time `wait`, MPI_Wait."""
        envelope = {"bytes": bytes, "tag": tag, "comm": comm}
        self.mpi(source, "MPI_Send", send, call_ns, peer=dest, **envelope)
        if wait is None:
            self.mpi(dest, "MPI_Recv", post, recv - post, peer=source, **envelope)
        else:
            self.mpi(dest, "MPI_Irecv", post, min(call_ns, wait - post), peer=source, **envelope)
            self.mpi(dest, "MPI_Wait", wait, recv - wait)
        self.add("messages", source=source, dest=dest, send_ns=send, post_ns=post, recv_ns=recv,
                 send_track=source, recv_track=dest, **envelope)

    def kernel(self, rank, text, start, duration, *, launch=None, stream=7, category="kernel",
               **columns):
        """GPU work, and its launch on the main thread at the time `launch`."""
        correlation = next(self._correlations)
        if launch is not None:
            call = "cudaLaunchKernel" if category in ("kernel", "nccl") else "cudaMemcpyAsync"
            self.event(rank, call, "cuda_api", launch, US, correlation=correlation)
        self.event(rank, text, category, start, duration, track=self.stream(rank, stream),
                   correlation=correlation, **columns)

    def metric(self, text, points, *, unit="", kind="gauge", part="", rank=-1, node=None,
               **columns):
        """`points` are (time, value) pairs."""
        node = self.tables["ranks"][max(rank, 0)]["node"] if node is None else node
        name = self.name(text, "metric", part, unit=unit, metric_kind=kind)
        for time, value in points:
            self.add("metrics", time_ns=time, node=node, rank=rank, name=name, value=value,
                     **columns)

    def sample(self, rank, time, frames, *, weight=10 * MS, phase=()):
        """`frames` and `phase` run from the outermost to the innermost."""
        self.add("samples", time_ns=time, rank=rank, track=rank, phase=self.phase(*phase),
                 stack=self._chain("stacks", "function", frames), weight_ns=weight)

    def note(self, code, text, severity="warning", **columns):
        self.add("notes", severity=severity, code=code, text=text, **columns)

    def pending(self, rank, text, posted, *, until=None, **envelope):
        """An open request; with `until`, a call that the rank was still inside at that time."""
        self.add("pending", rank=rank, name=self.name(text, "mpi"), posted_ns=posted, **envelope)
        if until is not None:
            self.mpi(rank, text, posted, until - posted, flag_bits=UNFINISHED, **envelope)

    def _nest(self):
        """The planted rows in order with their phases, and each one's time inside children."""
        rows = sorted(map(dict, self.tables["timeline"]),
                      key=lambda row: (row["start_ns"], row["rank"], -row["duration_ns"]))
        stacks, launched_in = {}, {}
        for row in rows:
            row["children_ns"] = 0
            if self.tables["tracks"][row["track"]]["kind"] == "stream":
                row.setdefault("phase", launched_in.get(row.get("correlation"), -1))
                continue
            end = row["start_ns"] + row["duration_ns"]
            stack = stacks.setdefault(row["track"], [])
            while stack and (stack[-1][0] < end or stack[-1][0] <= row["start_ns"]):
                stack.pop()
            if stack:
                stack[-1][2]["children_ns"] += row["duration_ns"]
            inner = row.setdefault("phase", stack[-1][1] if stack else -1)
            if "correlation" in row:
                launched_in[row["correlation"]] = inner
            if self.tables["names"][row["name"]]["category"] in ("nvtx", "nccl", "pytorch"):
                inner = self._once("phases", name=row["name"], parent=inner)
            stack.append((end, inner, row))
        return pd.DataFrame(rows)

    def frames(self, block_rows=4096):
        """Every table as it will be written."""
        planted = self._nest()
        frames = {table: _frame(table, [pd.DataFrame(rows)])
                  for table, rows in self.tables.items() if table != "timeline"}
        events = _frame("timeline", [planted, *self._bulk])
        own = events["duration_ns"].to_numpy().copy()
        own[:len(planted)] -= np.asarray(planted.get("children_ns", []), "i8")
        frames["summary"] = _summary(events, own)
        events = events.iloc[np.lexsort((events["rank"], events["start_ns"]))]
        frames["timeline"] = events
        first = np.arange(0, len(events), block_rows)
        ends = np.maximum.reduceat((events["start_ns"] + events["duration_ns"]).to_numpy(), first)
        frames["timeline_index"] = pd.DataFrame({
            "row": first, "start_ns": events["start_ns"].to_numpy()[first],
            "max_end_ns": np.maximum.accumulate(ends), "block_end_ns": ends})
        if frames["traffic"].empty:
            frames["traffic"] = frames["messages"].groupby(["source", "dest"], as_index=False).agg(
                messages=("bytes", "size"), bytes=("bytes", "sum"))
        for table, key in (("metrics", "time_ns"), ("samples", "time_ns"), ("messages", "send_ns")):
            frames[table] = frames[table].sort_values(key, kind="stable")
        wall = self.wall_ns or int(max([1, *ends, *frames["metrics"]["time_ns"][-1:],
                                        *frames["samples"]["time_ns"][-1:]]))
        self.run["wall_ns"] = wall
        for table in ("ranks", "processes"):
            frames[table]["end_ns"] = frames[table]["end_ns"].replace(-1, wall)
        if frames["windows"].empty:
            frames["windows"] = pd.DataFrame(
                {"excerpt": 0, "start_ns": 0, "end_ns": wall, "rank": np.arange(self.ranks)})
        return frames

    def write(self, path, *, block_rows=4096, without=()):
        """`without` names tables, or columns such as "timeline/payload", to leave out."""
        frames = self.frames(block_rows)
        with h5py.File(path, "w") as file:
            file.attrs.update(self.attrs)
            file.create_group("run").attrs.update(self.run)
            for table in (table for table in COLUMNS if table not in without):
                for column, dtype in _types(table):
                    if f"{table}/{column}" not in without:
                        _write_column(file.require_group(table), column,
                                      frames[table][column].to_numpy(dtype), dtype, block_rows)
        return path


def _summary(events, own):
    each = events["duration_ns"] // events["calls"].clip(lower=1)
    rows = events[["rank", "name", "calls", "duration_ns"]].assign(
        own=own, each=each, sent=events["bytes"].clip(lower=0))
    return rows.groupby(["rank", "name"], as_index=False).agg(
        calls=("calls", "sum"), total_ns=("duration_ns", "sum"), self_ns=("own", "sum"),
        min_ns=("each", "min"), max_ns=("each", "max"), bytes=("sent", "sum"))


def _write_column(group, column, values, dtype, block_rows):
    packed = dtype is not TEXT and len(values) > block_rows
    filters = {"chunks": (block_rows,), "shuffle": True, "compression": 1} if packed else {}
    data = group.create_dataset(column, data=values, dtype=dtype, **filters)
    data.attrs["description"] = column.replace("_", " ")
    if column.endswith(("_ns", "bytes")):
        data.attrs["unit"] = "ns" if column.endswith("_ns") else "bytes"
