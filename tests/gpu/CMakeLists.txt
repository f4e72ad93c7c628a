# One object serves a real GPU and the simulated one, which keeps the checks themselves tested.
if(NOT TARGET simulated_cudart)
  return()
endif()

execute_process(COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -E -x cu /dev/null
  RESULT_VARIABLE refusal OUTPUT_QUIET ERROR_QUIET)
string(COMPARE EQUAL "${refusal}" 0 accepts)
rankscope_optional(nvcc ${accepts} "the GPU check's workload" "nvcc does not know this GCC")
if(NOT RANKSCOPE_WITH_NVCC)
  return()
endif()

set(object "${CMAKE_CURRENT_BINARY_DIR}/workload.o")
add_custom_command(OUTPUT "${object}" DEPENDS workload.cu
  COMMAND "${CUDAToolkit_NVCC_EXECUTABLE}" -O2 -Xcompiler -fPIC -c -o "${object}"
          "${CMAKE_CURRENT_SOURCE_DIR}/workload.cu")
add_custom_target(gpu_workload_code DEPENDS "${object}")

function(gpu_program name runtime)
  add_executable(${name} "${object}")
  add_dependencies(${name} gpu_workload_code)
  set_target_properties(${name} PROPERTIES LINKER_LANGUAGE CXX)
  target_link_libraries(${name} PRIVATE ${runtime} ${CMAKE_DL_LIBS})
endfunction()
gpu_program(gpu_workload CUDA::cudart_static)
gpu_program(simulated_workload simulated_cudart)
add_dependencies(simulated_workload simulated_cupti)

add_test(NAME gpu.check COMMAND "${RANKSCOPE_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/check"
  --rankscope "${PROJECT_BINARY_DIR}/bin/rankscope" --workload "$<TARGET_FILE:gpu_workload>")
set_tests_properties(gpu.check PROPERTIES LABELS gpu TIMEOUT 900 SKIP_RETURN_CODE 77)

# The check compiles its own on a GPU machine. This one keeps the source built and linted.
add_library(bare_cupti OBJECT bare_cupti.cpp)
target_link_libraries(bare_cupti PRIVATE rankscope_cupti_headers)
