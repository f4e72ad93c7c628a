"""`srun --profile=all` on two nodes, whose clocks are 1,000 s apart."""

import json
import os
import re

import pytest

from cluster import Cluster
from harness import PROGRAMS, Profile
from steps import SCENARIO, Step, assert_nothing_left, names_in, said

MELT = "/usr/share/lammps/examples/melt/in.melt"
MELT_CALLS = {
    "MPI_Send": 1017, "MPI_Irecv": 1017, "MPI_Wait": 1017, "MPI_Allreduce": 90, "MPI_Bcast": 64,
    "MPI_Sendrecv": 39, "MPI_Barrier": 5, "MPI_Reduce": 3, "MPI_Scan": 1, "MPI_Cart_create": 1,
    "MPI_Comm_free": 1}


@pytest.fixture(scope="module")
def cluster():
    with Cluster(clock_offsets={"node2": 1000}) as cluster:
        yield cluster
        assert_nothing_left(cluster)


@pytest.fixture(scope="module")
def melt(cluster):
    folder = cluster.folder("melt")
    result = cluster.run("srun", "--profile=all", "-N2", "-n2", "lmp", "-in", MELT, "-log", "none",
                         cwd=folder)
    (path,) = folder.iterdir()
    assert re.fullmatch(r"rankscope-\d+\.0\.h5", path.name)
    assert f"rankscope: wrote {path.name} (2 ranks, 2 nodes, " in result.stderr
    return Profile(path)


def test_the_debug_log_tells_each_nodes_story_and_no_secret(cluster):
    folder = cluster.folder("logged")
    cluster.run("srun", "--profile-log=on", "--profile-output=p.h5", "-N2", "-n2", "sh", "-c",
                f"{SCENARIO} steps=1 # hunter2", cwd=folder, env={"OMP_SECRET": "hunter2"})
    cluster.wait_idle()
    assert names_in(folder) == ["p.h5", "p.h5.node1.log", "p.h5.node2.log"]
    for node, link in (("node1", "a child, node2"), ("node2", "the parent, node1")):
        path = folder / f"p.h5.{node}.log"
        text = path.read_text()
        assert re.search(f"(?s)on {node}, mode step.*has attached.*the tasks have ended.*"
                         r"the merge begins, on 2 nodes.*writer \d+ has started", text)
        assert f"linked to {link}" in text and "hunter2" not in text
        assert path.stat().st_mode & 0o077 == 0


def test_lammps_has_the_known_calls_on_each_rank(melt):
    for rank in (0, 1):
        for table in ("timeline", "summary"):
            calls = melt.calls(rank, table)
            assert {name: calls[name] for name in MELT_CALLS} == MELT_CALLS


def test_the_file_is_one_sorted_parallel_whole(cluster, melt):
    assert melt.attrs["status"] == "complete" and melt.run["outcome"] == "ok"
    assert melt.attrs["writers"] >= 2 and melt.attrs["transport"] == "ucx"
    assert melt.path.stat().st_uid == cluster.uid
    timeline = melt.table("timeline")
    assert timeline["start_ns"].is_monotonic_increasing and timeline["start_ns"].min() >= 0
    assert timeline["rank"].diff().abs().sum() > 100
    assert list(melt.table("nodes")["hostname"]) == ["node1", "node2"]
    assert list(melt.table("ranks")["exit_code"]) == [0, 0]
    assert len(melt.table("machines")) == 1
    for table in ("topology/cpus", "processes", "tracks", "names", "metrics"):
        assert len(melt.table(table)) >= 2
    assert "MPI_Allreduce" in cluster.run("rankscope", "report", melt.path).stdout


def test_the_clocks_agree_to_20_us(melt):
    offsets = melt.table("nodes")["clock_offset_ns"]
    assert offsets[0] == 0 and abs(offsets[1] - 1000 * 10**9) <= 20_000
    calls = melt.named("timeline").query("text == 'MPI_Allreduce'")
    rounds = calls.assign(end_ns=calls["start_ns"] + calls["duration_ns"]).groupby(
        ["comm", "sequence"])
    assert (rounds["start_ns"].max() - rounds["end_ns"].min()).max() <= 20_000


def test_a_program_without_mpi_gives_a_valid_file_and_its_own_output(cluster):
    step = Step(cluster, "--profile=all", "hostname").finish()
    assert sorted(step.output.split()) == ["node1", "node2"]
    profile = step.profile()
    assert profile.attrs["status"] == "complete" and len(profile.table("timeline")) == 0
    assert list(profile.table("processes")["command"].str[-8:]) == ["hostname"] * 2
    assert names_in(step.folder) == ["p.h5"]


def test_a_rank_that_never_attached_is_named(cluster):
    script = f"[ $SLURM_PROCID = 0 ] && exec true; exec {PROGRAMS}/scenario_static"
    wrapped = Step(cluster, "sh", "-c", script).finish()
    notes = wrapped.profile().table("notes").query("code == 'rank-not-attached'")
    assert list(notes["rank"]) == [1]
    step = Step(cluster, PROGRAMS / "scenario_static").finish()
    notes = step.profile().table("notes").query("code == 'rank-not-attached'")
    assert list(notes["rank"]) == [0, 1] and "static" in step.messages


@pytest.mark.parametrize("command, environment, named", [
    ("srun --profile-bind=tight touch ran", {}, "--profile-bind: 'tight' is not one of auto, numa"),
    ("salloc --profile-delay=soon touch ran", {}, "--profile-delay: 'soon' is not a time"),
    ("sbatch --profile-trace=mpi,gpu --wrap=true", {}, "--profile-trace: 'gpu' is not one of mpi"),
    ("srun --profile=all touch ran", {"RANKSCOPE_RANKS": "7-3"}, "RANKSCOPE_RANKS: '7-3'"),
    ("sbatch --profile=all --wrap=true", {"RANKSCOPE_LAST": "x"}, "RANKSCOPE_LAST: 'x'"),
    ("srun --profile-output=%z touch ran", {}, "--profile-output: '%z' is not one of %j"),
    ("srun --profile-output=/usr/p.h5 touch ran", {}, "/usr/p.h5: /usr: Permission denied"),
    ("srun --profile-output=%q{UNSET}.h5 touch ran", {}, "UNSET"),
])
def test_bad_input_is_refused_by_name_before_anything_runs(cluster, command, environment, named):
    folder = cluster.folder("refused")
    result = cluster.run(*command.split(), env=environment, cwd=folder, status=None)
    assert result.returncode != 0 and named in result.stderr
    assert names_in(folder) == []


def test_with_profiling_off_a_job_sees_no_difference(cluster):
    def view(*flags, env=None):
        script = "env | grep -i -e rankscope -e preload -e injection; ls /proc/self/fd"
        folder = cluster.folder("off")
        result = cluster.run("srun", "-Q", *flags, "sh", "-c", script, "--profile=all", cwd=folder,
                             env={"PATH": "/usr/bin", **(env or {})})
        assert names_in(folder) == [] and result.stderr == ""
        return [line for line in result.stdout.split() if str(folder) not in line]

    plain = view()
    assert not any("=" in line for line in plain)
    assert view("--profile=none") == plain
    assert view(env={"RANKSCOPE_TRACE": "bad"}) == ["RANKSCOPE_TRACE=bad", *plain]


def test_flags_beat_variables_which_beat_the_site(cluster):
    cluster.set_plugin_args("interval=5s name=site trace=mpi max-size=1G")
    try:
        folder = cluster.folder("precedence")
        cluster.run("srun", "--export=NONE", "--profile-name=flag", "--profile-max-size=2G",
                    "--profile-tag=a=1", "--profile-tag=api_token=hunter2", "-J", "job/x",
                    "--profile-output=new/%x-%u-%q{CASE}-%%/", "/bin/true", "--password", "hunter2",
                    env={"RANKSCOPE_NAME": "variable", "RANKSCOPE_TRACE": " NVTX , mpi",
                         "CASE": "7", "OMP_NUM_THREADS": "3", "NCCL_SECRET": "hunter2"}, cwd=folder)
    finally:
        cluster.set_plugin_args()
    (path,) = (folder / "new" / "job_x-sandbox-7-%").iterdir()
    profile = Profile(path)
    options = json.loads(profile.run["options"])
    assert profile.run["name"] == "flag"
    assert (options["interval"], options["trace"]) == ("5s", " NVTX , mpi")
    assert options["max-size"] == f"{1 << 30}B"
    assert json.loads(profile.run["tags"]) == {"a": "1", "api_token": "***"}
    variables = profile.table("environment").set_index("key")["value"]
    assert (variables["OMP_NUM_THREADS"], variables["NCCL_SECRET"]) == ("3", "***")
    assert "CASE" not in variables and b"hunter2" not in path.read_bytes()


def test_an_earlier_file_is_kept_and_the_mode_follows_the_umask(cluster):
    folder = cluster.folder("again")
    for name, mask in (("first", "022"), ("second", "077")):
        cluster.run("sh", "-c",
                    f"umask {mask}; srun --profile-name={name} --profile-output=p.h5 true",
                    cwd=folder)
    assert [Profile(folder / name).run["name"] for name in ("p.h5", "p.1.h5")] == ["second",
                                                                                   "first"]
    assert [os.stat(folder / name).st_mode & 0o777 for name in ("p.h5", "p.1.h5")] == [0o600, 0o644]


def batch(cluster, body, directives="--profile=all -N2"):
    folder = cluster.folder("batch")
    (folder / "job.sh").write_text(f"#!/bin/sh\n#SBATCH {directives} -o log\n{body}\n")
    cluster.run("sbatch", "job.sh", cwd=folder)
    cluster.wait_idle()
    profiles = {path.name.split(".", 1)[1]: Profile(path) for path in folder.glob("*.h5")}
    return profiles, (folder / "log").read_text()


def test_each_step_of_a_batch_script_has_its_file_when_srun_returns(cluster):
    profiles, log = batch(cluster, f"""
        srun -n2 {SCENARIO} allreduce=3
        ls *.h5
        srun -n2 --profile=none sh -c 'echo "[$LD_PRELOAD]"'
        srun -n2 --profile-trace=none {SCENARIO} allreduce=3""", "--profile-name=both -N2")
    assert sorted(profiles) == ["0.h5", "2.h5"], log
    assert re.search(r"^rankscope-\d+\.0\.h5$", log, re.MULTILINE) and log.count("[]") == 2
    assert profiles["0.h5"].calls(1)["MPI_Allreduce"] == 3 and profiles["2.h5"].calls(1) == {}
    assert profiles["2.h5"].run["name"] == "both"


def test_the_file_goes_to_the_steps_working_folder(cluster):
    folder = cluster.folder("chdir")
    result = cluster.run("srun", "--profile=all", "--chdir", folder, "true", cwd="/usr")
    assert f"wrote {folder}/{names_in(folder)[0]} (" in result.stderr


def test_salloc_passes_profiling_on(cluster):
    folder = cluster.folder("salloc")
    result = cluster.run("salloc", "--profile=task", "-N2", "srun", "true", cwd=folder)
    assert "wrote rankscope-" in said(result.stderr) and len(names_in(folder)) == 1


def test_a_one_node_mpirun_is_recorded_as_the_batch_step(cluster):
    profiles, log = batch(cluster, f"mpirun.openmpi -n 2 {SCENARIO} allreduce=5",
                          "--profile=all -N1 -n2")
    assert list(profiles) == ["batch.h5"] and "batch.h5 (2 ranks, 1 node" in log
    profile = profiles["batch.h5"]
    assert profile.run["step_id"] == "batch"
    assert [profile.calls(rank)["MPI_Allreduce"] for rank in (0, 1)] == [5, 5]
    assert profile.table("processes")["rank"][0] == -1


def test_a_multi_node_mpirun_is_told_what_to_use(cluster):
    profiles, log = batch(cluster,
                          f"mpirun.openmpi -n 2 --map-by node {SCENARIO} allreduce=5 say=done")
    assert log.count("done") == 2 and "Use `srun --profile=all PROGRAM`" in log
    assert list(profiles) == ["batch.h5"] and profiles["batch.h5"].attrs["status"] == "partial"
