# The generator is the command itself with another main(), so the pages cannot fall behind it.
add_executable(rankscope_describe ../../runtime/cli/describe.cpp
  "$<FILTER:$<TARGET_OBJECTS:rankscope>,EXCLUDE,/main\\.cpp\\.o$>")
target_link_libraries(rankscope_describe PRIVATE
  "$<GENEX_EVAL:$<TARGET_PROPERTY:rankscope,LINK_LIBRARIES>>")

target_include_directories(rankscope_describe PRIVATE "${PROJECT_SOURCE_DIR}")
set(generated "${PROJECT_BINARY_DIR}/share")
add_custom_command(OUTPUT "${generated}/man/man1/rankscope.1"
  COMMAND rankscope_describe "${generated}" DEPENDS rankscope_describe VERBATIM)
add_custom_target(man_pages ALL DEPENDS "${generated}/man/man1/rankscope.1")
install(DIRECTORY "${generated}/man/man1" "${generated}/man/man8" DESTINATION share/man)
install(DIRECTORY "${generated}/bash-completion" DESTINATION share)
