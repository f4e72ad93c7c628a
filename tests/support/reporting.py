"""What the tests of `report`, `record` and `compare` share."""

import json

from harness import RANKSCOPE, run
from synthetic import MS, US, Synthetic


def report(path, *options):
    return json.loads(run(RANKSCOPE, "report", path, "--json", *options).stdout)


def report_text(path, *options):
    return run(RANKSCOPE, "report", path, *options).stdout


def stepped(forces, *, ranks=4, steps=10, other=2 * MS, **attributes):
    """Steps of computing and an MPI_Allreduce. `forces(rank, step)` is that phase's length."""
    planted, now = Synthetic(ranks, **attributes), 0
    for step in range(steps):
        lengths = [int(forces(rank, step)) for rank in range(ranks)]
        end = now + other + max(lengths) + 10 * US
        for rank, length in enumerate(lengths):
            planted.range(rank, "step", now, end - now)
            planted.range(rank, "move", now, other)
            planted.range(rank, "forces", now + other, length)
        planted.collective("MPI_Allreduce", [now + other + length for length in lengths], end)
        now = end
    return planted


def refusal(*arguments, **options):
    """The one line with which rankscope refuses the arguments."""
    result = run(RANKSCOPE, *arguments, status=2, **options)
    assert result.stdout == "" and result.stderr.count("\n") == 1, result.stderr
    return result.stderr
