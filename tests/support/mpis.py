"""The MPI libraries that the tests run programs under."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness import LIBRARIES, PROGRAMS, SOURCE, run

OPEN_MPI_5 = SOURCE / ".deps" / "openmpi5" / "lib"


@dataclass(frozen=True)
class Mpi:
    name: str
    abi: str  # which build of the test programs it runs
    version: str  # how its version text begins
    library: str | Path
    launcher: tuple
    in_each_rank: tuple = ()

    def launch(self, ranks, *command):
        if not shutil.which(self.launcher[0]) or (self.in_each_rank and not self.library.exists()):
            pytest.skip(f"{self.name} is not installed")
        return [*self.launcher, "-n", ranks, *self.in_each_rank, *command]

    def program(self, name):
        return built(PROGRAMS / f"{name}_{self.abi}")

    def ring(self):
        return built(LIBRARIES / f"libmpi_ring_{self.abi}.so")


def built(path):
    if not Path(path).exists():
        pytest.skip(f"{Path(path).name} was not built")
    return path


OPEN_MPI = Mpi("openmpi", "openmpi", "Open MPI v", "libmpi.so.40", ("mpirun.openmpi",))
MPICH = Mpi("mpich", "mpich", "MPICH Version: ", "libmpich.so.12",
            ("mpirun.mpich", "-launcher", "fork", "-hosts", "127.0.0.1"))
# Open MPI 5 runs programs that were built for 4. Its own launcher cannot be kept to loopback.
NEWER = Mpi("openmpi5", "openmpi", "Open MPI v5", OPEN_MPI_5 / "libmpi.so.40", ("mpirun.openmpi",),
            ("env", f"LD_LIBRARY_PATH={OPEN_MPI_5}", "OMPI_MCA_btl=self,sm"))


def each(*mpis):
    return pytest.mark.parametrize("mpi", mpis, ids=lambda mpi: mpi.name)


def write_hpcc_input(folder, order=1000):
    """hpcc's settings for a 1 x 2 grid. It reads them by line number."""
    problem = [1, order, 1, 80, 0, 1, 1, 2, 16.0]
    algorithm = [1, 2, 1, 4, 1, 2, 1, 1, 1, 1, 1, 1, 2, 64, 0, 0, 1, 8]
    lines = ["#", "#", "HPL.out", 8, *problem, *algorithm, "#", 0, 0, 0, 0]
    (Path(folder) / "hpccinf.txt").write_text("".join(f"{line}\n" for line in lines))


def installed(path):
    if not (Path(path).exists() or shutil.which(path)):
        pytest.skip(f"{path} is not installed")
    return path


def prepare_gromacs(folder, steps, box):
    """Makes topol.tpr, for a cube of water of that many nanometres."""
    (folder / "run.mdp").write_text(
        f"nsteps = {steps}\ncoulombtype = PME\nrcoulomb = 0.8\nrvdw = 0.8\nnstenergy = 100\n")
    (folder / "topol.top").write_text(
        '#include "oplsaa.ff/forcefield.itp"\n#include "oplsaa.ff/spc.itp"\n'
        "[ system ]\nwater\n[ molecules ]\n")
    run(installed("gmx"), "solvate", "-cs", "spc216", "-box", box, box, box, "-o", "conf.gro",
        "-p", "topol.top", cwd=folder)
    run("gmx", "grompp", "-f", "run.mdp", "-maxwarn", 1, cwd=folder)
