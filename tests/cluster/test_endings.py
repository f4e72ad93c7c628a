"""However a job ends, its file holds all that was recorded, and says how it ended."""

import signal
import time

import pytest

from cluster import wait_for
from harness import Profile
from steps import SCENARIO, Step, names_in

HANG = (SCENARIO, "allreduce=100", "push=stuck", "say=ready", "receive")
# Open MPI 5 itself ends a rank whose peer has gone, unless Slurm is the faster.
BY_OPEN_MPI = (14, -1)


def ends(profile):
    return [tuple(row) for row in profile.table("ranks")[["exit_code", "signal"]].values]


def assert_waiting(profile, ranks):
    """Each of these ranks died inside its MPI_Recv, after the calls that every rank made."""
    assert profile.attrs["status"] == "complete"
    assert [profile.calls(rank)["MPI_Allreduce"] for rank in (0, 1)] == [100, 100]
    pending = profile.named("pending").query("text == 'MPI_Recv'")
    assert [tuple(row) for row in pending[["rank", "peer", "tag"]].values] == [
        (rank, 1 - rank, 42) for rank in ranks]
    calls = profile.named("timeline").query("text == 'MPI_Recv'").sort_values("rank")
    assert list(calls["rank"]) == ranks and (calls["flag_bits"] & 1).all()
    process_ends = profile.table("processes").groupby("rank")["end_ns"].max()[ranks]
    assert (calls["start_ns"] + calls["duration_ns"]).values == pytest.approx(
        process_ends.values, abs=1e6)


@pytest.mark.parametrize("action, ending", [
    ("abort=7", (7, -1)), ("raise=11", (-1, 11)), ("raise=9", (-1, 9)), ("_exit=3", (3, -1))])
def test_one_rank_dies_while_the_other_waits(cluster, action, ending):
    step = Step(cluster, "--kill-on-bad-exit", SCENARIO, "allreduce=100", "1@sleep=500",
                f"1@{action}", "receive").finish(status=None)
    assert step.srun.returncode != 0 and "outcome: failed" in step.messages
    profile = step.profile()
    assert profile.run["outcome"] == "failed"
    assert ends(profile)[1] == ending and ends(profile)[0] in [(-1, 9), (-1, 15), BY_OPEN_MPI]
    assert_waiting(profile, [0])


def test_no_finalize(cluster):
    profile = Step(cluster, SCENARIO, "allreduce=100", "exit=0").finish().profile()
    assert profile.run["outcome"] == "ok" and ends(profile) == [(0, -1)] * 2
    assert_waiting(profile, [])
    assert "MPI_Finalize" not in profile.calls(0)


def test_wait_ends_the_rest(cluster):
    step = Step(cluster, "--wait=1", SCENARIO, "allreduce=100", "1@exit=0", "receive")
    profile = step.finish(status=None).profile()
    assert profile.run["outcome"] == "failed" and ends(profile)[1] == (0, -1)
    assert ends(profile)[0] in [(-1, 9), BY_OPEN_MPI]
    assert_waiting(profile, [0])


def test_failed_execve(cluster):
    step = Step(cluster, "./missing").finish(status=2)
    assert step.profile().run["outcome"] == "failed" and ends(step.profile()) == [(2, -1)] * 2
    assert "nothing was recorded of ./missing: it did not start" in step.messages


def hung_step(cluster, *flags):
    step = Step(cluster, *flags, *HANG).wait_for_ranks()
    time.sleep(0.3)
    return step


def test_scancel(cluster):
    step = hung_step(cluster)
    cluster.run("scancel", "--me")
    profile = step.finish(status=None).profile()
    assert "outcome: cancelled" in step.messages and profile.run["outcome"] == "cancelled"
    assert ends(profile) == [(-1, 15)] * 2
    assert_waiting(profile, [0, 1])
    assert list(profile.named("timeline").query("text == 'stuck'")["flag_bits"]) == [1, 1]


def test_ctrl_c(cluster):
    step = hung_step(cluster)
    for _ in range(2):
        step.srun.send_signal(signal.SIGINT)
        time.sleep(0.2)
    profile = step.finish(status=None).profile()
    assert "outcome: cancelled" in step.messages
    assert_waiting(profile, [0, 1])


def submit_hang(cluster, *flags, srun="srun"):
    folder = cluster.folder("batch")
    script = f"[ $SLURM_RESTART_COUNT ] && exec srun {SCENARIO}; {srun} {' '.join(map(str, HANG))}"
    job = cluster.run("sbatch", "--parsable", "--profile-output=p.h5", "-N2", "-o", "log",
                      "--open-mode=append", *flags, "--wrap", script, cwd=folder).stdout.strip()
    log = folder / "log"
    wait_for(lambda: log.exists() and log.read_text().count("ready") == 2, "the ranks")
    time.sleep(0.3)
    return job, folder


def test_a_cancelled_batch_job_leaves_only_its_file(cluster):
    job, folder = submit_hang(cluster)
    cluster.run("scancel", job)
    cluster.wait_idle()
    assert names_in(folder) == ["log", "p.h5"]
    assert Profile(folder / "p.h5").run["outcome"] == "cancelled"
    assert_waiting(Profile(folder / "p.h5"), [0, 1])


def test_a_requeued_job_keeps_both_runs(cluster):
    job, folder = submit_hang(cluster, "--requeue")
    cluster.root("scontrol", "requeue", job)
    wait_for(lambda: cluster.run("squeue", "-ho", "%T").stdout == "PENDING\n", "the requeue")
    time.sleep(1.5)  # Slurm refuses to launch in the second in which it revoked the job.
    cluster.root("scontrol", "update", f"job={job}", "StartTime=now")
    cluster.wait_idle(timeout=200)
    first, second = Profile(folder / "p.1.h5"), Profile(folder / "p.h5")
    assert (first.run["restart_count"], first.run["outcome"]) == (0, "cancelled")
    assert (second.run["restart_count"], second.run["outcome"]) == (1, "ok")
    assert_waiting(first, [0, 1])


@pytest.mark.slow
@pytest.mark.parametrize("job_flags, srun", [(["--time=1"], "srun"), ([], "srun --time=1")])
def test_time_limit(cluster, job_flags, srun):
    _, folder = submit_hang(cluster, *job_flags, srun=srun)
    cluster.wait_idle(timeout=200)
    assert Profile(folder / "p.h5").run["outcome"] == "timeout"
    assert_waiting(Profile(folder / "p.h5"), [0, 1])
