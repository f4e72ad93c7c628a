# Only the headers are used: the recorder links to no MPI.
set(abis open_mpi)
set(open_mpi_includes ${OPENMPI_INCLUDE_DIRS})
if(RANKSCOPE_WITH_MPICH)
  list(APPEND abis mpich)
  set(mpich_includes "${RANKSCOPE_MPICH_INCLUDE_DIR}")
endif()

set(generated mpi_functions.hpp)
foreach(abi IN LISTS abis)
  find_file(header mpi.h PATHS ${${abi}_includes} NO_DEFAULT_PATH NO_CACHE REQUIRED)
  list(TRANSFORM ${abi}_includes PREPEND -I OUTPUT_VARIABLE flags)
  add_custom_command(OUTPUT ${abi}.i DEPENDS "${header}" VERBATIM
    COMMAND "${CMAKE_C_COMPILER}" -E -P ${flags} "${header}" -o ${abi}.i)
  unset(header)
  list(APPEND preprocessed ${abi}.i)
  list(APPEND header_arguments ${abi}=${abi}.i)
  list(APPEND generated ${abi}/mpi_wrappers.inc)
endforeach()
set(roles "${PROJECT_SOURCE_DIR}/hdf5io/vocabulary/mpi_calls.hpp")
add_custom_command(OUTPUT ${generated} DEPENDS generate.py calls.txt "${roles}" ${preprocessed} VERBATIM
  COMMAND "${RANKSCOPE_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/generate.py"
          "${CMAKE_CURRENT_SOURCE_DIR}/calls.txt" "${roles}" . ${header_arguments})
add_custom_target(rankscope_mpi_wrappers DEPENDS ${generated})

function(add_recorder_objects target)
  add_library(${target} OBJECT ${ARGN})
  add_dependencies(${target} rankscope_mpi_wrappers)
  target_include_directories(${target} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
  target_link_libraries(${target} PRIVATE rankscope_recorder_flags)
  target_link_libraries(rankscope_recorder PRIVATE ${target})
endfunction()

add_recorder_objects(rankscope_recorder_mpi bindings.cpp call.cpp dispatch.cpp lookup.cpp symbol_hiding.cpp)
# These forward more words than most MPI functions have, so the last ones are the caller's own
# locals. A tail call would store them back, and undo what another thread wrote there meanwhile.
target_compile_options(rankscope_recorder_mpi PRIVATE -fno-optimize-sibling-calls)
if(RANKSCOPE_WITH_MPICH)
  target_compile_definitions(rankscope_recorder_mpi PRIVATE RANKSCOPE_HAS_MPICH)
endif()

foreach(abi IN LISTS abis)
  add_recorder_objects(rankscope_recorder_${abi} backend.cpp)
  target_compile_definitions(rankscope_recorder_${abi} PRIVATE
    RANKSCOPE_ABI=${abi} OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  # The newest header deprecates calls that older libraries have no other form of.
  target_compile_options(rankscope_recorder_${abi} PRIVATE -Wno-deprecated-declarations)
  target_include_directories(rankscope_recorder_${abi} SYSTEM PRIVATE ${${abi}_includes})
  target_include_directories(rankscope_recorder_${abi} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${abi}")
endforeach()
