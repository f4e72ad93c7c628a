find_package(GTest REQUIRED)
include_directories("${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")

# Test programs and benchmarks land here, where tests/conftest.py looks for them.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/bin")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/lib")

add_custom_target(unit_tests)

# rankscope_unit_test(NAME library...): one GoogleTest program from the calling folder's *_test.cpp.
# They form one translation unit, since GoogleTest's headers dominate the compile time.
function(rankscope_unit_test name)
  file(GLOB sources CONFIGURE_DEPENDS *_test.cpp)
  add_executable(${name}_test ${sources})
  set_target_properties(${name}_test PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_options(${name}_test PRIVATE -O0)
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gtest_main)
  add_dependencies(unit_tests ${name}_test)
  add_test(NAME unit.${name} COMMAND ${name}_test)
  set_tests_properties(unit.${name} PROPERTIES LABELS unit TIMEOUT 300)
endfunction()

# In dependency order.
foreach(pattern support/* programs/* gpu fuzz unit/* bench/*)
  file(GLOB lists CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" ${pattern}/CMakeLists.txt)
  foreach(list IN LISTS lists)
    get_filename_component(folder "${list}" DIRECTORY)
    add_subdirectory("${folder}")
  endforeach()
endforeach()

# A slow test builds the whole project again.
set(end_to_end_timeout 900)
if("$ENV{RANKSCOPE_TEST_SLOW}")
  set(end_to_end_timeout 5400)
endif()

foreach(kind integration cluster)
  file(GLOB scripts CONFIGURE_DEPENDS ${kind}/test_*.py)
  foreach(script IN LISTS scripts)
    get_filename_component(name "${script}" NAME_WE)
    string(REPLACE "test_" "${kind}." name "${name}")
    add_test(NAME ${name} COMMAND "${RANKSCOPE_PYTHON}" -B -m pytest -q -rs "${script}")
    set_tests_properties(${name} PROPERTIES
      LABELS ${kind} TIMEOUT ${end_to_end_timeout}
      ENVIRONMENT "RANKSCOPE_TEST_BUILD=${PROJECT_BINARY_DIR}")
  endforeach()
endforeach()
