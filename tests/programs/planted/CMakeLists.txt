if(NOT TARGET rankscope_cupti_headers)
  return()
endif()

add_executable(planted_mpi planted_mpi.c)
target_link_libraries(planted_mpi PRIVATE rankscope_cupti_headers PkgConfig::OPENMPI ${CMAKE_DL_LIBS})

add_executable(planted_script_openmpi planted_script.c)
target_link_libraries(planted_script_openmpi
  PRIVATE rankscope_cupti_headers PkgConfig::OPENMPI Threads::Threads ${CMAKE_DL_LIBS})
pkg_check_modules(TEST_MPICH QUIET IMPORTED_TARGET mpich)
if(TEST_MPICH_FOUND)
  add_executable(planted_script_mpich planted_script.c)
  # GCC takes MPICH's MPI_STATUSES_IGNORE for an array of no size.
  target_compile_options(planted_script_mpich PRIVATE $<$<C_COMPILER_ID:GNU>:-Wno-stringop-overflow>)
  target_link_libraries(planted_script_mpich
    PRIVATE rankscope_cupti_headers PkgConfig::TEST_MPICH Threads::Threads ${CMAKE_DL_LIBS})
endif()

if(TARGET simulated_cudart)
  add_executable(planted_idle_gpu planted_idle_gpu.c)
  target_link_libraries(planted_idle_gpu PRIVATE simulated_cudart ${CMAKE_DL_LIBS})
  add_dependencies(planted_idle_gpu simulated_cupti)
endif()
