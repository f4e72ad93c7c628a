add_subdirectory(page)
rankscope_library(report COLD
  LINK rankscope_page rankscope_analysis nlohmann_json::nlohmann_json ZLIB::ZLIB)

file(GLOB assets CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/share/page/*")
set(embed "${PROJECT_SOURCE_DIR}/share/cmake/EmbedPage.cmake")
set(embedded "${CMAKE_CURRENT_BINARY_DIR}/page_template.cpp")
add_custom_command(OUTPUT "${embedded}" DEPENDS "${embed}" ${assets} VERBATIM
  COMMAND "${CMAKE_COMMAND}" "-DOUTPUT=${embedded}" -P "${embed}")
target_sources(rankscope_report PRIVATE "${embedded}")
set_source_files_properties("${embedded}" PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
