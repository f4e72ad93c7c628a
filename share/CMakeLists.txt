add_subdirectory(examples)
add_subdirectory(python)
include(Packaging)

configure_file(scripts/entrypoint "${PROJECT_BINARY_DIR}/share/rankscope/entrypoint" COPYONLY)
install(PROGRAMS scripts/entrypoint DESTINATION share/rankscope)
install(DIRECTORY docs examples slurm DESTINATION share/rankscope
  REGEX "/examples/CMakeLists.txt$" EXCLUDE)
