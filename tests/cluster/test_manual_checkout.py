"""Runs the README's and the manual's commands that are typed in a checkout.

A page's commands share a private view of this checkout and of the system, with no network, so what
they build, install or delete ends with the test. support/rehearse stands between them and the tools
that would start this suite again or take minutes.
"""

import os
import re

import pytest

from cluster import SYSTEM_PATH, require_sandbox
from harness import BUILD, SOURCE, run
from manual import PAGES, checkout_blocks
from overlays import in_overlays

REHEARSED = ("apt-get", "sudo", "micromamba", "cmake", "ctest",
             "clang-format", "clang-tidy", "shellcheck", "flake8", "mypy", "eslint")
OFFLINE_PIP = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "PIP_NO_BUILD_ISOLATION": "0",
               "PIP_BREAK_SYSTEM_PACKAGES": "1"}
NO_GPU = 77

# Proof that a page's commands did what it says.
AFTERWARDS = {
    "README": "test -s build/demo.h5",
    "installing": "$HOME/rankscope/bin/rankscope --version; /usr/bin/rankscope --version; "
                  "grep spank_rankscope.so /etc/slurm/plugstack.conf.d/rankscope.conf",
    "python": "cd /; python3 -c 'import rankscope'",
    "gpu": "gpu-check/rankscope/bin/rankscope --version",
}


@pytest.mark.parametrize("page", [
    pytest.param(page, id=page.stem, marks=[pytest.mark.slow] * (page.stem == "performance"))
    for page in PAGES if checkout_blocks(page)])
def test_commands_run(page, tmp_path):
    require_sandbox()
    if BUILD.resolve() != SOURCE / "build":
        pytest.skip("the manual's commands need the build in build/")
    tools = tmp_path / "tools"
    tools.mkdir()
    for tool in REHEARSED:
        (tools / tool).symlink_to(SOURCE / "tests" / "support" / "rehearse")
    script = "".join(checkout_blocks(page)) + AFTERWARDS.get(page.stem, "")
    script = re.sub(r"(?m)^\S*/check [^#]*", rf"\g<0> || test $? = {NO_GPU} ", script)
    run(*in_overlays(tmp_path, "/usr", "/etc", "/var", SOURCE),
        "env", "-C", SOURCE, "bash", "-exc", script, input="", timeout=3000,
        env={"PATH": f"{tools}:{SYSTEM_PATH}", "HOME": str(tmp_path), **OFFLINE_PIP,
             "OMPI_MCA_btl": "self,vader,tcp",
             "REHEARSE_IN_FULL": os.environ.get("RANKSCOPE_TEST_SLOW", "")})
