"""Real PyTorch, launched as people launch it."""

import pytest

from harness import SOURCE
from inside import installed, line_of
from reporting import report

TRAIN = SOURCE / "tests/programs/pytorch/train.py"
FRAMES = SOURCE / "tests/programs/inside/known_frames.py"
ENV = {"GLOO_SOCKET_IFNAME": "eth0", "MASTER_ADDR": "node1", "MASTER_PORT": "29500"}


def submit(cluster, directives, body):
    folder = cluster.folder("training")
    for script in (TRAIN, FRAMES):
        (folder / script.name).write_text(script.read_text())
    (folder / "job.sh").write_text(
        f"#!/bin/sh\n#SBATCH --profile=all {directives} -o log\n{body}\n")
    cluster.run("sbatch", "job.sh", cwd=folder, env=ENV)
    cluster.wait_idle(timeout=180)
    paths = list(folder.glob("*.h5"))
    assert len(paths) == 1, (folder / "log").read_text()
    return report(paths[0])


@pytest.mark.parametrize("nodes, body", [
    pytest.param(2, "srun sh -c '{torchrun} --nnodes 2 --node-rank $SLURM_NODEID "
                    "--master-addr node1 train.py loader'", id="srun torchrun"),
    pytest.param(2, "srun sh -c 'RANK=$SLURM_PROCID WORLD_SIZE=2 exec {python} train.py loader'",
                 id="srun python", marks=pytest.mark.slow),
    pytest.param(1, "{torchrun} --nproc-per-node 2 --master-addr node1 train.py loader",
                 id="no srun", marks=pytest.mark.slow)])
def test_the_slow_loader_is_found(cluster, nodes, body):
    found = submit(cluster, f"-N{nodes}", body.format(python=installed("pytorch"),
                                                      torchrun=installed("pytorch", "torchrun")))
    assert (found["run"]["status"], found["run"]["nodes"]) == ("complete", nodes)
    assert (found["run"]["ranks"], found["training"]["steps"]) == (2, 20)
    finding = found["findings"][0]
    assert (finding["ranks"], finding["phase"]) == ([1], "step/data")
    assert finding["line"] == line_of("slow read", TRAIN)


def test_a_script_without_steps_or_events_has_its_call_paths(cluster):
    found = submit(cluster, "-N1", "python3 known_frames.py slowest slowest slowest")
    assert found["run"]["step_id"] == "batch" and found["lines"][0]["function"] == "slowest"
