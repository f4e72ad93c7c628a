"""A cross build for aarch64, whose recorder, agent, writer and MPI all run under qemu-user."""

import os
import platform
import shutil
import sys

import pytest

from harness import SOURCE, run

pytestmark = pytest.mark.slow

TARGETS = ["rankscope", "rankscope_recorder", "rankscope-agent", "rankscope-launch",
           "rankscope-writer", "spank_rankscope", "rankscope-job-state", "recorder_test",
           "mpi_test", "mpi_cases_openmpi", "nvtx_c", "nvtx_cpp", "scenario", "mpi_loader",
           "mpi_loader_with_optional", "mpi_ring_openmpi", "mpi_ring_with_optional", "mpi_stand_in"]
# These need this machine's own programs, or count threads, of which QEMU adds one.
LEFT_OUT = ["mpich", "openmpi5", "counted", "python", "threads_have_names"]


def on_aarch64(*command, **options):
    return run(SOURCE / "tests/support/on-aarch64", *command, timeout=1500, cwd=SOURCE, **options)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    if os.geteuid() != 0 or not shutil.which("qemu-aarch64-static") or (
            platform.machine() != "x86_64"):
        pytest.skip("needs root on x86-64, and qemu-user-static")
    if run("unshare", "--map-root-user", "--mount", "mount", "-t", "binfmt_misc", "none", "/mnt",
           status=None).returncode != 0:
        pytest.skip("needs a binfmt_misc of its own, which came with Linux 6.7")
    folder = tmp_path_factory.mktemp("aarch64")
    on_aarch64("cmake", "-S.", "-B", folder, "-GNinja", "-DRANKSCOPE_WERROR=ON",
               "-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64",
               "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc",
               "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++", "-DCMAKE_CROSSCOMPILING_EMULATOR=env",
               env={"PKG_CONFIG_LIBDIR": "/usr/lib/aarch64-linux-gnu/pkgconfig"})
    on_aarch64("cmake", "--build", folder, "--target", *TARGETS)
    assert "aarch64" in run("file", folder / "lib/rankscope/librankscope.so").stdout
    yield folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("program", ["recorder_test", "mpi_test"])
def test_the_recorders_unit_tests(build, program):
    assert "[  PASSED  ]" in on_aarch64(build / "tests/bin" / program).stdout


@pytest.mark.parametrize("script, chosen", [
    ("test_nvtx.py", "test"), ("test_mpi_calls.py", "test"),
    ("test_mpi_programs.py", "rtld_local or handle or probes or weak or unknown")])
def test_what_is_recorded(build, script, chosen):
    result = on_aarch64(sys.executable, "-B", "-m", "pytest", "-q", f"tests/integration/{script}",
                        "-k", f"({chosen}) and not ({' or '.join(LEFT_OUT)})",
                        env={"RANKSCOPE_TEST_BUILD": str(build)})
    assert " passed" in result.stdout
