"""Debian's GROMACS and Quantum ESPRESSO, against the times that they print themselves."""

import re

import pytest
from pytest import approx

from harness import mpirun, profile
from mpis import installed, prepare_gromacs
from reporting import report
from sampled import call_paths

pytestmark = pytest.mark.slow

SILICON = """&control
  pseudo_dir = '/usr/share/espresso/pseudo'
/
&system
  ibrav = 2, celldm(1) = 10.2, nat = 2, ntyp = 1, ecutwfc = 60
/
&electrons
  conv_thr = 1e-10
/
ATOMIC_SPECIES
Si 28.086 Si.pz-vbc.UPF
ATOMIC_POSITIONS alat
Si 0 0 0
Si 0.25 0.25 0.25
K_POINTS automatic
12 12 12 1 1 1
"""


def test_gromacs_on_two_ranks_of_two_threads(tmp_path):
    prepare_gromacs(tmp_path, steps=2500, box=5)
    recorded, _ = profile(
        tmp_path, *mpirun(2, "--bind-to", "none", "gmx_mpi", "mdrun", "-ntomp", 2, "-notunepme"),
        env={"OMP_WAIT_POLICY": "passive"}, timeout=600)
    own = {name: float(seconds) * 1e9 for name, seconds in re.findall(
        r"(?m)^ (\D.*?) {2}[ \d]* ([\d.]+) +[\d.]+ +[\d.]+$", (tmp_path / "md.log").read_text())}
    found = report(recorded.path)
    transposes, = [site for site in found["sites"] if site["call"] == "MPI_Alltoall"]
    forces, search = [next(region["time"]["mean_ns"] for region in found["openmp"]["regions"]
                           if region["calls"] == calls) for calls in (4 * 2501, 4 * 251)]
    ours = {"Total": found["efficiency"]["cpu"]["time_ns"], "Force": forces,
            "Neighbor search": search, "PME 3D-FFT Comm.": transposes["time"]["mean_ns"]}
    assert ours == approx({name: own[name] for name in ours}, rel=0.05)


def test_quantum_espresso(tmp_path):
    (tmp_path / "si.in").write_text(SILICON)
    recorded, result = profile(tmp_path, *mpirun(2, installed("pw.x"), "-in", "si.in"),
                               env={"OMPI_MCA_mpi_yield_when_idle": "0"}, timeout=600)
    user, wall = map(float, re.search(r"PWSCF +: +(\S+)s CPU +(\S+)s WALL", result.stdout).groups())
    found, samples = report(recorded.path), call_paths(recorded).query("rank == 0")
    assert found["efficiency"]["cpu"]["time_ns"] == approx(wall * 1e9, rel=0.05)
    main = samples[samples["track"] == samples["track"].mode()[0]]
    assert main.eval("weight_ns + wait_ns").sum() == approx(wall * 1e9, rel=0.05)
    in_user_code = samples[~samples["path"].str.endswith("[kernel]")]
    assert in_user_code["weight_ns"].sum() == approx(user * 1e9, rel=0.05)
    transforms = sum(map(int, re.findall(r"fft[sw]? +:.*\( *(\d+) calls", result.stdout)))
    assert (found["sites"][0]["call"], found["sites"][0]["calls"]) == ("MPI_Alltoall",
                                                                       2 * transforms)
