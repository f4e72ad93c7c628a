"""What `cmake --install` gives, and what the parts that live in other processes expose."""

import os
import re
import shutil

import pytest

from harness import BUILD, PRIVATE, RANKSCOPE, SOURCE, Profile, mpirun, run
from manual import DOCS, blocks
from steps import SCENARIO
from synthetic import MS, Synthetic

C_LIBRARY = {"libc.so.6", "libdl.so.2", "libpthread.so.0", "libm.so.6"}
RECORDER, PLUGIN = PRIVATE / "librankscope.so", PRIVATE / "spank_rankscope.so"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first")
    yield (folder / "first").rename(folder / "moved")
    shutil.rmtree(folder)


def symbols(library, which):
    lines = run("nm", "--dynamic", f"--{which}-only", library).stdout.splitlines()
    return {line.split()[-1] for line in lines}


def needed(library):
    names = re.findall(r"NEEDED +(\S+)", run("objdump", "-p", library).stdout)
    return {name for name in names if not name.startswith("ld-linux")}


def commands():
    return re.findall(r"^  (\w+)  ", run(RANKSCOPE, "--help").stdout, re.MULTILINE)


def test_the_recorder_exports_only_entry_points_and_needs_only_libc():
    exported = symbols(RECORDER, "defined")
    assert {"MPI_Send", "PMPI_Send", "InitializeInjectionNvtx2", "InitializeInjection"} <= exported
    stream_or_file = re.compile(
        r"(?<!p)open|creat|close|dup|read|write|sendfile|copy_file_range|seek|sync|"
        r"get[cs]|put[cs]|getline|getdelim|fflush|printf|scanf")
    assert {name for name in exported if not re.match("P?MPI_|InitializeInjection", name)
            and not stream_or_file.search(name)} == {
        "ompt_start_tool", "prctl",
        "dlsym", "__gmon_start__", "execl", "execle", "execlp", "execv", "execve", "execveat",
        "execvp", "execvpe", "fexecve", "posix_spawn", "posix_spawnp", "popen", "system",
        "abort", "_exit", "cuptiSubscribe", "cuptiSubscribe_v2", "cuptiActivitySetAttribute",
        "cuptiActivityRegisterCallbacks", "cuptiActivityRegisterTimestampCallback", "la_version"}
    assert needed(RECORDER) <= C_LIBRARY


def test_the_recorder_needs_glibc_2_17_at_most():
    versions = {name: tuple(map(int, name.split("@GLIBC_")[1].split(".")))
                for name in symbols(RECORDER, "undefined") if "@" in name}
    assert versions and not [name for name, version in versions.items() if version > (2, 17)]


def test_the_plugin_exports_only_slurms_hooks_and_needs_only_libc():
    exported = symbols(PLUGIN, "defined")
    assert "slurm_spank_init" in exported
    assert {name for name in exported if not name.startswith("slurm_spank_")} == {
        "plugin_name", "plugin_type", "plugin_version", "spank_plugin_version"}
    assert {name for name in needed(PLUGIN) if not name.startswith("libslurm")} <= C_LIBRARY


def test_a_moved_installation_refers_to_neither_the_build_nor_its_first_place(prefix):
    for file in ("lib/rankscope/spank_rankscope.so", "share/rankscope/python/rankscope/__init__.py",
                 "share/rankscope/entrypoint", "share/rankscope/docs/installing.md"):
        assert (prefix / file).is_file()
    for program in [prefix / "bin/rankscope", *prefix.glob("lib/rankscope/rankscope-*")]:
        assert str(BUILD) not in run("objdump", "-p", program).stdout
    assert f"in {prefix}\n" in run(prefix / "bin/rankscope", "doctor", status=None).stdout


def test_each_command_has_a_man_page_with_its_options(prefix):
    assert {"run", "topology"} <= set(commands())
    for page in prefix.glob("share/man/man*/*"):
        assert run("man", "--warnings", "-l", page).stderr == ""
    for command in commands():
        text = run("man", "-l", prefix / f"share/man/man1/rankscope-{command}.1").stdout
        options = re.findall(r"^  (?:-\w,)?(--[\w-]+)", run(RANKSCOPE, command, "-h").stdout, re.M)
        assert [option for option in options if option not in text] == ["--help"]


@pytest.mark.parametrize("typed, offered", [
    ("top", "topology"), ("topology --cpus-", "--cpus-per-task"), ("record s", "save show"),
    ("topology --format k", "koordinator"), ("topology --format = j", "json"),
    ("run --dur", "--duration"), ("run -- hostnam", "hostname"), ("report x", "")])
def test_completion(prefix, typed, offered):
    script = (f"source {prefix}/share/bash-completion/completions/rankscope; "
              'COMP_WORDS=(rankscope "$@"); COMP_CWORD=$#; _rankscope; echo "${COMPREPLY[@]}"')
    replies = set(run("bash", "-c", script, "bash", *typed.split()).stdout.split())
    assert replies - {"hostnamectl"} == set(offered.split())


def test_another_project_finds_and_links_the_reader(prefix, tmp_path):
    run("cmake", "-S", prefix / "share/rankscope/examples/reader", "-B", tmp_path,
        f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    profile = Synthetic(ranks=2)
    profile.mpi(1, "MPI_Barrier", 0, 10)
    profile.write(tmp_path / "p.h5")
    assert run(tmp_path / "count_events", tmp_path / "p.h5").stdout == "rank 1: 1 events\n"
    assert "absent.h5" in run(tmp_path / "count_events", "absent.h5", status=2).stderr


def test_the_demo_without_a_cluster(prefix, tmp_path):
    result = run(SOURCE / "share/scripts/demo", "--no-cluster", "--prefix", prefix, cwd=tmp_path)
    assert "MPI_Waitall" in result.stdout and (tmp_path / "rankscope-demo.h5").exists()


def test_the_manuals_reader_example_builds_and_adds_up(prefix, tmp_path):
    (linking,), (code,) = (blocks(DOCS / "reader.md", language) for language in ("cmake", "cpp"))
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(my_tool CXX)\n"
        f"add_executable(my_tool main.cpp)\n{linking}")
    (tmp_path / "main.cpp").write_text(
        "#include <iostream>\n#include <map>\n#include <rankscope/reader.hpp>\n"
        f'int main() {{\n{code}std::cout << total_ns.at("MPI_Barrier");\n}}\n')
    run("cmake", "-S", tmp_path, "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    profile = Synthetic(ranks=5)
    for rank, start_ms in ((0, 10), (0, 2100), (1, 2100), (4, 2200)):
        profile.mpi(rank, "MPI_Barrier", start_ms * MS, 10)
    profile.write(tmp_path / "profile.h5")
    assert run(tmp_path / "my_tool", cwd=tmp_path).stdout == "20"


@pytest.mark.slow
def test_a_build_without_any_optional_part_still_profiles(tmp_path):
    build = tmp_path / "build"
    run("cmake", "-S", SOURCE, "-B", build, "-G", "Ninja", "-DBUILD_TESTING=OFF",
        "-DCMAKE_BUILD_TYPE=None", "-DRANKSCOPE_WITHOUT=cuda;mpich;otf2;slurm")
    run("cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)), timeout=800)
    command = build / "bin" / "rankscope"
    assert not (build / "lib" / "rankscope" / "spank_rankscope.so").exists()
    run(command, "run", "-o", "p.h5", "--", *mpirun(2, SCENARIO, "allreduce=5"), cwd=tmp_path)
    assert Profile(tmp_path / "p.h5").calls(1)["MPI_Allreduce"] == 5
    refusal = run(command, "export", "p.h5", "--format", "otf2", "-o", "t", cwd=tmp_path, status=2)
    assert "without libotf2" in refusal.stderr
