add_executable(stencil stencil/stencil.c)
target_link_libraries(stencil PRIVATE PkgConfig::OPENMPI ${CMAKE_DL_LIBS})

find_path(RANKSCOPE_EXAMPLE_NVTX nvtx3/nvToolsExt.h
  HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
  PATH_SUFFIXES include)
if(RANKSCOPE_EXAMPLE_NVTX)
  target_include_directories(stencil SYSTEM PRIVATE "${RANKSCOPE_EXAMPLE_NVTX}")
else()
  rankscope_leave_out("the example's NVTX ranges" "nvtx3/nvToolsExt.h was not found")
endif()

set(destination ${RANKSCOPE_PRIVATE_DIR}/examples)
set_target_properties(stencil PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${destination}")
install(TARGETS stencil RUNTIME DESTINATION ${destination})
