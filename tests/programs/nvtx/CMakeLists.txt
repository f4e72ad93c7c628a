# Real NVTX clients, built from the toolkit's own headers.
if(NOT TARGET rankscope_cupti_headers)
  return()
endif()
find_package(CUDAToolkit QUIET)

add_executable(nvtx_c client.c)
add_executable(nvtx_cpp client.cpp)
target_link_libraries(nvtx_c PRIVATE rankscope_cupti_headers Threads::Threads ${CMAKE_DL_LIBS})
target_link_libraries(nvtx_cpp PRIVATE rankscope_cupti_headers ${CMAKE_DL_LIBS})
target_compile_options(nvtx_cpp PRIVATE -O0)

find_library(RANKSCOPE_NCCL nccl HINTS "${CUDAToolkit_LIBRARY_DIR}")
if(RANKSCOPE_NCCL)
  add_executable(nvtx_nccl nccl.c)
  target_link_libraries(nvtx_nccl PRIVATE rankscope_cupti_headers "${RANKSCOPE_NCCL}")
endif()
