"""Newer releases of Slurm, from Debian's trixie and sid."""

import json
import re
import shlex

import pytest

from debians import build_in, run_in
from harness import BUILD, SOURCE, run

SUPPORT = SOURCE / "tests" / "support"
SUITES = ["trixie", "sid"]


@pytest.mark.parametrize("suite", SUITES)
def test_all_that_includes_slurms_headers_compiles(suite, tmp_path):
    fetched = run(SUPPORT / "unpack-debian", suite, tmp_path, "libslurm-dev", status=None,
                  timeout=600)
    if fetched.returncode != 0:
        pytest.skip(f"Debian {suite} is out of reach: {fetched.stderr.strip()}")
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    compiles = [shlex.split(entry["command"]) for entry in entries
                if re.search(r"/spank/(CMakeFiles/|\w+\.cpp)", entry["file"])]
    assert len(compiles) == 2
    for words in compiles:
        result = run(*words[:words.index("-o")], "-Werror", "-fsyntax-only", "-H",
                     "-isystem", tmp_path / "usr/include", words[-1])
        assert f"{tmp_path}/usr/include/slurm/slurm.h" in result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("suite, arguments", [
    ("trixie", "tests/cluster/test_main_job.py tests/cluster/test_endings.py"),
    # Its Slurm has no plugin for PMIx, so its Open MPI is tried under mpirun.
    ("sid", "tests/cluster/test_no_pmix.py tests/integration/test_mpi_calls.py "
            "-k 'not (mpich or counted or openmpi5)'")], ids=SUITES)
def test_the_whole_tree_builds_and_runs_jobs(suite, arguments):
    build_in(suite)
    result = run_in(suite, "python3", "-B", "-m", "pytest", "-q", *shlex.split(arguments))
    assert " passed" in result.stdout
