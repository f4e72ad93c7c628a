"""How the merge treats the output's file system. The types and faults here are simulated."""

import numpy as np
import pytest

from harness import LIBRARIES, RANKSCOPE, Profile, mpirun, run
from parts import WRITER, Part
from steps import SCENARIO

SIMULATED = LIBRARIES / "libsimulated_file_system.so"
LUSTRE, GPFS, NFS, BEEGFS = "0bd00bd0", "47504653", "6969", "19830326"
EVENTS = 100_000


def make_parts(folder, events):
    for index in (0, 1):
        with Part(folder, [index], index=index) as part:
            part.events(start_ns=np.arange(events // 2) * 100,
                        duration_ns=np.random.default_rng(index).integers(99, size=events // 2))
    return folder


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return make_parts(tmp_path_factory.mktemp("parts"), EVENTS)


def merge(parts, output, status=0, **variables):
    assignments = [f"{name}={value}" for name, value in variables.items()]
    return run(*mpirun(2, "env", f"LD_PRELOAD={SIMULATED}", *assignments, WRITER, "--output",
                       output, "--", parts), status=status)


@pytest.mark.parametrize("variables, writers", [
    ({"SIMULATED_TYPE": LUSTRE}, 2), ({"SIMULATED_TYPE": GPFS}, 2), ({"SIMULATED_TYPE": NFS}, 1),
    ({"SIMULATED_TYPE": BEEGFS}, 1), ({"SIMULATED_TYPE": LUSTRE, "SIMULATED_NO_LOCKS": 1}, 1)],
    ids=["Lustre", "GPFS", "NFS", "not known to be safe", "Lustre without locks"])
def test_writers_share_a_file_only_where_that_is_safe(parts, tmp_path, variables, writers):
    merge(parts, tmp_path / "p.h5", **variables)
    merged = Profile(tmp_path / "p.h5")
    assert merged.attrs["writers"] == writers and len(merged.table("timeline")) == EVENTS


@pytest.mark.parametrize("works", [True, False])
def test_a_large_file_on_lustre_gets_a_stripe_for_each_writer(tmp_path, works):
    lfs = tmp_path / "lfs"
    lfs.write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/asked\n{"touch $6" if works else "false"}\n')
    lfs.chmod(0o755)
    merge(make_parts(tmp_path / "parts", 4_000_000), tmp_path / "p.h5", SIMULATED_TYPE=LUSTRE,
          PATH=f"{tmp_path}:/usr/bin")
    assert (tmp_path / "asked").read_text().startswith(
        f"setstripe --stripe-count 2 --stripe-size 4M {tmp_path}/p.h5.tmp")
    assert Profile(tmp_path / "p.h5").attrs["writers"] == 2


@pytest.mark.parametrize("hole", [4, 4096, 65536])
def test_a_file_that_was_not_kept_whole_is_never_put_in_place(parts, tmp_path, hole):
    result = merge(parts, tmp_path / "p.h5", status=None, SIMULATED_HOLE=hole)
    assert result.returncode != 0 and "checksum" in result.stderr
    assert not list(tmp_path.iterdir())


def test_the_data_outlives_a_file_that_fails_its_checksums(tmp_path):
    result = run(RANKSCOPE, "run", "-o", "p.h5", "--env", f"LD_PRELOAD={SIMULATED}", "--env",
                 "SIMULATED_HOLE=4096", "--", *mpirun(1, SCENARIO, "flood=200000"), cwd=tmp_path)
    assert "no profile was written" in result.stderr and "fails its checksum" in result.stderr
    run(RANKSCOPE, "merge", "p.h5.parts", cwd=tmp_path)
    assert Profile(tmp_path / "p.h5").calls(0)["MPI_Send"] == 200000
