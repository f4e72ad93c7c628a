add_executable(known_usage known_usage.c)
add_executable(many_ranks many_ranks.c)
target_link_libraries(many_ranks PRIVATE Threads::Threads)

# Optimised and without frame pointers, as users' programs are, but every call keeps its frame.
add_executable(known_paths known_paths.c)
add_library(known_paths_plugin MODULE known_paths_plugin.c)
foreach(target known_paths known_paths_plugin)
  target_compile_options(${target} PRIVATE -O2 -fomit-frame-pointer -fno-optimize-sibling-calls)
endforeach()
target_link_libraries(known_paths PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_link_options(known_paths_plugin PRIVATE -s)

if(TARGET rankscope_cupti_headers)
  add_executable(known_phases known_phases.c)
  target_link_libraries(known_phases PRIVATE rankscope_cupti_headers ${CMAKE_DL_LIBS})
endif()

# In a folder of its own, for LD_LIBRARY_PATH.
add_library(simulated_nvml SHARED simulated_nvml.cpp)
set_target_properties(simulated_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/simulated_nvml")
find_path(NVML_INCLUDE_DIR nvml.h NO_DEFAULT_PATH
  PATHS "${PROJECT_SOURCE_DIR}/.deps/nvml/targets" /usr/local/cuda
  PATH_SUFFIXES include x86_64-linux/include sbsa-linux/include)
if(NVML_INCLUDE_DIR)
  target_include_directories(simulated_nvml SYSTEM PRIVATE "${NVML_INCLUDE_DIR}")
else()
  message(STATUS "No nvml.h: the NVML declarations are not checked against it")
endif()
