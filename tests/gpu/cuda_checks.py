"""Checks on workload.cu, whose work is known."""

import shutil
from collections import Counter
from functools import cache

from recorded import Checks, Failure, Recorded, Skip, expect, run


class CudaChecks(Checks):
    @cache
    def known(self):
        return self.scene("known")

    def check_nothing_is_lost(self):
        self.known().expect_whole()

    def check_kernels(self):
        ticks = self.known().kernels("tick")
        expect("kernels per stream", list(Counter(tick["track"] for tick in ticks).values()),
               [500, 500])
        expect("phases", {tick["phase"] for tick in ticks}, {"known/launches"})
        expect("launches", len({tick["correlation"] for tick in ticks}), 1000)
        config = self.known().table("kernel_configs")[int(ticks[0]["kernel_config"])]
        sizes = [f"{kind}_{axis}" for kind in ("grid", "block") for axis in "xyz"]
        expect("grid, block and shared memory",
               [int(config[key]) for key in (*sizes, "dynamic_shared_bytes")],
               [2, 3, 4, 32, 2, 1, 256])

    def check_copies(self):
        moved = [(event["name"], int(event["bytes"])) for event in self.known().work
                 if event["phase"] == "known/copies"]
        expect("copies", moved, [("Memcpy HtoD", 1 << 20), ("Memcpy DtoD", 1 << 19),
                                 ("Memcpy DtoH", 1 << 18), ("Memset", 1 << 17)])
        memory = Counter(event["name"] for event in self.known().events
                         if event["category"] == "memory" and int(event["bytes"]) == 1 << 20)
        expect("allocations", memory, {"Allocate device": 2, "Free device": 2})

    def check_graph(self):
        nodes = self.known().kernels("node")
        expect("kernels per replay", list(Counter(node["correlation"] for node in nodes).values()),
               [3] * 5)
        configs = self.known().table("kernel_configs")
        expect("kernels with a graph id",
               sum(int(configs[int(node["kernel_config"])]["graph_id"]) > 0 for node in nodes), 15)

    def check_work_joins_launches(self):
        self.known().expect_joined(self.known().work)

    def check_spin_time(self):
        spins = [spin for spin in self.known().kernels("spin") if spin["phase"] == "known/spin"]
        expect("timed spins", len(spins), 1)
        ratio = int(spins[0]["duration_ns"]) / float(self.known().printed["spin_ns"])
        if abs(ratio - 1) > 0.05:
            raise Failure(f"the spin kernel lasts {ratio:.3f} of what CUDA events say")
        return f"{ratio:.4f} of what CUDA events say"

    def check_gpu_identity(self):
        tracks, gpus = self.known().table("tracks"), self.known().table("topology/gpus")
        used = {int(track["gpu"]) for track in tracks if track["kind"] == "stream"}
        expect("the streams' GPU", [gpus[row]["uuid"][4:].replace("-", "") if row >= 0 else None
                                    for row in used], [self.known().printed["uuid"]])
        return self.known().printed["model"]

    def check_killed_process(self):
        killed = self.scene("killed", statuses=(137, -9))
        expect("kernels", len(killed.kernels("tick")), 100)
        expect("a note of the missing flush", "gpu-not-flushed" in killed.notes, True)

    def check_process_killed_on_a_stuck_gpu(self):
        stuck = self.scene("stuck", statuses=(142, -14))
        expect("status", stuck.report["run"]["status"], "partial")
        expect("a note of the missing flush", "gpu-not-flushed" in stuck.notes, True)

    def check_faulting_kernel(self):
        first = self.scene("fault", statuses=(1,)).findings[0]
        expect("the first finding", (first["kind"], first["text"].split(": ")[1]), (
            "gpu-fault", "cudaDeviceSynchronize returned CUDA error 700, an illegal memory "
            "access; it was in stray."))

    def check_unsynchronised_exit(self):
        ended = self.scene("unsynchronised")
        expect("finished kernels", len(ended.kernels("tick")), 100)
        expect("the last kernel, recorded or counted", len(ended.kernels("spin")) + ended.lost, 1)

    def check_device_reset(self):
        reset = self.scene("reset")
        expect("kernels", len(reset.kernels("tick")), 150)
        reset.expect_whole()

    def check_fork(self):
        forked = self.scene("forks")
        expect("kernels", len(forked.kernels("tick")), 150)
        expect("marks", sum(event["name"] == "in the child" for event in forked.events), 1)

    def check_capture_window(self):
        captured = self.scene("window", options=("--capture", "cuda"))
        expect("kernels", len(captured.kernels("tick")), 20)

    def check_nvtx_capture_window(self):
        captured = self.scene("rounds", options=("--capture", "nvtx:round:2:1"))
        expect("kernels", len(captured.kernels("tick")), 30)
        captured.expect_whole()

    def check_flood_from_threads(self):
        flooded = self.scene("threads")
        expect("kernels per stream and phase", list(Counter(
            (tick["track"], tick["phase"]) for tick in flooded.kernels("tick")).values()),
            [5000] * 8)
        flooded.expect_whole()
        flooded.expect_joined(flooded.work)
        calls = [event for event in flooded.events if event["category"] == "cuda_api"]
        expect("other calls for each launch", len(calls) // 40_000 - 1, 0)
        expect("threads with overhead but no call",
               {event["track"] for event in flooded.events if event["category"] == "overhead"}
               - {call["track"] for call in calls}, set())

    def check_two_processes(self):
        both = Recorded(self, "two", "sh", "-c", '"$0" reset & "$0" reset; wait', self.workload)
        expect("launches", len({tick["correlation"] for tick in both.kernels("tick")}), 300)
        both.expect_joined(both.kernels("tick"))

    def check_hang(self):
        hung = self.scene("hang", statuses=(134, -6))
        expect("finished kernels", len(hung.kernels("tick")), 100)
        expect("the kernel that never finished", [row["name"] for row in hung.table("pending")],
               ["spin(unsigned long long)"])
        expect("the first finding", [it["kind"] for it in hung.findings[:1]], ["hang"])

    def check_nccl(self):
        reduced = self.scene("nccl")
        if reduced.printed["nccl"] != "1":
            raise Skip("libnccl.so.2 is missing, or made no communicator")
        reduced.expect_whole()
        for name, column in (("ncclAllReduce", "sequence"), ("ncclSend", "tag")):
            expect(f"numbers and sizes of {name}",
                   [(int(event[column]), int(event["bytes"])) for event in reduced.events
                    if event["name"] == name], [(step, 1 << 20) for step in range(10)])
        kernels = [event for event in reduced.work if event["name"].startswith("nccl")]
        expect("phases of NCCL's kernels", Counter(kernel["phase"] for kernel in kernels),
               {"step/ncclGroupEnd": 10})
        reduced.expect_joined(kernels)

    def check_metrics(self):
        if not shutil.which("nvidia-smi"):
            raise Skip("there is no nvidia-smi")
        busy = self.scene("busy", options=("--interval", "100ms"))
        most = {metric["name"]: metric["max"] for metric in busy.report["metrics"]}
        expect("highest utilization", most["gpu.utilization"], 100)
        told = run("nvidia-smi", "--format=csv,noheader,nounits", "--id",
                   busy.table("topology/gpus")[0]["uuid"],
                   "--query-gpu=clocks.mem,temperature.gpu").split(",")
        expect("memory clock", most["gpu.memory_clock"], float(told[0]))
        expect("temperature within 10 C", abs(most["gpu.temperature"] - float(told[1])) <= 10, True)

    def check_nsight_compute(self):
        if not shutil.which("ncu"):
            raise Skip("there is no ncu")
        command = ("ncu", "--clock-control", "none", "--nvtx", "--nvtx-include", "round/",
                   "--launch-count", 1, "--metrics", "launch__grid_size", self.workload, "rounds")
        if "launch__grid_size" not in run(*command, statuses=range(256)):
            raise Skip("ncu does not work here")
        beside = Recorded(self, "ncu", *command)
        expect("ncu's result", "launch__grid_size" in beside.output, True)
        expect("a note that CUPTI is ncu's", "cupti-in-use" in beside.notes, True)
