rankscope_library(cli COLD EXCLUDE main.cpp describe/main.cpp
  LINK rankscope_step rankscope_placement rankscope_records rankscope_export CLI11::CLI11)
# `stage` copies the modules that these libraries load at run time.
target_compile_definitions(rankscope_cli PRIVATE
  RANKSCOPE_OPENMPI_PREFIX="${OPENMPI_PREFIX}" RANKSCOPE_OPENMPI_LIBDIR="${OPENMPI_LIBDIR}"
  RANKSCOPE_PMIX_LIBDIR="${PMIX_LIBDIR}" RANKSCOPE_TRACES_CUDA=$<TARGET_EXISTS:rankscope_cupti>)

add_executable(rankscope main.cpp)
target_link_libraries(rankscope PRIVATE rankscope_cli)
set_target_properties(rankscope PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS rankscope RUNTIME DESTINATION bin)

# The generator is the command itself with another main(), so the pages cannot fall behind it.
add_executable(rankscope_describe describe/main.cpp)
target_link_libraries(rankscope_describe PRIVATE rankscope_cli)
set(generated "${PROJECT_BINARY_DIR}/share")
add_custom_command(OUTPUT "${generated}/man/man1/rankscope.1"
  COMMAND rankscope_describe "${generated}" DEPENDS rankscope_describe VERBATIM)
add_custom_target(man_pages ALL DEPENDS "${generated}/man/man1/rankscope.1")
install(DIRECTORY "${generated}/man/man1" "${generated}/man/man8" DESTINATION share/man)
install(DIRECTORY "${generated}/bash-completion" DESTINATION share)
