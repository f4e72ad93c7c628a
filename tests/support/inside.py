"""What the tests of call paths, threads, files and PyTorch share."""

import os
import signal
import subprocess
import time
from pathlib import Path

import pytest

from harness import LOCAL_MPI, PROGRAMS, RANKSCOPE, SOURCE, Profile, mpirun, profile
from reporting import report

PLANTED = PROGRAMS / "planted_inside"
SOURCES = SOURCE / "tests" / "programs" / "inside"
PLANTED_SOURCE = SOURCES / "planted_inside.c"
UNBOUND = ["--bind-to", "none"]


def line_of(comment, source=PLANTED_SOURCE):
    lines = Path(source).read_text().splitlines()
    number, = [number for number, line in enumerate(lines, 1)
               if line.endswith((f"// {comment}", f"# {comment}"))]
    return number


def place_of(row):
    """Of a finding, or of any row of a report that has a line."""
    return row["function"], Path(row["file"]).name, row["line"]


def installed(environment, name="python"):
    path = SOURCE / ".deps" / environment / "bin" / name
    return path if path.exists() else pytest.skip(f"needs .deps/{environment}")


def play(folder, scene, ranks=2, program=PLANTED, launch=(), **options):
    recorded, _ = profile(folder, *mpirun(ranks, *launch, program, scene), **options)
    return report(recorded.path)


def cancelled(folder, *command, after, env=None):
    """The profile of a command that is cancelled a while after it has printed that line."""
    path = Path(folder) / "profile.h5"
    with subprocess.Popen([str(word) for word in (RANKSCOPE, "run", "-o", path, "--", *command)],
                          cwd=folder, env={**os.environ, **LOCAL_MPI, **(env or {})}, text=True,
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as job:
        try:
            assert any(after in line for line in job.stdout)
            time.sleep(2)
        finally:
            job.send_signal(signal.SIGTERM)
            job.communicate(timeout=120)
    return Profile(path)
