add_executable(stencil stencil/stencil.c)
target_link_libraries(stencil PRIVATE PkgConfig::OPENMPI ${CMAKE_DL_LIBS})

if(RANKSCOPE_WITH_CUDA)  # for its NVTX ranges
  target_include_directories(stencil SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

set(destination ${RANKSCOPE_PRIVATE_DIR}/examples)
set_target_properties(stencil PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${destination}")
install(TARGETS stencil RUNTIME DESTINATION ${destination})
