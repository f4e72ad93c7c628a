"""An output folder on the kernel's own NFS, in a QEMU guest."""

import pytest

from guests import run_in_guest
from harness import Profile

pytestmark = pytest.mark.slow


def test_one_writer_writes_a_complete_file(tmp_path):
    results = run_in_guest(tmp_path, "nfs-jobs", "p.h5", cgroups="v1")
    assert (results / "type.txt").read_text() == "nfs\n"
    assert len((results / "clients.txt").read_text().split()) == 3
    assert (results / "names.txt").read_text() == "p.h5\n"
    *progress, last = (results / "errors.txt").read_text().splitlines()
    assert "wrote /tmp/nfs/p.h5" in last and all("writing the" in line for line in progress)
    profile = Profile(results / "p.h5")
    assert (profile.attrs["status"], profile.attrs["writers"]) == ("complete", 1)
    for rank in (0, 1):
        calls = profile.calls(rank)
        assert (calls["MPI_Allreduce"], calls["MPI_Send"]) == (200, 300000)
