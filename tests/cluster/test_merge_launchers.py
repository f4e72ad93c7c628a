"""`rankscope merge` in the places where a user of Slurm would type it."""

import shutil

import pytest

from cluster import Cluster
from harness import SOURCE, Profile


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=2, plugin=None) as cluster:
        shutil.copytree(SOURCE / "tests" / "fixtures" / "parts-1", cluster.work / "parts")
        yield cluster


@pytest.mark.parametrize("launcher, times, writers", [
    ("srun -N2 -n2 --mpi=pmix", 1, 2),
    ("srun -n1 --mpi=pmix", 2, 1),
    ("srun -n1 --mpi=none", 1, 1),
    ("salloc -N2", 1, 1),
])
def test_merge_runs_under_and_inside_slurm(cluster, launcher, times, writers):
    folder = cluster.folder("merge")
    script = " && ".join(["rankscope merge ../parts"] * times)
    result = cluster.run(*launcher.split(), "sh", "-c", script, cwd=folder)
    assert result.stderr.count("rankscope: wrote profile.h5 (2 ranks, 2 nodes, 6 events") == times
    assert Profile(folder / "profile.h5").attrs["writers"] == writers
