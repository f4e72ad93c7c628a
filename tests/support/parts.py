"""Generated parts, for testing the merge. The real spool writer stores them; the catalog's layout
is spelled out again here, so that a change to the stored format fails the tests."""

import struct
import subprocess
from pathlib import Path

import numpy as np

from harness import PRIVATE, PROGRAMS

WRITER = PRIVATE / "rankscope-writer"
SEND, RECEIVE = 1, 2
UNFINISHED, MESSAGE_ONLY, PEER_IN_COMM = 1, 2, 4
S = 1_000_000_000

# FIELD[:TYPE][=DEFAULT]. A type is a struct code, s for text, a record, or [TYPE]; int32 if none.
RECORDS = {
    "catalog": "run:run node:node ranks:[rank] processes:[process] tracks:[track] names:[name] "
               "phases:[tree] stacks:[tree] kernel_configs:[config] comms:[comm] totals:[total] "
               "traffic:[traffic] pending:[pending] windows:[window] notes:[note]",
    "run": "key:s output:s name:s command:s job_id:s step_id:s options:[pair] tags:[pair] "
           "environment:[pair] restart_count node_count task_count delay_ns:q last_ns:q=-1",
    "node": "index hostname:s hwloc_xml:s step_cpuset:s shared_pool:s cpu_model:s memory_bytes:q "
            "cpus:[cpu] gpus:[gpu] nics:[nic] versions:[pair] start_ns:q start_unix_ns:q end_ns:q "
            "finished:?=1 bursts:[burst] ending:ending lost_events:q",
    "pair": "key:s value:s",
    "ending": "outcome:s=ok at_ns:q from_controller:?",
    "burst": "local_ns:q offset_ns:q error_ns:q",
    "cpu": "os_index core socket numa",
    "gpu": "uuid:s pci:s model:s numa=-1",
    "nic": "device:s pci:s numa=-1",
    "rank": "rank task source:s=mpi cpuset:s numa_set:s bound_by:s launcher_cpuset:s "
            "nearest_gpu=-1 start_ns:q end_ns:q exit_code signal=-1 traced:?=1 lost_events:q",
    "process": "rank pid parent_pid command:s start_ns:q end_ns:q exit_code signal=-1",
    "track": "process is_stream:? id:q gpu=-1 label:s cpuset:s",
    "name": "text:s category:s=mpi domain:s unit:s nvtx_category:s metric_kind:s",
    "tree": "name parent=-1",
    "xyz": "x y z",
    "config": "grid:xyz block:xyz registers static_shared_bytes:q dynamic_shared_bytes:q "
              "graph_id:q=-1",
    "comm": "id:Q label:s member_count members:[member]",
    "member": "comm_rank process",
    "total": "process name calls:q total_ns:q self_ns:q min_ns:q max_ns:q bytes:q",
    "traffic": "process dest messages:q bytes:q",
    "pending": "process name peer=-1 tag=-1 comm=-1 posted_ns:q",
    "window": "rank start_ns:q end_ns:q",
    "note": "severity:s code:s text:s rank=-1",
}
ROWS = {
    "E": "start_ns:q duration_ns:q bytes:q=-1 correlation:q=-1 message_index:q received_ns:q "
         "payload:d=nan track name phase=-1 peer=-1 tag=-1 comm=-1 sequence=-1 calls=1 "
         "kernel_config=-1 flags:B role:B",
    "M": "time_ns:q value:d name process=-1 cpu=-1 gpu=-1",
    "S": "time_ns:q weight_ns:q track phase=-1 stack wait_ns:q state",
}


def _fields(spec):
    for word in spec.split():
        word, _, default = word.partition("=")
        name, _, kind = word.partition(":")
        yield name, kind or "i", default


FIELDS = {record: list(_fields(spec)) for record, spec in RECORDS.items()}


def _pack(kind, value):
    """A record is a dict, or a tuple of its first fields."""
    if kind.startswith("["):
        return struct.pack("<I", len(value)) + b"".join(_pack(kind[1:-1], item) for item in value)
    if kind == "s":
        body = value if isinstance(value, bytes) else value.encode()
    elif kind in FIELDS:
        names = [name for name, _, _ in FIELDS[kind]]
        given = value if isinstance(value, dict) else dict(zip(names, value))
        assert given.keys() <= set(names), given
        body = b"".join(_pack(type, given.get(name, default))
                        for name, type, default in FIELDS[kind])
    else:
        return struct.pack("<" + kind, int(value or 0))
    return struct.pack("<I", len(body)) + body


def rows(letter, **columns):
    """Events ("E"), metrics ("M") or samples ("S"), from arrays and scalars."""
    fields = list(_fields(ROWS[letter]))
    count = np.broadcast(0, *columns.values()).size
    table = np.zeros(count, np.dtype([(name, kind) for name, kind, _ in fields], align=True))
    for name, _, default in fields:
        if name in columns or default:
            table[name] = columns.pop(name) if name in columns else float(default)
    assert not columns, columns
    return table


class Part:
    """A finished node whose local rank I has process I and track I. Change `catalog` at will; it
    is stored when the `with` block ends. Times are the node's own, `offset` ahead of the first."""

    def __init__(self, folder, ranks, *, index=0, offset=0, wall=S, names=("MPI_Send", "MPI_Recv"),
                 **run):
        self.folder = Path(folder) / f"node{index}"
        self.folder.mkdir(parents=True)
        life = {"start_ns": offset, "end_ns": offset + wall}
        self.node = {"index": index, "hostname": f"node{index}", "hwloc_xml": "<topology/>",
                     "start_unix_ns": 1_700_000_000 * S, "bursts": [(offset, offset, 0)], **life}
        self.catalog = {
            "run": {"key": "key", **run}, "node": self.node,
            "ranks": [{"rank": rank, "task": rank, **life} for rank in ranks],
            "processes": [{"rank": rank, "pid": 100 + rank, **life} for rank in ranks],
            "tracks": [{"process": local, "id": 100 + rank} for local, rank in enumerate(ranks)],
            "windows": [{"rank": rank, **life} for rank in ranks],
            "names": [(name,) if isinstance(name, str) else name for name in names],
            "comms": [(1, "world", 0, [(rank, local) for local, rank in enumerate(ranks)])]}
        self._writer = subprocess.Popen([PROGRAMS / "make_part", self.folder],
                                        stdin=subprocess.PIPE)

    def send(self, letter, data):
        data = memoryview(data).cast("B")
        self._writer.stdin.write(struct.pack("<QQ", ord(letter), len(data)))
        self._writer.stdin.write(data)

    def events(self, **columns):
        self.send("E", rows("E", **columns).view("B"))

    def repeats(self, **columns):
        """Events that are stored by column, as those of a program's loop are."""
        self.send("R", rows("E", **columns).view("B"))

    def metrics(self, **columns):
        self.send("M", rows("M", **columns).view("B"))

    def samples(self, **columns):
        self.send("S", rows("S", **columns).view("B"))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.send("C", _pack("catalog", self.catalog))
        self._writer.communicate()
        assert self._writer.returncode == 0
