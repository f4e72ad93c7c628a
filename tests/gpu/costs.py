"""What tracing costs, as ratios between commands that take turns."""

import statistics

from recorded import Checks, run, values
from torch_checks import torch_program


def take_turns(commands, rounds):
    """For each command, what it printed in each round."""
    return list(zip(*[[values(run(*command)) for command in commands] for _ in range(rounds)]))


def ratio(runs, over, key):
    ratios = [float(one[key]) / float(other[key]) for one, other in zip(runs, over)]
    return f"{statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})"


def median(runs, key):
    return statistics.median(float(one[key]) for one in runs)


class Costs(Checks):
    def traced(self, *command):
        return (self.rankscope, "run", "--output", self.folder / "cost.h5", "--", *command)

    def check_launch_cost(self):
        launch = (self.workload, "launches")
        subscriber = self.folder / "bare_cupti.so"
        alone, traced, *bare = take_turns([
            launch, self.traced(*launch),
            *[("env", f"CUDA_INJECTION64_PATH={subscriber}", *launch)] * subscriber.exists()], 9)
        return "".join(
            f"\n  {what}: {median(alone, key):.0f} ns alone, {median(traced, key):.0f} ns traced"
            + "".join(f", {ratio(traced, runs, key)} times a bare subscriber's" for runs in bare)
            for what, key in (("a launch", "launch_ns"), ("a graph's kernel", "node_ns")))

    def check_step_cost(self):
        timed = torch_program("timed")
        alone, traced, rival = take_turns(
            [timed, self.traced(*timed), torch_program("timed", "profiled")], 5)
        return "".join(
            f"\n  a step of the {model} model: {median(alone, model) / 1e6:.2f} ms alone; "
            f"{ratio(traced, alone, model)} times that traced; "
            f"{ratio(rival, alone, model)} under torch.profiler" for model in ("small", "large"))
