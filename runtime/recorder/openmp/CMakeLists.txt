add_recorder_objects(rankscope_recorder_openmp gomp.cpp ompt.cpp)
# As for MPI: these forward more words than most of their callers pass.
target_compile_options(rankscope_recorder_openmp PRIVATE -fno-optimize-sibling-calls)
