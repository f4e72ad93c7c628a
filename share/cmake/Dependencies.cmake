if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|aarch64)$")
  message(FATAL_ERROR "rankscope runs on x86-64 and aarch64 only")
endif()

# share/docs/installing.md has the same minimums.
function(rankscope_refuse what instead)
  message(FATAL_ERROR "rankscope needs ${what}. ${instead}.")
endfunction()

if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  rankscope_refuse("GCC 11 or later, but this is ${CMAKE_CXX_COMPILER_VERSION}"
    "Install gcc-toolset-11 on RHEL 8, or load a newer compiler's module, and set CC and CXX")
endif()
include(CheckSourceCompiles)
set(CMAKE_REQUIRED_QUIET ON)
check_source_compiles(C "#include <features.h>
  int main(void) { _Static_assert(__GLIBC_PREREQ(2, 28), \"\"); }" RANKSCOPE_HAS_GLIBC)
if(NOT RANKSCOPE_HAS_GLIBC)
  unset(RANKSCOPE_HAS_GLIBC CACHE)
  rankscope_refuse("glibc 2.28 or later" "Build it on RHEL 8, Debian 10 or a newer system")
endif()

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)

# rankscope_require(NAME TITLE MINIMUM PACKAGES MODULE...): the first of the modules that pkg-config
# knows, as PkgConfig::NAME.
macro(rankscope_require name title minimum packages)
  pkg_search_module(${name} QUIET IMPORTED_TARGET GLOBAL ${ARGN})
  rankscope_check_version(${name} "${title}" ${minimum} "${packages}")
endmacro()

function(rankscope_check_version name title minimum packages)
  set(found "none was found")
  if(${name}_FOUND AND NOT ${name}_VERSION VERSION_LESS minimum)
    return()
  elseif(${name}_FOUND)
    set(found "this is ${${name}_VERSION}")
  endif()
  unset(${name}_FOUND CACHE)  # so that the next run looks again
  rankscope_refuse("${title} ${minimum} or later, but ${found}"
    "Install ${packages}, or name its folder in CMAKE_PREFIX_PATH")
endfunction()

rankscope_require(HWLOC hwloc 2.1 "libhwloc-dev or hwloc-devel" hwloc)
rankscope_require(UCX UCX 1.12 "libucx-dev or ucx-devel" ucx)
rankscope_require(PMIX PMIx 3.2 "libpmix-dev or pmix-devel" pmix)
rankscope_require(ZSTD zstd 1.4 "libzstd-dev or libzstd-devel" libzstd)
pkg_check_modules(LIBDW REQUIRED IMPORTED_TARGET GLOBAL libdw libelf)

# Asked for by name: the system's default MPI and HDF5 may be MPICH's or the serial build.
rankscope_require(OPENMPI "Open MPI" 4.1 "libopenmpi-dev or openmpi-devel" ompi-c)
target_compile_definitions(PkgConfig::OPENMPI INTERFACE OMPI_SKIP_MPICXX)

# Many builds of HDF5 have no pkg-config file, so this goes by its header.
pkg_search_module(HDF5_HINT QUIET hdf5-openmpi hdf5)
find_path(RANKSCOPE_HDF5_INCLUDE_DIR H5pubconf.h HINTS ${HDF5_HINT_INCLUDE_DIRS} ENV MPI_INCLUDE)
find_library(RANKSCOPE_HDF5_LIBRARY NAMES hdf5_openmpi hdf5 NAMES_PER_DIR
  HINTS ${HDF5_HINT_LIBRARY_DIRS} "${RANKSCOPE_HDF5_INCLUDE_DIR}/../lib" ENV MPI_LIB)
set(hdf5_packages "libhdf5-openmpi-dev or hdf5-openmpi-devel")
if(RANKSCOPE_HDF5_INCLUDE_DIR AND RANKSCOPE_HDF5_LIBRARY)
  file(READ "${RANKSCOPE_HDF5_INCLUDE_DIR}/H5pubconf.h" hdf5_settings)
  string(REGEX MATCH "#define H5_VERSION \"([0-9.]+)" HDF5_FOUND "${hdf5_settings}")
  set(HDF5_VERSION ${CMAKE_MATCH_1})
endif()
if(HDF5_FOUND AND NOT hdf5_settings MATCHES "#define H5_HAVE_PARALLEL 1")
  rankscope_refuse("a parallel HDF5, but the one in ${RANKSCOPE_HDF5_INCLUDE_DIR} is serial"
    "Install ${hdf5_packages}, or name its folder in CMAKE_PREFIX_PATH, and run cmake --fresh")
endif()
rankscope_check_version(HDF5 "a parallel HDF5" 1.10.5 "${hdf5_packages}")
add_library(rankscope::hdf5 INTERFACE IMPORTED GLOBAL)
target_include_directories(rankscope::hdf5 INTERFACE "${RANKSCOPE_HDF5_INCLUDE_DIR}")
target_compile_definitions(rankscope::hdf5 INTERFACE H5Dread_chunk_vers=1)  # HDF5 2 has a second
target_link_libraries(rankscope::hdf5 INTERFACE "${RANKSCOPE_HDF5_LIBRARY}" PkgConfig::OPENMPI)

find_package(fmt QUIET)
rankscope_check_version(fmt fmt 8.1 "libfmt-dev or fmt-devel")
find_package(CLI11 QUIET)
rankscope_check_version(CLI11 CLI11 2.1 "libcli11-dev or cli11-devel")
find_package(nlohmann_json REQUIRED)
find_package(ZLIB REQUIRED)
find_library(DEFLATE_LIBRARY deflate REQUIRED)
find_path(DEFLATE_INCLUDE_DIR libdeflate.h REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
find_path(ISAL_INCLUDE_DIR isa-l/igzip_lib.h REQUIRED)
find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/reader.h REQUIRED)
find_package(LibArchive REQUIRED)
find_package(SQLite3 REQUIRED)

# The distribution's interpreter is the one that sees its h5py and pytest packages.
find_program(RANKSCOPE_PYTHON python3 HINTS /usr/bin REQUIRED)

# Only CUPTI's headers are needed: the library is loaded at run time, from CUDA 12 or 13.
find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  find_path(RANKSCOPE_CUPTI_INCLUDE_DIR cupti.h NO_DEFAULT_PATH
    PATHS ${CUDAToolkit_INCLUDE_DIRS} "${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include")
endif()
rankscope_optional(cuda "${RANKSCOPE_CUPTI_INCLUDE_DIR}" "CUDA tracing (NVTX is still recorded)"
  "no CUDA Toolkit 12 or later with cupti.h was found; set CUDAToolkit_ROOT")

pkg_check_modules(MPICH QUIET mpich)
find_path(RANKSCOPE_MPICH_INCLUDE_DIR NAMES mpio.h mpi_proto.h HINTS ${MPICH_INCLUDE_DIRS}
  NO_DEFAULT_PATH DOC "The folder of MPICH's mpi.h")
rankscope_optional(mpich "${RANKSCOPE_MPICH_INCLUDE_DIR}" "recording of the MPICH ABI"
  "MPICH's mpi.h was not found (libmpich-dev)")

pkg_check_modules(OTF2 IMPORTED_TARGET GLOBAL otf2>=3.0)
rankscope_optional(otf2 "${OTF2_FOUND}" "the OTF2 export" "libotf2 3.0 or later was not found")

find_path(SLURM_INCLUDE_DIR slurm/spank.h)
rankscope_optional(slurm "${SLURM_INCLUDE_DIR}" "the Slurm plugin"
  "slurm/spank.h was not found; `rankscope run` still works")
if(RANKSCOPE_WITH_SLURM)
  file(STRINGS "${SLURM_INCLUDE_DIR}/slurm/slurm_version.h" slurm_version REGEX "NUMBER +0x")
  string(REGEX MATCH "0x[0-9a-fA-F]+" slurm_version "${slurm_version}")
  if(slurm_version LESS 0x160500)
    rankscope_refuse("Slurm 22.05 or later for its plugin"
      "Install that release's headers, or leave the plugin out with -DRANKSCOPE_WITHOUT=slurm")
  endif()
endif()
