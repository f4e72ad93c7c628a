rankscope_library(merge EXCLUDE main.cpp arguments.cpp
  LINK rankscope_ipc rankscope_sort rankscope_write fmt::fmt nlohmann_json::nlohmann_json
    ${CMAKE_DL_LIBS})
target_compile_definitions(rankscope_merge PRIVATE RANKSCOPE_UCX_VERSION="${UCX_VERSION}")

add_library(rankscope_writer_main OBJECT main.cpp arguments.cpp)
target_compile_options(rankscope_writer_main PRIVATE ${RANKSCOPE_COLD})
set_target_properties(rankscope_writer_main PROPERTIES UNITY_BUILD ON)
target_link_libraries(rankscope_writer_main PUBLIC rankscope_merge CLI11::CLI11)
add_executable(rankscope-writer)
target_link_libraries(rankscope-writer PRIVATE rankscope_writer_main rankscope_fast_deflate)
rankscope_install_private(rankscope-writer)
