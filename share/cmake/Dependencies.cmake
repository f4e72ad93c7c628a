# Libraries that every build needs. Optional ones are found by the folder that uses them.

find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

# The distribution's interpreter is the one that sees its h5py and pytest packages.
find_program(RANKSCOPE_PYTHON python3 HINTS /usr/bin REQUIRED)

pkg_check_modules(HWLOC REQUIRED IMPORTED_TARGET GLOBAL hwloc>=2.0)
pkg_check_modules(UCX REQUIRED IMPORTED_TARGET GLOBAL ucx)
pkg_check_modules(PMIX REQUIRED IMPORTED_TARGET GLOBAL pmix)
pkg_check_modules(ZSTD REQUIRED IMPORTED_TARGET GLOBAL libzstd)

# Asked for by name: the system's default MPI and HDF5 may be MPICH's or the serial build.
pkg_check_modules(OPENMPI REQUIRED IMPORTED_TARGET GLOBAL ompi-c)
target_compile_definitions(PkgConfig::OPENMPI INTERFACE OMPI_SKIP_MPICXX)
pkg_search_module(HDF5 REQUIRED IMPORTED_TARGET GLOBAL hdf5-openmpi hdf5)
target_link_libraries(PkgConfig::HDF5 INTERFACE PkgConfig::OPENMPI)
