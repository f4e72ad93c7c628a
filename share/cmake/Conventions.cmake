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

# Agents get no LD_LIBRARY_PATH from the job, so the programs remember where their libraries are.
# CMake takes the folders of a module's compiler, and those in LIBRARY_PATH, for the system's, and
# would leave them out.
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(module_folders ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES})
list(FILTER module_folders EXCLUDE REGEX "^(/usr)?/lib|/sysroot/|/stubs$")
# A cross compiler's folders hold a C library, which would not match the target's loader.
if(module_folders AND NOT CMAKE_CROSSCOMPILING)
  list(APPEND CMAKE_INSTALL_RPATH ${module_folders})
  list(APPEND CMAKE_BUILD_RPATH ${module_folders})
endif()

option(RANKSCOPE_WERROR "Treat warnings as errors" OFF)
set(RANKSCOPE_WITHOUT "" CACHE STRING "Parts to leave out, of cuda, mpich, otf2 and slurm")
option(RANKSCOPE_REQUIRE_ALL "Fail instead of leaving out a part whose dependency is missing" OFF)

# Designated initialisers that skip defaulted members are used on purpose. GCC 12 reports
# -Wrestrict falsely inside std::string, and takes the sources of a unity build for headers.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:C,CXX>:-Wall;-Wextra;-Wno-missing-field-initializers>"
  "$<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-restrict;-Wno-subobject-linkage>"
  "$<$<AND:$<COMPILE_LANGUAGE:C,CXX>,$<BOOL:${RANKSCOPE_WERROR}>>:-Werror>")
# GCC compiles a unity build faster if it collects garbage only from 512 MiB.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,GNU>:--param=ggc-min-heapsize=524288>")
add_compile_definitions(RANKSCOPE_VERSION="${PROJECT_VERSION}")

# For code that no event passes through. It compiles in little more than half the time.
set(RANKSCOPE_COLD "$<$<CONFIG:Release>:-Og>")

# The build tree has the installed layout, since every part finds the others relative to itself.
set(RANKSCOPE_PRIVATE_DIR lib/rankscope)

# Lets the target, and whatever links it, include the calling folder's headers. The source root is on
# no include path, so including from a folder that is not linked fails to compile.
function(rankscope_export_headers target scope)
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}" "${CMAKE_CURRENT_SOURCE_DIR}")
  set(root "${PROJECT_BINARY_DIR}/headers/${target}")
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY "${root}/${parent}")
  file(CREATE_LINK "${CMAKE_CURRENT_SOURCE_DIR}" "${root}/${folder}" SYMBOLIC)
  target_include_directories(${target} ${scope} "${root}")
endfunction()

# rankscope_library(NAME [COLD] [EXCLUDE file...] [LINK library...]): the library rankscope_NAME, from
# every .cpp file at or below the calling folder, but for folders with a CMakeLists.txt of their own.
# They are compiled as one translation unit, since most of a small file's time goes to the templates
# that they all use.
function(rankscope_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg COLD "" "EXCLUDE;LINK")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" *.cpp)
  list(REMOVE_ITEM sources ${arg_EXCLUDE} "")
  file(GLOB inner_libraries RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" */CMakeLists.txt)
  foreach(list IN LISTS inner_libraries)
    cmake_path(GET list PARENT_PATH folder)
    list(FILTER sources EXCLUDE REGEX "^${folder}/")
  endforeach()
  if(sources)
    set(scope PUBLIC)
    add_library(rankscope_${name} STATIC ${sources})
    set_target_properties(rankscope_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    target_compile_options(rankscope_${name} PRIVATE "$<$<BOOL:${arg_COLD}>:${RANKSCOPE_COLD}>")
  else()
    set(scope INTERFACE)
    add_library(rankscope_${name} INTERFACE)
  endif()
  target_link_libraries(rankscope_${name} ${scope} ${arg_LINK})
  rankscope_export_headers(rankscope_${name} ${scope})
endfunction()

# Builds and installs a program or shared library in lib/rankscope.
function(rankscope_install_private target)
  set_target_properties(${target} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${RANKSCOPE_PRIVATE_DIR}"
    LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/${RANKSCOPE_PRIVATE_DIR}")
  install(TARGETS ${target}
    RUNTIME DESTINATION ${RANKSCOPE_PRIVATE_DIR} LIBRARY DESTINATION ${RANKSCOPE_PRIVATE_DIR})
endfunction()

# Sets RANKSCOPE_WITH_<PART> for one of the parts that a machine may lack.
function(rankscope_optional part found what why)
  string(TOUPPER ${part} variable)
  if(part IN_LIST RANKSCOPE_WITHOUT)
    set(found OFF)
  elseif(NOT found AND RANKSCOPE_REQUIRE_ALL)
    message(FATAL_ERROR "rankscope cannot build ${what}: ${why}")
  elseif(NOT found)
    message(NOTICE "rankscope: building without ${what}: ${why}")
  endif()
  set(RANKSCOPE_WITH_${variable} "${found}" PARENT_SCOPE)
endfunction()
