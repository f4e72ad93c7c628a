find_path(SLURM_INCLUDE_DIR slurm/spank.h)
if(NOT SLURM_INCLUDE_DIR)
  rankscope_leave_out("the Slurm plugin" "slurm/spank.h was not found; `rankscope run` still works")
  return()
endif()

add_library(spank_rankscope MODULE plugin.cpp submit.cpp stepd.cpp epilog.cpp)
set_target_properties(spank_rankscope PROPERTIES
  PREFIX "" LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_include_directories(spank_rankscope SYSTEM PRIVATE "${SLURM_INCLUDE_DIR}")
target_link_libraries(spank_rankscope PRIVATE rankscope_step)
# The C++ runtime is linked in and hidden, so that Slurm's processes gain no library.
target_link_options(spank_rankscope PRIVATE -static-libstdc++ -static-libgcc
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  "LINKER:--as-needed,--gc-sections,-z,nodelete")
rankscope_install_private(spank_rankscope)

find_library(SLURM_LIBRARY slurm)
if(SLURM_LIBRARY)
  add_executable(rankscope-job-state job_state_main.cpp)
  target_include_directories(rankscope-job-state SYSTEM PRIVATE "${SLURM_INCLUDE_DIR}")
  target_link_libraries(rankscope-job-state PRIVATE "${SLURM_LIBRARY}")
  rankscope_install_private(rankscope-job-state)
else()
  rankscope_leave_out("telling a time limit from a cancel" "libslurm was not found")
endif()
