add_executable(show_placement show_placement.c)
target_link_libraries(show_placement PRIVATE Threads::Threads)
add_executable(forbid_binding forbid_binding.c)
