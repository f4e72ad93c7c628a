"""The recorder follows a program through whatever starts it, or the profile says why not."""

import os
import shutil
import sys

import pytest

from harness import PROGRAMS, mpirun, profile, program
from reporting import report, report_text
from steps import SCENARIO

STATIC = PROGRAMS / "scenario_static"


@pytest.fixture
def crowd():
    return program("crowd", "it needs the NVTX headers")


def ranges(result):
    return sorted(result.named("timeline")["text"])


@pytest.mark.parametrize("way", [
    "execl", "execle", "execlp", "execv", "execve", "execveat", "execvp", "execvpe", "fexecve",
    "posix_spawn", "posix_spawnp", "system", "popen"])
def test_every_way_to_start_a_program_keeps_both_preloads(tmp_path, crowd, way):
    script = f"""echo "$0 it's $LD_PRELOAD"; env -i {crowd} names 1; exit 3"""
    result, output = profile(tmp_path, PROGRAMS / "spawner", way, script, status=3)
    assert output.stdout.startswith("sh it's libm.so.6:")
    assert output.stdout.count("librankscope") == 1
    assert ranges(result) == ["item 0", "start"] and result.attrs["status"] == "complete"


def test_a_python_launcher_with_a_large_environment_of_its_own(tmp_path, crowd):
    launcher = (f"import subprocess; subprocess.run(['{crowd}', 'names', '1'], check=True,"
                "env={f'V{number}': 'x' for number in range(20000)})")
    assert ranges(profile(tmp_path, sys.executable, "-c", launcher)[0]) == ["item 0", "start"]


def test_mpirun_that_exports_a_preload(tmp_path):
    result, _ = profile(tmp_path, *mpirun(2, "-x", "LD_PRELOAD=libm.so.6", SCENARIO, "allreduce=5"))
    assert [result.calls(rank)["MPI_Allreduce"] for rank in (0, 1)] == [5, 5]


def test_an_empty_session_variable_leaves_a_program_alone(tmp_path):
    _, output = profile(tmp_path, "env", "-i", "RANKSCOPE_SESSION=", "/usr/bin/env")
    assert output.stdout == "RANKSCOPE_SESSION=\n"


@pytest.mark.parametrize("script", [f"exec {STATIC}", f"{STATIC}; true",
                                    f"env PATH={PROGRAMS} {STATIC.name}"])
def test_a_static_program_makes_the_profile_partial_and_is_named(tmp_path, script):
    result, output = profile(tmp_path, "sh", "-c", script)
    assert result.attrs["status"] == "partial"
    assert f"nothing was recorded of {STATIC}" in output.stderr and "(rank 0)" in output.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="making a setuid program needs root")
def test_a_setuid_program_is_named(tmp_path):
    setuid = shutil.copy("/bin/true", tmp_path)
    os.chown(setuid, 65534, 65534)
    os.chmod(setuid, 0o4755)
    assert setuid in profile(tmp_path, "env", setuid)[0].notes()["rank-not-attached"]


def test_a_static_helper_of_a_recorded_rank_is_only_a_warning(tmp_path, crowd):
    result, _ = profile(tmp_path, "sh", "-c", f"{STATIC}; {crowd} names 1")
    assert result.attrs["status"] == "complete"
    assert str(STATIC) in result.notes()["program-not-recorded"]


def test_asking_ldconfig_is_not_even_that(tmp_path):
    result, _ = profile(tmp_path, "sh", "-c", "/sbin/ldconfig -p >/dev/null; true")
    assert result.attrs["status"] == "complete" and "program-not-recorded" not in result.notes()


def test_a_rank_without_data_is_not_a_balanced_one(tmp_path):
    script = f"[ $OMPI_COMM_WORLD_RANK = 0 ] && exec {PROGRAMS / 'crowd'} names 1; exec {STATIC}"
    result, _ = profile(tmp_path, *mpirun(2, "sh", "-c", script))
    assert list(result.table("notes").query("code == 'rank-not-attached'")["rank"]) == [1]
    analysis = report(result.path)
    assert analysis["efficiency"]["cpu"] is None
    assert [(finding["kind"], finding["ranks"]) for finding in analysis["findings"]] == [
        ("no-data", [1])]
    assert "No significant loss" not in report_text(result.path)
