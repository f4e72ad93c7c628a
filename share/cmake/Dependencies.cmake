if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "rankscope runs on x86-64 and aarch64 only")
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_library(DEFLATE_LIBRARY deflate REQUIRED)
find_path(DEFLATE_INCLUDE_DIR libdeflate.h REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_package(LibArchive REQUIRED)
find_package(SQLite3 REQUIRED)

# The distribution's interpreter is the one that sees its h5py and pytest packages.
find_program(RANKSCOPE_PYTHON python3 HINTS /usr/bin REQUIRED)

pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.0)
pkg_check_modules(UCX REQUIRED IMPORTED_TARGET GLOBAL ucx)
pkg_check_modules(PMIX REQUIRED IMPORTED_TARGET GLOBAL pmix)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET GLOBAL libzstd)
pkg_check_modules(LIBDW REQUIRED IMPORTED_TARGET GLOBAL libdw libelf)

# Asked for by name: the system's default MPI and HDF5 may be MPICH's or the serial build.
pkg_check_modules(OPENMPI REQUIRED IMPORTED_TARGET GLOBAL ompi-c)
target_compile_definitions(PkgConfig::OPENMPI INTERFACE OMPI_SKIP_MPICXX)
pkg_search_module(HDF5 REQUIRED IMPORTED_TARGET GLOBAL hdf5-openmpi hdf5)
target_link_libraries(PkgConfig::HDF5 INTERFACE PkgConfig::OPENMPI)

# Only CUPTI's headers are needed: the library is loaded at run time, from CUDA 12 or 13.
find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  find_path(RANKSCOPE_CUPTI_INCLUDE_DIR cupti.h NO_DEFAULT_PATH
    PATHS ${CUDAToolkit_INCLUDE_DIRS} "${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include")
endif()
rankscope_optional(cuda "${RANKSCOPE_CUPTI_INCLUDE_DIR}" "CUDA tracing (NVTX is still recorded)"
  "no CUDA Toolkit 12 or later with cupti.h was found; set CUDAToolkit_ROOT")

pkg_check_modules(MPICH QUIET mpich)
find_path(RANKSCOPE_MPICH_INCLUDE_DIR mpio.h HINTS ${MPICH_INCLUDE_DIRS} NO_DEFAULT_PATH
  DOC "The folder of MPICH's mpi.h")
rankscope_optional(mpich "${RANKSCOPE_MPICH_INCLUDE_DIR}" "recording of the MPICH ABI"
  "MPICH's mpi.h was not found (libmpich-dev)")

pkg_check_modules(OTF2 IMPORTED_TARGET GLOBAL otf2>=3.0)
rankscope_optional(otf2 "${OTF2_FOUND}" "the OTF2 export" "libotf2 3.0 or later was not found")

find_path(SLURM_INCLUDE_DIR slurm/spank.h)
rankscope_optional(slurm "${SLURM_INCLUDE_DIR}" "the Slurm plugin"
  "slurm/spank.h was not found; `rankscope run` still works")
