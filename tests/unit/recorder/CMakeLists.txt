rankscope_unit_test(recorder rankscope_drain Threads::Threads)
file(GLOB core "${PROJECT_SOURCE_DIR}/runtime/recorder/*.cpp"
  "${PROJECT_SOURCE_DIR}/runtime/recorder/exec/*.cpp" "${PROJECT_SOURCE_DIR}/runtime/recorder/io/*.cpp")
list(FILTER core EXCLUDE REGEX "/hooks.cpp$")
target_sources(recorder_test PRIVATE ${core})
set_source_files_properties(${core} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
