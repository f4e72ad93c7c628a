"""Twenty training steps for tests/gpu/check. With an argument, they run under torch.profiler."""

import contextlib
import sys

import torch

model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.ReLU()).cuda()
batch = torch.ones(64, 256, device="cuda")
with torch.profiler.profile() if sys.argv[1:] else contextlib.nullcontext() as profiler:
    for _ in range(20):
        with torch.cuda.nvtx.range("forward"):
            loss = model(batch).sum()
        with torch.cuda.nvtx.range("backward"):
            loss.backward()
    torch.cuda.synchronize()
if profiler:
    print("gpu_events", sum(event.device_type.name == "CUDA" for event in profiler.events()))
with open("/proc/self/maps") as maps:
    print("cupti_copies", len({line.split()[-1] for line in maps if "libcupti" in line}))
