# The `fuzz` preset links these with libFuzzer and runs each for a minute. Other builds only compile
# them, and the unit tests drive some with seeded input.
add_custom_target(fuzzers)

function(rankscope_fuzzer name library)
  add_library(${name}_fuzz_target OBJECT ${name}_fuzzer.cpp)
  target_link_libraries(${name}_fuzz_target PUBLIC ${library})
  if(NOT CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
    return()
  endif()
  add_executable(${name}_fuzzer)
  target_link_libraries(${name}_fuzzer PRIVATE ${name}_fuzz_target -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzzer)
  add_test(NAME fuzz.${name} COMMAND ${name}_fuzzer -max_total_time=60 -timeout=20 -use_value_profile=1)
  set_tests_properties(fuzz.${name} PROPERTIES LABELS fuzz)
endfunction()

rankscope_fuzzer(chunk rankscope_drain)
rankscope_fuzzer(options rankscope_step)
rankscope_fuzzer(spool rankscope_spool)
