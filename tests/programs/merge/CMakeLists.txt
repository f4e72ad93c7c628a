add_executable(make_part make_part.cpp)
target_link_libraries(make_part PRIVATE rankscope_spool)

add_library(watch_mpi_io MODULE watch_mpi_io.cpp)
target_link_libraries(watch_mpi_io PRIVATE PkgConfig::OPENMPI)
