target_sources(rankscope_recorder PRIVATE absence.cpp)

# Only headers are needed: the library is loaded at run time, from CUDA 12 or 13.
find_package(CUDAToolkit 12 QUIET GLOBAL)
if(CUDAToolkit_FOUND)
  find_path(RANKSCOPE_CUPTI_INCLUDE_DIR cupti.h NO_DEFAULT_PATH
    PATHS ${CUDAToolkit_INCLUDE_DIRS} "${CUDAToolkit_LIBRARY_ROOT}/extras/CUPTI/include")
endif()
if(NOT CUDAToolkit_FOUND OR NOT RANKSCOPE_CUPTI_INCLUDE_DIR)
  rankscope_leave_out("CUDA tracing (NVTX is still recorded)"
    "no CUDA Toolkit 12 or later with cupti.h was found; set CUDAToolkit_ROOT")
  target_sources(rankscope_recorder PRIVATE left_out.cpp)
  return()
endif()

add_library(rankscope_cupti_headers INTERFACE)
target_include_directories(rankscope_cupti_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} "${RANKSCOPE_CUPTI_INCLUDE_DIR}")

add_library(rankscope_cupti OBJECT activity.cpp flusher.cpp injection.cpp library.cpp)
target_link_libraries(rankscope_cupti PRIVATE rankscope_recorder_flags rankscope_cupti_headers)
get_filename_component(toolkit "${CUDAToolkit_BIN_DIR}" DIRECTORY)
set_source_files_properties(library.cpp PROPERTIES
  COMPILE_DEFINITIONS RANKSCOPE_CUDA_TOOLKIT="${toolkit}")
target_sources(rankscope_recorder PRIVATE $<TARGET_OBJECTS:rankscope_cupti>)
