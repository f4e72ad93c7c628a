# Stand-ins for the CUDA driver, runtime and CUPTI, for tests alone. A program that links
# simulated_cudart finds the stand-in CUPTI by itself, since the two lie side by side.
if(NOT TARGET rankscope_cupti_headers)
  return()
endif()
find_library(RANKSCOPE_REAL_CUPTI cupti NO_DEFAULT_PATH REQUIRED
  PATHS "${CUDAToolkit_LIBRARY_DIR}" "${RANKSCOPE_CUPTI_INCLUDE_DIR}/../lib64")

function(simulated_library target name version folder)
  add_library(${target} SHARED ${ARGN})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} SOVERSION ${version} CXX_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/${folder}")
  target_compile_options(${target} PRIVATE -O1)
endfunction()

simulated_library(simulated_driver cuda 1 simulated driver.cpp)
target_link_libraries(simulated_driver PRIVATE rankscope_cupti_headers ${CMAKE_DL_LIBS})

simulated_library(simulated_cudart cudart ${CUDAToolkit_VERSION_MAJOR} simulated runtime.cpp)
target_link_libraries(simulated_cudart PUBLIC rankscope_cupti_headers PRIVATE simulated_driver)

function(simulated_cupti target major folder headers real)
  simulated_library(${target} cupti ${major} ${folder} cupti.cpp records.cpp)
  target_link_libraries(${target} PRIVATE ${headers} simulated_driver ${CMAKE_DL_LIBS})
  target_compile_definitions(${target} PRIVATE REAL_CUPTI="${real}")
endfunction()

simulated_cupti(simulated_cupti ${CUDAToolkit_VERSION_MAJOR} simulated rankscope_cupti_headers
  "${RANKSCOPE_REAL_CUPTI}")

# The same from CUDA 12's own structs, walked by its own iterator.
file(GLOB cuda12 "${PROJECT_SOURCE_DIR}/.deps/cupti12/targets/*")
if(EXISTS "${cuda12}/include/cupti.h")
  add_library(cupti12_headers INTERFACE)
  target_include_directories(cupti12_headers SYSTEM INTERFACE "${cuda12}/include")
  simulated_cupti(simulated_cupti12 12 simulated12 cupti12_headers "${cuda12}/lib/libcupti.so.12")
endif()
