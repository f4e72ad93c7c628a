"""Container images as folders. None of them can see the build."""

import re
import shutil
from pathlib import Path

import pytest

from cluster import SYSTEM_PATH
from harness import BUILD, SOURCE, program, run
from steps import SCENARIO

APPTAINER = shutil.which("apptainer", path=f"{SOURCE}/.deps/apptainer/bin:{SYSTEM_PATH}")
needs_apptainer = pytest.mark.skipif(
    not APPTAINER, reason="needs apptainer, on the system or in .deps/apptainer")
OLD_GLIBC = next((SOURCE / ".deps" / "old-glibc").glob("*/sysroot"), None)
# A launcher that closes its children's descriptors and builds their environment, as torchrun does.
THROUGH_PYTHON = ("python3", "-c", "import os, subprocess, sys; sys.exit(subprocess.run("
                  "sys.argv[1:], env=dict(os.environ)).returncode)")


def make_image(cluster):
    """It has /scenario and /crowd, and takes its libraries from the host's /usr."""
    image = cluster.folder("image")
    for folder in ("usr", "etc", "proc", "sys", "dev", "run", "tmp", "var/tmp", "job",
                   ".singularity.d/libs", ".singularity.d/env"):
        (image / folder).mkdir(parents=True)
    for link in ("bin", "lib", "lib64"):
        (image / link).symlink_to(f"usr/{link}")
    for file in ("etc/passwd", "etc/group", ".singularity.d/env/99-base.sh"):
        (image / file).touch()
    shutil.copy(SCENARIO, image)
    shutil.copy(program("crowd", "it needs the NVTX headers"), image)
    cluster.root("chown", "-R", cluster.uid, image)
    return image


def add_old_program(root):
    """Gives `root` /app and its C library: glibc 2.17 where the test command fetched it."""
    cache = (BUILD / "CMakeCache.txt").read_text()
    toolkit = re.search(r"CUDAToolkit_BIN_DIR:PATH=(/.*)", cache)
    if not toolkit:
        pytest.skip("needs the NVTX headers")
    old = [f"--sysroot={OLD_GLIBC}", f"-B{OLD_GLIBC}/usr/lib64", f"-L{OLD_GLIBC}/usr/lib64"]
    run("cc", *(old if OLD_GLIBC else []), f"-I{toolkit[1]}/../include", "-o", root / "app",
        SOURCE / "tests/programs/install/three_ranges.c", "-ldl")
    libraries = re.findall(r"/\S+", run("ldd", BUILD / "lib/rankscope/librankscope.so").stdout)
    for library in map(Path, libraries):
        place = Path("lib64", library.name) if OLD_GLIBC else library.relative_to("/")
        (root / place.parent).mkdir(parents=True, exist_ok=True)
        shutil.copy((OLD_GLIBC or Path("/")) / place, root / place)


def assert_recorded(step, name, count):
    """With no word from anyone but rankscope's closing line."""
    profile = step.finish().profile()
    assert profile.attrs["status"] == "complete", step.errors
    assert re.fullmatch(r".*wrote p.h5 \(2 ranks, 2 nodes.*\n", step.errors), step.errors
    rows = profile.named("timeline")
    assert list(rows[rows["text"].str.startswith(name)].groupby("rank")["calls"].sum()) == [
        count] * 2
