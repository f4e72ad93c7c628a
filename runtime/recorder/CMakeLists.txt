# The recorder lives in other people's processes, so it needs libc and nothing else.
add_library(rankscope_recorder_flags INTERFACE)
rankscope_export_headers(rankscope_recorder_flags INTERFACE)
target_link_libraries(rankscope_recorder_flags INTERFACE rankscope_wire)
target_compile_options(rankscope_recorder_flags INTERFACE
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-exceptions;-fno-rtti;-fno-threadsafe-statics>"
  "$<$<COMPILE_LANGUAGE:CXX>:SHELL:-include ${CMAKE_CURRENT_SOURCE_DIR}/old_glibc.hpp>")

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(rankscope_recorder SHARED ${sources})
set_target_properties(rankscope_recorder PROPERTIES
  BUILD_RPATH "" INSTALL_RPATH ""
  OUTPUT_NAME rankscope LINKER_LANGUAGE C UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0
  LINK_DEPENDS "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
target_link_libraries(rankscope_recorder PRIVATE rankscope_recorder_flags)
include(OldGlibc)
rankscope_link_old_glibc(rankscope_recorder "${CMAKE_CURRENT_SOURCE_DIR}/old_glibc.hpp")
# NVTX may dlclose its injection.
target_link_options(rankscope_recorder PRIVATE
  "LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map"
  "LINKER:--as-needed,-z,nodelete,-z,defs,-z,noexecstack")
rankscope_install_private(rankscope_recorder)

add_subdirectory(mpi)
add_subdirectory(nvtx)
add_subdirectory(cupti)
add_subdirectory(exec)
add_subdirectory(io)
add_subdirectory(openmp)
add_subdirectory(pytorch)
