target_sources(rankscope_recorder PRIVATE absence.cpp)

if(NOT RANKSCOPE_WITH_CUDA)
  target_sources(rankscope_recorder PRIVATE left_out.cpp)
  return()
endif()

add_library(rankscope_cupti_headers INTERFACE)
target_include_directories(rankscope_cupti_headers SYSTEM INTERFACE
  ${CUDAToolkit_INCLUDE_DIRS} "${RANKSCOPE_CUPTI_INCLUDE_DIR}")

add_library(rankscope_cupti OBJECT activity.cpp flusher.cpp hooks.cpp injection.cpp kinds.cpp
  library.cpp)
target_link_libraries(rankscope_cupti PRIVATE rankscope_recorder_flags rankscope_cupti_headers)
get_filename_component(toolkit "${CUDAToolkit_BIN_DIR}" DIRECTORY)
set_source_files_properties(library.cpp PROPERTIES
  COMPILE_DEFINITIONS RANKSCOPE_CUDA_TOOLKIT="${toolkit}")
target_sources(rankscope_recorder PRIVATE $<TARGET_OBJECTS:rankscope_cupti>)
