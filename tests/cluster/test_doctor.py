"""`rankscope doctor` on a sound installation, and on each planted fault."""

import os
import shutil
import struct

import pytest

from cluster import PLUGIN, STATE, Cluster
from harness import RANKSCOPE, run


@pytest.fixture(scope="module")
def cluster():
    with Cluster(nodes=1) as cluster:
        yield cluster


def doctor(cluster, plugstack, slurm_conf="", status=1):
    """Runs it on the node, with a configuration of its own."""
    folder = cluster.folder("doctor")
    lines = cluster.path(f"{STATE}/etc/slurm.conf").read_text().splitlines()
    (folder / "slurm.conf").write_text("\n".join(
        [line for line in lines if not line.startswith("PlugStackConfig")] + [slurm_conf]))
    (folder / "plugstack.conf").write_text(f"include {folder}/*.part\n")
    (folder / "site.part").write_text(plugstack + "  # a comment\n")
    return cluster.run("rankscope", "doctor", node="node1", status=status,
                       env={"SLURM_CONF": folder / "slurm.conf"}).stdout


def test_a_sound_installation_passes_and_nothing_is_left(cluster):
    text = doctor(cluster, f"optional {PLUGIN}", status=0)
    passed = {line[8:18].strip() for line in text.splitlines() if line.startswith("ok")}
    assert {"files", "plugin", "cgroups", "chunk-dir", "spool-dir", "UCX", "MPI, HDF5"} <= passed
    assert "CUPTI" in text
    assert not list(cluster.path("/var/tmp", "node1").glob("rankscope-doctor*"))


@pytest.mark.parametrize("plugstack, finding, remedy", [
    ("", "does not load it", f"add the line: optional {PLUGIN}"),
    ("optional /absent/spank_rankscope.so", "No such file", "correct the path"),
    (f"optional {PLUGIN} spool=/tmp", "the key 'spool'", "spank_rankscope(8)"),
    (f"optional {PLUGIN} spool-dir=/absent", "/absent: No such file", "mkdir -m 1777 /absent"),
    (f"optional {PLUGIN} env=UCX_TLS=absent", "trial run", "check the env= keys"),
], ids=["no line", "no file", "bad key", "no folder", "bad transport"])
def test_each_fault_comes_with_its_remedy(cluster, plugstack, finding, remedy):
    text = doctor(cluster, plugstack)
    assert any(finding in part and remedy in part for part in text.split("FAILED")[1:]), text


def test_a_plugin_for_another_slurm_is_named(cluster):
    major, minor, micro = map(int, cluster.run("srun", "--version").stdout.split()[1].split("."))
    other = cluster.folder("other") / PLUGIN.name
    other.write_bytes(PLUGIN.read_bytes().replace(
        struct.pack("<BBBB", micro, minor, major, 0), struct.pack("<BBBB", 0, 2, 19, 0)))
    assert "built for Slurm 19.02, but this is slurm" in doctor(cluster, f"optional {other}")


@pytest.mark.parametrize("owner, mode, finding", [
    (4321, 0o755, "can be changed by user 4321"), (0, 0o777, "can be changed by others than root")])
def test_a_prefix_that_others_can_write_fails(cluster, owner, mode, finding):
    prefix = cluster.path(f"/run/prefix{owner}")
    (prefix / "lib").mkdir(parents=True)
    shutil.copy(PLUGIN, prefix / "lib")
    line = f"optional /run/{prefix.name}/lib/{PLUGIN.name}"
    assert "only root can change" in doctor(cluster, line, status=None)
    os.chown(prefix, owner, 0)
    prefix.chmod(mode)
    assert f"FAILED  owners     /run/{prefix.name} {finding}" in doctor(cluster, line)


def test_a_short_epilog_timeout_is_named(cluster):
    text = doctor(cluster, f"optional {PLUGIN}", "PrologEpilogTimeout=60", status=None)
    assert "a node waits up to 30.0 s for a job's profile, to stay within Slurm's timeout" in text


def test_missing_parts_are_named_and_slurm_is_optional(tmp_path):
    (tmp_path / "bin").mkdir()
    text = run(shutil.copy(RANKSCOPE, tmp_path / "bin"), "doctor", status=1,
               env={"SLURM_CONF": str(tmp_path / "slurm.conf")}).stdout
    assert "rankscope-writer: No such file" in text and "only 'rankscope run' is checked" in text
