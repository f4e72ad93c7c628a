if(NOT TARGET rankscope_cupti_headers)
  return()
endif()

add_executable(planted_mpi planted_mpi.c)
target_link_libraries(planted_mpi PRIVATE rankscope_cupti_headers PkgConfig::OPENMPI ${CMAKE_DL_LIBS})

if(TARGET simulated_cudart)
  add_executable(planted_idle_gpu planted_idle_gpu.c)
  target_link_libraries(planted_idle_gpu PRIVATE simulated_cudart ${CMAKE_DL_LIBS})
  add_dependencies(planted_idle_gpu simulated_cupti)
endif()
