"""Wall-clock call paths, source lines and call sites, with default options."""

import os
import re
import shutil

import pytest
from pytest import approx

from harness import PROGRAMS, RANKSCOPE, SOURCE, mpirun, profile, run
from inside import PLANTED, PLANTED_SOURCE, cancelled, line_of, place_of, play
from reporting import report, report_text
from sampled import call_paths

STATES = re.findall(r"(?m)^\| `(\w+)` \|", (SOURCE / "share/docs/vocabulary.md").read_text()
                    .split("## Thread states")[1].split("##")[0])


def at(function, comment):
    return function, PLANTED_SOURCE.name, line_of(comment)


def build(folder, *flags, compiler="gcc"):
    run("mpicc.openmpi", "-fopenmp", *flags, PLANTED_SOURCE, "-o", folder / "app",
        env={"OMPI_CC": compiler})
    return folder / "app"


@pytest.fixture(scope="module")
def blocked(tmp_path_factory):
    return profile(tmp_path_factory.mktemp("blocked"), *mpirun(2, PLANTED, "blocked"))[0]


def test_a_blocked_rank_is_found_in_a_function_that_left_no_frame(blocked):
    finding = report(blocked.path)["findings"][0]
    assert (finding["ranks"], finding["state"]) == ([0], "sleep")
    assert place_of(finding) == at("save_state", "tail call")
    assert f"in function save_state (planted_inside.c:{line_of('tail call')})" in finding["text"]
    assert "asleep in usleep" in " ".join(finding["evidence"])


def test_two_calls_of_one_collective_are_told_apart(blocked):
    found = report(blocked.path)
    assert f"at planted_inside.c:{line_of('second reduction')} last" in found["findings"][0]["text"]
    assert found["waits"][0]["rounds"] == 10
    assert [(place_of(site), site["calls"]) for site in found["sites"]
            if site["call"] == "MPI_Allreduce"] == [(at("main", "second reduction"), 20),
                                                    (at("main", "first reduction"), 20)]


def test_weights_stay_cpu_time_and_waits_make_up_the_rest(blocked):
    samples = call_paths(blocked).query("rank == 0")
    asleep = samples[samples["path"].str.contains("main;save_state;")]
    assert asleep["wait_ns"].sum() == approx(1.2e9, rel=0.2) and asleep["weight_ns"].sum() == 0
    assert {STATES[state] for state in asleep["state"]} <= {"sleep", "queued"}


def test_the_wall_clock_export_has_what_the_cpu_export_lacks(blocked, tmp_path):
    def folded(*options):
        run(RANKSCOPE, "export", blocked.path, "--format", "folded", "-o", tmp_path / "f", *options)
        return (tmp_path / "f").read_text()

    assert "main;save_state;" in folded("--wall") and "main;save_state;" not in folded()


@pytest.mark.parametrize("trace", [[], ["--trace", "all"]], ids=["default", "all"])
def test_a_busy_rank_is_found_in_an_inlined_call_and_its_time_counts_once(tmp_path, trace):
    found = play(tmp_path, "busy", options=trace)
    finding = found["findings"][0]
    assert finding["ranks"] == [1] and finding["state"] in ("running", "queued")
    assert place_of(finding) == at("churn", "churn")
    assert "called from compute" in " ".join(finding["evidence"])
    busy, = [rank for rank in found["samples"]["by_rank"] if rank["where"] == "rank 1"]
    assert busy["total_ns"] == approx(1.2e9, rel=0.25)


def test_each_way_to_block_has_its_state_and_none_is_interrupted(tmp_path):
    recorded, _ = profile(tmp_path, PROGRAMS / "blocked_threads", options=["--sample-rate", "200"])
    samples = call_paths(recorded)
    for path, state in [("on_lock;", "lock"), ("on_pipe;.*read;a pipe$", "io"),
                        ("on_events;epoll_wait", "poll"), ("on_child;wait", "child"),
                        ("start_thread;with_frame_pointer;with_array.*poll", "sleep")]:
        own = samples[samples["path"].str.contains(path)].query(f"state == {STATES.index(state)}")
        assert own["wait_ns"].sum() == approx(1e9, rel=0.25), path
        assert len(own) < 10 and not own["path"].str.contains("truncated").any(), path


def test_threads_that_share_a_core_are_seen_to_queue(tmp_path):
    work = f"{PROGRAMS / 'known_paths'} 0.6 split"
    recorded, _ = profile(tmp_path, "taskset", "-c", min(os.sched_getaffinity(0)), "sh", "-c",
                          f"{work} & {work}; wait")
    samples = call_paths(recorded)
    queued = samples[samples["state"] == STATES.index("queued")]
    assert queued["wait_ns"][queued["path"].str.contains("split")].sum() > 0.7e9


def test_a_hang_shows_the_line_of_the_loop_and_of_the_call(tmp_path):
    found = report(cancelled(tmp_path, *mpirun(2, PLANTED, "spin"), after="half way").path)
    assert (found["findings"][0]["kind"], found["findings"][0]["ranks"]) == ("hang", [1])
    assert place_of(found["findings"][0]) == at("never_converge", "spin")
    assert place_of(found["ending"]["blocked"][0]["site"]) == at("main", "second reduction")


def test_a_deadlock_shows_the_line_of_each_call(tmp_path):
    recorded = cancelled(tmp_path, *mpirun(2, PLANTED, "deadlock"), after="half way")
    text = " ".join(report_text(recorded.path).split())
    for comment in ("second reduction", "receive"):
        assert f"at planted_inside.c:{line_of(comment)} for rank" in text.split("Nothing moved")[0]


@pytest.mark.parametrize("variant", ["unoptimised", "clang", "separate file", "deleted"])
def test_lines_are_found_however_the_program_was_built(tmp_path, variant):
    app = build(tmp_path, "-g", "-O0" if variant == "unoptimised" else "-O2",
                compiler="clang" if variant == "clang" else "gcc")
    if variant == "separate file":
        run("objcopy", "--only-keep-debug", app, tmp_path / "app.debug")
        run("objcopy", "--strip-all", f"--add-gnu-debuglink={tmp_path / 'app.debug'}", app)
    command = " ".join(map(str, mpirun(2, app, "blocked")))
    recorded, _ = profile(tmp_path, "sh", "-c", command + "; rm app" * (variant == "deleted"))
    finding = report(recorded.path)["findings"][0]
    assert place_of(finding) == at("save_state", "tail call")
    assert "called from main" in " ".join(finding["evidence"])


def test_damaged_debug_information_costs_only_the_lines(tmp_path):
    (tmp_path / "noise").write_bytes(bytes(range(256)) * 64)
    run("objcopy", f"--update-section=.debug_info={tmp_path / 'noise'}", PLANTED, tmp_path / "app")
    finding = play(tmp_path, "blocked", program=tmp_path / "app")["findings"][0]
    assert (finding["function"], finding["line"]) == ("save_state", 0)


@pytest.mark.parametrize("compiler, launcher", [("mpif90.openmpi", "mpirun.openmpi"),
                                                ("mpif90.mpich", "mpirun.mpich")])
@pytest.mark.parametrize("module", ["mpi", "mpi_f08"])
def test_fortran_calls_have_the_programs_lines_and_not_the_bindings(tmp_path, compiler, launcher,
                                                                    module):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    (tmp_path / "two.f90").write_text(
        f"use {module}\ncall MPI_Init(i)\ndo j = 1, 3\ncall MPI_Barrier(MPI_COMM_WORLD, i)\n"
        "call MPI_Barrier(MPI_COMM_WORLD, i)\nend do\ncall sleep(1)\ncall MPI_Finalize(i)\nend\n")
    run(compiler, "-g", "two.f90", cwd=tmp_path)
    recorded, _ = profile(tmp_path, launcher, "-n", 1, "./a.out")
    assert {(site["line"], site["calls"]) for site in report(recorded.path)["sites"]
            if site["call"] == "MPI_Barrier"} == {(4, 3), (5, 3)}


def test_without_stacks_there_are_no_samples_but_still_sites(tmp_path):
    found = play(tmp_path, "none", options=["--trace", "mpi"])
    assert (found["samples"], found["lines"], found["io"]) == (None, [], None)


@pytest.mark.parametrize("rate", ["0", "1001", "fast"])
def test_a_bad_rate_is_refused(rate):
    result = run(RANKSCOPE, "run", "--sample-rate", rate, "--", "true", status=2)
    assert f"'{rate}' is not a number from 1 to 1000" in result.stderr
