if(NOT RANKSCOPE_WITH_SLURM)
  return()
endif()

add_library(spank_rankscope MODULE plugin.cpp submit.cpp site_binding.cpp stepd.cpp epilog.cpp)
set_target_properties(spank_rankscope PROPERTIES
  PREFIX "" UNITY_BUILD ON LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
rankscope_export_headers(spank_rankscope PRIVATE)
target_include_directories(spank_rankscope SYSTEM PRIVATE "${SLURM_INCLUDE_DIR}")
target_compile_options(spank_rankscope PRIVATE ${RANKSCOPE_COLD})
target_link_libraries(spank_rankscope PRIVATE rankscope_step)
# The C++ runtime is linked in and hidden, so that Slurm's processes gain no library.
target_link_options(spank_rankscope PRIVATE -static-libstdc++ -static-libgcc
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  "LINKER:--as-needed,--gc-sections,-z,nodelete")
rankscope_install_private(spank_rankscope)

find_library(SLURM_LIBRARY slurm REQUIRED)
add_executable(rankscope-job-state job_state_main.cpp)
rankscope_export_headers(rankscope-job-state PRIVATE)
target_include_directories(rankscope-job-state SYSTEM PRIVATE "${SLURM_INCLUDE_DIR}")
target_link_libraries(rankscope-job-state PRIVATE rankscope_vocabulary "${SLURM_LIBRARY}")
rankscope_install_private(rankscope-job-state)
