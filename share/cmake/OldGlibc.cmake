# Before 2.34, glibc kept dl* in libdl and pthread_* in libpthread, and before 2.30 its loader fails
# unless a symbol is in the very library that the linker saw it in. So a library that must load there
# is linked against stand-ins for those two, as if it had been built on such a system.

# rankscope_link_old_glibc(TARGET HEADER): HEADER has a RANKSCOPE_PIN line for each symbol.
function(rankscope_link_old_glibc target header)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${header}")
  if(CMAKE_CXX_FLAGS MATCHES "-fsanitize" OR NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|aarch64")
    target_link_libraries(${target} PRIVATE ${CMAKE_DL_LIBS} Threads::Threads)
    return()
  endif()
  rankscope_link_stand_in(${target} "${header}" dl 2)
  rankscope_link_stand_in(${target} "${header}" pthread 0)
endfunction()

function(rankscope_link_stand_in target header library abi)
  file(STRINGS "${header}" pins REGEX "^RANKSCOPE_PIN\\(${library}")
  foreach(pin IN LISTS pins)
    string(REGEX MATCH "\\(([a-z_0-9]+), \"([0-9.]+)\"" matched "${pin}")
    set(symbol ${CMAKE_MATCH_1})
    set(version ${CMAKE_MATCH_2})
    if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
      set(version 2.17)
    endif()
    string(APPEND source "void ${symbol}(void) {}\n")
    string(APPEND symbols_${version} "${symbol}; ")
    list(APPEND versions ${version})
  endforeach()
  list(REMOVE_DUPLICATES versions)
  foreach(version IN LISTS versions)
    string(APPEND script "GLIBC_${version} { ${symbols_${version}}};\n")
  endforeach()

  set(stem "${CMAKE_CURRENT_BINARY_DIR}/old_${library}")
  file(CONFIGURE OUTPUT "${stem}.c" CONTENT "${source}")
  file(CONFIGURE OUTPUT "${stem}.map" CONTENT "${script}")
  # Not a CMake library, which would put its folder in the run path.
  add_custom_command(OUTPUT "${stem}.stand-in" DEPENDS "${stem}.c" "${stem}.map" VERBATIM
    COMMAND "${CMAKE_C_COMPILER}" -shared -fPIC -nostdlib "${stem}.c" -o "${stem}.stand-in"
      "-Wl,-soname,lib${library}.so.${abi},--version-script=${stem}.map")
  target_sources(${target} PRIVATE "${stem}.stand-in")
  set_property(TARGET ${target} APPEND PROPERTY LINK_DEPENDS "${stem}.stand-in")
  target_link_libraries(${target} PRIVATE "-Wl,${stem}.stand-in")
endfunction()
