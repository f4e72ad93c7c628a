"""What an administrator relies on: the keys, privacy, and nodes that stay clean."""

import os
import re
import stat
import time

import pytest

from cluster import Cluster, wait_for
from harness import Profile
from steps import SCENARIO, Step, assert_nothing_left, names_in, pids, said

AGENT = "rankscope-agent"


@pytest.fixture(scope="module")
def shared_cluster():
    with Cluster(cpus=4) as cluster:
        yield cluster


def test_native_off_leaves_slurms_flag_alone(cluster):
    cluster.set_plugin_args("native=off")
    folder = cluster.folder("native")
    cluster.run("srun", "--profile=all", "true", cwd=folder)
    assert names_in(folder) == []
    cluster.run("srun", "--profile-trace=mpi", "true", cwd=folder)
    assert len(names_in(folder)) == 1


@pytest.mark.parametrize("arguments, message", [
    ("disable-file=/etc/passwd", "the site has turned profiling off (/etc/passwd exists)"),
    ("spool_dir=/tmp", "the key 'spool_dir' in plugstack.conf is not one of output, "),
    ("agent-memory=1M", "the key 'agent-memory' in plugstack.conf: it must be at least 128M")])
def test_jobs_run_unprofiled_with_a_message(cluster, arguments, message):
    cluster.set_plugin_args(arguments)
    step = Step(cluster, "echo", "ran").finish()
    assert step.output == "ran\n" * 2 and message in step.messages and names_in(step.folder) == []
    assert cluster.run("srun", "-Q", "true").stderr == ""


def test_the_agent_runs_as_the_user_in_private_with_nothing_from_the_job(cluster):
    cluster.set_plugin_args("env=SITE_ONE=1 env=SITE_TWO=a=b disable-file=/missing")
    step = Step(cluster, "--export=ALL,UCX_TLS=planted,RANKSCOPE_SPOOL_DIR=/tmp", SCENARIO,
                "allreduce=5", "say=ready", "await=go").wait_for_ranks()
    for pid in pids(cluster, AGENT, "node2"):
        process = cluster.path(f"/proc/{pid}")
        status = (process / "status").read_text()
        assert re.search(rf"^Uid:(\t{cluster.uid}){{4}}\nGid:(\t{cluster.uid}){{4}}$", status, re.M)
        assert re.search(r"^CapEff:\t0+$", status, re.M)
        variables = (process / "environ").read_text().rstrip("\0").split("\0")
        assert [entry for entry in variables if not entry.startswith(("PATH=", "HOME=",
                                                                      "SLURM_CONF="))] == [
            "RANKSCOPE_SESSION=", "SITE_ONE=1", "SITE_TWO=a=b"]
        assert int((process / "oom_score_adj").read_text()) >= 0

    wait_for(lambda: list(step.folder.glob("p.h5.parts/*/address-0")), "the first node's address")
    private = [*step.folder.glob("p.h5.parts/*"),
               *cluster.path("/dev/shm", "node2").glob("rankscope*"),
               *cluster.path("/var/tmp", "node2").glob("rankscope*")]
    assert len(private) == 3
    for path in private + [inner for folder in private for inner in folder.iterdir()]:
        found = path.lstat()
        assert found.st_uid == cluster.uid
        assert stat.S_ISLNK(found.st_mode) or found.st_mode & 0o077 == 0, path
    (step.folder / "go").touch()
    assert step.finish().profile().attrs["status"] == "complete"


def test_the_user_sees_why_an_agent_cannot_start_and_root_gets_none_of_its_variables(cluster):
    libraries = cluster.folder("libraries")
    # The launcher needs only this one, so it would have been the first to fail.
    (libraries / "libc.so.6").write_text("not a library, but long enough to be read as one" * 9)
    cluster.set_plugin_args(f"env=LD_LIBRARY_PATH={libraries}")
    step = Step(cluster, "echo", "ran").finish()
    assert step.output == "ran\n" * 2
    assert re.search(r"the tasks on node2 run unprofiled: the agent could not start: \S+/"
                     r"rankscope-agent: error while loading shared libraries", step.messages)


def test_writers_load_no_settings_from_the_users_folders(cluster):
    step = Step(cluster, "--mpi=none", "sh", "-c", """
        for home in $HOME $(echo /var/tmp/rankscope-spool-* /dev/shm/rankscope-chunks-* |
                            xargs -n1 printf '%s/scratch '); do
          mkdir -p -m 700 $home $home/.openmpi
          echo 'btl = planted' >$home/.openmpi/mca-params.conf
          echo 'UCX_TLS=planted' >$home/ucx.conf
        done""").finish()
    cluster.run("sh", "-c", "rm -r $HOME/.openmpi $HOME/ucx.conf")
    assert (step.profile().attrs["writers"], step.profile().attrs["transport"]) == (2, "ucx")


def test_a_damaged_ticket_stops_at_the_agent(cluster):
    result = cluster.run("srun", "echo", "ran", env={"SLURM_RANKSCOPE_TICKET": "9" * 100_000})
    assert result.stdout == "ran\n" and "run unprofiled" in said(result.stderr)


def test_a_link_to_roots_file_gives_the_user_no_more_rights(cluster):
    guarded = cluster.work / "guarded"
    guarded.mkdir(mode=0o755)
    (guarded / "file").write_text("root's")
    step = Step(cluster, "--profile-output=out/file", "sh", "-c",
                f"[ $SLURM_PROCID = 1 ] || (sleep 1; rm -r out; ln -s {guarded} out)")
    cluster.set_plugin_args("peer-timeout=3s")
    step.finish()
    assert names_in(guarded) == ["file"] and (guarded / "file").read_text() == "root's"
    cluster.wait_idle()
    for node in cluster.nodes:
        cluster.run("sh", "-c", "rm -r /var/tmp/rankscope-spool-*", node=node)


def test_a_peer_without_the_token_is_dropped(cluster):
    folder = cluster.folder("token")

    def task(rank):
        launcher = {"RANK": rank, "SIZE": 2, "LOCAL_RANK": 0, "LOCAL_SIZE": 1}
        return cluster.start(
            "rankscope", "run", "--peer-timeout=2s", "-o", "p.h5", "--", "sh", "-c",
            "until [ -e go ]; do sleep .05; done", cwd=folder, node=cluster.nodes[rank],
            env={f"OMPI_COMM_WORLD_{name}": value for name, value in launcher.items()})

    first = task(0)
    (card,) = wait_for(lambda: list(folder.glob("p.h5.parts/*/address-0")), "the address")
    card.write_bytes(re.sub(rb"token32:.{32}", b"token32:" + b"0" * 32, card.read_bytes()))
    second = task(1)
    time.sleep(1)
    (folder / "go").touch()
    assert "could not meet the others" in second.communicate()[1]
    assert "without the run's token" in first.communicate()[1]
    assert list(Profile(folder / "p.h5").table("nodes")["hostname"]) == ["node1"]


def test_a_scribbled_chunk_is_counted_and_harms_nothing(cluster):
    step = Step(cluster, SCENARIO, "flood=1000", "1@scribble", "flood=300000",
                "allreduce=5").finish()
    profile = step.profile()
    assert profile.calls(0)["MPI_Send"] == 301000
    lost = profile.table("ranks")["lost_events"]
    assert lost[0] == 0 and lost[1] >= 1000
    assert "overwrote the recorder's memory" in step.messages
    assert profile.attrs["status"] == "partial"


def test_leftovers_go_by_the_rule(cluster):
    def plant(folder, kind, key, age_days):
        path = cluster.path(f"{folder}/rankscope-{kind}-{cluster.uid}-{key}-node1", "node1")
        path.mkdir(mode=0o700)
        (path / "catalog").touch()
        os.chown(path, cluster.uid, cluster.uid)
        os.utime(path, (0, time.time() - age_days * 86400))
        return path

    planted = [plant("/dev/shm", "chunks", "dead", 0), plant("/var/tmp", "spool", "old", 8),
               plant("/var/tmp", "spool", "recent", 6)]
    Step(cluster, "true").finish()
    assert [path.exists() for path in planted] == [False, False, True]
    cluster.root("sh", "-c", "rm -r /var/tmp/rankscope-spool-*", node="node1")


def test_steps_and_jobs_at_once_keep_apart(cluster):
    folder = cluster.folder("together")
    steps = " ".join(f"srun --exact --mem=100 -n2 {SCENARIO} allreduce={n}$0 &" for n in (1, 2))
    jobs = [cluster.start("salloc", "--profile=all", "-N2", "-n4", "--ntasks-per-node=2",
                          "--mem=1000", "sh", "-c", f"{steps} wait", job, cwd=folder)
            for job in (1, 2)]
    assert [said(job.communicate()[1]).count("wrote") for job in jobs] == [2, 2]
    profiles = [Profile(path) for path in folder.iterdir()]
    assert sorted((profile.calls(0)["MPI_Allreduce"], profile.calls(1)["MPI_Allreduce"])
                  for profile in profiles) == [(11, 11), (12, 12), (21, 21), (22, 22)]


def test_a_job_array(cluster):
    folder = cluster.folder("array")
    job = cluster.run("sbatch", "--parsable", "--array=3-4", "--mem=100", "-o", "/dev/null",
                      "--profile-output=%A_%a.h5", "--wrap",
                      f"srun {SCENARIO} allreduce=$SLURM_ARRAY_TASK_ID", cwd=folder).stdout.strip()
    cluster.wait_idle()
    assert names_in(folder) == [f"{job}_3.h5", f"{job}_4.h5"]
    assert [Profile(folder / f"{job}_{n}.h5").calls(0)["MPI_Allreduce"] for n in (3, 4)] == [3, 4]


def test_a_heterogeneous_step_runs_unprofiled_with_a_message():
    with Cluster(slurm_conf=["SchedulerParameters=bf_interval=1"]) as cluster:
        folder = cluster.folder("het")
        result = cluster.run("srun", "--mpi=none", "--profile=all", "-N1", "echo", "one", ":",
                             "-N1", "echo", "two", cwd=folder)
        assert sorted(result.stdout.split()) == ["one", "two"] and names_in(folder) == []
        assert said(result.stderr).count("heterogeneous steps are not supported") == 1


@pytest.mark.parametrize("count", [8, pytest.param(200, marks=pytest.mark.slow)])
def test_many_steps_leave_no_process_file_or_descriptor(cluster, count):
    def descriptors():
        return [len(list(cluster.path(f"/proc/{pid}/fd").iterdir()))
                for node in cluster.nodes for pid in pids(cluster, "slurmd", node)]

    folder = cluster.folder("many")
    before = descriptors()
    result = cluster.run("salloc", "--profile=all", "-N2", "sh", "-c",
                         f"for step in $(seq {count}); do srun true || exit; done; "
                         "for step in 1 2 3 4; do srun --overlap true & done; wait",
                         cwd=folder, timeout=800)
    assert said(result.stderr).count("(2 ranks, 2 nodes") == count + 4
    assert [name[-3:] for name in names_in(folder)] == [".h5"] * (count + 4)
    assert_nothing_left(cluster)
    wait_for(lambda: descriptors() == before, "slurmd's descriptors to be as before", timeout=10)
