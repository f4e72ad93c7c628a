"""Training for tests/gpu/check: torch_workload.py SCENE. It prints lines of "KEY VALUE"."""

import contextlib
import datetime
import os
import statistics
import sys
import time

import torch

STEPS = 20


def make_step(width, layers=2, tokens=128, wrap=lambda model: model):
    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0, batch_first=True)
    model = wrap(torch.nn.TransformerEncoder(layer, layers).cuda())
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(16, tokens, width, device="cuda")

    def step():
        optimizer.zero_grad()
        with torch.cuda.nvtx.range("loss"), torch.autocast("cuda", torch.bfloat16):
            loss = model(batch).square().mean()
        loss.backward()
        optimizer.step()
        return loss.item()
    return step


def train():
    step = make_step(1024)
    print("loss", [step() for _ in range(STEPS)][0])
    with open("/proc/self/maps") as maps:
        print("cupti_copies", len({line.split()[-1] for line in maps if "libcupti" in line}))


def profiled():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        train()
    work = [event for event in profiler.events() if event.device_type.name == "CUDA"]
    print("gpu_events", len(work))
    print("gpu_ns", 1000 * sum(event.device_time for event in work))


def timed(under_profiler=False):
    """Launches set the small model's pace, and the GPU the large one's."""
    for name, step in (("small", make_step(128)), ("large", make_step(2048, tokens=1024))):
        with torch.profiler.profile() if under_profiler else contextlib.nullcontext():
            times = []
            for _ in range(2 * STEPS):
                start = time.perf_counter_ns()
                step()
                times.append(time.perf_counter_ns() - start)
        print(name, statistics.median(times[5:]))


def augment():
    time.sleep(0.1)


def data_parallel(delay=lambda number: None):
    """Rank 1 calls `delay` before each step."""
    rank = int(os.environ["RANK"])
    # NCCL lets ranks share a GPU only if it takes them for different hosts. They use loopback.
    os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_IB_DISABLE="1", NCCL_RAS_ENABLE="0",
                      TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC="100")
    os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("nccl", timeout=datetime.timedelta(seconds=8))
    step = make_step(128, layers=1, wrap=torch.nn.parallel.DistributedDataParallel)
    step()
    start = time.perf_counter_ns()
    for number in range(STEPS):
        if rank == 1:
            delay(number)
        step()
    if rank == 0:
        print("steps_ns", time.perf_counter_ns() - start)
    torch.distributed.destroy_process_group()


SCENES = {"train": train, "profiled": profiled, "timed": timed, "steady": data_parallel,
          "late": lambda: data_parallel(lambda _: augment()),
          "hang": lambda: data_parallel(lambda number: time.sleep(600 * (number == 8)))}
SCENES[sys.argv[1]](*sys.argv[2:])
