"""`rankscope run` inside a launcher, on a cluster that has no plugin."""

import pytest

from cluster import Cluster, wait_for
from harness import Profile
from steps import SCENARIO, assert_nothing_left, leftovers, names_in, said

LAUNCHERS = {
    "srun": "srun -N2 -n4 --overcommit",
    "mpirun": "salloc -N2 mpirun.openmpi -n 4 --map-by node --oversubscribe",
    "hydra": "salloc -N2 mpiexec.mpich -n 4",
}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(plugin=None, clock_offsets={"node2": 500}) as cluster:
        yield cluster
        assert_nothing_left(cluster)


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_one_file_from_all_nodes(cluster, launcher):
    folder = cluster.folder(launcher)
    command = ["true"] if launcher == "hydra" else [SCENARIO, "allreduce=50"]
    result = cluster.run(*LAUNCHERS[launcher].split(), "rankscope", "run", "--", *command,
                         cwd=folder)
    (name,) = names_in(folder)
    assert said(result.stderr).count(f"wrote {name} (4 ranks, 2 nodes") == 1
    profile = Profile(folder / name)
    assert profile.attrs["status"] == "complete" and profile.attrs["writers"] == 2
    assert abs(profile.table("nodes")["clock_offset_ns"][1] - 500 * 10**9) < 1_000_000
    if launcher != "hydra":
        assert [profile.calls(rank)["MPI_Allreduce"] for rank in range(4)] == [50] * 4


def test_delay_counts_from_the_steps_start_on_a_node_that_starts_late(cluster):
    folder = cluster.folder("late")
    cluster.run("srun", "-N2", "sh", "-c", "sleep $((SLURM_NODEID * 2)); exec rankscope run "
                f"-o p.h5 --delay 4s --duration 1s -- {SCENARIO} steps=200,20", cwd=folder)
    profile = Profile(folder / "p.h5")
    starts = profile.table("ranks")["start_ns"]
    assert starts[1] - starts[0] > 10**9
    windows = profile.table("windows")
    assert list(windows["start_ns"]) == pytest.approx([4 * 10**9] * 2, abs=10**7)
    assert list(windows["end_ns"]) == pytest.approx([5 * 10**9] * 2, abs=10**7)


def test_it_binds_as_the_plugin_does(cluster):
    folder = cluster.folder("bind")
    result = cluster.run("srun", "-N1", "-n2", "-l", "--cpu-bind=none", "rankscope", "run",
                         "--bind=core", "-o", "p.h5", "--", "grep", "Cpus_allowed_list",
                         "/proc/self/status", cwd=folder)
    seen = [line.split()[-1] for line in sorted(result.stdout.splitlines())]
    ranks = Profile(folder / "p.h5").table("ranks")
    assert list(ranks["cpuset"]) == seen and seen[0] != seen[1]
    assert list(ranks["bound_by"]) == ["rankscope"] * 2


def test_a_crash_reaches_mpirun_and_the_file_still_comes(cluster):
    folder = cluster.folder("crash")
    result = cluster.run("mpirun.openmpi", "-n", "2", "rankscope", "run", "-o", "p.h5", "--",
                         SCENARIO,
                         "allreduce=50", "1@sleep=300", "1@raise=11", "receive", cwd=folder,
                         node="node1", status=139)
    assert "p.h5 will be written once they have all ended" in result.stderr
    wait_for(lambda: not leftovers(cluster), "the agent to end")
    profile = Profile(folder / "p.h5")
    assert profile.run["outcome"] == "failed" and profile.table("ranks")["signal"][1] == 11
    assert list(profile.named("pending")["text"]) == ["MPI_Recv"]


def test_a_second_run_in_a_step_leaves_the_first_ones_saved_parts(cluster):
    folder = cluster.folder("twice")
    cluster.run("srun", "-N2", "sh", "-c", "rankscope run -o p.h5 --merge-timeout=1ms -- true; "
                "rankscope run -o p.h5 -- sleep 0", cwd=folder)
    cluster.run("rankscope", "merge", "p.h5.parts", "-o", "first.h5", cwd=folder)
    assert [(Profile(folder / name).run["command"], Profile(folder / name).attrs["status"])
            for name in ("first.h5", "p.h5")] == [("true", "complete"), ("sleep 0", "complete")]


def test_typed_at_a_steps_shell_it_does_not_wait_for_the_other_tasks(cluster):
    folder = cluster.folder("typed")
    shell = "srun -N2 --pty sh -c '[ $SLURM_PROCID != 0 ] || rankscope run -o p.h5 -- true; true'"
    cluster.run("script", "--quiet", "--return", "--command", shell, "/dev/null", cwd=folder)
    profile = Profile(folder / "p.h5")
    assert profile.attrs["status"] == "complete" and len(profile.table("ranks")) == 1


def test_an_output_for_each_rank_is_refused(cluster):
    result = cluster.run("srun", "-N2", "rankscope", "run", "-o", "p%q{SLURM_PROCID}.h5", "--",
                         "true", status=2)
    assert "all ranks go into one file" in result.stderr
