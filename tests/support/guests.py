"""Runs a script of tests/support/guest in the QEMU guest."""

import platform
import shutil

import pytest

import debians
from harness import BUILD, SOURCE, run

GUEST = SOURCE / "tests" / "support" / "guest"


def run_in_guest(folder, script, last_file, cgroups="v2", suite=None):
    """Gives `folder`, which then holds what the script left. `suite` is a newer Debian to use."""
    if platform.machine() != "x86_64" or not shutil.which("qemu-system-x86_64"):
        pytest.skip("needs x86-64 and qemu-system-x86")
    build, system = (debians.BUILD, debians.build_in(suite)) if suite else (BUILD.resolve(), "")
    (folder / "build-folder").write_text(str(build))
    console = run("timeout", 1500, GUEST / "boot", build, folder, GUEST / script, cgroups, system,
                  timeout=None).stdout
    assert (folder / last_file).exists(), console
    return folder
