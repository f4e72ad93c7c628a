# Compiler settings, the output layout and the helpers that every folder uses.

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

option(RANKSCOPE_WERROR "Treat warnings as errors" OFF)
option(RANKSCOPE_REQUIRE_ALL "Fail instead of leaving out a part whose dependency is missing" OFF)

# Designated initialisers that skip defaulted members are used on purpose. GCC 12 reports
# -Wrestrict falsely inside std::string.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict>"
  "$<$<AND:$<COMPILE_LANGUAGE:C,CXX>,$<BOOL:${RANKSCOPE_WERROR}>>:-Werror>")
add_compile_definitions(RANKSCOPE_VERSION="${PROJECT_VERSION}")
include_directories("${PROJECT_SOURCE_DIR}" "${PROJECT_SOURCE_DIR}/include")

# The build tree has the installed layout, since every part finds the others relative to itself.
set(RANKSCOPE_PRIVATE_DIR lib/rankscope)

function(rankscope_add_folders)
  foreach(folder IN LISTS ARGN)
    if(EXISTS "${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt")
      add_subdirectory("${folder}")
    endif()
  endforeach()
endfunction()

# rankscope_library(NAME [EXCLUDE file...] [LINK library...]): the static library rankscope_NAME,
# from every .cpp file at or below the calling folder.
function(rankscope_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "EXCLUDE;LINK")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
  list(REMOVE_ITEM sources ${arg_EXCLUDE} "")
  add_library(rankscope_${name} STATIC ${sources})
  target_link_libraries(rankscope_${name} PUBLIC ${arg_LINK})
endfunction()

# Builds and installs a program or shared library in lib/rankscope.
function(rankscope_install_private target)
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${RANKSCOPE_PRIVATE_DIR}"
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${RANKSCOPE_PRIVATE_DIR}")
  install(TARGETS ${target}
    RUNTIME DESTINATION ${RANKSCOPE_PRIVATE_DIR} LIBRARY DESTINATION ${RANKSCOPE_PRIVATE_DIR})
endfunction()

# Records that a part is not built, and why. CI makes that an error.
function(rankscope_leave_out what why)
  if(RANKSCOPE_REQUIRE_ALL)
    message(FATAL_ERROR "rankscope cannot build ${what}: ${why}")
  endif()
  set_property(GLOBAL APPEND_STRING PROPERTY RANKSCOPE_LEFT_OUT
    "rankscope: building without ${what}: ${why}\n")
endfunction()

function(rankscope_report_left_out)
  get_property(left_out GLOBAL PROPERTY RANKSCOPE_LEFT_OUT)
  if(left_out)
    message(NOTICE "${left_out}")
  endif()
endfunction()
