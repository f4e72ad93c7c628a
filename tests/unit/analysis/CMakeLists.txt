rankscope_unit_test(analysis rankscope_analysis)

# Each public header must compile by itself, with nothing but the standard library.
file(GLOB headers "${PROJECT_SOURCE_DIR}/include/rankscope/*.hpp")
add_test(NAME unit.public_headers
  COMMAND "${CMAKE_CXX_COMPILER}" -std=c++20 -Wall -Wextra -fsyntax-only -x c++ ${headers})
set_tests_properties(unit.public_headers PROPERTIES LABELS unit)
