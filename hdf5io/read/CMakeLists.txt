rankscope_library(read LINK rankscope_h5 "${DEFLATE_LIBRARY}")
target_include_directories(rankscope_read SYSTEM PRIVATE "${DEFLATE_INCLUDE_DIR}")
# At -O2, GCC leaves the loops that unshuffle and check a column without vector instructions.
target_compile_options(rankscope_read PRIVATE "$<$<CONFIG:Release>:-O3>")
