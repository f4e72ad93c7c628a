cmake_minimum_required(VERSION 3.25)
project(rankscope VERSION 0.1.0 LANGUAGES C CXX
  DESCRIPTION "One-flag MPI, CUDA and NVTX profiler for Slurm clusters")

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/share/cmake")
include(Conventions)
include(Dependencies)

# In dependency order. Each folder is one target, and uses only what it links.
rankscope_add_folders(
  runtime/os runtime/options runtime/step runtime/placement runtime/spool runtime/recorder
  include hdf5io/h5 hdf5io/write hdf5io/read hdf5io/analysis hdf5io/export
  runtime/drain runtime/sampling runtime/agent runtime/merge runtime/cli spank share)

option(BUILD_TESTING "Build the tests and benchmarks" ON)
if(BUILD_TESTING)
  enable_testing()
  add_subdirectory(tests)
endif()

rankscope_report_left_out()
