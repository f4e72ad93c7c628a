"""Checks on torch_workload.py, with torch.profiler as the reference."""

import sys
from collections import Counter
from functools import cache

from recorded import HERE, Checks, Failure, Recorded, Skip, expect, run, values


@cache
def has_pytorch():
    ask = "import torch; print(torch.cuda.is_available())"
    return run(sys.executable, "-c", ask, statuses=(0, 1)).strip() == "True"


def torch_program(*arguments, launcher=()):
    if not has_pytorch():
        raise Skip(f"{sys.executable} has no PyTorch that sees a GPU")
    return (sys.executable, *launcher, HERE / "torch_workload.py", *arguments)


class TorchChecks(Checks):
    def two_ranks(self, scene, **options):
        torchrun = ("-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1",
                    "--rdzv-conf", "is_host=1", "--nproc-per-node", 2)
        return Recorded(self, f"torch-{scene}", *torch_program(scene, launcher=torchrun), **options)

    @cache
    def under_its_profiler(self):
        return values(run(*torch_program("profiled")))

    def check_pytorch(self):
        trained = Recorded(self, "torch", *torch_program("train"))
        trained.expect_whole()
        trained.expect_joined(trained.work)
        expect("copies of CUPTI", trained.printed["cupti_copies"], "1")
        reference = self.under_its_profiler()
        expect("the loss", trained.printed["loss"], reference["loss"])
        expect("GPU events", len(trained.work), int(reference["gpu_events"]))
        ratio = sum(int(it["duration_ns"]) for it in trained.work) / float(reference["gpu_ns"])
        if abs(ratio - 1) > 0.05:
            raise Failure(f"GPU time is {ratio:.3f} of torch.profiler's")
        if "pytorch-unknown" not in trained.notes:
            training = trained.report["training"]
            parts = {part["part"]: part for part in training["parts"]}
            expect("steps", training["steps"], 20)
            expect("parts with kernels", [name for name in parts if parts[name]["kernels_ns"]],
                   ["forward", "backward", "optimizer"])
            expect("a wait for the GPU", "GPU wait" in parts, True)
        return f"{len(trained.work)} GPU events, which last {ratio:.4f} of torch.profiler's"

    def check_beside_torch_profiler(self):
        rival = Recorded(self, "torch-profiled", *torch_program("profiled"))
        expect("ranges", Counter(event["name"] for event in rival.events)["loss"], 20)
        expect("GPU events in torch.profiler", rival.printed["gpu_events"],
               self.under_its_profiler()["gpu_events"])

    def check_late_nccl_rank(self):
        late = self.two_ranks("late")
        late.expect_whole()
        found = [it for it in late.findings if it["kind"] == "late-arrival"]
        expect("late ranks", [(it["ranks"], it["name"], it["function"]) for it in found],
               [([1], "ncclAllReduce", "augment")])
        steady = self.two_ranks("steady")
        expect("late ranks once it is fixed",
               [it for it in steady.findings if it["kind"] == "late-arrival"], [])
        saved_ns = float(late.printed["steps_ns"]) - float(steady.printed["steps_ns"])
        ratio = found[0]["saving_ns"] / saved_ns
        if abs(ratio - 1) > 0.15:
            raise Failure(f"the predicted saving is {ratio:.2f} of the real one")
        return f"the predicted saving is {ratio:.2f} of the real one"

    def check_nccl_hang(self):
        first = self.two_ranks("hang", statuses=(1,)).findings[0]
        expect("the first finding", (first["kind"], first["ranks"], first["name"]),
               ("hang", [1], "ncclAllReduce"))
        expect("the stuck kernel", any("never finished ncclDevKernel_AllReduce" in sentence
                                       for sentence in first["evidence"]), True)
