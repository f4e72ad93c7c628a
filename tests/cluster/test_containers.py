"""The one flag, where tasks have folders or a root of their own."""

import shutil

import pytest

from cluster import PLUGIN, STATE, SYSTEM_PATH, Cluster
from harness import BUILD, LIBRARIES, run
from images import (APPTAINER, THROUGH_PYTHON, add_old_program, assert_recorded, make_image,
                    needs_apptainer)
from steps import SCENARIO, Step, assert_nothing_left

PYXIS = LIBRARIES / "libsimulated_pyxis.so"
ADVICE = "run `rankscope stage DIR`"


@pytest.fixture
def image(cluster):
    return make_image(cluster)


def apptainer(image, *flags):
    # This build finds its helpers through PATH.
    return ("env", f"PATH={APPTAINER.rpartition('/')[0]}:{SYSTEM_PATH}", "apptainer", "--silent",
            "exec", "--no-mount", "tmp", "--bind", "/usr,/etc/openmpi,/etc/alternatives,/run",
            *flags, image)


def test_a_private_dev_shm_needs_no_set_up():
    conf = ["JobContainerType=job_container/tmpfs", "PrologFlags=Contain", "TmpFS=/var/tmp"]
    with Cluster(slurm_conf=conf) as cluster:
        # The job has a private /tmp too, so it cannot work in the usual folder.
        folder = cluster.path(f"{STATE}/home")
        shutil.copy(SCENARIO, folder)
        script = "touch /dev/shm/mine; echo ready; exec ./scenario allreduce=200 await=go"
        step = Step(cluster, "sh", "-c", script, folder=f"{STATE}/home", seen_at=folder)
        step.wait_for_ranks()
        assert not list(cluster.path("/dev/shm", "node1").iterdir())
        (folder / "go").touch()
        assert_recorded(step, "MPI_Allreduce", 200)
        if not BUILD.is_relative_to("/tmp"):
            assert "0 failed" in cluster.run("srun", "rankscope", "doctor", cwd="/").stdout
        assert_nothing_left(cluster)


@pytest.mark.parametrize("plugins", [(PYXIS, PLUGIN), (PLUGIN, PYXIS)],
                         ids=["pyxis first", "pyxis last"])
def test_simulated_pyxis_in_either_order(cluster, image, plugins):
    cluster.path(f"{STATE}/etc/plugstack.conf").write_text(
        "".join(f"optional {plugin}\n" for plugin in plugins))
    flag = f"--container-image={image}"
    assert_recorded(Step(cluster, flag, "/scenario", "allreduce=200"), "MPI_Allreduce", 200)

    (image / "variables").write_text("LD_PRELOAD=libz.so.1\n")
    script = f"grep -q libz.so /proc/$$/maps && ! test -e {PLUGIN} && exec /crowd processes 7"
    assert_recorded(Step(cluster, flag, *THROUGH_PYTHON, "sh", "-c", script), "item", 7)


@needs_apptainer
def test_mpi_in_apptainer(cluster, image):
    assert_recorded(Step(cluster, *apptainer(image), "/scenario", "allreduce=200"),
                    "MPI_Allreduce", 200)


@needs_apptainer
@pytest.mark.parametrize("flags", [["--containall", "--no-eval"], ["--writable", "--no-home"]],
                         ids=" ".join)
def test_apptainer_keeps_the_images_preload_and_the_users_mounts(cluster, image, flags):
    (image / ".singularity.d/env/90-environment.sh").write_text("export LD_PRELOAD=libz.so.1\n")
    for folder in ("etc/openmpi", "etc/alternatives"):
        (image / folder).mkdir()
    before = sorted(image.rglob("*"))
    script = (f"grep -q libz.so /proc/$$/maps && test -e /job/crowd && ! test -e {PLUGIN} && "
              "exec /crowd processes 7")
    step = Step(cluster, "env", f"SINGULARITY_BIND={image}:/job", *apptainer(image, *flags),
                *THROUGH_PYTHON, "sh", "-c", script)
    assert_recorded(step, "item", 7)
    assert sorted(image.rglob("*")) == before


@needs_apptainer
def test_an_image_with_the_oldest_glibc(cluster, image):
    for link in ("lib", "lib64"):
        (image / link).unlink()
    add_old_program(image)
    step = Step(cluster, *apptainer(image), "/app").finish(status=7)
    assert "ld.so" not in step.errors and step.profile().attrs["status"] == "complete"
    assert list(step.profile().table("timeline").groupby("rank").size()) == [3, 3]


@pytest.fixture
def musl_program(image):
    if not shutil.which("musl-gcc"):
        pytest.skip("needs musl-tools")
    run("musl-gcc", "-xc", "-", "-o", image / "musl", input="int main(void) { return 7; }")
    return image / "musl"


@needs_apptainer
def test_a_musl_image_runs_as_it_would_and_the_user_is_told(cluster, image, musl_program):
    step = Step(cluster, *apptainer(image), "/musl").finish(status=7)
    assert "uses musl" in step.messages and ADVICE in step.messages
    assert "ld.so" not in step.errors and step.profile().attrs["status"] == "partial"


def test_a_script_can_start_a_musl_program(cluster, musl_program):
    step = Step(cluster, "sh", "-c", f"{musl_program}; exit $?").finish(status=7)
    assert "uses musl" in step.messages


@pytest.mark.parametrize("hidden", ["/dev/shm", PLUGIN.parent], ids=["the rings", "the recorder"])
def test_a_wrapper_that_hides_rankscope_gives_a_partial_file_and_advice(cluster, image, hidden):
    step = Step(cluster, "unshare", "--map-root-user", "--mount", "sh", "-c",
                f"mount -t tmpfs tmpfs {hidden}; {image}/crowd names 7; exit").finish()
    assert step.profile().attrs["status"] == "partial" and ADVICE in step.messages
    assert "ld.so" not in step.errors


def test_a_launcher_whose_container_cannot_be_entered_is_named(cluster, image):
    shutil.copy("/bin/true", image / "podman")
    step = Step(cluster, image / "podman", "run", "image").finish()
    assert "that podman started" in step.messages and ADVICE in step.messages
    assert step.profile().attrs["status"] == "partial"
