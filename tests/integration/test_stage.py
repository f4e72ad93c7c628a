"""`rankscope stage` and the entry point, in a root file system that has almost nothing."""

import os
import shutil
import subprocess

import pytest

from harness import BUILD, RANKSCOPE, Profile, run
from images import add_old_program

ENTRYPOINT = BUILD / "share" / "rankscope" / "entrypoint"

# As in a pod: no network, a read-only volume, and a user whom /etc/passwd does not know.
ENTER = """set -e
ip link set lo up
mount -t proc proc proc; mount --rbind /sys sys; mount --rbind /dev dev
mount -t tmpfs -o mode=1777 tmpfs dev/shm; mount --bind -o ro "$0" volume
exec chroot --userspec=4321:4321 . /bin/env -i PATH=/bin RANKSCOPE_STAGE=/volume/moved "$@"
"""


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stage") / "runtime"
    run(RANKSCOPE, "stage", folder, umask=0o077)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def bare_root(tmp_path):
    if run("unshare", "--mount", "--net", "--pid", "--fork", "true", status=None).returncode != 0:
        pytest.skip("needs root and namespaces")
    root = tmp_path / "root"
    for folder in ("bin", "proc", "sys", "dev", "volume", "tmp", "var/tmp", "out"):
        (root / folder).mkdir(parents=True)
    for folder in ("tmp", "var/tmp", "out"):
        (root / folder).chmod(0o1777)
    shutil.copy(shutil.which("busybox"), root / "bin")
    for applet in ("sh", "env", "sleep"):
        (root / "bin" / applet).symlink_to("busybox")
    shutil.copy(ENTRYPOINT, root)
    add_old_program(root)
    return root


def test_a_moved_copy_profiles_in_a_bare_root_that_started_first(bare_root, staged, tmp_path):
    volume = tmp_path / "volume"
    volume.mkdir()
    container = subprocess.Popen(
        ["timeout", "-sKILL", "120", "unshare", "--mount", "--net", "--pid", "--fork",
         "--kill-child", "sh", "-c", ENTER, volume,
         "/entrypoint", "--output", "/out/p.h5", "--", "/app"],
        cwd=bare_root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    assert container.stderr.readline() == "rankscope: waiting for /volume/moved/ready\n"
    # Staging from a staged tree that is somewhere else shows that it holds no path.
    run(staged / "bin" / "rankscope", "stage", volume / "moved")
    output, errors = container.communicate()
    shutil.rmtree(volume)

    assert (container.returncode, output) == (7, "library path: unset\n"), errors
    assert errors.startswith("rankscope: wrote /out/p.h5"), errors
    profile = Profile(bare_root / "out" / "p.h5")
    assert profile.calls(0) == {"work": 3}
    assert profile.attrs["status"] == "complete"


def test_the_marker_comes_last_and_everyone_can_read_the_tree(staged):
    files = [path for path in staged.rglob("*") if path.is_file()]
    assert max(path.stat().st_mtime_ns for path in files) == (staged / "ready").stat().st_mtime_ns
    assert all(path.stat().st_mode & 0o004 for path in [staged, *staged.rglob("*")])


def test_a_failed_stage_leaves_no_marker(tmp_path):
    (tmp_path / "ready").touch()
    (tmp_path / "lib").touch()
    assert "Not a directory" in run(RANKSCOPE, "stage", tmp_path, status=2).stderr
    assert not (tmp_path / "ready").exists()


def test_an_installation_is_never_overwritten(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "rankscope").write_text("precious")
    assert "holds an installation" in run(RANKSCOPE, "stage", tmp_path, status=2).stderr
    assert os.listdir(tmp_path) == ["bin"]


@pytest.mark.parametrize("timeout, message", [
    ("1", "ready did not appear in 1 s"), ("soon", "takes whole seconds, not 'soon'")])
def test_the_entry_point_gives_up_without_running_the_command(tmp_path, timeout, message):
    result = run("sh", ENTRYPOINT, "echo", "ran", status=2,
                 env={"RANKSCOPE_STAGE": str(tmp_path), "RANKSCOPE_STAGE_TIMEOUT": timeout})
    assert message in result.stderr and result.stdout == ""
