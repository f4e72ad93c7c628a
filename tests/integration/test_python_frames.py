"""Python's frames, read from outside, on each release that is supported."""

import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from harness import RANKSCOPE, SOURCE, Profile, mpirun, profile, run
from inside import SOURCES, cancelled, installed, line_of, place_of
from reporting import report, report_text
from sampled import call_paths

SCRIPT = SOURCES / "known_frames.py"
RELEASES = [pytest.param("pytorch-oldest", id="3.10", marks=pytest.mark.slow),
            pytest.param("debian", id="3.11"), pytest.param("pytorch", id="3.12"),
            pytest.param("pytorch-newest", id="3.13", marks=pytest.mark.slow),
            pytest.param("python314", id="3.14", marks=pytest.mark.slow)]


@pytest.fixture(scope="module", params=RELEASES)
def python(request):
    return Path("/usr/bin/python3") if request.param == "debian" else installed(request.param)


@pytest.fixture(scope="module")
def known(python, tmp_path_factory):
    return profile(tmp_path_factory.mktemp("frames"), python, SCRIPT, "Größe", "slowest", "native",
                   "collect", "contend", options=["--sample-rate", "100"])[0]


def seconds_in(recorded, pattern, column="weight_ns"):
    samples = call_paths(recorded)
    return samples[column][samples["path"].str.contains(pattern)].sum() / 1e9


def test_frames_have_their_names_and_callers(known):
    assert seconds_in(known, r"^<module>;(?:Größe\.)?__init__;[^;]*<lambda>;spin$") > 0.15
    assert seconds_in(known, "^<module>;slowest;", "wait_ns") == pytest.approx(0.9, rel=0.15)
    assert "python-unknown" not in known.notes()


def test_native_frames_are_joined_only_under_the_line_that_called_them(known):
    assert seconds_in(known, "^<module>;native;.*PBKDF2") > 0.5 * seconds_in(known, ";native")
    assert seconds_in(known, "PBKDF2") == seconds_in(known, "^<module>;native;.*PBKDF2")
    assert seconds_in(known, ";spin;.*(?:sleep|select|crypto)") == 0


def test_the_collector_and_the_gil_show(known):
    assert seconds_in(known, r";collect;\[garbage collection\]$") > 0.15
    samples = call_paths(known)
    waiting = samples[samples["state"] == 7]
    assert waiting["wait_ns"][waiting["path"].str.endswith("run;spin")].sum() > 0.2e9


def test_the_terminal_names_the_slowest_function_of_a_plain_script(tmp_path):
    recorded, _ = profile(tmp_path, "/usr/bin/python3", SCRIPT, "Größe", "slowest")
    table = report_text(recorded.path).split("Where main threads spend their time")[1].splitlines()
    place = f"known_frames.py:{line_of('sleep', SCRIPT)}"
    assert table[2].split()[:3] == ["slowest", place, "asleep"]


def test_py_spy_reads_the_same_frames(python, tmp_path):
    command = [RANKSCOPE, "run", "-o", tmp_path / "p.h5", "--", "sh", "-c",
               f"echo $$; exec {python} {SCRIPT} stay"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as job:
        pid, _ = int(job.stdout.readline()), job.stdout.readline()
        dump = run(installed("pytorch", "py-spy"), "dump", "--nonblocking", "--json", "--pid", pid)
        time.sleep(0.5)
        job.communicate("\n")
    recorded = Profile(tmp_path / "p.h5")
    samples, stacks = recorded.table("samples"), recorded.named("stacks")
    row, ours = samples["stack"][samples["wait_ns"].idxmax()], []
    while row >= 0:
        if stacks["category"][row] == "python":
            ours.append((stacks["text"][row], stacks["line"][row]))
        row = stacks["parent"][row]
    theirs = json.loads(dump.stdout)[0]["frames"]
    assert ours == [(frame["name"], frame["line"]) for frame in theirs]


def test_the_offsets_are_those_of_the_headers(python, tmp_path):
    folder = run(python, "-c", "import sysconfig; print(sysconfig.get_path('include'))").stdout
    folders = [f"-I{folder.strip()}/{part}" for part in ("", "internal", "internal/mimalloc")]
    run("gcc", *folders, SOURCES / "python_offsets.c", "-o", tmp_path / "offsets")
    *layout, exception = run(tmp_path / "offsets").stdout.split()
    table = (SOURCE / "runtime/sampling/python/layouts.hpp").read_text().split("kLayouts[]")[1]
    assert " ".join(layout) in " ".join(re.findall(r"-?\d+", table))
    recorder = (SOURCE / "runtime/recorder/pytorch/python.cpp").read_text()
    offsets = re.search(r"kExceptionOffsets\[\] = \{(.*)\}", recorder)[1].split(", ")
    assert offsets[int(layout[0]) - 10] == exception


@pytest.mark.slow
@pytest.mark.parametrize("environment, why", [("python39", "is older than 3.10"),
                                              ("python-free-threaded", "is a free-threaded build")])
def test_an_unknown_python_is_refused_and_not_misread(tmp_path, environment, why):
    recorded, _ = profile(tmp_path, installed(environment), SCRIPT, "slowest")
    assert why in recorded.notes()["python-unknown"]
    assert "python" not in set(recorded.table("names")["category"])
    assert seconds_in(recorded, "PyEval_EvalCode", "wait_ns") > 0.5


def test_a_hang_in_mpi4py_has_python_lines(tmp_path):
    (tmp_path / "hang.py").write_text(
        "from mpi4py import MPI\nprint('ready', flush=True)\n"
        "while MPI.COMM_WORLD.rank: pass\nMPI.COMM_WORLD.Barrier()\n")
    recorded = cancelled(tmp_path, *mpirun(2, "/usr/bin/python3", "hang.py"), after="ready")
    found = report(recorded.path)
    assert place_of(found["findings"][0]) == ("<module>", "hang.py", 3)
    assert place_of(found["ending"]["blocked"][0]["site"]) == ("<module>", "hang.py", 4)
