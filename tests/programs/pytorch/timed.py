"""timed.py STEPS WIDTH [torch.profiler]: DDP steps on gloo, between two printed lines."""

import contextlib
import os
import sys

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader

STEPS, WIDTH, WARM_UP = int(sys.argv[1]), int(sys.argv[2]), 5

torch.set_num_threads(1)
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=int(os.environ["RANK"]),
                        world_size=int(os.environ["WORLD_SIZE"]))
layers = [layer for _ in range(4) for layer in (torch.nn.Linear(WIDTH, WIDTH), torch.nn.ReLU())]
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
batches = DataLoader(torch.rand(4 * WIDTH, WIDTH).expand(WARM_UP + STEPS, -1, -1), batch_size=None)
with torch.profiler.profile() if sys.argv[3:] else contextlib.nullcontext():
    for step, batch in enumerate(batches):
        if step == WARM_UP:
            print("begin", flush=True)
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
        if step % 10_000 == 0:
            print("step", step, flush=True)
    print("end", flush=True)
    dist.barrier()
    os._exit(0)  # torch.profiler's work on its trace is not timed.
