"""Runs a script of tests/support/guest in the QEMU guest."""

import platform
import shutil

import pytest

from harness import BUILD, SOURCE, run

GUEST = SOURCE / "tests" / "support" / "guest"


def run_in_guest(folder, script, last_file, cgroups="v2"):
    """Gives `folder`, which then holds what the script left."""
    if platform.machine() != "x86_64" or not shutil.which("qemu-system-x86_64"):
        pytest.skip("needs x86-64 and qemu-system-x86")
    (folder / "build-folder").write_text(str(BUILD.resolve()))
    console = run("timeout", 1500, GUEST / "boot", BUILD, folder, GUEST / script, cgroups,
                  timeout=None).stdout
    assert (folder / last_file).exists(), console
    return folder
