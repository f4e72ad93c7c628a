from pathlib import Path

from spack.package import conflicts, depends_on, variant, version
from spack_repo.builtin.build_systems.cmake import CMakePackage

OPTIONAL_PARTS = ("cuda", "otf2", "slurm")


class Rankscope(CMakePackage):  # type: ignore[misc]
    """A one-flag MPI, CUDA and NVTX profiler for Slurm clusters."""

    # The checkout that holds this recipe.
    git = Path(__file__).resolve().parents[6].as_uri()

    version("main", branch="main")

    variant("cuda", default=True, description="Record CUDA activity")
    variant("otf2", default=True, description="Export to OTF2")
    variant("slurm", default=True, description="Build the Slurm plugin")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cmake@3.25:", type="build")
    depends_on("pkgconfig", type="build")
    depends_on("python@3.9:", type="build")
    depends_on("cli11@2.1:", type="build")
    depends_on("nlohmann-json", type="build")
    depends_on("protozero", type="build")
    depends_on("rapidjson", type="build")
    depends_on("cuda@12:", type="build", when="+cuda")

    depends_on("elfutils")
    depends_on("fmt@8.1:")
    depends_on("hdf5@1.10.5: +mpi")
    depends_on("hwloc@2.1:")
    depends_on("isa-l")
    depends_on("libarchive")
    depends_on("libdeflate")
    depends_on("openmpi@4.1:")
    depends_on("pmix@3.2:")
    depends_on("sqlite")
    depends_on("ucx@1.12:")
    depends_on("zlib-api")
    depends_on("zstd@1.4:")
    depends_on("otf2@3:", when="+otf2")
    depends_on("slurm", when="+slurm")

    conflicts("%gcc@:10", msg="rankscope needs GCC 11 or later")

    def cmake_args(self) -> list[str]:
        # Spack allows one MPI in a build, so MPICH's header counts only if the system has it.
        without = [part for part in OPTIONAL_PARTS if self.spec.satisfies(f"~{part}")]
        return [self.define("BUILD_TESTING", False), self.define("RANKSCOPE_WITHOUT", without)]
