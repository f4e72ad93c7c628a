rankscope_library(write EXCLUDE fast_deflate.cpp LINK rankscope_h5)

# An object library, since nothing of ours refers to the function that it defines.
add_library(rankscope_fast_deflate OBJECT fast_deflate.cpp)
target_include_directories(rankscope_fast_deflate SYSTEM PRIVATE "${DEFLATE_INCLUDE_DIR}"
  "${ISAL_INCLUDE_DIR}")
target_link_libraries(rankscope_fast_deflate PUBLIC "${DEFLATE_LIBRARY}" "${ISAL_LIBRARY}")
