"""RHEL 8's glibc and the oldest compiler and libraries, in a folder of their own as a site's
modules are. Nothing but the build tells the agent where they are."""

import os
import re
import shutil

import pytest

from cluster import Cluster, require_sandbox
from harness import SOURCE, run
from steps import SCENARIO, Step

pytestmark = pytest.mark.slow
STACK = (SOURCE / ".deps" / "oldest").resolve()


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    require_sandbox()
    if not STACK.exists():
        pytest.skip("needs .deps/oldest")
    folder = tmp_path_factory.mktemp("oldest")
    # What conda-forge lacks comes from the system, without the headers of the system's glibc.
    borrowed = folder / "borrowed"
    (borrowed / "include").mkdir(parents=True)
    for name in ("slurm", "protozero"):
        (borrowed / "include" / name).symlink_to(f"/usr/include/{name}")
    shutil.copy(run("pkg-config", "--path", "pmix").stdout.strip(), borrowed)
    run("cmake", "-S", SOURCE, "-B", folder / "build", "-GNinja", "-DBUILD_TESTING=OFF",
        "-DRANKSCOPE_WERROR=ON", "-DRANKSCOPE_WITHOUT=cuda;mpich;otf2",
        f"-DCMAKE_PREFIX_PATH={STACK};{borrowed}",
        "-DSLURM_LIBRARY=/usr/lib/x86_64-linux-gnu/libslurm.so",
        env={"CC": f"{STACK}/bin/x86_64-conda-linux-gnu-gcc",
             "CXX": f"{STACK}/bin/x86_64-conda-linux-gnu-g++",
             "LDFLAGS": "-Wl,--allow-shlib-undefined", "PKG_CONFIG_PATH": str(borrowed)})
    run("cmake", "--build", folder / "build", "--parallel", len(os.sched_getaffinity(0)),
        timeout=1500)
    run("cmake", "--install", folder / "build", "--prefix", folder / "prefix")
    shutil.rmtree(folder / "build")
    return folder / "prefix"


def test_no_part_needs_more_than_glibc_2_28(prefix):
    for part in [prefix / "bin/rankscope", *prefix.glob("lib/rankscope/*rankscope*")]:
        minors = re.findall(r"GLIBC_2\.(\d+)", run("objdump", "-p", part).stdout)
        assert max(map(int, minors)) <= 28, part


def test_a_job_on_two_nodes(prefix):
    assert f"{STACK}/lib/libmpi.so" in run("ldd", prefix / "lib/rankscope/rankscope-writer").stdout
    with Cluster(plugin=prefix / "lib/rankscope/spank_rankscope.so",
                 bin_folder=prefix / "bin") as cluster:
        step = Step(cluster, SCENARIO, "allreduce=200", "flood=300000").finish()
        profile = step.profile()
        assert profile.attrs["status"] == "complete" and "\n" not in step.messages, step.errors
        assert [profile.calls(rank)["MPI_Send"] for rank in (0, 1)] == [300000] * 2
        assert "MPI_Allreduce" in cluster.run("rankscope", "report", step.path).stdout
