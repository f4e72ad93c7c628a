"""Asking a step from the head node, as an ordinary user."""

import json
import time

import pytest

from cluster import Cluster, wait_for
from harness import Profile
from inside import PLANTED, PLANTED_SOURCE, line_of, place_of
from steps import QUICK_TIMEOUTS, SCENARIO, Step, assert_nothing_left, pids, send_signal


def job_id(cluster):
    return cluster.run("squeue", "--noheader", "--format=%A").stdout.strip()


def status(cluster, job, **options):
    return json.loads(cluster.run("rankscope", "status", job, "--json", **options).stdout)


def refusal(cluster, *command, **options):
    result = cluster.run(*command, status=2, **options)
    assert result.stderr.count("\n") == 1 and result.stdout == ""
    return result.stderr


def test_the_rank_that_loops_is_named_and_the_job_goes_on(cluster):
    step = Step(cluster, "--overcommit", "--profile-stall=3s", PLANTED, "spin", tasks=4)
    assert step.srun.stdout.readline() == "half way\n"
    time.sleep(1.5)
    job = job_id(cluster)
    assert f"{job}.0 " in cluster.run("rankscope", "status").stdout
    for found in (status(cluster, job), status(cluster, f"{job}.0", root=True, env={"HOME": "/"})):
        assert (found["findings"][0]["kind"], found["findings"][0]["ranks"]) == ("hang", [1])
        assert [(stack["ranks"], *place_of(stack)) for stack in found["stacks"]] == [
            ([1], "never_converge", PLANTED_SOURCE.name, line_of("spin")),
            ([0, 2, 3], "main", PLANTED_SOURCE.name, line_of("second reduction"))]
    other = ["setpriv", "--reuid", 65534, "--regid", 65534, "--clear-groups", "rankscope"]
    for name in (job, step.path):
        assert "another user" in refusal(cluster, *other, "status", name, root=True)
    cluster.run("rankscope", "snapshot", job, "-o", "now.h5", cwd=step.folder)
    assert any("no rank has made progress" in line for line in step.srun.stderr)
    assert cluster.run("squeue", "--noheader", "--format=%T").stdout == "RUNNING\n"
    cluster.run("scancel", job)
    for recorded, outcome in ((Profile(step.folder / "now.h5"), "running"),
                              (step.finish(status=None).profile(), "cancelled")):
        assert (recorded.attrs["status"], recorded.run["outcome"]) == ("complete", outcome)
        assert [recorded.calls(rank)["MPI_Allreduce"] for rank in range(4)] == [12, 11, 12, 12]
    assert "never_converge" in recorded.notes()["stall"]


def test_on_stall_cancels_every_node(cluster):
    step = Step(cluster, "--profile-stall=2s", "--profile-on-stall=cancel", PLANTED, "deadlock")
    step.finish(status=None)
    assert "Deadlock" in step.messages and step.profile().run["outcome"] == "cancelled"


def test_a_job_that_cannot_be_asked_gets_one_line_that_says_why(cluster):
    def submit(*options):
        return cluster.run("sbatch", "--parsable", "-o", "/dev/null", *options).stdout.strip()

    held, plain = submit("--hold", "--profile=all", "--wrap=true"), submit("--wrap=sleep 60")
    wait_for(lambda: "RUNNING" in cluster.run("squeue", "--format=%T").stdout, "the job to start")
    assert "is pending" in refusal(cluster, "rankscope", "status", held)
    assert "is not profiled" in refusal(cluster, "rankscope", "snapshot", plain, "-o", "x.h5")
    assert "is unknown" in refusal(cluster, "rankscope", "status", "999999")
    cluster.run("scancel", held, plain)
    cluster.wait_idle()
    assert "has finished (CANCELLED)" in refusal(cluster, "rankscope", "status", plain)


@pytest.mark.parametrize("launch", ["srun -n2", "srun --profile=none -n2 rankscope run --",
                                    "mpirun.openmpi -n 2 --host node1:2"])
def test_a_batch_jobs_ranks_are_found_however_they_were_started(cluster, launch):
    folder = cluster.folder("batch")
    job = cluster.run("sbatch", "--parsable", "--profile=all", "-o", "log", "-n2",
                      "-N1" if "mpirun" in launch else "-N2", "--wrap",
                      f"{launch} {SCENARIO} say=ready await=go", cwd=folder).stdout.strip()
    wait_for(lambda: (folder / "log").exists() and (folder / "log").read_text().count("ready") == 2,
             "the ranks")
    assert status(cluster, job)["run"]["ranks"] == 2
    (folder / "go").touch()
    cluster.wait_idle()
    wait_for(lambda: not list(folder.glob("*.parts")), "the rendezvous to go")


@pytest.mark.parametrize("nodes, stopped", [
    (3, "node3"), *(pytest.param(*case, marks=pytest.mark.slow)
                    for case in ((3, "node1"), (18, "node2")))])
def test_a_node_that_does_not_answer_is_named_and_the_rest_is_shown(nodes, stopped):
    with Cluster(nodes=nodes, plugin_args=QUICK_TIMEOUTS) as cluster:
        silent = int(stopped[4:]) - 1
        step = Step(cluster, SCENARIO, "allreduce=1", "sleep=500", "say=ready",
                    f"{silent}@await=go", "allreduce=1", nodes=nodes, tasks=nodes)
        step.wait_for_ranks(nodes)
        job, agents = job_id(cluster), pids(cluster, "rankscope-agent", stopped)
        send_signal(cluster, "STOP", agents)
        time.sleep(1.5)
        found = status(cluster, job)
        send_signal(cluster, "CONT", agents)
        assert found["findings"][0]["ranks"] == [silent]
        assert "did not answer" in found["findings"][0]["text"]
        assert found["findings"][1]["text"].startswith(f"No answer came from {stopped}.")
        assert [(len(stack["ranks"]), stack["call"]) for stack in found["stacks"]] == [
            (1, ""), (nodes - 1, "MPI_Allreduce")]
        (step.folder / "go").touch()
        step.finish(timeout=300)
        assert_nothing_left(cluster)
