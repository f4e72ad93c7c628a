"""What every end-to-end test needs: the build's paths, running commands, reading a profile."""

import os
import subprocess
from pathlib import Path

import h5py
import pandas as pd
import pytest

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("RANKSCOPE_TEST_BUILD", SOURCE / "build"))
RANKSCOPE = BUILD / "bin" / "rankscope"
PRIVATE = BUILD / "lib" / "rankscope"
PROGRAMS = BUILD / "tests" / "bin"
LIBRARIES = BUILD / "tests" / "lib"

# Shared memory and loopback only, on however few cores the machine has.
LOCAL_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "UCX_TLS": "self,sm",
}


def run(*command, env=None, status=0, timeout=120, **options):
    """Runs a command to its end. `status=None` accepts any exit status."""
    result = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, **LOCAL_MPI, **(env or {})},
        capture_output=True, text=True, errors="replace", timeout=timeout, **options,
    )
    assert status is None or result.returncode == status, (
        f"{command} gave {result.returncode}\n{result.stdout}\n{result.stderr}")
    return result


def program(name, why_not):
    """A test program. The test is skipped where the build left it out."""
    path = PROGRAMS / name
    return path if path.exists() else pytest.skip(f"{name} was not built: {why_not}")


def mpirun(ranks, *command):
    return ["mpirun.openmpi", "-n", ranks, *command]


class Profile:
    """A profile read with plain h5py, so that the tests hold the format and not our reader."""

    def __init__(self, path):
        self.path = Path(path)
        with h5py.File(path) as file:
            self.attrs = dict(file.attrs)
            self.run = dict(file["run"].attrs)

    def table(self, name, with_io=False):
        """Any call on a file can happen to be a long one, so those are events only on request."""
        with h5py.File(self.path) as file:
            rows = pd.DataFrame({
                column: data.asstr()[:] if data.dtype == object else data[:]
                for column, data in file[name].items()})
            if name != "timeline" or with_io or "io" not in file:
                return rows
            is_io = file["names/category"][:] == b"io"
        return rows[~is_io[rows["name"]]].reset_index(drop=True)

    def named(self, name):
        """The table with its `name` column resolved to `text`, `category` and `domain`."""
        return self.table(name).join(self.table("names")[["text", "category", "domain"]], on="name")

    def events(self, with_io=False):
        """The timeline with every column of its names, and each phase as a `path` such as "a/b"."""
        names = self.table("names")
        paths = {-1: ""}
        for row, phase in enumerate(self.table("phases").itertuples()):
            paths[row] = f"{paths[phase.parent]}/{names['text'][phase.name]}".lstrip("/")
        events = self.table("timeline", with_io).join(names, on="name")
        return events.assign(path=events["phase"].map(paths))

    def calls(self, rank, table="timeline"):
        rows = self.named(table)
        return rows[rows["rank"] == rank].groupby("text")["calls"].sum().to_dict()

    def notes(self):
        notes = self.table("notes")
        return notes.groupby("code")["text"].agg("\n".join).to_dict()


def profile(folder, *command, options=(), **run_options):
    """Runs a command under `rankscope run`; gives the profile and the finished process."""
    path = Path(folder) / "profile.h5"
    result = run(RANKSCOPE, "run", "--output", path, *options, "--", *command,
                 cwd=folder, **run_options)
    assert path.exists(), result.stderr
    return Profile(path), result
