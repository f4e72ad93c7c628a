"""loops.py NAME...: each shape of training loop in a child of its own, which prints its pid."""

import ctypes
import itertools
import json
import os
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch
import torch._dynamo
import torch.distributed as dist
from torch.profiler import ProfilerActivity, profile, record_function
from torch.utils.data import DataLoader

torch.set_num_threads(1)
warnings.simplefilter("ignore")


def loader(batches):
    return DataLoader(torch.ones(batches, 8))


def setup():
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def train(model, optimizer, batches):
    for batch in batches:
        optimizer.zero_grad()
        loss = model(batch).square().sum()
        loss.backward()
        optimizer.step()
    return loss.item()


def join_alone():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


def epochs():
    model, optimizer = setup()
    return [train(model, optimizer, loader(5)) for _ in range(3)]


def accumulation():
    model, optimizer = setup()
    for index, batch in enumerate(loader(12)):
        model(batch).sum().backward()
        if index % 4 == 3:
            optimizer.step()


def fetching_ahead():
    model, optimizer = setup()
    batches = iter(loader(10))
    while group := list(itertools.islice(batches, 4)):
        for batch in group:
            model(batch).sum().backward()
        optimizer.step()


def two_optimizers():
    pairs = [setup(), setup()]
    for batch in loader(6):
        for model, optimizer in pairs:
            train(model, optimizer, [batch])


def evaluation():
    model, optimizer = setup()
    for _ in range(2):
        train(model, optimizer, loader(4))
        with torch.no_grad():
            for batch in loader(3):
                model(batch)


def inner_evaluation():
    model, optimizer = setup()
    for batches in (2, 9):
        train(model, optimizer, loader(4))
        for batch in loader(batches):
            with torch.no_grad():
                model(batch)


def no_loader():
    train(*setup(), [torch.ones(8)] * 7)


def no_optimizer():
    model, _ = setup()
    for batch in loader(5):
        model(batch).sum().backward()


def closure(batches=None, kind=torch.optim.SGD, **options):
    model, _ = setup()
    optimizer = kind(model.parameters(), lr=0.01, **options)
    for batch in batches or loader(4):
        optimizer.step(lambda: (loss := model(batch).square().sum(), loss.backward())[0])


def closure_without_loader():
    closure([torch.ones(8)] * 5)


def repeated_closure():
    closure(kind=torch.optim.LBFGS, max_iter=2, max_eval=9, tolerance_change=-1)


def cycling():
    def forever():
        batches = iter(loader(3))
        while True:
            try:
                yield next(batches)
            except StopIteration:
                batches = iter(loader(3))
                yield next(batches)

    train(*setup(), itertools.islice(forever(), 8))


def own_ranges():
    model, optimizer = setup()
    with record_function("epoch"):
        for batch in loader(3):
            with record_function("augment"):
                batch = batch * 2
            train(model, optimizer, [batch])
            with record_function("log"):
                time.sleep(0.001)


def compiled():
    model, optimizer = setup()
    loss = train(torch.compile(model, backend="aot_eager", fullgraph=True), optimizer, loader(6))
    return [loss, dict(torch._dynamo.utils.counters["stats"])]


def compiled_optimizer():
    model, _ = setup()
    optimizer = torch.optim.Adam(model.parameters())
    step = torch.compile(lambda: optimizer.step(), backend="eager")
    for batch in loader(5):
        model(batch).sum().backward()
        step()


def recompiling():
    model, optimizer = setup()
    scaled = torch.compile(lambda batch: model(batch).sin(), backend="aot_eager", dynamic=False)
    train(scaled, optimizer, (batch.repeat(1 + index, 1) for index, batch in enumerate(loader(7))))


def sharded():
    from torch.distributed.fsdp import fully_shard
    join_alone()
    model = fully_shard(setup()[0], mesh=dist.device_mesh.init_device_mesh("cpu", (1,)))
    train(model, torch.optim.SGD(model.parameters(), lr=0.01), loader(4))


def collectives():
    """Gives how many of each torch.profiler counts."""
    join_alone()
    one = torch.ones(4)
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        dist.all_reduce(one)
        dist.all_reduce(one, async_op=True).wait()
        dist.broadcast(one, 0)
        dist.reduce(one, 0)
        dist.all_gather([one.clone()], one)
        dist.all_gather_into_tensor(one.clone(), one)
        dist.reduce_scatter_tensor(one.clone(), one)
        dist.gather(one, [one.clone()])
        dist.scatter(one, [one.clone()])
        dist.all_to_all_single(one.clone(), one)
        dist.barrier()
    return {row.key: row.count for row in profiler.key_averages() if row.key.startswith("gloo:")}


def profiled():
    """Gives torch.profiler's nanoseconds for each part."""
    class Slow(torch.utils.data.Dataset):
        def __len__(self):
            return 12

        def __getitem__(self, index):
            return torch.randn(256, 1024)

    join_alone()
    layers = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(3)))
    model = torch.nn.parallel.DistributedDataParallel(layers)
    optimizer = torch.optim.Adam(model.parameters())
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        for batch in itertools.islice(DataLoader(Slow()), 10):
            loss = model(batch).sum()
            with record_function("own backward"):
                loss.backward()
            optimizer.step()
    parts = {"enumerate(": "data", "DistributedDataParallel.f": "forward",
             "own backward": "backward", "Optimizer.step": "optimizer"}
    return {part: row.cpu_time_total * 1000 for row in profiler.key_averages()
            for start, part in parts.items() if row.key.startswith(start)}


def simulated_gpu():
    """Each part launches a kernel. The backward pass does so from another thread, as with CUDA."""
    class Sizes(ctypes.Structure):
        _fields_ = [(axis, ctypes.c_uint) for axis in "xyz"]

    def launch(name):
        length, one = ctypes.c_uint64(1000), Sizes(1, 1, 1)
        assert cuda.cudaLaunchKernel(name, one, one, ctypes.byref(ctypes.pointer(length)),
                                     ctypes.c_size_t(0), None) == 0

    cuda = ctypes.CDLL(os.environ["SIMULATED_CUDA"])
    model, optimizer = setup()
    model.register_forward_hook(lambda *_: launch(b"forward"))
    optimizer.register_step_pre_hook(lambda *_: launch(b"optimizer"))
    with ThreadPoolExecutor(1) as autograd:
        model.bias.register_hook(lambda _: autograd.submit(launch, b"backward").result())
        train(model, optimizer, loader(5))
    cuda.cudaDeviceSynchronize()


def lightning():
    import pytorch_lightning as pl

    class Tiny(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.optimizer = setup()

        def training_step(self, batch, _):
            return self.layer(batch).sum()

        validation_step = training_step

        def configure_optimizers(self):
            return self.optimizer

    trainer = pl.Trainer(max_epochs=2, accumulate_grad_batches=2, enable_progress_bar=False,
                         enable_model_summary=False, logger=False)
    trainer.fit(Tiny(), loader(8), loader(3))
    return trainer.global_step


for name in sys.argv[1:]:
    if os.fork() == 0:
        print(json.dumps([name, os.getpid(), globals()[name]()]), flush=True)
        # Exit handlers run, but not Python's own slow shutdown.
        ctypes.PyDLL(None).exit(0)
    assert os.wait()[1] == 0, name
os._exit(0)
