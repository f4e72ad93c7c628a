"""timed.py STEPS WIDTH [torch.profiler]: DDP steps on gloo, between two printed lines.

With LOCKSTEP, each step waits for a line of input, and then prints the time that it took.
STEADY_WORK may name a library and a count: each step then also calls its function of that name.
"""

import contextlib
import ctypes
import os
import sys
import time

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

STEPS, WIDTH, WARM_UP = int(sys.argv[1]), int(sys.argv[2]), 5
LIBRARY, _, DIVISIONS = os.environ.get("STEADY_WORK", "").rpartition(":")
steady_work = LIBRARY and ctypes.CDLL(LIBRARY).steady_work

torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=int(os.environ["RANK"]),
                        world_size=int(os.environ["WORLD_SIZE"]))
layers = [layer for _ in range(4) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU())]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches = DataLoader(torch.rand(4 * WIDTH, WIDTH).expand(WARM_UP + STEPS, -1, -1), batch_size=None)
with torch.profiler.profile() if sys.argv[3:] else contextlib.nullcontext():
    began = time.perf_counter()
    for step, batch in enumerate(batches):
        if step == WARM_UP:
            print("begin", flush=True)
        if steady_work:
            steady_work(ctypes.c_long(int(DIVISIONS)))
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        if "LOCKSTEP" in os.environ:
            print("took", time.perf_counter() - began, flush=True)
            input()
            began = time.perf_counter()
        elif step % 10_000 == 0:
            print("step", step, flush=True)
    print("end", flush=True)
    dist.barrier()
    os._exit(0)  # torch.profiler's work on its trace is not timed.
