"""Scripts, prologs and launchers that would drop the recorder, under real Slurm."""

import pytest

from harness import PROGRAMS, Profile
from reporting import report
from steps import SCENARIO, Step, said

EXCHANGE = (SCENARIO, "allreduce=5")


def script(folder, name, text):
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)
    return folder / name


def allreduces(profile):
    return [profile.calls(rank).get("MPI_Allreduce", 0) for rank in (0, 1)]


def test_a_wrapper_with_a_preload_of_its_own(cluster):
    step = Step(cluster, "sh", "-c", 'LD_PRELOAD=libm.so.6 exec "$@"', "sh", *EXCHANGE).finish()
    assert allreduces(step.profile()) == [5, 5]


@pytest.mark.parametrize("line, kept", [("export LD_PRELOAD=libm.so.6", "libm.so.6:/"),
                                        ("unset LD_PRELOAD", "/")])
def test_a_task_prolog_that_changes_the_preload(cluster, line, kept):
    folder = cluster.folder("prolog")
    prolog = script(folder, "prolog", f"echo print hello; printf '{line}'")
    step = Step(cluster, f"--task-prolog={prolog}", "sh", "-c", 'echo $LD_PRELOAD; exec "$@"', "sh",
                *EXCHANGE, folder=folder).finish()
    assert sorted(line[:len(kept)] for line in step.output.split() if "/" in line) == [kept] * 2
    assert step.output.count("hello") == 2 and allreduces(step.profile()) == [5, 5]
    assert len(step.profile().table("processes")) == 2


def test_a_batch_script_that_exports_a_preload(cluster):
    folder = cluster.folder("batch")
    job = script(folder, "job", "#SBATCH --profile=all --profile-output=p.h5\n"
                 f"export LD_PRELOAD=libm.so.6; mpirun.openmpi -n 2 {SCENARIO} allreduce=5")
    cluster.run("sbatch", "--wait", job, cwd=folder)
    cluster.wait_idle()
    assert allreduces(Profile(folder / "p.h5")) == [5, 5]


def test_a_rank_of_multi_prog_that_cannot_load_the_recorder_is_named(cluster):
    folder = cluster.folder("multi")
    (folder / "programs").write_text("0 /bin/true\n1 /bin/busybox sleep 1\n")
    step = Step(cluster, "--multi-prog", "programs", folder=folder).finish()
    assert "nothing was recorded of /bin/busybox" in step.messages and "(rank 1)" in step.messages
    assert step.profile().attrs["status"] == "partial"
    assert [finding["ranks"] for finding in report(step.path)["findings"]] == [[1]]


def test_mpirun_from_a_login_node_is_told_what_to_type(cluster):
    folder = cluster.folder("login")
    result = cluster.run("salloc", "-N2", "rankscope", "run", "-o", "p.h5", "--", "mpirun.openmpi",
                         "-n", 2, *EXCHANGE, cwd=folder)
    first, *closing = said(result.stderr).splitlines()
    assert "mpirun rankscope run -- PROGRAM" in first
    assert "mpirun rankscope run -- PROGRAM" in " ".join(closing)
    assert Profile(folder / "p.h5").attrs["status"] == "partial"


def test_many_names_on_a_full_node(cluster):
    step = Step(cluster, "--overcommit", PROGRAMS / "crowd", "names", 50000, nodes=1, tasks=64)
    summary = step.finish().profile().named("summary")
    assert step.profile().attrs["status"] == "complete"
    assert list(summary.query("category == 'nvtx'").groupby("rank")["calls"].sum()) == [50001] * 64
    assert (summary.query("category == 'nvtx'").groupby("text").size() == 64).all()
