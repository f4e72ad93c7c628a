add_executable(overhead_calls calls.c)
target_link_libraries(overhead_calls PRIVATE PkgConfig::OPENMPI)

add_library(overhead_floor SHARED floor.cpp)
target_link_libraries(overhead_floor PRIVATE PkgConfig::OPENMPI)
