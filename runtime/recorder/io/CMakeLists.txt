target_sources(rankscope_recorder PRIVATE files.cpp)
# Apart from the rest, which calls the functions that it defines.
add_recorder_objects(rankscope_recorder_io hooks.cpp)
