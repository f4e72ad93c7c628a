add_library(simulated_file_system MODULE simulated_file_system.c)
target_link_libraries(simulated_file_system PRIVATE ${CMAKE_DL_LIBS})
