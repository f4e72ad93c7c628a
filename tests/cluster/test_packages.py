"""The main job from each way of installing, and the container recipes."""

import re
import shutil

import pytest
import yaml

from cluster import SANDBOX, SYSTEM_PATH, USER_ENVIRONMENT, Cluster, require_sandbox
from harness import BUILD, PRIVATE, RANKSCOPE, SOURCE, Profile, run
from images import APPTAINER, needs_apptainer
from manual import DOCS, checkout_blocks
from overlays import in_overlays

MAIN_JOB = "srun --profile=all -N2 -n2 lmp -log none -in /usr/share/lammps/examples/melt/in.melt"
BETWEEN_NODES = {"OMPI_MCA_btl": USER_ENVIRONMENT["OMPI_MCA_btl"]}
RECIPES = SOURCE / "share" / "examples" / "containers"
# Debian's rpm does not know what dpkg has installed.
INSTALL = {"DEB": "dpkg --no-triggers --install rankscope_*.deb",
           "RPM": "rpm --dbpath /var/lib/rpm --install --nodeps rankscope-*.rpm"}


def assert_main_job_ran(folder):
    (path,) = folder.glob("rankscope-*.h5")
    assert [Profile(path).calls(rank)["MPI_Send"] for rank in (0, 1)] == [1017, 1017]


def test_the_demo_in_a_cluster(tmp_path):
    require_sandbox()
    result = run(SOURCE / "share/scripts/demo", "--prefix", BUILD, "--output", tmp_path / "p.h5",
                 env=BETWEEN_NODES)
    assert "MPI_Waitall" in result.stdout
    assert list(Profile(tmp_path / "p.h5").table("nodes")["hostname"]) == ["node1", "node2"]


def test_the_pod_stages_into_the_volume_that_its_application_starts_from():
    pod = yaml.safe_load((RECIPES / "pod.yaml").read_text())["spec"]
    (stage,), (application,) = pod["initContainers"], pod["containers"]
    volume = stage["volumeMounts"][0]
    assert {"name": volume["name"], "emptyDir": {}} in pod["volumes"]
    assert stage["command"] == ["rankscope", "stage", volume["mountPath"]]
    assert {**volume, "readOnly": True} in application["volumeMounts"]
    entry, *arguments = application["command"]
    assert entry == f"{volume['mountPath']}/entrypoint"
    usage = run(RANKSCOPE, "run", "--help").stdout
    assert all(option in usage for option in re.findall(r"--\w+", " ".join(arguments)))


@pytest.mark.slow
@pytest.mark.parametrize("kind", INSTALL)
def test_the_main_job_from_a_package(tmp_path, kind):
    require_sandbox()
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", kind, "-B", tmp_path, timeout=600)
    tmp_path.chmod(0o777)
    result = run(*in_overlays(tmp_path, "/usr", "/etc", "/var"),
                 "sh", "-c", INSTALL[kind] + ' && exec "$@"', "sh",
                 SANDBOX, "--plugin", "/usr/lib/rankscope/spank_rankscope.so", "--", "sh", "-ec",
                 f"{MAIN_JOB}; rankscope report rankscope-*.h5; rankscope doctor",
                 cwd=tmp_path, env={"PATH": SYSTEM_PATH, **BETWEEN_NODES})
    assert "MPI_Send" in result.stdout and "in /usr\n" in result.stdout
    assert_main_job_ran(tmp_path)


@pytest.mark.slow
def test_the_main_job_from_a_fresh_clone_that_is_then_deleted(tmp_path):
    require_sandbox()
    clone, home = tmp_path / "clone", tmp_path / "home"
    run("git", "clone", "--quiet", SOURCE, clone)
    for block in ["share/scripts/demo", checkout_blocks(DOCS / "installing.md")[0]]:
        run("bash", "-ec", block, cwd=clone, env={"HOME": str(home), **BETWEEN_NODES}, timeout=3000)
    shutil.rmtree(clone)
    prefix = home / "rankscope"
    with Cluster(plugin=prefix / "lib/rankscope/spank_rankscope.so",
                 bin_folder=prefix / "bin") as cluster:
        cluster.run("sh", "-ec", f"{MAIN_JOB}; rankscope report rankscope-*.h5")
        assert_main_job_ran(cluster.work)


@pytest.mark.slow
@needs_apptainer
def test_the_apptainer_recipe():
    with Cluster(plugin=None) as cluster:
        image = cluster.folder("image")
        (image / "bin").mkdir()
        shutil.copy(shutil.which("busybox"), image / "bin")
        (image / "bin" / "sh").symlink_to("busybox")
        for folder in ("etc", "proc", "sys", "dev", "tmp", "var/tmp", "rankscope"):
            (image / folder).mkdir(parents=True)
        (image / "etc" / "passwd").touch()
        (image / "etc" / "group").touch()
        for library in re.findall(r"/\S+", run("ldd", PRIVATE / "librankscope.so").stdout):
            run("cp", "--parents", "--dereference", library, image)
        cluster.run("cp", "/bin/true", image / "app")
        path = f"{BUILD}/bin:{SYSTEM_PATH}:{APPTAINER.removesuffix('/apptainer')}"
        job = cluster.run("sbatch", "--wait", "--output=log", RECIPES / "apptainer.sbatch", image,
                          "/app", env={"PATH": path}, status=None)
        assert job.returncode == 0, (cluster.work / "log").read_text()
        (profile,) = map(Profile, cluster.work.glob("rankscope-*.h5"))
        assert list(profile.table("nodes")["hostname"]) == ["node1", "node2"]
        assert profile.attrs["status"] == "complete"
