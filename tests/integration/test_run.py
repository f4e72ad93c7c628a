"""`rankscope run` on one machine: what passes through, and how processes become ranks."""

import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from harness import LIBRARIES, PRIVATE, RANKSCOPE, Profile, mpirun, profile, program, run
from steps import SCENARIO, names_in


def test_output_input_and_status_pass_through(tmp_path):
    result = run(RANKSCOPE, "run", "--", "sh", "-c", "cat; ls /proc/self/fd; exit 5",
                 input="typed\n",
                 cwd=tmp_path, status=5)
    assert result.stdout == "typed\n0\n1\n2\n3\n"
    (name,) = names_in(tmp_path)
    assert re.fullmatch(r"rankscope-\d{8}-\d{6}-\d+\.h5", name)
    assert result.stderr.startswith(f"rankscope: wrote {name} (1 rank, 1 node, 0 events")
    assert Profile(tmp_path / name).run["outcome"] == "failed"


def test_arguments_reach_the_command_as_they_are(tmp_path):
    words = ["[a, b]", "[]", "--", "-o", "", "--output=x", "a,b"]
    _, result = profile(tmp_path, "printf", "%s\\n", *words)
    assert result.stdout.splitlines() == words


def test_a_signal_reaches_the_command_and_ends_us_the_same_way(tmp_path):
    process = subprocess.Popen([RANKSCOPE, "run", "-o", "p.h5", "--", "sh", "-c",
                                "echo; exec sleep 60"],
                               cwd=tmp_path, stdout=subprocess.PIPE)
    process.stdout.readline()
    process.terminate()
    assert process.wait(timeout=60) == -signal.SIGTERM
    result = Profile(tmp_path / "p.h5")
    assert result.run["outcome"] == "cancelled" and list(result.table("ranks")["signal"]) == [15]


COUNT_SIGNALS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGRTMIN, signal.SIGRTMIN + 1])
print(flush=True)
count = 0
while signal.sigwaitinfo([signal.SIGRTMIN, signal.SIGRTMIN + 1]).si_signo == signal.SIGRTMIN:
    count += 1
print(count)"""


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["task", "group"])
def test_a_launchers_signal_arrives_once(tmp_path, send):
    """Slurm signals the task alone under proctrack/cgroup. These signals queue, lowest first."""
    as_a_rank = {f"OMPI_COMM_WORLD_{name}": value for name, value in
                 {"RANK": "0", "SIZE": "2", "LOCAL_RANK": "0", "LOCAL_SIZE": "1"}.items()}
    process = subprocess.Popen(
        [RANKSCOPE, "run", "--peer-timeout=1s", "--env=UCX_NET_DEVICES=lo", "--",
         sys.executable, "-c", COUNT_SIGNALS],
        cwd=tmp_path, stdout=subprocess.PIPE, start_new_session=True, env=as_a_rank)
    process.stdout.readline()
    send(process.pid, signal.SIGRTMIN)
    os.kill(process.pid, signal.SIGRTMIN + 1)
    assert process.communicate(timeout=60)[0] == b"1\n"


def test_a_suspended_job_is_recorded_to_its_end(tmp_path):
    script = """for process in /proc/[0-9]*; do
      grep -qsF "${RANKSCOPE_SESSION##*,}/control" $process/maps &&
        grep -qsx rankscope-agent $process/comm && agents="$agents ${process#/proc/}"
    done; kill -STOP $agents; sleep 3; kill -CONT $agents; sleep 0.5; echo $agents"""
    result, process = profile(tmp_path, "sh", "-c", script, options=["--peer-timeout=2s"])
    assert len(process.stdout.split()) == 2 and result.attrs["status"] == "complete"


def test_the_users_additions_to_our_variables_outlive_them(tmp_path):
    inner = f'{RANKSCOPE} run -o inner.h5 -- printenv LD_PRELOAD ASAN_OPTIONS'
    _, process = profile(tmp_path, "sh", "-c", 'LD_PRELOAD="libm.so.6 $LD_PRELOAD" '
                         f'ASAN_OPTIONS="verbosity=0,$ASAN_OPTIONS" {inner}')
    assert re.fullmatch(r"libm.so.6:[^:]+/librankscope.so\nverbosity=0:verify_asan_link_order=0\n",
                        process.stdout)


def test_a_tilde_in_the_output_is_the_home_folder(tmp_path):
    run(RANKSCOPE, "run", "--output=~/p.h5", "--", "true", cwd=tmp_path,
        env={"HOME": str(tmp_path / "home")})
    assert names_in(tmp_path) == ["home"] and (tmp_path / "home" / "p.h5").exists()


def test_a_run_is_cancelled_also_when_the_command_traps_the_signal(tmp_path):
    result, _ = profile(tmp_path, "sh", "-c",
                        "trap 'exit 1' TERM; kill $PPID; while :; do sleep .1; done",
                        status=1)
    assert result.run["outcome"] == "cancelled"


@pytest.mark.parametrize("arguments, status, message", [
    ("--delay=soon -- true", 2, "--delay: 'soon' is not a time"),
    ("--spool-dir=here -- true", 2, "--spool-dir: 'here' is not a full path"),
    ("-o /dev/null -- true", 2, "/dev/null: it exists and is not a plain file"),
    ("-o /etc/passwd/p.h5 -- true", 2, "Not a directory"),
    ("-- srun true", 2, "put srun first"),
    ("--chunk-dir=/missing -- false", 1, "cannot make /missing/"),
    ("-- ./missing", 127, "cannot run ./missing: No such file")])
def test_bad_input_names_its_cause(tmp_path, arguments, status, message):
    assert message in run(RANKSCOPE, "run", *arguments.split(), cwd=tmp_path, status=status).stderr


def test_ranks_of_mpirun_through_wrapper_scripts(tmp_path):
    script = f"/bin/true; {SCENARIO} allreduce=4; exit $((OMPI_COMM_WORLD_RANK * 0))"
    result, _ = profile(tmp_path, *mpirun(2, "sh", "-c", script))
    assert result.attrs["writers"] == min(2, len(os.sched_getaffinity(0)))
    assert (result.run["rank_source"], result.run["name"]) == ("mpi", "sh")
    processes = result.table("processes")
    assert processes["rank"][0] == -1
    assert sorted(processes.query("rank >= 0")["rank"]) == [0, 0, 1, 1]
    for _, family in processes[processes["rank"] >= 0].groupby("rank"):
        assert family["parent_pid"].iloc[1] == family["pid"].iloc[0]
    assert [result.calls(rank)["MPI_Allreduce"] for rank in (0, 1)] == [4, 4]


def test_exec_keeps_one_process(tmp_path):
    result, _ = profile(tmp_path, "sh", "-c", "exec env sleep 0.3")
    assert list(result.table("processes")["command"]) == ["sleep 0.3"]


def test_workers_of_a_torchrun_style_launcher_are_the_ranks(tmp_path):
    client = program("nvtx_c", "it needs the CUDA Toolkit's headers")
    launcher = f"""
import os, subprocess
workers = [subprocess.Popen(["sh", "-c", "{client} nesting; exit 0"],
                            env=dict(os.environ, RANK=str(rank), LOCAL_RANK=str(rank)))
           for rank in range(3)]
[worker.wait() for worker in workers]"""
    result, _ = profile(tmp_path, sys.executable, "-c", launcher)
    assert result.run["rank_source"] == "torchrun" and len(result.table("ranks")) == 3
    assert sorted(result.table("processes")["rank"]) == [-1, 0, 0, 1, 1, 2, 2]
    assert result.calls(0) == result.calls(1) == result.calls(2) != {}


def test_thousands_of_short_children_leave_no_trace(tmp_path):
    result, _ = profile(tmp_path, "sh", "-c", "for child in $(seq 2000); do /bin/true; done")
    assert len(result.table("processes")) == 1 and result.attrs["status"] == "complete"


def test_a_file_size_limit_does_not_kill_the_application(tmp_path):
    result, process = profile(tmp_path, *mpirun(1, "sh", "-c",
                                                f"ulimit -f 64; {SCENARIO} flood=9 say=ok"),
                              env={"OMPI_MCA_btl": "self", "PMIX_MCA_gds": "hash"})
    assert process.stdout == "ok\n" and result.table("ranks")["lost_events"][0] >= 9


def test_an_agent_past_agent_memory_is_ended_and_the_file_still_written(tmp_path):
    result = run(RANKSCOPE, "run", "-o", "p.h5", "--agent-memory=128M", "--peer-timeout=6s",
                 f"--env=LD_PRELOAD={LIBRARIES}/libmemory_hog.so", "--", "sh", "-c",
                 "until [ -e p.h5 ]; do sleep .1; done; echo ran", cwd=tmp_path)
    assert result.stdout == "ran\n" and "more than agent-memory, 128 MiB" in result.stderr
    assert Profile(tmp_path / "p.h5").attrs["status"] == "partial"


def test_nothing_that_a_writer_prints_makes_the_agent_delete_its_spool(tmp_path):
    copy = shutil.copytree(PRIVATE, tmp_path / "lib" / "rankscope").parents[1]
    (copy / "bin").mkdir()
    shutil.copy(RANKSCOPE, copy / "bin")
    (copy / "lib/rankscope/rankscope-writer").write_text(
        "#!/bin/sh\necho line wrote p.h5; echo wrote p.h5; echo rankscope: wrote p.h5 >&2\n")
    result = run(copy / "bin/rankscope", "run", "-o", "p.h5", "--",
                 *mpirun(1, SCENARIO, "allreduce=5"), cwd=tmp_path)
    assert "no profile was written" in result.stderr
    run(RANKSCOPE, "merge", "p.h5.parts", cwd=tmp_path)
    assert Profile(tmp_path / "p.h5").calls(0)["MPI_Allreduce"] == 5


def test_a_thread_that_cannot_be_read_is_counted_as_at_least_one_event(tmp_path):
    script = ('cd "${RANKSCOPE_SESSION#*,*,}"; for page in p*; do ln -s gone "t${page#p}-99"; done;'
              ' exec "$@"')
    result, _ = profile(tmp_path, "sh", "-c", script, "sh", *mpirun(1, SCENARIO, "allreduce=1"))
    assert "so the count is a lower bound" in result.notes()["thread-unreadable"]
    assert result.attrs["status"] == "partial"
