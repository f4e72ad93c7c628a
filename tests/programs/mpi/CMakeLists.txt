pkg_check_modules(TEST_MPICH QUIET IMPORTED_TARGET mpich)
set(openmpi_library PkgConfig::OPENMPI)
set(mpich_library PkgConfig::TEST_MPICH)
set(mpis openmpi)
if(TEST_MPICH_FOUND)
  list(APPEND mpis mpich)
endif()

add_custom_target(mpi_programs ALL)
function(mpi_target kind name sources)
  if(kind STREQUAL PROGRAM)
    add_executable(${name} ${sources})
  else()
    add_library(${name} SHARED ${sources})
  endif()
  set_target_properties(${name} PROPERTIES C_VISIBILITY_PRESET default)
  # GCC takes MPICH's MPI_STATUSES_IGNORE for an array of no size.
  target_compile_options(${name} PRIVATE -O0 $<$<C_COMPILER_ID:GNU>:-Wno-stringop-overflow>)
  target_link_libraries(${name} PRIVATE ${ARGN})
  add_dependencies(mpi_programs ${name})
endfunction()

foreach(mpi IN LISTS mpis)
  mpi_target(PROGRAM mpi_cases_${mpi} "cases.c;matching.c;collectives.c;mishaps.c"
    ${${mpi}_library} Threads::Threads)
  mpi_target(LIBRARY mpi_ring_${mpi} ring.c ${${mpi}_library})

  find_program(RANKSCOPE_TEST_MPIFORT_${mpi} mpifort.${mpi})
  find_program(RANKSCOPE_TEST_GFORTRAN gfortran)
  if(NOT RANKSCOPE_TEST_MPIFORT_${mpi} OR NOT RANKSCOPE_TEST_GFORTRAN)
    continue()
  endif()
  foreach(binding mpif_h mpi mpi_f08)
    set(program "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/mpi_ring_${binding}_${mpi}")
    add_custom_command(OUTPUT "${program}" DEPENDS ring.F90 VERBATIM
      COMMAND "${CMAKE_COMMAND}" -E make_directory "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
      COMMAND "${RANKSCOPE_TEST_MPIFORT_${mpi}}" -w -fallow-argument-mismatch -DWITH_${binding}
              "${CMAKE_CURRENT_SOURCE_DIR}/ring.F90" -o "${program}")
    add_custom_target(fortran_${binding}_${mpi} DEPENDS "${program}")
    add_dependencies(mpi_programs fortran_${binding}_${mpi})
  endforeach()
endforeach()

mpi_target(PROGRAM mpi_loader loader.c ${CMAKE_DL_LIBS})
mpi_target(LIBRARY mpi_tool tool.c PkgConfig::OPENMPI ${CMAKE_DL_LIBS})
mpi_target(LIBRARY mpi_stand_in stand_in.c)
mpi_target(LIBRARY mpi_optional optional.c)
mpi_target(PROGRAM mpi_loader_with_optional loader.c -Wl,--no-as-needed mpi_optional ${CMAKE_DL_LIBS})
# Here mpi_optional finds MPI only through the library that loads both.
mpi_target(LIBRARY mpi_ring_with_optional ring.c -Wl,--no-as-needed mpi_optional PkgConfig::OPENMPI)

if(NOT CMAKE_C_FLAGS MATCHES "-fsanitize")
  foreach(sanitizer address thread)
    mpi_target(PROGRAM mpi_ring_${sanitizer} ring.c PkgConfig::OPENMPI -fsanitize=${sanitizer})
    target_compile_options(mpi_ring_${sanitizer} PRIVATE -fsanitize=${sanitizer} -DWITH_MAIN)
  endforeach()
endif()
