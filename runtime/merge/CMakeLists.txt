rankscope_library(merge EXCLUDE main.cpp
  LINK rankscope_ipc rankscope_sort rankscope_write fmt::fmt nlohmann_json::nlohmann_json
    ${CMAKE_DL_LIBS})
target_compile_definitions(rankscope_merge PRIVATE RANKSCOPE_UCX_VERSION="${UCX_VERSION}")

add_executable(rankscope-writer main.cpp)
target_link_libraries(rankscope-writer PRIVATE rankscope_merge rankscope_fast_deflate)
rankscope_install_private(rankscope-writer)
