file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX describe.cpp)
add_executable(rankscope ${sources})
rankscope_export_headers(rankscope PRIVATE)
target_link_libraries(rankscope PRIVATE
  rankscope_step rankscope_placement rankscope_records CLI11::CLI11)
set_target_properties(rankscope PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/bin")
install(TARGETS rankscope RUNTIME DESTINATION bin)

# `stage` copies the modules that these libraries load at run time.
set_property(SOURCE install/stage_command.cpp PROPERTY COMPILE_DEFINITIONS
  RANKSCOPE_OPENMPI_PREFIX="${OPENMPI_PREFIX}" RANKSCOPE_OPENMPI_LIBDIR="${OPENMPI_LIBDIR}"
  RANKSCOPE_PMIX_LIBDIR="${PMIX_LIBDIR}")
set_property(SOURCE install/doctor_command.cpp PROPERTY COMPILE_DEFINITIONS
  RANKSCOPE_TRACES_CUDA=$<TARGET_EXISTS:rankscope_cupti>)
