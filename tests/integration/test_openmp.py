"""Parallel regions, work and waiting by thread, on GCC's and LLVM's runtimes."""

import os

import pytest
from pytest import approx

from harness import RANKSCOPE, mpirun, profile, run
from inside import PLANTED, PLANTED_SOURCE, UNBOUND, line_of, place_of, play
from reporting import report

pytestmark = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")


@pytest.fixture(scope="module", params=["gcc", "clang"])
def app(request, tmp_path_factory):
    if request.param == "gcc":
        return PLANTED
    path = tmp_path_factory.mktemp("clang") / "app"
    run("mpicc.openmpi", "-g", "-O2", "-fopenmp", PLANTED_SOURCE, "-o", path,
        env={"OMPI_CC": "clang"})
    return path


def alone(folder, scene, app=PLANTED, **env):
    return play(folder, scene, ranks=1, program=app, launch=UNBOUND,
                env={"OMP_WAIT_POLICY": "active", "OMP_PROC_BIND": "spread", **env})


def test_uneven_threads_are_found_though_the_idle_one_spins(tmp_path, app):
    found = alone(tmp_path, "uneven", app)
    finding, (region,) = found["findings"][0], found["openmp"]["regions"]
    assert finding["kind"] == "thread-imbalance" and "Thread 1 works for" in finding["evidence"][0]
    assert place_of(finding) == ("threaded", PLANTED_SOURCE.name, line_of("region"))
    assert (region["calls"], region["threads"]) == (10, 2)
    assert region["work_by_thread_ns"][1] >= 0.8e9 > 4 * region["work_by_thread_ns"][0]
    factors = found["efficiency"]["openmp"]
    assert factors["load_balance"] == approx(0.51, abs=0.08)
    assert factors["parallel"] == approx(
        factors["serial"] * factors["load_balance"] * factors["synchronisation"])
    assert factors["hybrid"] == approx(factors["parallel"] * found["efficiency"]["cpu"]["parallel"])


def test_waiting_at_an_inner_barrier_is_no_work(tmp_path, app):
    region, = alone(tmp_path, "in-turn", app)["openmp"]["regions"]
    assert region["waiting"] == approx(0.5, abs=0.1)


def test_threads_that_run_tasks_are_not_called_idle(tmp_path, app):
    assert alone(tmp_path, "tasks", app)["findings"] == []


def test_serial_time_is_found_with_its_line(tmp_path):
    found = alone(tmp_path, "serial")
    assert found["findings"][0]["kind"] == "serial"
    assert place_of(found["findings"][0]) == ("churn", PLANTED_SOURCE.name, line_of("churn"))
    assert found["openmp"]["serial"]["mean_ns"] >= 0.8e9
    assert found["efficiency"]["openmp"]["serial"] < 0.6


def test_more_threads_than_cores_is_a_finding_and_no_imbalance(tmp_path):
    run("taskset", "-c", min(os.sched_getaffinity(0)), RANKSCOPE, "run", "-o", "p.h5", "--",
        *mpirun(1, *UNBOUND, PLANTED, "even"), cwd=tmp_path)
    finding, = report(tmp_path / "p.h5")["findings"]
    assert finding["kind"] == "too-many-threads" and "2 threads on 1 CPU" in finding["text"]


@pytest.mark.parametrize("launch, env", [
    (["--bind-to", "hwthread"], {}),
    (UNBOUND, {"OMP_PROC_BIND": "master", "OMP_PLACES": "threads"})], ids=["mpirun", "places"])
def test_threads_pinned_to_one_core_are_a_finding(tmp_path, launch, env):
    found = play(tmp_path, "even", ranks=1, launch=launch, env=env)
    assert found["findings"][0]["kind"] == "threads-on-one-core"


def test_each_library_keeps_its_own_copy_of_the_runtime(tmp_path):
    """As Python's packages do. A region that went to the other copy would sum to 0."""
    (tmp_path / "sum.c").write_text(
        "#include <omp.h>\nint sum(void) { int s = 0;\n"
        "#pragma omp parallel num_threads(3) reduction(+ : s)\ns += omp_get_thread_num();\n"
        "return s; }\n")
    runtime = run("gcc", "-print-file-name=libgomp.so.1").stdout.strip()
    with open(runtime, "rb") as original:
        (tmp_path / "libgomp-a.so").write_bytes(
            original.read().replace(b"libgomp.so.1\0", b"libgomp-a.so\0"))
    run("gcc", "-c", "-fPIC", "-fopenmp", "sum.c", cwd=tmp_path)
    run("gcc", "-shared", "sum.o", "./libgomp-a.so", "-Wl,-rpath,$ORIGIN,-z,now", "-o", "own.so",
        cwd=tmp_path)
    run("gcc", "-shared", "sum.o", "-fopenmp", "-o", "system.so", cwd=tmp_path)
    script = ("from ctypes import *; own = CDLL('./own.so'); "
              "system = CDLL('./system.so', RTLD_GLOBAL); print(own.sum(), system.sum())")
    recorded, result = profile(tmp_path, "/usr/bin/python3", "-c", script)
    assert result.stdout == "3 3\n" and recorded.table("regions")["calls"].sum() == 6


def test_the_users_own_tool_comes_first(tmp_path, app):
    if app == PLANTED:
        pytest.skip("GCC's runtime takes no tools")
    (tmp_path / "tool.c").write_text(
        "#include <stdio.h>\nvoid* ompt_start_tool(void) { puts(\"tool\"); return 0; }\n")
    run("gcc", "-shared", "-fPIC", "tool.c", "-o", "tool.so", cwd=tmp_path)
    recorded, result = profile(tmp_path, app, "in-turn",
                               env={"OMP_TOOL_LIBRARIES": str(tmp_path / "tool.so")})
    assert "tool\n" in result.stdout and "openmp-not-recorded" in recorded.notes()
    assert report(recorded.path)["openmp"] is None
