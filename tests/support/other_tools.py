"""Small files in the formats of PyTorch's profiler and flight recorder, and of Nsight Systems."""

import contextlib
import sqlite3
import struct

EPOCH_US = 1_700_000_000_000_000
KERNEL = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)"


def pytorch_trace(rank, *, ranks=2, steps=5, ahead_us=0, **members):
    """Steps of 10 ms. The last rank computes for 6 ms and the others for 2; all reduce until 8."""
    pid, events = 500 + rank, []

    def add(category, name, start, length, tid=pid, **args):
        events.append({"ph": "X", "cat": category, "name": name, "pid": args.get("device", pid),
                       "tid": tid, "ts": EPOCH_US + ahead_us + start, "dur": length, "args": args})

    for step in range(steps):
        start, call = step * 10_000, 10 * step
        ready = start + (6000 if rank == ranks - 1 else 2000)
        add("kernel", "gemm", start + 100, ready - start - 100, 7, device=0, stream=7,
            correlation=call + 1, grid=[2, 3, 4], block=[32, 1, 1])
        add("kernel", KERNEL, ready, start + 8000 - ready, 9, device=0, stream=9,
            correlation=call + 2, **{
                "Collective name": "allreduce", "In msg nelems": 1_000_000, "dtype": "Float",
                "Group size": ranks, "Process Group Name": "0",
                "Process Group Description": "default_pg",
                "Process Group Ranks": str(list(range(ranks)))})
        add("gpu_memcpy", "Memcpy DtoH (Device -> Pinned)", start + 8000, 500, 7, device=0,
            stream=7, bytes=64, correlation=call + 3)
        add("user_annotation", f"ProfilerStep#{step}", start, 9900)
        add("cpu_op", "aten::mm", start + 10, 50)
        add("cuda_runtime", "cudaLaunchKernel", start + 20, 10, correlation=call + 1)
        add("user_annotation", "nccl:all_reduce", start + 200, 50, pid + 50)
        add("cuda_driver", "cuLaunchKernelEx", start + 210, 10, pid + 50, correlation=call + 2)
        add("cuda_runtime", "cudaMemcpyAsync", start + 300, 10, correlation=call + 3)
        for number, name in [(4, "cudaEventQuery"), (5, "cudaEventSynchronize")]:
            add("cuda_runtime", name, start + 100 * number, 30, correlation=call + number)
            add("cuda_sync", "Event Sync", start + 100 * number + 5, 20, -1, device=0,
                correlation=call + number)
    return {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "Planted GPU"}],
            "distributedInfo": {"rank": rank, "world_size": ranks}, "traceEvents": events,
            **members}


def flight_record(calls, *, ranks=3):
    """`calls` are (name, has finished) or (name, has finished, further members), on one group."""
    entries, collectives, frames = [], 0, [{"name": "train", "filename": "train.py", "line": 1}]
    for number, (name, has_finished, *more) in enumerate(calls):
        is_transfer = name.startswith(("send", "recv"))
        collectives += not is_transfer
        entries.append({
            "frames": frames, "record_id": number, "pg_id": 0, "process_group": ("0", "default_pg"),
            "collective_seq_id": collectives, "p2p_seq_id": number, "is_p2p": is_transfer,
            "profiling_name": f"nccl:{name}", "time_created_ns": 1000 * (EPOCH_US + number),
            "input_sizes": [[4, 8]], "input_dtypes": ["Float"], "duration_ms": 0.5,
            "state": "completed" if has_finished else "scheduled", "retired": has_finished,
            "time_discovered_started_ns": None, **(more[0] if more else {})})
    return {"version": "2.9", "entries": entries, "pg_status": {},
            "pg_config": {"0": {"name": "0", "desc": "default_pg",
                                "ranks": str(list(range(ranks)))}}}


def write_nsight_export(path, pids, *, slow=None, host="node1", epoch_ns=10**18, environment=()):
    """Five all-reduces in a group of two. Process `slow` comes 4 ms late to each."""
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        def table(name, columns, rows):
            database.execute(f"CREATE TABLE {name} ({columns})")
            marks = ", ".join("?" * len(columns.split(",")))
            database.executemany(f"INSERT INTO {name} VALUES ({marks})", rows)

        steps = [(1 << 48 | pid << 24, pid, device, step, step * 10**7)
                 for device, pid in enumerate(pids) for step in range(5)]
        payload = struct.pack("<IIIIQQQQ", 1, 0, 16777220, 0, 16, 48, 77, 4_000_000)
        table("StringIds", "id INTEGER PRIMARY KEY, value",
              [(1, KERNEL), (2, "cudaLaunchKernel_v7000"), (3, "ncclAllReduce")])
        table("CUPTI_ACTIVITY_KIND_KERNEL",
              "start, end, globalPid, deviceId, streamId, correlationId, demangledName",
              [(time + (6 if pid == slow else 2) * 10**6, time + 8 * 10**6, process, device, 7,
                step, 1)
               for process, pid, device, step, time in steps])
        table("CUPTI_ACTIVITY_KIND_RUNTIME", "start, end, globalTid, correlationId, nameId",
              [(time + 200, time + 300, process | pid, step, 2)
               for process, pid, _, step, time in steps])
        table("NVTX_EVENTS", "start, end, eventType, globalTid, text, textId, domainId, binaryData",
              [row for process, pid, _, step, time in steps for row in [
                  (time, time + 500, 59, process | pid, f"step, op_id = {step}", None, 0, None),
                  (time + 100, time + 400, 59, process | pid, None, 3, 1, payload)]])
        table("NVTX_PAYLOAD_SCHEMA_ENTRIES", "domainId, schemaId, name, offset",
              [(1, 16777220, "NCCL communicator ID", None),
               (1, 16777220, "Message size [bytes]", 8)])
        table("TARGET_INFO_SESSION_START_TIME", "utcEpochNs", [(epoch_ns,)])
        table("TARGET_INFO_SYSTEM_ENV", "name, value", [("Hostname", host)])
        table("META_DATA_CAPTURE", "name, value",
              [("PROCESS_0:ENVIRONMENT_VARIABLE", variable) for variable in environment])
    return path
