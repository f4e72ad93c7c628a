"""Newer releases of Slurm, from Debian's trixie and sid."""

import json
import re
import shlex

import pytest

from cluster import require_sandbox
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
@pytest.mark.parametrize("suite, scripts", [
    ("trixie", ["main_job", "endings"]),
    ("sid", ["no_pmix"])], ids=SUITES)  # Its Slurm has no plugin for PMIx.
def test_the_whole_tree_builds_and_runs_jobs(suite, scripts):
    require_sandbox()

    def inside(*command):
        return run(SUPPORT / "in-debian", suite, "RANKSCOPE_TEST_BUILD=/var/build", *command,
                   timeout=2400).stdout

    inside("cmake", "-S.", "-B/var/build", "-GNinja", "-DRANKSCOPE_WERROR=ON")
    inside("cmake", "--build", "/var/build")
    result = inside("python3", "-B", "-m", "pytest", "-q",
                    *(f"tests/cluster/test_{script}.py" for script in scripts))
    assert " passed" in result
