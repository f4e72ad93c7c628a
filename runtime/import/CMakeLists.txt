rankscope_library(import EXCLUDE main.cpp
  LINK rankscope_drain rankscope_sort fmt::fmt nlohmann_json::nlohmann_json
    LibArchive::LibArchive SQLite::SQLite3)
target_include_directories(rankscope_import SYSTEM PRIVATE "${RAPIDJSON_INCLUDE_DIR}")

add_executable(rankscope-import main.cpp)
target_compile_options(rankscope-import PRIVATE ${RANKSCOPE_COLD})
target_link_libraries(rankscope-import PRIVATE rankscope_import)
rankscope_install_private(rankscope-import)
