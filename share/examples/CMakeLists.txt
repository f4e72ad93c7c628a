set(destination ${RANKSCOPE_PRIVATE_DIR}/examples)
foreach(example stencil converge)
  add_executable(${example} ${example}/${example}.c)
  target_compile_options(${example} PRIVATE -g)  # so that reports have their source lines
  target_link_libraries(${example} PRIVATE PkgConfig::OPENMPI ${CMAKE_DL_LIBS})
  set_target_properties(${example} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${destination}")
  install(TARGETS ${example} RUNTIME DESTINATION ${destination})
endforeach()

if(RANKSCOPE_WITH_CUDA)  # for its NVTX ranges
  target_include_directories(stencil SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()
