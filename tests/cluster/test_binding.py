"""Binding under real Slurm: the kernel's view against the profile's."""

import os
import subprocess

import pytest

from cluster import PLUGIN, SANDBOX, Cluster, wait_for
from harness import PROGRAMS, Profile, run
from placement import SHOW, assert_file_matches, kernel_views

WHOLE_NODE = ("salloc", "--quiet", "--exclusive")


@pytest.fixture(scope="module")
def cluster():
    if len(set(run("lscpu", "--parse=core").stdout.split("# Core\n")[1].split())) < 2:
        pytest.skip("needs two cores")
    with Cluster(nodes=2) as cluster:
        yield cluster


def srun(cluster, *options, program=(SHOW,), inside=(), **run_options):
    folder = cluster.folder("binding")
    result = cluster.run(*inside, "srun", "--profile-output=p.h5", *options, *program, cwd=folder,
                         **run_options)
    return Profile(folder / "p.h5"), result


def cpus(text):
    ranges = [[int(end) for end in part.split("-")] for part in text.split(",") if part]
    return {cpu for ends in ranges for cpu in range(ends[0], ends[-1] + 1)}


def test_the_kernels_view_matches_the_file(cluster):
    profile, result = srun(cluster, "-N2", "-n4", "--ntasks-per-node=2",
                           inside=(*WHOLE_NODE, "-N2"))
    views, ranks = kernel_views(result.stdout), profile.table("ranks")
    assert_file_matches(profile, views)
    for view, numa in zip(views, ranks["numa_set"]):
        assert view.policy == "unknown" or (view.policy, view.page_nodes) == (
            f"prefer:{numa}", [numa])
    for index, node in profile.table("nodes").iterrows():
        first, second = map(cpus, ranks[ranks["node"] == index]["cpuset"])
        assert not first & second
        assert first | second | cpus(node["shared_pool"]) == cpus(node["step_cpuset"])
    assert not [code for code in profile.notes() if code.startswith("placement")]


def test_a_moved_rank_keeps_slurms_mask_as_evidence(cluster):
    unprofiled = kernel_views(cluster.run(*WHOLE_NODE, "srun", "-n1", SHOW).stdout)
    profile, result = srun(cluster, "-n1", "--profile-bind=core", inside=WHOLE_NODE)
    (view,), rank = kernel_views(result.stdout), profile.table("ranks").iloc[0]
    assert (rank["cpuset"], rank["launcher_cpuset"]) == (view.cpus, unprofiled[0].cpus)
    assert cpus(view.cpus) < cpus(unprofiled[0].cpus)
    assert cpus(profile.table("nodes")["shared_pool"][0]) == (
        cpus(unprofiled[0].cpus) - cpus(view.cpus))
    picture = cluster.run("rankscope", "topology", profile.path).stdout
    assert picture.startswith(profile.table("nodes")["hostname"][0]) and "[0 ." in picture


@pytest.mark.parametrize("options, variables", [
    (["--cpu-bind=map_cpu:1,0"], {}), ([], {"SLURM_CPU_BIND": "map_cpu:1,0"})])
def test_the_users_binding_wins(cluster, options, variables):
    profile, result = srun(cluster, "-N1", "-n2", *options, env=variables, inside=WHOLE_NODE)
    views = kernel_views(result.stdout)
    assert [view.cpus for view in views] == ["1", "0"]
    assert {view.policy for view in views} <= {"default", "unknown"}
    assert_file_matches(profile, views)


def test_another_jobs_cpus_are_left_alone(cluster):
    other = cluster.start("srun", "-w", "node1", "-n1", "--mem=10", SHOW, "wait")
    (taken,) = kernel_views(other.stdout.readline())
    profile, result = srun(cluster, "-w", "node1", "-n1", "--mem=10", "--profile-bind=numa")
    (view,) = kernel_views(result.stdout)
    assert not cpus(view.cpus) & cpus(taken.cpus)
    assert profile.table("nodes")["step_cpuset"][0] == view.cpus
    other.terminate()
    wait_for(lambda: other.poll() is not None, "the other job to end")


@pytest.fixture
def simulated_gpus(cluster):
    """The agent reads a node whose CPU 0 is beside GPU 1, and whose CPU 1 is beside GPU 0."""
    xml = run("lstopo-no-graphics", "--input", "package:2 numa:1 core:1 pu:1", "-.xml").stdout
    start, *sockets = xml.split('<object type="Core"')
    for socket, bus in zip(sockets, (20, 10)):
        start += (f'<object type="PCIDev" pci_busid="0000:{bus}:00.0" '
                  f'pci_type="0302 [10de:1db1] [10de:1212] a1"/><object type="Core"{socket}')
    (cluster.work / "gpus.xml").write_text(start)
    cluster.set_plugin_args(f"env=HWLOC_XMLFILE={cluster.work}/gpus.xml")
    yield
    cluster.set_plugin_args()


@pytest.mark.parametrize("policy, expected", [
    ("auto", ["0: 1 0 0,1", "1: 0 1 0,1"]), ("gpu", ["0: 1 0 0,1", "1: 0 0 1,0"])])
def test_tasks_go_beside_simulated_gpus_and_none_is_hidden(cluster, simulated_gpus, policy,
                                                           expected):
    show = ("echo $(sed -n 's/^Cpus_allowed_list://p' /proc/self/status) $RANKSCOPE_NEAREST_GPU "
            "$CUDA_VISIBLE_DEVICES $(env | grep ^OMP_)")
    profile, result = srun(cluster, "-N1", "-n2", "--label", f"--profile-bind={policy}",
                           inside=WHOLE_NODE, program=["sh", "-c", show],
                           env={"CUDA_VISIBLE_DEVICES": "0,1"})
    assert sorted(result.stdout.splitlines()) == expected
    assert list(profile.table("ranks")["nearest_gpu"]) == [0, 1]
    assert list(profile.table("topology/gpus")["numa"]) == [1, 0]


def test_shared_cores_reach_the_report(cluster):
    profile, _ = srun(cluster, "-N1", "-n2", "--cpu-bind=none")
    assert "ranks 0-1 shared cores" in profile.notes()["placement-shared-cores"]
    assert "shared cores" in cluster.run("rankscope", "report", profile.path).stdout


def test_squeezed_threads_are_noticed(cluster):
    profile, _ = srun(cluster, "-n1", "--profile-interval=100ms", inside=WHOLE_NODE,
                      program=[SHOW, "squeeze"])
    assert "may only use CPU" in profile.notes()["placement-squeezed-threads"]


def test_a_refused_binding_leaves_the_job_running_with_a_note(cluster):
    folder = cluster.folder("refused")
    result = run(PROGRAMS / "forbid_binding", SANDBOX, "--nodes", 1, "--plugin", PLUGIN,
                 "--slurm-conf", "TaskPlugin=task/none", "--", "srun", "-n2", "--profile-bind=core",
                 "--profile-output=p.h5", SHOW, cwd=folder, stdin=subprocess.DEVNULL)
    views, profile = kernel_views(result.stdout), Profile(folder / "p.h5")
    assert [cpus(view.cpus) for view in views] == [os.sched_getaffinity(0)] * 2
    assert_file_matches(profile, views)
    assert "Operation not permitted" in "".join(profile.notes().values())


@pytest.mark.parametrize("options, variables", [
    (["--distribution=block:block"], {}), (["--ntasks-per-socket=2"], {}),
    (["--threads-per-core=1"], {}), ([], {"OMP_PLACES": "{1},{0}"})])
def test_every_other_way_to_ask_for_a_placement_is_left_alone(cluster, options, variables):
    profile, _ = srun(cluster, "-N1", "-n2", *options, env=variables, inside=WHOLE_NODE)
    ranks = profile.table("ranks")
    assert set(ranks["bound_by"]) == {"user"}
    assert (ranks["cpuset"] == ranks["launcher_cpuset"]).all()


@pytest.mark.parametrize("where", ["PartitionName={partition}", "NodeName=node[1-2]"])
def test_the_sites_cpu_bind_is_left_alone(cluster, where):
    where = where.format(partition=cluster.run("sinfo", "-h", "-o", "%R").stdout.split()[0])
    assert set(srun(cluster, "-N1", "-n1")[0].table("ranks")["bound_by"]) == {"rankscope"}
    cluster.root("scontrol", "update", where, "CpuBind=socket")
    try:
        assert set(srun(cluster, "-N1", "-n1")[0].table("ranks")["bound_by"]) == {"launcher"}
    finally:
        cluster.root("scontrol", "update", where, "CpuBind=off")
