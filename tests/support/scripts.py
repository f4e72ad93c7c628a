"""Real MPI programs written as scripts of words. planted_script.c says what the words do."""

from harness import profile
from mpis import OPEN_MPI


def command(*scripts, mpi=OPEN_MPI, ranks=None):
    return mpi.launch(ranks or len(scripts), mpi.program("planted_script"), *scripts)


def record(folder, *scripts, mpi=OPEN_MPI, ranks=None, **options):
    folder.mkdir(exist_ok=True)
    return profile(folder, *command(*scripts, mpi=mpi, ranks=ranks), **options)[0].path


def repeated(*steps, times=8):
    """Each rank's step, so many times."""
    return [" ".join([step] * times) for step in steps]
