add_executable(write_floor write_floor.cpp)
target_link_libraries(write_floor PRIVATE rankscope_h5)

add_executable(spool_append spool_append.cpp)
target_link_libraries(spool_append PRIVATE rankscope_spool)
