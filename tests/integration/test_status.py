"""`status` and `snapshot` on a run that goes on, and the stalls that are noticed unasked."""

import json
import os
import signal
import subprocess
import time

import pytest

from cluster import wait_for
from harness import RANKSCOPE, SOURCE, Profile, mpirun, profile
from inside import PLANTED, PLANTED_SOURCE, installed, line_of, place_of
from live import Live
from mpis import prepare_gromacs, write_hpcc_input
from replay import LAUNCHER, NEVER, Script, write_scripts
from reporting import report
from sampled import melt
from steps import SCENARIO
from synthetic import MS

SOON = ["--stall", "2s"]
STALLED = "no rank has made progress"


def scenario(folder, *actions, ranks=2, **options):
    return Live(folder, *mpirun(ranks, SCENARIO, *actions), **options)


def test_a_run_is_listed_asked_and_left_as_it_was(tmp_path):
    with scenario(tmp_path, "steps=50", "push=wait", "say=ready", "1@await=go",
                  "allreduce=7") as job:
        job.wait_for("ready", then=1.2)
        listed, = json.loads(job.ask("status", "--json").stdout)["jobs"]
        assert listed["output"] == str(job.path) and listed["id"] in job.ask("status").stdout
        text = " ".join(job.ask("status", listed["id"]).stdout.split())
        assert "rank 1: asleep" in text.split("rank 0: in MPI_Allreduce for")[0]
        snapshot = job.snapshot()
        assert (snapshot.run["outcome"], snapshot.attrs["status"]) == ("running", "complete")
        assert [snapshot.calls(rank).get("MPI_Allreduce") for rank in (0, 1)] == [1, None]
        assert snapshot.calls(1)["step"] == 50 and len(snapshot.table("messages")) == 100
        assert "MPI_Allreduce" in set(snapshot.named("pending").query("rank == 0")["text"])
        assert [stack["phase"] for stack in report(snapshot.path)["stacks"]] == ["wait"] * 2
        final = job.finish()
    assert (final.run["outcome"], final.attrs["status"]) == ("ok", "complete")
    assert [final.calls(rank)["MPI_Allreduce"] for rank in (0, 1)] == [7, 7]
    assert not list(tmp_path.glob("*.parts")) and "No profiled job" in job.ask("status").stdout
    assert "no running job writes it" in job.ask("status", "p.h5", status=2).stderr


@pytest.mark.slow
def test_asking_a_busy_run_loses_no_event_and_finds_no_hang(tmp_path):
    with scenario(tmp_path, "say=ready", "steps=3000,1", "flood=3000000", "say=flooded",
                  "await=go") as job:
        job.wait_for("ready")
        for _ in range(5):
            found = job.status()
            assert found["run"]["status"] == "complete"
            assert not {"hang", "deadlock", "ended-early"} & {f["kind"] for f in found["findings"]}
        job.wait_for("flooded", then=1)
        found = job.status()
        assert found["run"]["events"] < 5_000_000 and found["run"]["status"] == "complete"
        whole = job.snapshot()
        final = job.finish()
    assert final.attrs["status"] == whole.attrs["status"] == "complete"
    assert [report(recorded.path)["run"]["events"] >= 6_012_000 for recorded in (whole, final)] == [
        True, True]
    assert whole.calls(0, "summary")["MPI_Send"] == final.calls(1, "summary")["MPI_Send"] == 3e6


def test_last_limits_the_timeline_but_not_the_totals(tmp_path):
    with scenario(tmp_path, "allreduce=5", "sleep=4000", "steps=9", "say=ready", "await=go") as job:
        job.wait_for("ready")
        snapshot = job.snapshot("--last", "3s")
        assert snapshot.calls(0) == {"step": 9, "MPI_Sendrecv": 9}
        assert snapshot.calls(0, "summary")["MPI_Allreduce"] == 5
        assert snapshot.attrs["status"] == "complete"
        assert "choose another" in job.ask("snapshot", "p.h5", "-o", "p.h5", status=2).stderr
        assert "/missing" in job.ask("snapshot", "p.h5", "-o", "/proc/missing/x", status=2).stderr


def test_a_snapshot_of_a_spool_at_its_budget_has_the_start_and_the_end(tmp_path):
    with scenario(tmp_path, "flood=1500000", "allreduce=3", "say=ready", "await=go", ranks=1,
                  options=["--max-size=1M"]) as job:
        job.wait_for("ready", then=0.5)
        snapshot = job.snapshot()
        assert job.status()["run"]["status"] == snapshot.attrs["status"] == "complete"
    assert (snapshot.calls(0)["MPI_Init"], snapshot.calls(0)["MPI_Allreduce"]) == (1, 3)
    assert len(snapshot.table("windows").query("excerpt == 0")) == 2


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP, signal.SIGINT], ids=str)
def test_a_client_that_dies_or_stalls_costs_the_run_nothing(tmp_path, how):
    with scenario(tmp_path, "say=ready", "await=go", "allreduce=5") as job:
        job.wait_for("ready")
        with subprocess.Popen([RANKSCOPE, "status", "--watch", "p.h5"], cwd=tmp_path,
                              env={**os.environ, **job.env}, stdout=subprocess.DEVNULL) as client:
            wait_for(lambda: list(tmp_path.glob("*.parts/*/ask-*/query")), "the query")
            client.send_signal(how)
            try:
                if how == signal.SIGINT:
                    assert client.wait() == -how and not list(tmp_path.glob("*.parts"))
                assert job.status()["run"]["ranks"] == 2
                final = job.finish()
            finally:
                client.kill()
    assert final.calls(1)["MPI_Allreduce"] == 5 and not list(tmp_path.glob("*.parts"))


@pytest.mark.slow
def test_a_hung_pytorch_job_has_python_lines(tmp_path):
    train = SOURCE / "tests/programs/pytorch/train.py"
    with Live(tmp_path, installed("pytorch", "torchrun"), "--standalone", "--local-addr",
              "127.0.0.1", "--rdzv-conf", "is_host=1", "--nproc-per-node", 2, train, "skip",
              env={"GLOO_SOCKET_IFNAME": "lo"}) as job:
        job.wait_for("step 12", then=2)
        found = job.status()
        assert job.snapshot().calls(0)["step"] == 13
    assert (found["findings"][0]["kind"], found["findings"][0]["ranks"]) == ("deadlock", [1])
    assert [(stack["ranks"], stack["step"]) for stack in found["stacks"]] == [([1], 13), ([0], 12)]
    assert place_of(found["stacks"][1]) == ("<module>", "train.py", line_of("metrics", train))
    assert Profile(job.path).calls(0)["step"] == 13


def test_a_simulated_nccl_hang_is_announced_and_named(tmp_path):
    scripts = [Script() for _ in range(4)]
    for rank, script in enumerate(scripts):
        script.set_up(100, 4, rank)
        for step in range(5):
            script.all_reduce(100, step * 10 * MS, (step * 10 + 5) * MS)
        if rank != 2:
            script.all_reduce(100, 60 * MS, NEVER)
        script.block()
    with Live(tmp_path, "sh", "-c", "trap 'pkill -P $$' TERM; " + LAUNCHER, "sh",
              *write_scripts(tmp_path, scripts), options=SOON, env={"WORLD_SIZE": "4"}) as job:
        job.wait_for(STALLED, "errors")
        found = job.status()
        assert job.snapshot().calls(0)["ncclAllReduce"] == 6
    assert (found["findings"][0]["kind"], found["findings"][0]["ranks"]) == ("hang", [2])
    assert [stack["ranks"] for stack in found["stacks"]] == [[2], [0, 1, 3]]
    assert "Rank 2 never entered collective 5" in job.errors()


def test_a_deadlock_is_announced_once_and_cancelled(tmp_path):
    recorded, result = profile(tmp_path, *mpirun(2, PLANTED, "deadlock"), status=None,
                               options=[*SOON, "--on-stall", "cancel"])
    assert result.stderr.count(STALLED) == 1 and recorded.run["outcome"] == "cancelled"
    for text in (result.stderr, recorded.notes()["stall"]):
        assert "Deadlock" in text and f"main (planted_inside.c:{line_of('receive')})" in text


def test_a_rank_that_may_be_at_work_is_named_but_not_cancelled(tmp_path):
    with Live(tmp_path, *mpirun(2, PLANTED, "spin"), options=[*SOON, "--on-stall=cancel"]) as job:
        job.wait_for("leaves the step alone", "errors", then=1)
        stack = job.status()["stacks"][0]
    assert place_of(stack) == ("never_converge", PLANTED_SOURCE.name, line_of("spin"))
    assert "may still be a long serial phase" in job.errors() and job.errors().count(STALLED) == 1


def test_the_users_command_runs_and_is_not_stored(tmp_path):
    with scenario(tmp_path, "allreduce=1", "1@await=go", "allreduce=1", options=[
            *SOON, "--on-stall", 'echo "$RANKSCOPE_DIAGNOSIS" >told; echo s3cr3t >>out']) as job:
        job.wait_for("s3cr3t")
        final = job.finish()
    assert "for rank 1" in (tmp_path / "told").read_text() and final.run["outcome"] == "ok"
    assert b"s3cr3t" not in final.path.read_bytes()


def test_a_suspended_run_is_not_stalled(tmp_path):
    with scenario(tmp_path, "allreduce=1", "say=ready", "1@await=go", "allreduce=1",
                  options=[*SOON, "--on-stall=cancel"]) as job:
        job.wait_for("ready")
        launcher = int(subprocess.check_output(["pgrep", "-P", str(job.process.pid), "mpirun"]))
        os.kill(launcher, signal.SIGSTOP)
        time.sleep(5)
        (tmp_path / "go").touch()
        os.kill(launcher, signal.SIGCONT)
        assert job.finish().run["outcome"] == "ok" and STALLED not in job.errors()


@pytest.mark.parametrize("work", [
    "long-checkpoint", "long-serial",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("lammps", "hpcc", "gromacs"))])
def test_no_stall_is_announced_for(tmp_path, work):
    command = [PLANTED, work]
    if work == "lammps":
        command = melt(tmp_path, 20_000)
    if work == "hpcc":
        write_hpcc_input(tmp_path, 4000)
        command = ["hpcc"]
    if work == "gromacs":
        prepare_gromacs(tmp_path, steps=5000, box=3)
        command = ["gmx_mpi", "mdrun", "-ntomp", 1]
    recorded, result = profile(tmp_path, *mpirun(2, *command), options=SOON, timeout=900)
    assert STALLED not in result.stderr and "stall" not in recorded.notes()
    assert recorded.run["wall_ns"] > 4e9
