cmake_minimum_required(VERSION 3.25)
project(rankscope VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "One-flag MPI, CUDA and NVTX profiler for Slurm clusters")

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/share/cmake")
include(Conventions)
include(Dependencies)

# In dependency order, but for runtime/cli: it is slow to compile, and would be left to finish alone.
# A folder's target can include only the folders that it links.
foreach(folder
    runtime/cli include runtime/os
    hdf5io/vocabulary hdf5io/h5 hdf5io/write hdf5io/read hdf5io/model
    runtime/wire runtime/options runtime/ipc runtime/step runtime/launch spank
    runtime/recorder runtime/spool runtime/drain runtime/placement runtime/sampling
    runtime/matching runtime/tally runtime/agent
    runtime/sort runtime/merge runtime/import
    runtime/analysis runtime/export runtime/report runtime/records share)
  add_subdirectory(${folder})
endforeach()

option(BUILD_TESTING "Build the tests and benchmarks" ON)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()
